/* POST /files: plain or multipart, and either in gzip. A file appears only once all of it has come. */
#include <ctype.h>
#include <string.h>
#include <zlib.h>

#include "serve.h"

enum { STEP = 64 << 10, MAX_FILES = 10000, MAX_METADATA = 4096, MAX_KEY = 246, GZIP_ONLY = 16 + MAX_WBITS };

struct upload {
	struct exchange *x;
	struct MHD_PostProcessor *parts;
	bool failed; /* in a call from there, so that x->e says why */

	z_stream gzip;
	bool inflates, inflated;

	json_object *attributes, *written;
	size_t metadata_bytes;
	struct sbx_buf path; /* of the file that is open, if one is */
	bool open, empty;
};

static int
add_attribute(struct exchange *x, const char *name, const char *value, void *arg)
{
	SBX_AUTOBUF struct sbx_buf key = { 0 };
	struct upload *u = arg;
	bool printable = true;

	if (strncasecmp(name, "X-Metadata-", strlen("X-Metadata-")) != 0)
		return 0;
	name += strlen("X-Metadata-");
	sbx_buf_printf(&key, ATTRIBUTE_PREFIX "%s", name);
	for (char *c = key.data; *c != '\0'; c++)
		printable &= isprint((unsigned char)(*c = (char)tolower((unsigned char)*c))) != 0;
	for (const char *c = value; *c != '\0'; c++)
		printable &= isprint((unsigned char)*c) != 0;
	if (sbx_json_get(u->attributes, key.data) != NULL)
		return 0;
	if (!printable || name[0] == '\0' || strlen(name) > MAX_KEY ||
	    (u->metadata_bytes += key.len + strlen(value)) > MAX_METADATA)
		return sbx_refuse(&x->e, SBX_INVALID,
		    "metadata is printable ASCII, with keys of 1 to %d bytes and %d in all", MAX_KEY,
		    MAX_METADATA);
	sbx_json_set_str(u->attributes, key.data, value);
	return 0;
}

static int
close_file(struct upload *u)
{
	SBX_AUTOPUT json_object *end = NULL;

	if (!u->open)
		return 0;
	u->open = false;
	sbx_frame_send_end(u->x->agent, NULL, NULL);
	if (agent_next(u->x, &end) == -1)
		return -1;
	sbx_json_append(u->written, written_info(sbx_json_get(end, "entry")));
	return 0;
}

static int
open_file(struct upload *u, const char *path)
{
	struct exchange *x = u->x;
	size_t len = path != NULL ? strlen(path) : 0;

	if (close_file(u) == -1)
		return -1;
	if (len == 0 || path[len - 1] == '/')
		return sbx_refuse(&x->e, SBX_INVALID,
		    len == 0 ? "the upload has no path" : "the upload's path is a directory");
	if (sbx_json_length(u->written) == MAX_FILES)
		return sbx_refuse(&x->e, SBX_INVALID, "an upload has at most %d files", MAX_FILES);

	SBX_AUTOPUT json_object *request = file_request(x, "fs", "write", path);
	if (request != NULL)
		sbx_json_set(request, "attributes", json_object_get(u->attributes));
	u->empty = true;
	return (u->open = agent_call(x, request, NULL) == 0) ? 0 : -1;
}

/* An agent that fails stops reading, and leaves its reason. */
static int
write_file(struct upload *u, const char *data, size_t len)
{
	SBX_AUTOPUT json_object *end = NULL;

	u->empty &= len == 0;
	if (sbx_frame_send_all(u->x->agent, SBX_FRAME_DATA, data, len, &u->x->e) == 0)
		return 0;
	if (u->x->e.code == SBX_DISCONNECTED)
		agent_next(u->x, &end);
	return -1;
}

/* The library may announce a part with no data before it gives the first bytes, at the same offset. */
static int
take_part(struct upload *u, const char *filename, const char *data, uint64_t offset, size_t len)
{
	const char *given = sbx_json_str(u->x->query, "path");
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	if (offset > 0)
		return write_file(u, data, len);
	sbx_buf_puts(&path, given != NULL ? given : "");
	for (const char *c = filename; given == NULL && c != NULL && *c != '\0'; c++) {
		c += c[0] == '\\' && c[1] == '\\';
		sbx_buf_add(&path, c, 1);
	}
	if ((!u->open || !u->empty || strcmp(path.data, u->path.data) != 0) && open_file(u, path.data) == -1)
		return -1;
	u->path.len = 0;
	sbx_buf_puts(&u->path, path.data);
	return write_file(u, data, len);
}

static enum MHD_Result
on_part(void *arg, enum MHD_ValueKind kind, const char *key, const char *filename, const char *type,
    const char *encoding, const char *data, uint64_t offset, size_t len)
{
	struct upload *u = arg;

	if (!u->failed && key != NULL && strcmp(key, "file") == 0)
		u->failed = take_part(u, filename, data, offset, len) == -1;
	return u->failed ? MHD_NO : MHD_YES;
}

static int
malformed(struct upload *u)
{
	return u->failed ? -1 :
			   sbx_refuse(&u->x->e, SBX_INVALID, "the multipart body is malformed or cut short");
}

static int
take_plain(struct upload *u, const char *data, size_t len)
{
	if (u->parts == NULL || len == 0)
		return write_file(u, data, len);
	return MHD_post_process(u->parts, data, len) == MHD_YES ? 0 : malformed(u);
}

/* A gzip file may be several, one after another. */
static int
take_gzip(struct upload *u, const char *data, size_t len)
{
	z_stream *z = &u->gzip;
	char out[STEP];

	z->next_in = (unsigned char *)data;
	z->avail_in = (unsigned)len;
	do {
		if (u->inflated)
			inflateReset(z);
		z->next_out = (unsigned char *)out;
		z->avail_out = sizeof(out);

		int status = inflate(z, Z_NO_FLUSH);
		if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
			return sbx_refuse(&u->x->e, SBX_INVALID, "the body is not valid gzip");
		u->inflated = status == Z_STREAM_END;
		if (take_plain(u, out, sizeof(out) - z->avail_out) == -1)
			return -1;
	} while (z->avail_in > 0 || (z->avail_out == 0 && !u->inflated));
	return 0;
}

static int
take(struct exchange *x, const char *data, size_t len)
{
	struct upload *u = x->state;
	int result = u->inflates ? take_gzip(u, data, len) : take_plain(u, data, len);

	if (result == -1)
		sbx_closep(&x->agent);
	return result;
}

static bool
end_parts(struct upload *u)
{
	bool whole = u->parts == NULL || MHD_destroy_post_processor(u->parts) == MHD_YES;

	u->parts = NULL;
	return whole;
}

static int
finish(struct exchange *x)
{
	struct upload *u = x->state;

	if (u->inflates && !u->inflated)
		return sbx_refuse(&x->e, SBX_INVALID, "the gzip body is cut short");
	if (!end_parts(u) || u->failed)
		return malformed(u);
	return close_file(u) == 0 ? reply_json(x, MHD_HTTP_OK, json_object_get(u->written)) : -1;
}

static void
release(void *state)
{
	struct upload *u = state;

	u->failed = true;
	end_parts(u);
	if (u->inflates)
		inflateEnd(&u->gzip);
	json_object_put(u->attributes);
	json_object_put(u->written);
	sbx_buf_free(&u->path);
	free(u);
}

int
upload(struct exchange *x)
{
	const char *type = header(x, "Content-Type"), *encoding = header(x, "Content-Encoding");
	struct upload *u = x->state = sbx_must(calloc(1, sizeof(*u)));

	*u = (struct upload){ x, .attributes = sbx_json_object(), .written = sbx_json_array() };
	x->release = release;
	x->take = take;
	x->finish = finish;
	if (each_header(x, add_attribute, u) == -1)
		return -1;
	if (encoding != NULL && strcasecmp(encoding, "identity") != 0 &&
	    !(u->inflates = strcasecmp(encoding, "gzip") == 0 && inflateInit2(&u->gzip, GZIP_ONLY) == Z_OK))
		return sbx_refuse(&x->e, SBX_UNSUPPORTED, "the only Content-Encoding is gzip");
	if (type == NULL || strncasecmp(type, "multipart/", strlen("multipart/")) != 0)
		return open_file(u, sbx_json_str(x->query, "path"));
	u->parts = MHD_create_post_processor(x->http, STEP, on_part, u);
	return u->parts != NULL ? 0 :
				  sbx_refuse(&x->e, SBX_INVALID, "the multipart body has no usable boundary");
}
