/* What all protocols share, and how the first bytes tell which one it is. */
#include "sbx-egress/inspect.h"

#include <ctype.h>
#include <string.h>

#include "sbx-egress/tls.h"

/* The bytes of "http/", "://" and "get", as the window holds them. */
#define VERSION_MARK 0x687474702fULL
#define URL_MARK 0x3a2f2fULL
#define GET_MARK 0x676574ULL

/* Some servers take a record of any version below this. */
enum { NO_TLS_VERSION = 0x10 };

void
sbx_inspect_pass(struct sbx_inspector *i, size_t len, struct sbx_buf *out)
{
	sbx_buf_add(out, i->in.data + i->at + i->passed, len - i->passed);
	i->at += len;
	i->searched = i->passed = 0;
}

bool
sbx_inspect_is_plain(struct sbx_span text)
{
	for (size_t at = 0; at < text.len; at++)
		if (!isalnum((unsigned char)text.data[at]) &&
		    (text.data[at] == '\0' || strchr("-_.:[]", text.data[at]) == NULL))
			return false;
	return true;
}

bool
sbx_inspect_name(struct sbx_inspector *i, struct sbx_span text)
{
	int port = 0;

	return sbx_inspect_is_plain(text) &&
	    (text.len == 0 ||
		sbx_authority_parse(text.data, text.len, &i->found->names[i->name_count++], &port));
}

int
sbx_inspect_give_up(struct sbx_inspector *i, enum sbx_finding finding, const char *fault)
{
	i->fault = fault;
	if (!i->lenient || i->proxying)
		return (int)finding;
	i->blind = true;
	i->state = SBX_IN_OPAQUE;
	return SBX_GO_ON;
}

static int
tell_tls(struct sbx_inspector *i, const char *data, size_t len)
{
	bool alert = data[0] == SBX_TLS_ALERT;
	bool may_be = !i->proxying && (alert || data[0] == SBX_TLS_HANDSHAKE) &&
	    (len < 2 || (uint8_t)data[1] < NO_TLS_VERSION);

	if (may_be && len < SBX_TLS_HEADER)
		return SBX_FOUND_NOTHING;
	if (may_be && sbx_tls_number(data + 3, 2) <= (alert ? 2 : SBX_TLS_MAX_RECORD)) {
		i->speaks = SBX_SPEAKS_TLS;
		i->state = SBX_IN_RECORD;
	} else {
		i->speaks = i->proxying ? SBX_SPEAKS_HTTP : SBX_SPEAKS_OTHER;
		i->state = i->proxying ? SBX_IN_HEAD : SBX_IN_FIRST_LINE;
	}
	return SBX_GO_ON;
}

bool
sbx_inspect_parts_words(unsigned char c)
{
	return c <= ' ' || c == 0x85 || c == 0xa0;
}

/* Servers take a request with any version or none, and then go on to read its fields. */
static void
watch_byte(struct sbx_first_line *l, unsigned char c)
{
	if (sbx_inspect_parts_words(c)) {
		l->window = l->word_length = 0;
		return;
	}
	l->words += l->word_length++ == 0;
	l->window = l->window << 8 | (uint8_t)tolower(c);
	if (l->words == 1) {
		l->method_length = l->word_length;
		l->no_token |= !sbx_http_is_token((struct sbx_span){ (const char *)&c, 1 });
		l->not_capitals |= !isupper(c) && c != '-' && c != '_';
		l->is_get = l->window == GET_MARK;
	} else if (l->words == 2) {
		l->has_url |= (l->window & 0xffffff) == URL_MARK;
		l->has_target |= l->has_url || l->window == '/' || l->window == '*';
		l->is_request |= !l->not_capitals && l->method_length >= strlen("GET") &&
		    (l->is_get || l->has_target);
	} else {
		l->has_version |= l->window == VERSION_MARK;
		l->is_request |= !l->no_token && l->has_version;
	}
}

static int
judge_first_line(struct sbx_inspector *i, struct sbx_buf *out)
{
	struct sbx_http_head head;

	if (!i->line.is_request) {
		sbx_inspect_pass(i, i->passed + 1, out);
		i->state = i->line.words > 0 ? SBX_IN_OPAQUE : SBX_IN_FIRST_LINE;
		return SBX_GO_ON;
	}
	i->speaks = SBX_SPEAKS_HTTP;
	i->state = SBX_IN_HEAD;
	i->searched = 0;
	if (!i->line.overlong && sbx_http_parse(i->in.data + i->at, i->passed + 1, &head))
		return SBX_GO_ON;
	if (i->line.overlong || i->lenient || (i->line.has_target && i->line.has_version))
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID,
		    "its first line is like a request, and is none of HTTP/1");
	i->speaks = SBX_SPEAKS_LINES;
	i->state = SBX_IN_LINES;
	return SBX_GO_ON;
}

/* No server acts on a request before its first line has ended, so all but the end passes as it comes. */
static int
watch_first_line(struct sbx_inspector *i, const char *data, size_t len, struct sbx_buf *out)
{
	size_t end = i->passed;

	for (; end < len && data[end] != '\n'; end++)
		watch_byte(&i->line, (unsigned char)data[end]);
	sbx_buf_add(out, data + i->passed, end - i->passed);
	i->passed = end;
	if (end < len)
		return judge_first_line(i, out);
	/* Some take the end of the connection for that of the line. */
	if (i->ended && i->line.is_request && i->line.has_url)
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID, "it is cut short");
	if (end > SBX_HTTP_MAX_HEAD) {
		i->line.overlong = true;
		sbx_inspect_pass(i, end, out);
	}
	return SBX_FOUND_NOTHING;
}

static int
step(struct sbx_inspector *i, struct sbx_buf *out)
{
	const char *data = i->in.data + i->at;
	size_t len = i->in.len - i->at;

	if (i->free > 0 || i->state == SBX_IN_OPAQUE) {
		size_t part = i->free > 0 ? (size_t)SBX_MIN(i->free, (int64_t)len) : len;

		i->free -= i->free > 0 ? (int64_t)part : 0;
		sbx_inspect_pass(i, part, out);
		return SBX_GO_ON;
	}
	if (i->state == SBX_IN_START)
		return tell_tls(i, data, len);
	if (i->state == SBX_IN_FIRST_LINE)
		return watch_first_line(i, data, len, out);
	if (i->state == SBX_IN_LINES)
		return sbx_inspect_lines(i, out);
	return i->speaks == SBX_SPEAKS_TLS ? sbx_inspect_tls(i, out) : sbx_inspect_http(i, out);
}

enum sbx_finding
sbx_inspect(struct sbx_inspector *i, struct sbx_buf *out)
{
	int result = SBX_GO_ON;

	if (i->found == NULL)
		i->found = sbx_must(calloc(1, sizeof(*i->found)));
	while (result == SBX_GO_ON && i->at < i->in.len) {
		result = step(i, out);
		if (result == SBX_FOUND_NOTHING && i->ended && i->state != SBX_IN_UPGRADE &&
		    i->in.len - i->at > i->passed)
			result = sbx_inspect_give_up(i, SBX_FOUND_INVALID, "it is cut short");
	}
	if (result != SBX_GO_ON && result != SBX_FOUND_NOTHING)
		return (enum sbx_finding)result;
	sbx_buf_drop(&i->in, i->at);
	i->at = 0;
	if (i->in.len == 0)
		sbx_buf_free(&i->in);
	return SBX_FOUND_NOTHING;
}

bool
sbx_inspect_listens(const struct sbx_inspector *i)
{
	return i->state == SBX_IN_UPGRADE || (i->hellos == 1 && !i->answered);
}

bool
sbx_inspect_answer(struct sbx_inspector *i, const char *data, size_t len)
{
	static const char consent[] = "HTTP/1.1 101";

	if (i->state == SBX_IN_UPGRADE) {
		if (memcmp(data, consent, SBX_MIN(len, sizeof(consent) - 1)) != 0)
			i->state = SBX_IN_HEAD;
		else if (len >= sizeof(consent) - 1)
			i->state = SBX_IN_OPAQUE;
		return i->state != SBX_IN_UPGRADE;
	}
	if (data[0] == SBX_TLS_HANDSHAKE && len < SBX_ANSWER_BYTES)
		return false;
	if (len >= SBX_ANSWER_BYTES && sbx_tls_is_final_hello(data))
		i->state = SBX_IN_OPAQUE;
	return i->answered = true;
}

void
sbx_inspect_close(struct sbx_inspector *i)
{
	sbx_buf_free(&i->in);
	sbx_buf_free(&i->hello);
	free(i->found);
	i->found = NULL;
	i->name_count = 0;
}
