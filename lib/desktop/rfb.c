#include "desktop/rfb.h"

#include <stdint.h>
#include <string.h>

/* Under another version or with a password, the server would expect other bytes next than we do. */
#define VERSION "RFB 003.008\n"
enum { NO_PASSWORD = 1, SHARED = 1 };

enum {
	PIXEL_FORMAT = 0,
	ENCODINGS = 2,
	UPDATE_REQUEST = 3,
	KEY = 4,
	POINTER = 5,
	CLIPBOARD = 6,
	CONTINUOUS_UPDATES = 150,
	FENCE = 248,
	POWER = 250,
	DESKTOP_SIZE = 251,
	EXTENDED_KEY = 255,
};

static const struct {
	unsigned char head_length;
	bool passes;
} messages[256] = {
	[PIXEL_FORMAT] = { 20, true },
	[ENCODINGS] = { 4, true },
	[UPDATE_REQUEST] = { 10, true },
	[CONTINUOUS_UPDATES] = { 10, true },
	[FENCE] = { 9, true },
	[KEY] = { 8, false },
	[POINTER] = { 6, false },
	[CLIPBOARD] = { 8, false },
	[POWER] = { 4, false },
	[DESKTOP_SIZE] = { 8, false },
	[EXTENDED_KEY] = { 12, false },
};

static size_t
head_length(const struct sbx_rfb_filter *f)
{
	if (f->stage == SBX_RFB_MESSAGES)
		return messages[f->head[0]].head_length;
	return f->stage == SBX_RFB_VERSION ? strlen(VERSION) : 1;
}

static size_t
rest_length(const unsigned char *head)
{
	uint32_t text = (uint32_t)head[4] << 24 | (uint32_t)head[5] << 16 | (uint32_t)head[6] << 8 | head[7];

	switch (head[0]) {
	case ENCODINGS:
		return 4 * ((size_t)head[2] << 8 | head[3]);
	case FENCE:
		return head[8];
	case CLIPBOARD:
		/* The extended clipboard gives its length as a negative number. */
		return text > INT32_MAX ? 0 - text : text;
	case DESKTOP_SIZE:
		return 16 * (size_t)head[6];
	default:
		return 0;
	}
}

static bool
take_head(struct sbx_rfb_filter *f, struct sbx_buf *out)
{
	if ((f->stage == SBX_RFB_VERSION && memcmp(f->head, VERSION, f->len) != 0) ||
	    (f->stage == SBX_RFB_SECURITY && f->head[0] != NO_PASSWORD))
		return false;
	/* A viewer that does not share has the others thrown out. */
	if (f->stage == SBX_RFB_INIT)
		f->head[0] = SHARED;
	f->passes = f->stage != SBX_RFB_MESSAGES || messages[f->head[0]].passes;
	if (f->stage == SBX_RFB_MESSAGES)
		f->rest = rest_length(f->head);
	else
		f->stage++;
	if (f->passes)
		sbx_buf_add(out, f->head, f->len);
	f->len = 0;
	return true;
}

bool
sbx_rfb_filter(struct sbx_rfb_filter *f, const char *data, size_t len, struct sbx_buf *out)
{
	for (size_t n; len > 0; data += n, len -= n) {
		if ((n = SBX_MIN(f->rest, len)) > 0) {
			if (f->passes)
				sbx_buf_add(out, data, n);
			f->rest -= n;
			continue;
		}
		f->head[f->len++] = (unsigned char)*data;
		n = 1;
		if (head_length(f) == 0 || (f->len == head_length(f) && !take_head(f, out)))
			return false;
	}
	return true;
}
