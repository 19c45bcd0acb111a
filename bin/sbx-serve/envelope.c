#include "sbx-serve/envelope.h"

#include "wire/frame.h"

void
sbx_envelope_add(struct sbx_buf *out, int flag, const char *text, size_t len)
{
	unsigned char header[SBX_FRAME_HEADER];

	sbx_frame_encode(header, flag, len);
	sbx_buf_add(out, header, sizeof(header));
	sbx_buf_add(out, text, len);
}

int
sbx_envelope_take(struct sbx_buf *in, size_t max, json_object **message, struct sbx_error *e)
{
	size_t len = 0;

	if (in->len < SBX_FRAME_HEADER)
		return 0;
	for (size_t i = 1; i < SBX_FRAME_HEADER; i++)
		len = len << 8 | (unsigned char)in->data[i];
	if (in->data[0] != SBX_ENVELOPE_MESSAGE)
		return sbx_refuse(e, SBX_INVALID, "a message is compressed, or is not in a Connect envelope");
	if (len > max)
		return sbx_refuse(e, SBX_LIMIT, "a message of %zu bytes is over the limit of %zu", len, max);
	if (in->len - SBX_FRAME_HEADER < len)
		return 0;
	*message = sbx_json_parse_within(in->data + SBX_FRAME_HEADER, len, SBX_MESSAGE_MAX_VALUES, e);
	if (*message == NULL)
		return -1;
	sbx_buf_drop(in, SBX_FRAME_HEADER + len);
	return 1;
}
