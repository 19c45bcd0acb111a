#include "sbx-serve/media.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#define TEXT "text/plain; charset=utf-8"

/* The last has any name. */
static const struct sbx_media kinds[] = {
	{ ".avif", "image/avif", true },
	{ ".bmp", "image/bmp", true },
	{ ".css", "text/css", false },
	{ ".csv", "text/csv; charset=utf-8", false },
	{ ".docx", "application/vnd.openxmlformats-officedocument.wordprocessingml.document", false },
	{ ".flac", "audio/flac", true },
	{ ".gif", "image/gif", true },
	{ ".gz", "application/gzip", false },
	{ ".htm", "text/html; charset=utf-8", false },
	{ ".html", "text/html; charset=utf-8", false },
	{ ".ico", "image/x-icon", true },
	{ ".jpeg", "image/jpeg", true },
	{ ".jpg", "image/jpeg", true },
	{ ".js", "text/javascript", false },
	{ ".json", "application/json", true },
	{ ".log", TEXT, true },
	{ ".m4a", "audio/mp4", true },
	{ ".md", "text/markdown; charset=utf-8", false },
	{ ".mjs", "text/javascript", false },
	{ ".mov", "video/quicktime", true },
	{ ".mp3", "audio/mpeg", true },
	{ ".mp4", "video/mp4", true },
	{ ".oga", "audio/ogg", true },
	{ ".ogg", "audio/ogg", true },
	{ ".pdf", "application/pdf", true },
	{ ".png", "image/png", true },
	{ ".pptx", "application/vnd.openxmlformats-officedocument.presentationml.presentation", false },
	{ ".svg", "image/svg+xml", false },
	{ ".tar", "application/x-tar", false },
	{ ".ttf", "font/ttf", false },
	{ ".txt", TEXT, true },
	{ ".wasm", "application/wasm", false },
	{ ".wav", "audio/wav", true },
	{ ".webm", "video/webm", true },
	{ ".webp", "image/webp", true },
	{ ".woff", "font/woff", false },
	{ ".woff2", "font/woff2", false },
	{ ".xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", false },
	{ ".xml", "application/xml", false },
	{ ".zip", "application/zip", false },
	{ NULL, "application/octet-stream", false },
};

const struct sbx_media *
sbx_media_of(const char *name)
{
	const char *ending = strrchr(name, '.');
	const struct sbx_media *kind = kinds;

	while (kind->ending != NULL && (ending == NULL || strcasecmp(ending, kind->ending) != 0))
		kind++;
	return kind;
}

static bool
is_plain(unsigned char c)
{
	return c < 128 && (isalnum(c) || c == '.' || c == '-' || c == '_');
}

/* The second form, of RFC 8187, is exact. The first is for clients that know only that. */
void
sbx_disposition_add(struct sbx_buf *out, const char *name, bool is_inline)
{
	const unsigned char *bytes = (const unsigned char *)name;
	size_t len = strnlen(name, NAME_MAX);

	sbx_buf_printf(out, "%s; filename=\"", is_inline ? "inline" : "attachment");
	for (size_t i = 0; i < len; i++)
		sbx_buf_printf(out, "%c", is_plain(bytes[i]) || bytes[i] == ' ' ? bytes[i] : '_');
	sbx_buf_puts(out, "\"; filename*=UTF-8''");
	for (size_t i = 0; i < len; i++)
		sbx_buf_printf(out, is_plain(bytes[i]) ? "%c" : "%%%02X", bytes[i]);
}

/* Returns -1 if there are no digits. A number that is too large is past the end of any file. */
static int64_t
take_number(const char **text)
{
	const char *digits = *text;

	*text += strspn(digits, "0123456789");
	return *text != digits ? strtoll(digits, NULL, 10) : -1;
}

bool
sbx_range_parse(const char *text, struct sbx_range *range)
{
	if (strncasecmp(text, "bytes=", strlen("bytes=")) != 0)
		return false;
	text += strlen("bytes=");

	int64_t first = take_number(&text);
	if (*text++ != '-')
		return false;

	int64_t last = take_number(&text);
	if (*text != '\0' || (last == -1 ? first == -1 : first > last))
		return false;
	if (first != -1)
		*range = (struct sbx_range){ first, last != -1 ? last : INT64_MAX };
	else
		*range = (struct sbx_range){ last != 0 ? -last : INT64_MAX, INT64_MAX };
	return true;
}
