#include "egress/roots.h"

#include <endian.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"

const char *const sbx_root_files[] = { SBX_USUAL_ROOTS, "/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	NULL };

const char *
sbx_roots_find(void)
{
	for (const char *const *path = sbx_root_files; *path != NULL; path++) {
		SBX_AUTOCLOSE int fd = open(*path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
		char start[sizeof(SBX_ADDED_BEGIN)] = "";

		if (fd != -1 && pread(fd, start, sizeof(start) - 1, 0) > 0 &&
		    strcmp(start, SBX_ADDED_BEGIN) != 0)
			return *path;
	}
	return NULL;
}

const char *
sbx_pem_next(const char *text, const char **end)
{
	/* No dash is within a certificate, and strchr is many times as fast as strstr is there. */
	for (const char *at = text; (at = strstr(at, SBX_PEM_BEGIN)) != NULL; at++) {
		const char *dash = strchr(at + strlen(SBX_PEM_BEGIN), '-');

		if (dash != NULL && strncmp(dash, SBX_PEM_END, strlen(SBX_PEM_END)) == 0) {
			*end = dash + strlen(SBX_PEM_END);
			return at;
		}
	}
	return NULL;
}

/* Nettle's decoder would take a millisecond for a system's roots, which is a fifth of a secret's time. */
bool
sbx_pem_decode(const char *pem, struct sbx_buf *der)
{
	static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	static uint8_t values[256]; /* one more than each digit's */
	const char *end, *at = sbx_pem_next(pem, &end);
	uint32_t group = 1;

	if (at == NULL)
		return false;
	for (uint8_t i = 0; values['/'] == 0; i++)
		values[(uint8_t)digits[i]] = i + 1;

	char *start = sbx_buf_room(der, (size_t)(end - at)), *out = start;
	for (at += strlen(SBX_PEM_BEGIN); *at != '-' && *at != '='; at++) {
		if (values[(uint8_t)*at] != 0 &&
		    (group = group << 6 | (values[(uint8_t)*at] - 1U)) >> 24 != 0) {
			memcpy(out, &(uint32_t){ htobe32(group << 8) }, 4);
			out += 3;
			group = 1;
		}
	}

	/* The leading 1 tells how many digits are left over. */
	size_t left = group >> 18 != 0 ? 2 : group >> 12 != 0 ? 1 : 0;
	memcpy(out, &(uint32_t){ htobe32(group << (left == 2 ? 14 : 20)) }, 4);
	sbx_buf_resize(der, der->len + (size_t)(out - start) + left);
	return out > start;
}

bool
sbx_cut_added(struct sbx_buf *text)
{
	char *begin = text->len > 0 ? strstr(text->data, SBX_ADDED_BEGIN) : NULL;
	char *end = begin != NULL ? strstr(begin, SBX_ADDED_END) : NULL;

	if (end == NULL)
		return false;
	end += strlen(SBX_ADDED_END);
	memmove(begin, end, text->len - (size_t)(end - text->data));
	sbx_buf_resize(text, text->len - (size_t)(end - begin));
	return true;
}

bool
sbx_roots_read(const char *path, struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error ignored;
	size_t before = out->len;
	struct stat st;

	if (stat(path, &st) == -1 || !S_ISREG(st.st_mode) || st.st_size > SBX_MAX_ROOTS)
		return false;
	sbx_buf_room(&text, 2 * (size_t)st.st_size + 4096);
	sbx_buf_room(out, (size_t)st.st_size);
	if (sbx_read_file(AT_FDCWD, path, SBX_MAX_ROOTS, &text, &ignored) == -1 || text.len == 0)
		return false;
	sbx_cut_added(&text);
	for (const char *end = text.data, *at; (at = sbx_pem_next(end, &end)) != NULL;) {
		sbx_buf_add(out, at, (size_t)(end - at));
		sbx_buf_puts(out, "\n");
	}
	return out->len > before;
}
