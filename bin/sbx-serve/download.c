/*
 * GET /files. The agent gives the size that the file had when it was opened, unless that says nothing of its
 * content, as in /proc. A failure on the way, or a file that has shrunk, drops the connection.
 */
#include "download.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/units.h"
#include "sbx-serve/media.h"

static void
note_version(struct download *d, json_object *item)
{
	d->size = sbx_json_int(item, "size", -1);
	snprintf(d->tag, sizeof(d->tag), "\"%" PRIx64 "-%" PRIx64 "-%" PRIx64 "\"",
	    (uint64_t)sbx_json_int(item, "inode", 0), (uint64_t)sbx_json_int(item, "changed_ns", 0),
	    (uint64_t)d->size);
}

/* Reads the header of a frame of data, or all of another frame. */
static int
advance(struct exchange *x, struct download *d)
{
	if (agent_frame(x, &d->frame, sbx_now() + STALL_MS) != 1)
		return sandbox_lost(x);
	if (d->frame.type == SBX_FRAME_DATA)
		return 0;

	SBX_AUTOPUT json_object *object = agent_object(x, &d->frame);
	d->frame.len = 0;
	d->ended = d->frame.type == SBX_FRAME_END;
	if (object == NULL)
		return -1;
	if (!d->ended && x->response != NULL)
		return sbx_refuse(&x->e, SBX_CORRUPT, "bad frame: expected data");
	if (!d->ended)
		note_version(d, object);
	return 0;
}

ssize_t
download_more(struct exchange *x, struct download *d, char *out, size_t max)
{
	while (d->frame.len == 0 && !d->ended)
		if (advance(x, d) == -1)
			return -1;
	if (d->ended)
		return d->size < 0 ? 0 : -1;

	ssize_t n = sbx_read_some(x->agent, out, SBX_MIN(max, d->frame.len));
	if (n <= 0)
		return -1;
	d->frame.len -= (size_t)n;
	return n;
}

static int
open_at(struct exchange *x, struct download *d, json_object *request, int64_t offset)
{
	*d = (struct download){ .size = -1 };
	sbx_json_set_int(request, "offset", offset);
	return agent_call(x, request, NULL) == 0 ? advance(x, d) : -1;
}

/* Whatever a browser could run is saved instead, and would have no origin if it were shown after all. */
static void
reply_file(struct exchange *x, const struct download *d, unsigned status, uint64_t length)
{
	const char *path = sbx_json_str(x->query, "path"), *name = basename(path != NULL ? path : "");
	const struct sbx_media *kind = sbx_media_of(name);
	SBX_AUTOBUF struct sbx_buf disposition = { 0 };

	reply_stream(x, status, kind->type, length);
	sbx_disposition_add(&disposition, name, kind->passive);
	MHD_add_response_header(x->response, "Content-Disposition", disposition.data);
	if (!kind->passive)
		MHD_add_response_header(x->response, "Content-Security-Policy",
		    "sandbox; default-src 'none'");
	if (d->size >= 0) {
		MHD_add_response_header(x->response, "Accept-Ranges", "bytes");
		MHD_add_response_header(x->response, "ETag", d->tag);
	}
}

static void
reply_part(struct exchange *x, const struct download *d, struct sbx_range range)
{
	int64_t first = range.offset < 0 ? d->size - SBX_MIN(-range.offset, d->size) : range.offset;
	int64_t last = SBX_MIN(range.last, d->size - 1);
	char text[80];

	if (first <= last) {
		reply_file(x, d, MHD_HTTP_PARTIAL_CONTENT, (uint64_t)(last - first) + 1);
		snprintf(text, sizeof(text), "bytes %" PRId64 "-%" PRId64 "/%" PRId64, first, last, d->size);
	} else {
		(void)refuse(x, MHD_HTTP_RANGE_NOT_SATISFIABLE, "the range is past the file's end");
		reply_failure(x);
		snprintf(text, sizeof(text), "bytes */%" PRId64, d->size);
	}
	MHD_add_response_header(x->response, "Content-Range", text);
}

int
download_start(struct exchange *x, struct download *d, json_object *request)
{
	const char *wanted = header(x, "Range"), *version = header(x, "If-Range");
	struct sbx_range range = SBX_WHOLE_RANGE;
	bool partial = wanted != NULL && sbx_range_parse(wanted, &range);

	if (open_at(x, d, request, range.offset) == -1)
		return -1;
	if (partial && d->size >= 0 && version != NULL && strcmp(version, d->tag) != 0) {
		partial = false;
		if (open_at(x, d, request, 0) == -1)
			return -1;
	}
	if (partial && d->size >= 0)
		reply_part(x, d, range);
	else if (d->size >= 0)
		reply_file(x, d, MHD_HTTP_OK, (uint64_t)d->size);
	else
		reply_file(x, d, MHD_HTTP_OK, d->ended ? 0 : MHD_SIZE_UNKNOWN);
	return 0;
}

static ssize_t
produce(struct exchange *x, char *out, size_t max)
{
	return download_more(x, x->state, out, max);
}

int
download(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = file_request(x, "fs", "read", sbx_json_str(x->query, "path"));

	x->state = sbx_must(calloc(1, sizeof(struct download)));
	x->release = free;
	x->produce = produce;
	x->patience = LONG_STALL_MS;
	return request != NULL ? download_start(x, x->state, request) : -1;
}
