/* What all protocols share, and how the first bytes tell which one it is. */
#include "egress/inspect.h"

#include <ctype.h>
#include <string.h>

#include "egress/tls.h"

/* The bytes of "http/" and of "://", as the window holds them. */
#define VERSION_MARK 0x687474702fULL
#define URL_MARK 0x3a2f2fULL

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
sbx_inspect_name(struct sbx_inspector *i, struct sbx_span text)
{
	int port = 0;

	for (size_t at = 0; at < text.len; at++)
		if (!isalnum((unsigned char)text.data[at]) &&
		    (text.data[at] == '\0' || strchr("-_.:[]", text.data[at]) == NULL))
			return false;
	return text.len == 0 || sbx_authority_parse(text.data, text.len, &i->names[i->name_count++], &port);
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

/* A request without a version, which old servers take, can still have a URL. */
static int
judge_first_line(struct sbx_inspector *i, struct sbx_buf *out)
{
	const char *line = i->in.data + i->at;

	if (i->has_version ||
	    (i->has_url && !i->overlong && strncasecmp(line + strspn(line, " \t\r"), "get ", 4) == 0)) {
		i->speaks = SBX_SPEAKS_HTTP;
		i->state = SBX_IN_HEAD;
		i->searched = 0;
		return i->overlong || !i->has_version ?
		    sbx_inspect_give_up(i, SBX_FOUND_INVALID, "its first line is no HTTP/1 request") :
		    SBX_GO_ON;
	}
	sbx_inspect_pass(i, i->passed + 1, out);
	i->state = i->wordy ? SBX_IN_OPAQUE : SBX_IN_FIRST_LINE;
	return SBX_GO_ON;
}

/* No server acts on a request before its first line has ended, so all but the end passes as it comes. */
static int
watch_first_line(struct sbx_inspector *i, const char *data, size_t len, struct sbx_buf *out)
{
	size_t end = i->passed;

	for (; end < len && data[end] != '\n'; end++) {
		i->window = i->window << 8 | (uint8_t)tolower((unsigned char)data[end]);
		i->wordy |= !isspace((unsigned char)data[end]);
		i->has_version |= (i->window & 0xffffffffff) == VERSION_MARK;
		i->has_url |= (i->window & 0xffffff) == URL_MARK;
	}
	sbx_buf_add(out, data + i->passed, end - i->passed);
	i->passed = end;
	if (end < len)
		return judge_first_line(i, out);
	if (end > SBX_HTTP_MAX_HEAD) {
		i->overlong = true;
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
	return i->speaks == SBX_SPEAKS_TLS ? sbx_inspect_tls(i, out) : sbx_inspect_http(i, out);
}

enum sbx_finding
sbx_inspect(struct sbx_inspector *i, struct sbx_buf *out)
{
	int result = SBX_GO_ON;

	while (result == SBX_GO_ON && i->at < i->in.len)
		result = step(i, out);
	if (result != SBX_GO_ON && result != SBX_FOUND_NOTHING)
		return (enum sbx_finding)result;
	sbx_buf_drop(&i->in, i->at);
	i->at = 0;
	if (i->in.len == 0)
		sbx_buf_free(&i->in);
	return SBX_FOUND_NOTHING;
}

void
sbx_inspect_close(struct sbx_inspector *i)
{
	sbx_buf_free(&i->in);
	sbx_buf_free(&i->hello);
}
