#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

static const char base64[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

size_t
sbx_utf8_length(const char *s, size_t len)
{
	const unsigned char *p = (const unsigned char *)s;

	if (len == 0 || p[0] < 0x80)
		return len > 0;
	if (p[0] < 0xc2 || p[0] > 0xf4)
		return 0;

	size_t n = p[0] < 0xe0 ? 2 : p[0] < 0xf0 ? 3 : 4;
	/* The second byte's range excludes overlong forms, surrogates and values past U+10FFFF. */
	unsigned low = p[0] == 0xe0 ? 0xa0 : p[0] == 0xf0 ? 0x90 : 0x80;
	unsigned high = p[0] == 0xed ? 0x9f : p[0] == 0xf4 ? 0x8f : 0xbf;
	if (len < n || p[1] < low || p[1] > high)
		return 0;
	for (size_t i = 2; i < n; i++)
		if ((p[i] & 0xc0) != 0x80)
			return 0;
	return n;
}

bool
sbx_utf8_valid(const char *s, size_t len)
{
	for (size_t at = 0, n; at < len; at += n)
		if ((n = (unsigned char)s[at] < 0x80 ? 1 : sbx_utf8_length(s + at, len - at)) == 0)
			return false;
	return true;
}

void
sbx_utf8_add(struct sbx_buf *out, uint32_t codepoint)
{
	static const unsigned char lead[] = { 0, 0, 0xc0, 0xe0, 0xf0 };
	size_t n = codepoint < 0x80 ? 1 : codepoint < 0x800 ? 2 : codepoint < 0x10000 ? 3 : 4;
	unsigned char bytes[4];

	for (size_t i = n - 1; i > 0; i--, codepoint >>= 6)
		bytes[i] = (unsigned char)(0x80 | (codepoint & 0x3f));
	bytes[0] = (unsigned char)(lead[n] | codepoint);
	sbx_buf_add(out, bytes, n);
}

uint32_t
sbx_utf8_value(const char *s, size_t n)
{
	uint32_t codepoint = (unsigned char)s[0] & (n == 1 ? 0x7fU : 0x7fU >> n);

	for (size_t i = 1; i < n; i++)
		codepoint = codepoint << 6 | (s[i] & 0x3f);
	return codepoint;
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
	static const char digits[] = "0123456789abcdef";

	for (size_t i = 0; i < len; i++) {
		*dst++ = digits[bytes[i] >> 4];
		*dst++ = digits[bytes[i] & 15];
	}
	*dst = '\0';
}

void
sbx_base64_encode(struct sbx_buf *out, const void *bytes, size_t len)
{
	const unsigned char *p = bytes;
	size_t total = (len + 2) / 3 * 4;
	char *dst = sbx_buf_room(out, total);

	for (size_t at = 0; at < len; at += 3) {
		size_t n = SBX_MIN(len - at, 3);
		uint32_t group = 0;

		for (size_t i = 0; i < n; i++)
			group |= (uint32_t)p[at + i] << (16 - 8 * i);
		for (size_t i = 0; i < 4; i++)
			*dst++ = (char)(i <= n ? base64[(group >> (18 - 6 * i)) & 63] : '=');
	}
	sbx_buf_resize(out, out->len + total);
}

bool
sbx_base64_decode(struct sbx_buf *out, const char *s, size_t len)
{
	uint32_t group = 0;
	unsigned bits = 0;
	size_t n = 0;

	if (len % 4 == 0 && len > 0 && s[len - 1] == '=')
		len -= s[len - 2] == '=' ? 2 : 1;
	if (len % 4 == 1)
		return false;

	char *dst = sbx_buf_room(out, len);
	for (size_t at = 0; at < len; at++) {
		const char *digit = s[at] != '\0' ? strchr(base64, s[at]) : NULL;

		if (digit == NULL)
			return false;
		group = group << 6 | (uint32_t)(digit - base64);
		if ((bits += 6) >= 8) {
			bits -= 8;
			dst[n++] = (char)(group >> bits);
		}
	}
	sbx_buf_resize(out, out->len + n);
	return true;
}

const char *
sbx_after(const char *s, const char *prefix)
{
	size_t len = strlen(prefix);

	return strncmp(s, prefix, len) == 0 ? s + len : NULL;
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
sbx_random(void *dst, size_t len)
{
	/* Up to 256 bytes, the call neither fails nor comes up short on a booted system. */
	if (getentropy(dst, len) == -1) {
		sbx_warn("no randomness: %s", strerror(errno));
		abort();
	}
}

void
sbx_random_name(char *dst, size_t len)
{
	static const char alphabet[] = "abcdefghijklmnopqrstuvwxyz0123456789";
	unsigned char bytes[32];
	size_t n = 0;

	while (n < len) {
		sbx_random(bytes, sizeof(bytes));
		for (size_t i = 0; i < sizeof(bytes) && n < len; i++)
			if (bytes[i] < 7 * 36) /* the rest would favour the first letters */
				dst[n++] = alphabet[bytes[i] % 36];
	}
	dst[len] = '\0';
}
