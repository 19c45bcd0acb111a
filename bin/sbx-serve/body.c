#include "sbx-serve/body.h"

#include <string.h>

enum { MAX_LINE = 4096 };

struct sbx_body
sbx_body_new(int64_t length)
{
	if (length == -1)
		return (struct sbx_body){ 0, SBX_BODY_CHUNK_SIZE };
	return (struct sbx_body){ length, length == 0 ? SBX_BODY_DONE : SBX_BODY_PLAIN };
}

/* Reads a chunk's size, or the line end after its data. Returns 1, or 0 if more must come, or -1. */
static int
take_line(struct sbx_body *b, struct sbx_buf *in)
{
	const char *end = memchr(in->data, '\n', SBX_MIN(in->len, MAX_LINE));

	if (end == NULL)
		return in->len < MAX_LINE ? 0 : -1;

	size_t len = (size_t)(end - in->data);
	if (len == 0 || end[-1] != '\r')
		return -1;
	if (b->state == SBX_BODY_CHUNK) {
		b->state = SBX_BODY_CHUNK_SIZE;
		sbx_buf_drop(in, len + 1);
		return len == 1 ? 1 : -1;
	}
	if ((b->left = sbx_http_chunk_size(in->data, len - 1)) == -1)
		return -1;
	/* Trailers are not passed on, and the connection serves nothing else. */
	b->state = b->left > 0 ? SBX_BODY_CHUNK : SBX_BODY_DONE;
	sbx_buf_drop(in, len + 1);
	return 1;
}

ssize_t
sbx_body_take(struct sbx_body *b, struct sbx_buf *in, char *out, size_t max)
{
	while (b->state != SBX_BODY_DONE && b->left == 0 && in->len > 0) {
		int taken = take_line(b, in);

		if (taken != 1)
			return taken;
	}
	if (b->state == SBX_BODY_DONE || in->len == 0)
		return 0;

	size_t n = SBX_MIN(in->len, max);
	if (b->left != SBX_HTTP_UNTIL_CLOSED) {
		n = SBX_MIN(n, (size_t)b->left);
		if ((b->left -= (int64_t)n) == 0 && b->state == SBX_BODY_PLAIN)
			b->state = SBX_BODY_DONE;
	}
	memcpy(out, in->data, n);
	sbx_buf_drop(in, n);
	return (ssize_t)n;
}
