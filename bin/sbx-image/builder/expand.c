#include "sbx-image/builder/expand.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "spec/env.h"

/* Matching tries every start and end within a value, hence the last. */
enum { MAX_NESTING = 32, MAX_DOCUMENT_BYTES = 4 << 20, MAX_MATCHED_BYTES = 1024 };

struct lexer {
	const struct sbx_expansion *how;
	const char *at;
	int depth;
	struct sbx_error *e;
};

static int expand_until(struct lexer *l, char stop, bool pattern, struct sbx_buf *out);

static size_t
name_length(const char *s)
{
	size_t len = 0;

	if (isdigit((unsigned char)s[0]))
		return strspn(s, "0123456789");
	if (s[0] != '\0' && strchr("@*#?-$!", s[0]) != NULL)
		return 1;
	while (isalnum((unsigned char)s[len]) || s[len] == '_' || (unsigned char)s[len] > 127)
		len++;
	return len;
}

/* Only * and ? are special in these patterns. */
static bool
part_matches(const char *pattern, const char *start, size_t len)
{
	SBX_AUTOFREE char *part = sbx_must(strndup(start, len));
	SBX_AUTOBUF struct sbx_buf plain = { 0 };

	sbx_buf_puts(&plain, "");
	for (const char *c = pattern; *c != '\0'; c++) {
		if (*c == '[')
			sbx_buf_puts(&plain, "\\");
		else if (*c == '\\' && c[1] != '\0')
			sbx_buf_add(&plain, c++, 1);
		sbx_buf_add(&plain, c, 1);
	}
	return fnmatch(plain.data, part, 0) == 0;
}

static void
trim(const char *value, const char *pattern, bool suffix, bool longest, struct sbx_buf *out)
{
	size_t len = strlen(value), cut = 0;

	for (size_t i = 0; i <= len; i++) {
		size_t n = longest ? len - i : i;

		if (part_matches(pattern, suffix ? value + len - n : value, n)) {
			cut = n;
			break;
		}
	}
	sbx_buf_add(out, suffix ? value : value + cut, len - cut);
}

static void
replace(const char *value, const char *pattern, const char *with, bool all, struct sbx_buf *out)
{
	for (bool more = true; more && *value != '\0' && out->len <= MAX_DOCUMENT_BYTES;) {
		size_t n = strlen(value);

		while (n > 0 && !part_matches(pattern, value, n))
			n--;
		sbx_buf_add(out, n > 0 ? with : value, n > 0 ? strlen(with) : 1);
		value += n > 0 ? n : 1;
		more = n == 0 || all;
	}
	sbx_buf_puts(out, value);
}

/* ${NAME#PATTERN}, ${NAME%PATTERN} and ${NAME/PATTERN/TEXT}, and the same with the sign doubled. */
static int
expand_pattern(struct lexer *l, const char *name, const char *value, struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf pattern = { 0 }, with = { 0 };
	char sign = *l->at++;
	bool doubled = *l->at == sign;

	l->at += doubled;
	if (expand_until(l, sign == '/' ? '/' : '}', true, &pattern) == -1 ||
	    (sign == '/' && expand_until(l, '}', true, &with) == -1))
		return -1;
	if (strlen(value) > MAX_MATCHED_BYTES || pattern.len > MAX_MATCHED_BYTES)
		return sbx_refuse(l->e, SBX_LIMIT, "${%.64s%c...} takes at most %d bytes", name, sign,
		    MAX_MATCHED_BYTES);
	if (sign == '/')
		replace(value, pattern.data, with.data, doubled, out);
	else
		trim(value, pattern.data, sign == '%', doubled, out);
	return 0;
}

/* What follows the name in braces. */
static int
expand_modified(struct lexer *l, const char *name, const char *value, struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf word = { 0 };
	bool colon = *l->at == ':', set = value != NULL && (!colon || value[0] != '\0');
	char sign = l->at[colon];

	if (!colon && (sign == '#' || sign == '%' || sign == '/'))
		return expand_pattern(l, name, value != NULL ? value : "", out);
	if (sign == '\0')
		return sbx_refuse(l->e, SBX_INVALID, "a } is missing");
	if (name[0] == '\0' || strchr("-+?", sign) == NULL)
		return sbx_refuse(l->e, SBX_INVALID, "${%.64s%.*s is no form of variable that Docker knows",
		    name, colon + 1, l->at);
	l->at += colon + 1;
	if (expand_until(l, '}', false, &word) == -1)
		return -1;
	if (sign == '?' && !set && l->how->vars != NULL)
		return sbx_refuse(l->e, SBX_INVALID, "%.64s: %.200s", name,
		    word.len > 0 ? word.data : "it must be set");
	if (sign == '+')
		sbx_buf_puts(out, set ? word.data : "");
	else
		sbx_buf_puts(out, set ? value : word.data);
	return 0;
}

/* What follows a dollar sign. */
static int
expand_variable(struct lexer *l, struct sbx_buf *out)
{
	bool braced = *l->at == '{';
	size_t len = name_length(l->at += braced);
	SBX_AUTOFREE char *name = sbx_must(strndup(l->at, len));
	const char *value = l->how->vars != NULL && len > 0 ? sbx_env_get(l->how->vars, name) : NULL;

	l->at += len;
	if (braced && (len == 0 || *l->at != '}'))
		return expand_modified(l, name, value, out);
	l->at += braced;
	sbx_buf_puts(out, len == 0 ? "$" : value != NULL ? value : "");
	return 0;
}

static int
expand_single_quoted(struct lexer *l, struct sbx_buf *out)
{
	const char *end = strchr(l->at, '\'');

	if (end == NULL)
		return sbx_refuse(l->e, SBX_INVALID, "a ' is missing");
	sbx_buf_add(out, l->at, (size_t)(end - l->at));
	l->at = end + 1;
	return 0;
}

/* A pattern keeps its escapes for the matcher. Within double quotes, few characters can be escaped. */
static void
expand_escape(struct lexer *l, bool quoted, bool pattern, struct sbx_buf *out)
{
	char next = *l->at;

	if (next == '\0')
		return;
	if (quoted && next != '"' && next != '$' && next != l->how->escape) {
		sbx_buf_add(out, &l->how->escape, 1);
		return;
	}
	sbx_buf_puts(out, pattern ? "\\" : "");
	sbx_buf_add(out, l->at++, 1);
}

static int
expand_until(struct lexer *l, char stop, bool pattern, struct sbx_buf *out)
{
	size_t most = l->how->document ? MAX_DOCUMENT_BYTES : SBX_WORD_MAX_BYTES;
	bool quotes = stop != '"' && !l->how->document;
	int result = 0;

	if (++l->depth > MAX_NESTING)
		return sbx_refuse(l->e, SBX_LIMIT, "variables are nested more than %d deep", MAX_NESTING);
	sbx_buf_puts(out, "");
	while (result == 0 && *l->at != stop) {
		char c = *l->at++;

		if (c == '\0')
			return sbx_refuse(l->e, SBX_INVALID, "a %c is missing", stop);
		if (c == '$')
			result = expand_variable(l, out);
		else if (c == '\'' && quotes)
			result = expand_single_quoted(l, out);
		else if (c == '"' && quotes)
			result = expand_until(l, '"', pattern, out);
		else if (c == l->how->escape)
			expand_escape(l, stop == '"', pattern, out);
		else
			sbx_buf_add(out, &c, 1);
		if (result == 0 && out->len > most)
			return sbx_refuse(l->e, SBX_LIMIT, "it expands to more than %zu bytes", most);
	}
	l->at += result == 0 && stop != '\0';
	l->depth--;
	return result;
}

int
sbx_expand(const struct sbx_expansion *how, const char *word, struct sbx_buf *out, struct sbx_error *e)
{
	if (how->escape != 0)
		return expand_until(&(struct lexer){ .how = how, .at = word, .e = e }, '\0', false, out);
	sbx_buf_puts(out, word);
	return 0;
}
