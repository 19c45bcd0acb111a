#include "client/capture.h"

#include "base/text.h"

#define HALF (SBX_CAPTURE_MAX / 2)

static void
trim_tail(struct sbx_capture *c)
{
	if (c->tail.len > HALF) {
		sbx_buf_drop(&c->tail, c->tail.len - HALF);
		c->truncated = true;
	}
}

void
sbx_capture_add(struct sbx_capture *c, const char *bytes, size_t len)
{
	size_t first = SBX_MIN(len, HALF - c->head.len);

	sbx_buf_add(&c->head, bytes, first);
	sbx_buf_add(&c->tail, bytes + first, len - first);
	if (c->tail.len >= 2 * HALF)
		trim_tail(c);
}

/* Text stays text: a character that the cut went through is dropped whole. */
static void
mend_cut(struct sbx_capture *c)
{
	size_t end = c->head.len, start = 0;

	while (end > c->head.len - 3 && !sbx_utf8_valid(c->head.data, end))
		end--;
	while (start < 3 && (c->tail.data[start] & 0xc0) == 0x80)
		start++;
	if (sbx_utf8_valid(c->head.data, end) && sbx_utf8_valid(c->tail.data + start, c->tail.len - start)) {
		sbx_buf_resize(&c->head, end);
		sbx_buf_drop(&c->tail, start);
	}
}

bool
sbx_capture_finish(struct sbx_capture *c, json_object *record, const char *key)
{
	trim_tail(c);
	if (c->truncated)
		mend_cut(c);
	sbx_buf_add(&c->head, c->tail.data, c->tail.len);
	sbx_json_set_bytes(record, key, c->head.data, c->head.len);
	sbx_buf_free(&c->head);
	sbx_buf_free(&c->tail);
	return c->truncated;
}
