/* Any request on a connection can name another site, so bodies are followed to their ends. */
#include <string.h>

#include "sbx-egress/inspect.h"

enum { MAX_LINE = 4096 };

static bool
is_path(struct sbx_span target)
{
	return target.data[0] == '/' || sbx_span_is(target, "*");
}

static int
find_tunnel(struct sbx_inspector *i, const struct sbx_http_head *head, size_t len)
{
	i->found->target.port = 0;
	if (!sbx_authority_parse(head->target.data, head->target.len, &i->found->target.host,
		&i->found->target.port) ||
	    i->found->target.port == 0)
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID, "CONNECT takes HOST:PORT");
	i->at += len;
	i->searched = i->requests = 0;
	i->proxying = false;
	i->speaks = SBX_SPEAKS_OTHER;
	i->state = SBX_IN_START;
	return SBX_FOUND_TUNNEL;
}

/* Returns what is wrong with the target, or NULL. */
static const char *
read_target(struct sbx_inspector *i, const struct sbx_http_head *head)
{
	struct sbx_span text = head->target;

	if (sbx_span_is(head->method, "CONNECT"))
		return sbx_inspect_name(i, text) ? NULL : "CONNECT takes HOST:PORT";
	if (is_path(text))
		return i->proxying ? "a request to a proxy needs a whole URL" : NULL;
	if (sbx_url_parse(text.data, text.len, &i->found->target) != SBX_URL_WEB)
		return "its target is no HTTP URL";
	if (i->proxying)
		return i->found->target.secure ? "an https URL needs CONNECT" : NULL;
	text = (struct sbx_span){ text.data + i->found->target.user_at,
		i->found->target.path_at - i->found->target.user_at };
	return sbx_inspect_name(i, text) && text.data[text.len] != '\\' ? NULL : "its URL is spelled oddly";
}

static int
examine_head(struct sbx_inspector *i, const char *data, size_t len)
{
	size_t size = sbx_http_head_length(data, len, &i->searched);
	struct sbx_http_head head;

	if ((size != 0 ? size : len) > SBX_HTTP_MAX_HEAD)
		return sbx_inspect_give_up(i, SBX_FOUND_TOO_LARGE, "its head is over 64 KiB");
	if (size == 0)
		return SBX_FOUND_NOTHING;
	if (!sbx_http_parse(data, size, &head))
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID, "it is no well-formed HTTP/1 request");
	if (i->proxying && sbx_span_is(head.method, "CONNECT"))
		return find_tunnel(i, &head, size);
	i->name_count = 0;

	const char *fault = read_target(i, &head);
	if (fault != NULL || !sbx_inspect_name(i, head.host))
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID,
		    fault != NULL ? fault : "its Host is spelled oddly");
	i->state = SBX_IN_HELD_HEAD;
	return i->proxying ? SBX_FOUND_REQUEST : SBX_FOUND_NAMES;
}

/* The server gets the path alone. */
static void
add_own_line(const struct sbx_inspector *i, const struct sbx_http_head *head, struct sbx_buf *out)
{
	struct sbx_span path = { head->target.data + i->found->target.path_at,
		head->target.len - i->found->target.path_at };
	size_t slash = path.len > 0 && (path.data[0] == '/' || path.data[0] == '\\');

	sbx_buf_add(out, head->method.data, head->method.len);
	sbx_buf_puts(out, " /");
	sbx_buf_add(out, path.data + slash, path.len - slash);
	sbx_buf_add(out, head->version.data, head->version.len);
	sbx_buf_puts(out, "\r\n");
	if (head->host.data == NULL)
		sbx_buf_printf(out, "Host: %s:%d\r\n", i->found->target.host.text, i->found->target.port);
}

/* A server that has no use for a body may take it for the next request, so it is told that none follows. */
static void
add_fields(const struct sbx_inspector *i, const struct sbx_http_head *head, bool upgrades,
    struct sbx_buf *out)
{
	const char *dropped[5] = { NULL }, **next = dropped;

	if (!upgrades)
		*next++ = "upgrade";
	if (i->proxying) {
		*next++ = "proxy-connection";
		*next++ = "proxy-authorization";
	}
	if (!i->lenient && head->length != 0 && !sbx_span_is(head->method, "POST") &&
	    !sbx_span_is(head->method, "PUT") && !sbx_span_is(head->method, "PATCH")) {
		*next = "connection";
		sbx_buf_puts(out, "Connection: close\r\n");
	}
	sbx_http_add_fields(head, dropped, out);
}

/*
 * After an upgrade nothing can be followed. A WebSocket names no site; any other protocol might. Only for a
 * first request is it plain which bytes are the server's consent.
 */
static int
release_head(struct sbx_inspector *i, const char *data, struct sbx_buf *out)
{
	size_t size = i->searched;
	struct sbx_http_head head;

	sbx_http_parse(data, size, &head);

	bool websocket = sbx_span_is(head.upgrade, "websocket") && i->requests == 0 && head.length == 0;
	bool upgrades = websocket || (head.upgrade.data != NULL && i->lenient && !i->proxying);
	if (i->proxying)
		add_own_line(i, &head, out);
	else
		sbx_buf_add(out, data + i->passed, (size_t)(head.fields.data - data) - i->passed);
	add_fields(i, &head, upgrades, out);
	i->passed = size;
	sbx_inspect_pass(i, size, out);
	i->requests++;
	i->free = head.length > 0 ? head.length : 0;
	if (websocket)
		i->state = SBX_IN_UPGRADE;
	else
		i->state = head.length == -1 ? SBX_IN_CHUNK_SIZE : SBX_IN_HEAD;
	if ((upgrades && !websocket) || (i->lenient && sbx_span_is(head.method, "CONNECT")))
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID, NULL);
	return SBX_GO_ON;
}

static int
follow_chunks(struct sbx_inspector *i, const char *data, size_t len, struct sbx_buf *out)
{
	const char *end = memchr(data, '\n', SBX_MIN(len, MAX_LINE));

	if (end == NULL && len < MAX_LINE)
		return SBX_FOUND_NOTHING;

	bool good = end != NULL && end > data && memchr(data, '\r', (size_t)(end - data)) == end - 1;
	size_t size = good ? (size_t)(end - 1 - data) : 0;
	int64_t chunk = good && i->state == SBX_IN_CHUNK_SIZE ? sbx_http_chunk_size(data, size) : 0;
	/* A trailer's line must look like a field, and so like no request. */
	if (!good || chunk == -1 || (i->state == SBX_IN_CHUNK_END && size > 0) ||
	    (i->state == SBX_IN_TRAILER && size > 0 &&
		(data[strcspn(data, " \t\r:")] != ':' || strncasecmp(data, "host:", 5) == 0)))
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID, "its chunks are malformed");
	sbx_inspect_pass(i, size + 2, out);
	i->free = chunk;
	if (i->state == SBX_IN_CHUNK_SIZE)
		i->state = chunk > 0 ? SBX_IN_CHUNK_END : SBX_IN_TRAILER;
	else if (size == 0)
		i->state = i->state == SBX_IN_CHUNK_END ? SBX_IN_CHUNK_SIZE : SBX_IN_HEAD;
	return SBX_GO_ON;
}

int
sbx_inspect_http(struct sbx_inspector *i, struct sbx_buf *out)
{
	const char *data = i->in.data + i->at;
	size_t len = i->in.len - i->at;

	if (i->state == SBX_IN_UPGRADE)
		return SBX_FOUND_NOTHING;
	if (i->state == SBX_IN_HELD_HEAD)
		return release_head(i, data, out);
	if (i->state != SBX_IN_HEAD)
		return follow_chunks(i, data, len, out);
	/* Some clients send a line end after a body. */
	if (i->passed == 0 && (data[0] == '\r' || data[0] == '\n')) {
		i->at++;
		return SBX_GO_ON;
	}
	return examine_head(i, data, len);
}
