/*
 * A connection whose first line only resembles a request, as in RTSP, SIP, ICAP or Redis. A careless web
 * server takes that for HTTP, and nobody knows where it sees one request end and the next begin. So for the
 * connection's whole life, whatever such a server could take for a site's name waits for a verdict: the value
 * of a Host field, and the host of a URL that stands where a request's target could.
 */
#include <ctype.h>
#include <string.h>

#include "sbx-egress/inspect.h"

enum { MAX_HELD = 2048, SHORTEST_METHOD = 3 };

static bool
field_is(const struct sbx_lines *l, const char *name)
{
	return l->field_length == strlen(name) && memcmp(l->field, name, l->field_length) == 0;
}

/* Spaces do not count, as some servers drop those around a field's name. */
static enum sbx_mark
watch_field(struct sbx_lines *l, unsigned char c)
{
	if (c == '\n' || c == '\r')
		l->field_length = 0;
	if (sbx_inspect_parts_words(c) || l->field_length == sizeof(l->field))
		return SBX_MARK_NONE;
	l->field[l->field_length++] = (char)tolower(c);
	if (c != ':')
		return SBX_MARK_NONE;
	l->unframed |= field_is(l, "content-length:") || field_is(l, "transfer-encoding:");
	if (field_is(l, "upgrade:"))
		return SBX_MARK_UPGRADE;
	return field_is(l, "host:") ? SBX_MARK_HOST : SBX_MARK_NONE;
}

/* A target follows a method. That starts a line, unless a body or a lone CR has come before. */
static enum sbx_mark
watch_words(struct sbx_lines *l, unsigned char c)
{
	l->unframed |= l->last == '\r' && c != '\n';
	l->last = c;
	if (sbx_inspect_parts_words(c)) {
		if (l->word_length > 0)
			l->after_method = l->letters >= SHORTEST_METHOD;
		if (c == '\n')
			l->words = l->after_method = false;
		l->word_length = l->letters = 0;
		return SBX_MARK_NONE;
	}
	l->letters = isalpha(c) || c == '-' || c == '_' ? l->letters + 1 : 0;
	if (l->word_length++ == 0) {
		l->words++;
		l->web = tolower(c) == 'h' || tolower(c) == 'w';
		l->url = l->after_method && (l->words == 2 || l->unframed) && isalpha(c) ? SBX_URL_IN_SCHEME :
											   SBX_URL_NONE;
	} else if (l->url == SBX_URL_IN_SCHEME && c == ':') {
		l->url = SBX_URL_AT_COLON;
	} else if (l->url == SBX_URL_IN_SCHEME) {
		l->url = isalnum(c) || c == '+' || c == '-' || c == '.' ? l->url : SBX_URL_NONE;
	} else if (l->url != SBX_URL_NONE) {
		bool slash = c == '/' || (c == '\\' && l->web), second = l->url == SBX_URL_AT_SLASH;

		l->url = slash && !second ? SBX_URL_AT_SLASH : SBX_URL_NONE;
		return slash && second ? SBX_MARK_URL : SBX_MARK_NONE;
	}
	return SBX_MARK_NONE;
}

static enum sbx_mark
watch_byte(struct sbx_lines *l, unsigned char c)
{
	bool folds = l->in_host && l->last == '\n' && (c == ' ' || c == '\t');

	l->in_host &= l->last != '\n';

	enum sbx_mark field = watch_field(l, c), word = watch_words(l, c);
	l->in_host |= field == SBX_MARK_HOST;
	if (folds)
		return SBX_MARK_FOLD;
	return field != SBX_MARK_NONE ? field : word;
}

static bool
ends_name(enum sbx_mark mark, char c)
{
	return mark == SBX_MARK_HOST ? c == '\n' : c != '\0' && strchr("/?# \t\r\n", c) != NULL;
}

static struct sbx_span
trimmed(struct sbx_span text)
{
	while (text.len > 0 && (text.data[0] == ' ' || text.data[0] == '\t'))
		text = (struct sbx_span){ text.data + 1, text.len - 1 };
	while (text.len > 0 &&
	    (text.data[text.len - 1] == ' ' || text.data[text.len - 1] == '\t' ||
		text.data[text.len - 1] == '\r'))
		text.len--;
	return text;
}

/* Other protocols put a login in their URLs, and the address that the server has told them, which is no site.
 */
static bool
take_url_host(struct sbx_inspector *i, struct sbx_span text)
{
	const char *at = i->lines.web ? NULL : memchr(text.data, '@', text.len);
	size_t login = at != NULL ? (size_t)(at + 1 - text.data) : 0;

	if ((i->lines.web && text.len == 0 && text.data[0] == '/') ||
	    !sbx_inspect_name(i, (struct sbx_span){ text.data + login, text.len - login }))
		return false;
	if (!i->lines.web && i->name_count > 0 && i->found->names[0].is_address)
		i->name_count = 0;
	return true;
}

static int
await_name(struct sbx_inspector *i, const char *data, size_t len)
{
	struct sbx_lines *l = &i->lines;
	bool host = l->mark == SBX_MARK_HOST;

	while (i->searched < len && i->searched <= MAX_HELD && !ends_name(l->mark, data[i->searched]))
		i->searched++;
	if (i->searched > MAX_HELD)
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID, "it names a host of over 2 KiB");
	if (i->searched == len)
		return SBX_FOUND_NOTHING;

	struct sbx_span text = { data, i->searched };
	i->name_count = i->searched = 0;
	if (host ? !sbx_inspect_name(i, trimmed(text)) : !take_url_host(i, text))
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID,
		    host ? "its Host is spelled oddly" : "its URL is spelled oddly");
	l->mark = SBX_MARK_NONE;
	return i->name_count > 0 ? SBX_FOUND_NAMES : SBX_GO_ON;
}

/* The first line is read once more, though all but its end is out. */
static void
pass(struct sbx_inspector *i, size_t len, struct sbx_buf *out)
{
	if (len >= i->passed) {
		sbx_inspect_pass(i, len, out);
	} else {
		i->at += len;
		i->passed -= len;
	}
}

int
sbx_inspect_lines(struct sbx_inspector *i, struct sbx_buf *out)
{
	const char *data = i->in.data + i->at;
	size_t len = i->in.len - i->at, seen = 0;
	struct sbx_lines *l = &i->lines;

	if (l->mark == SBX_MARK_UPGRADE)
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID, "it asks for an upgrade, and is no HTTP/1");
	if (l->mark == SBX_MARK_FOLD)
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID, "its Host goes on in the next line");
	if (l->mark != SBX_MARK_NONE)
		return await_name(i, data, len);
	while (seen < len && l->mark == SBX_MARK_NONE)
		l->mark = watch_byte(l, (unsigned char)data[seen++]);
	pass(i, seen, out);
	return SBX_GO_ON;
}
