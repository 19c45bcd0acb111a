/* GET /files. A file can change as it is read, so its length is not promised, and a failure drops the
 * connection. */
#include "base/io.h"
#include "base/units.h"
#include "serve.h"

/* Returns 1 with data to be read, or 0 at the file's end, or -1. */
static int
await_data(struct exchange *x, struct sbx_frame *f)
{
	while (f->len == 0) {
		int ready = agent_frame(x, f, sbx_now() + STALL_MS);

		if (ready != 1)
			return sandbox_lost(x);
		if (f->type != SBX_FRAME_DATA) {
			SBX_AUTOPUT json_object *end = agent_object(x, f);

			return end != NULL ? 0 : -1;
		}
	}
	return 1;
}

static ssize_t
produce(struct exchange *x, char *out, size_t max)
{
	struct sbx_frame *f = x->state;
	int more = await_data(x, f);

	if (more != 1)
		return more;

	ssize_t n = sbx_read_some(x->agent, out, SBX_MIN(max, f->len));
	if (n <= 0)
		return -1;
	f->len -= (size_t)n;
	return n;
}

int
download(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = file_request(x, "fs", "read", sbx_json_str(x->query, "path"));

	x->state = sbx_must(calloc(1, sizeof(struct sbx_frame)));
	x->release = free;
	x->produce = produce;

	int more = agent_call(x, request, NULL) == 0 ? await_data(x, x->state) : -1;
	if (more != 1)
		return more == 0 ? reply_bytes(x, MHD_HTTP_OK, "application/octet-stream", "", 0) : -1;
	x->patience = LONG_STALL_MS;
	return reply_stream(x, MHD_HTTP_OK, "application/octet-stream", MHD_SIZE_UNKNOWN);
}
