#include "sbx-batch/output.h"

#include <pthread.h>

#include "base/io.h"
#include "client/call.h"
#include "wire/frame.h"
#include "json/check.h"

struct collector {
	struct sbx_job_output *out;
	int pipe;
	struct sbx_buf record;
};

void
sbx_job_output_free(struct sbx_job_output *out)
{
	sbx_stash_free(&out->streams[0].kept);
	sbx_stash_free(&out->streams[1].kept);
}

static bool
take_frame(struct collector *c, const unsigned char header[SBX_FRAME_HEADER])
{
	char piece[32 << 10];
	struct sbx_error ignored;
	struct sbx_frame f;

	if (sbx_frame_decode(header, &f, &ignored) == -1)
		return false;
	for (ssize_t n; f.len > 0; f.len -= (size_t)n) {
		if ((n = sbx_read_some(c->pipe, piece, SBX_MIN(f.len, sizeof(piece)))) <= 0)
			return false;
		sbx_capture_add(&c->out->streams[f.type == SBX_FRAME_STDERR], piece, (size_t)n);
	}
	return true;
}

/* The record follows the last frame. */
static void *
collect(void *arg)
{
	struct collector *c = arg;
	unsigned char header[SBX_FRAME_HEADER];
	struct sbx_error ignored;

	while (sbx_read_full(c->pipe, header, sizeof(header)) == sizeof(header)) {
		if (header[0] == '{') {
			sbx_buf_add(&c->record, header, sizeof(header));
			sbx_read_fd(c->pipe, "the record", SBX_JSON_MAX_BYTES, &c->record, &ignored);
			break;
		}
		if (!take_frame(c, header))
			break;
	}
	sbx_closep(&c->pipe);
	return NULL;
}

int
sbx_job_output_collect(struct sbx_job_output *out, char *const argv[], int in, json_object **record,
    struct sbx_error *e)
{
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };
	pthread_t thread;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "make a pipe");
	out->streams[0].kept.spills = out->streams[1].kept.spills = true;

	struct collector c = { .out = out, .pipe = ends[0] };
	int why = pthread_create(&thread, NULL, collect, &c);
	if (why != 0) {
		close(ends[0]);
		close(ends[1]);
		return sbx_fail(e, why, "start a thread");
	}

	int result = sbx_call_tool(argv, in, ends[1], &o, e);
	close(ends[1]);
	pthread_join(thread, NULL);
	result = sbx_call_take_record(argv[0], result, &c.record, record, e);
	sbx_buf_free(&c.record);
	return result;
}
