#include "client/capture.h"

#include "base/text.h"

#define HALF (SBX_CAPTURE_MAX / 2)

enum { MAX_ESCAPED = 512 << 10 };

static size_t
next_place(const struct sbx_capture *c)
{
	return (size_t)(c->total < HALF ? c->total : HALF + c->total % HALF);
}

void
sbx_capture_add(struct sbx_capture *c, const char *bytes, size_t len)
{
	for (size_t done = 0, part; done < len; done += part, c->total += part) {
		part = SBX_MIN(len - done, SBX_CAPTURE_MAX - next_place(c));
		sbx_stash_write(&c->kept, next_place(c), bytes + done, part);
	}
}

/* Puts the ring in order. Text stays text: a character that the cut went through is dropped whole. */
static void
join_ends(struct sbx_buf *kept, size_t oldest)
{
	SBX_AUTOBUF struct sbx_buf tail = { 0 };
	size_t end = HALF, start = 0;

	sbx_buf_add(&tail, kept->data + oldest, kept->len - oldest);
	sbx_buf_add(&tail, kept->data + HALF, oldest - HALF);
	while (end > HALF - 3 && !sbx_utf8_valid(kept->data, end))
		end--;
	while (start < 3 && (tail.data[start] & 0xc0) == 0x80)
		start++;
	if (!sbx_utf8_valid(kept->data, end) || !sbx_utf8_valid(tail.data + start, tail.len - start)) {
		end = HALF;
		start = 0;
	}
	sbx_buf_resize(kept, end);
	sbx_buf_add(kept, tail.data + start, tail.len - start);
}

/* JSON spends six bytes on most control characters. Text with a few, as from "find -print0", stays text. */
static bool
is_binary(const struct sbx_buf *bytes)
{
	size_t nuls = 0, escaped = 0;

	for (size_t i = 0; i < bytes->len; i++) {
		unsigned char ch = (unsigned char)bytes->data[i];

		nuls += ch == '\0';
		escaped += ch < ' ' && ch != '\b' && ch != '\t' && ch != '\n' && ch != '\f' && ch != '\r';
	}
	return nuls > bytes->len / 2 || escaped > MAX_ESCAPED;
}

int
sbx_capture_finish(struct sbx_capture *c, json_object *record, const char *key, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf kept = { 0 };
	bool truncated = c->total > SBX_CAPTURE_MAX;

	if (sbx_stash_take(&c->kept, &kept, e) == -1)
		return -1;
	if (truncated)
		join_ends(&kept, next_place(c));
	sbx_json_unset(record, key);
	if (is_binary(&kept))
		sbx_json_set_base64(record, key, kept.data, kept.len);
	else
		sbx_json_set_bytes(record, key, kept.data, kept.len);
	return truncated;
}

int
sbx_capture_finish_both(struct sbx_capture c[2], json_object *record, struct sbx_error *e)
{
	int out = sbx_capture_finish(&c[0], record, "stdout", e);
	int err = sbx_capture_finish(&c[1], record, "stderr", e);

	sbx_json_unset(record, "truncated");
	sbx_json_set_bool(record, "truncated", out != 0 || err != 0);
	return out == -1 || err == -1 ? -1 : 0;
}
