#include "sbx-image/builder/ignore.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "archive/draft.h"
#include "base/text.h"
#include "sbx-image/builder/lines.h"

bool
sbx_path_within_root(const char *path, struct sbx_buf *out)
{
	out->len = 0;
	sbx_path_clean(path, out);
	sbx_buf_resize(out, out->len > 1 ? out->len : 0);
	return !sbx_path_climbs_out(path);
}

/* The bytes of a pattern's first element, or 0 if that is cut short. */
static size_t
element_length(const char *p)
{
	if (p[0] == '*' && p[1] == '*')
		return p[2] == '/' ? 3 : 2;
	if (p[0] == '\\')
		return p[1] != '\0' ? 2 : 0;
	if (p[0] != '[')
		return 1;
	for (size_t len = 1; p[len] != '\0'; len += p[len] == '\\' && p[len + 1] != '\0' ? 2 : 1)
		if (p[len] == ']')
			return len > 1 && len < NAME_MAX ? len + 1 : 0;
	return 0;
}

int
sbx_ignore_parse(const char *text, size_t len, struct sbx_list *patterns, struct sbx_error *e)
{
	SBX_AUTOLINES struct sbx_lines lines = { 0 };

	if (sbx_lines_open(&lines, text, len, e) == -1)
		return -1;
	for (char *line; (line = sbx_lines_next(&lines)) != NULL;) {
		SBX_AUTOBUF struct sbx_buf clean = { 0 };

		if (line[0] == '#' || *(line = sbx_trim(line)) == '\0')
			continue;

		bool exception = line[0] == '!',
		     inside = sbx_path_within_root(sbx_trim(line + exception), &clean);
		const char *rest = clean.data;
		while (*rest != '\0' && element_length(rest) > 0)
			rest += element_length(rest);
		if (*rest != '\0' || strcmp(line, "!") == 0)
			return sbx_refuse(e, SBX_INVALID, "line %zu: %.100s is no pattern", lines.number,
			    line);
		if (inside && clean.len > 0)
			sbx_list_printf(patterns, "%c%s", exception ? '+' : '-', clean.data + 1);
	}
	return 0;
}

/* The bytes at s that an element other than a star matches, or 0. */
static size_t
match_one(const char *element, size_t len, const char *s)
{
	char class[NAME_MAX + 1] = "";

	if (element[0] != '?' && element[0] != '[')
		return s[0] == element[len - 1];
	memcpy(class, element, len);

	size_t bytes = sbx_utf8_length(s, strnlen(s, 4));
	return s[0] != '/' && fnmatch(class, (char[]){ s[0], '\0' }, 0) == 0 ? bytes + (bytes == 0) : 0;
}

/* reached says up to which places the pattern so far can match path. Returns whether any place is left. */
static bool
advance(const char *element, size_t element_len, const char *path, size_t len, bool *reached)
{
	bool open = false, any = false;

	for (size_t i = 0; element[0] == '*' && i <= len; i++) {
		reached[i] |= open && (element_len < 3 || path[i - 1] == '/');
		open = (open || reached[i]) && (element_len > 1 || path[i] != '/');
	}
	for (size_t i = len + 1; element[0] != '*' && i-- > 0;) {
		size_t bytes = reached[i] && i < len ? match_one(element, element_len, path + i) : 0;

		reached[i] = false;
		if (bytes > 0)
			any = reached[i + bytes] = true;
	}
	return any || element[0] == '*';
}

/* path ends with a slash. Returns whether the pattern matches it or a parent, and else whether it may below.
 */
static bool
matches(const char *pattern, const char *path, size_t len, bool *reached, bool *below)
{
	memset(reached, 0, len + 1);
	reached[0] = true;
	*below = false;
	for (size_t n; *pattern != '\0'; pattern += n) {
		n = element_length(pattern);
		if (n == 0 || !advance(pattern, n, path, len, reached))
			return false;
		*below |= reached[len];
	}
	for (size_t i = 1; i < len; i++)
		if (reached[i] && path[i] == '/')
			return true;
	return false;
}

enum sbx_ignoring
sbx_ignore_judge(const struct sbx_list *patterns, const char *path)
{
	SBX_AUTOBUF struct sbx_buf ended = { 0 };
	enum sbx_ignoring verdict = SBX_KEPT;

	if (patterns == NULL || patterns->len == 0)
		return SBX_KEPT;
	sbx_buf_puts(&ended, path);
	sbx_buf_puts(&ended, "/");

	SBX_AUTOFREE bool *reached = sbx_must(calloc(ended.len + 1, sizeof(bool)));
	for (size_t i = 0; i < patterns->len; i++) {
		bool exception = patterns->items[i][0] == '+', below;

		if (exception && verdict == SBX_KEPT)
			continue;
		if (matches(patterns->items[i] + 1, ended.data, ended.len, reached, &below))
			verdict = exception ? SBX_KEPT : SBX_IGNORED;
		else if (exception && below)
			verdict = SBX_IGNORED_ITSELF;
	}
	return verdict;
}
