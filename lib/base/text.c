#include "base/text.h"

#include <nettle/base16.h>
#include <nettle/base64.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistr.h>

size_t
sbx_utf8_length(const char *s, size_t len)
{
	ucs4_t c;
	int n = len > 0 ? u8_mbtoucr(&c, (const uint8_t *)s, len) : 0;

	return n > 0 ? (size_t)n : 0;
}

bool
sbx_utf8_valid(const char *s, size_t len)
{
	return u8_check((const uint8_t *)s, len) == NULL;
}

void
sbx_utf8_add(struct sbx_buf *out, uint32_t codepoint)
{
	uint8_t bytes[4] = { 0xff };
	int n = u8_uctomb(bytes, codepoint, sizeof(bytes));

	sbx_buf_add(out, bytes, n > 0 ? (size_t)n : 1);
}

uint32_t
sbx_utf8_value(const char *s, size_t n)
{
	ucs4_t c;

	u8_mbtouc(&c, (const uint8_t *)s, n);
	return c;
}

bool
sbx_is_control(uint32_t c)
{
	return c < ' ' || (c >= 0x7f && c < 0xa0) || c == 0x61c || c == 0x200e || c == 0x200f ||
	    (c >= 0x2028 && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

size_t
sbx_escape(char *dst, size_t size, const char *s, size_t len)
{
	size_t out = 0;

	for (size_t at = 0; at < len;) {
		unsigned char c = (unsigned char)s[at];
		size_t n = sbx_utf8_length(s + at, len - at);
		bool plain = n > 0 && !sbx_is_control(sbx_utf8_value(s + at, n));

		if (out + (plain ? n : 4) >= size)
			break;
		if (plain) {
			memcpy(dst + out, s + at, n);
			out += n;
			at += n;
		} else {
			snprintf(dst + out, 5, "\\x%02x", c);
			out += 4;
			at++;
		}
	}
	dst[out] = '\0';
	return out;
}

char *
sbx_decimal(char *dst, unsigned number)
{
	if (number >= 10)
		dst = sbx_decimal(dst, number / 10);
	*dst++ = (char)('0' + number % 10);
	*dst = '\0';
	return dst;
}

void
sbx_hex(char *dst, const unsigned char *bytes, size_t len)
{
	base16_encode_update(dst, len, bytes);
	dst[BASE16_ENCODE_LENGTH(len)] = '\0';
}

void
sbx_base64_encode(struct sbx_buf *out, const void *bytes, size_t len)
{
	size_t total = BASE64_ENCODE_RAW_LENGTH(len);

	base64_encode_raw(sbx_buf_room(out, total), len, bytes);
	sbx_buf_resize(out, out->len + total);
}

bool
sbx_base64_decode(struct sbx_buf *out, const char *s, size_t len)
{
	struct base64_decode_ctx ctx;
	size_t n = len;

	if (len % 4 == 0 && len > 0 && s[len - 1] == '=')
		len -= s[len - 2] == '=' ? 2 : 1;
	base64_decode_init(&ctx);

	/* Nettle skips white space, which shows as a short result. */
	bool good = base64_decode_update(&ctx, &n, (uint8_t *)sbx_buf_room(out, len), len, s) &&
	    len % 4 != 1 && n == len * 3 / 4;
	sbx_buf_resize(out, out->len + (good ? n : 0));
	return good;
}

const char *
sbx_after(const char *s, const char *prefix)
{
	size_t len = strlen(prefix);

	return strncmp(s, prefix, len) == 0 ? s + len : NULL;
}

const char *
sbx_setting(const char *name)
{
	const char *value = getenv(name);

	return value != NULL && value[0] != '\0' ? value : NULL;
}

int
sbx_format(char *dst, size_t size, struct sbx_error *e, const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	int n = vsnprintf(dst, size, fmt, ap);
	va_end(ap);
	if (n < 0 || (size_t)n >= size)
		return sbx_fail(e, ENAMETOOLONG, "%.64s...", dst);
	return 0;
}

void
sbx_random_name(char *dst, size_t len)
{
	static const char alphabet[] = "abcdefghijklmnopqrstuvwxyz0123456789";
	unsigned char bytes[32];
	size_t n = 0;

	while (n < len) {
		arc4random_buf(bytes, sizeof(bytes));
		for (size_t i = 0; i < sizeof(bytes) && n < len; i++)
			if (bytes[i] < 7 * 36) /* the rest would favour the first letters */
				dst[n++] = alphabet[bytes[i] % 36];
	}
	dst[len] = '\0';
}
