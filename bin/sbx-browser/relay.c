/* "cdp": a port on the host's loopback at which whoever knows the path gets a session with the browser. */
#include <nettle/memops.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "client/port.h"
#include "net/http.h"
#include "net/websocket.h"
#include "steps.h"

enum { SECRET_LENGTH = 32, MAX_HEAD = 16 << 10, HEAD_MS = 10000, ANSWER_MS = 30000 };

static int
turn_away(int client, const char *status, const char *why, struct sbx_error *e)
{
	dprintf(client,
	    "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s\n",
	    status, strlen(why) + 1, why);
	/* The caller resets the connection, which could overtake the answer. */
	shutdown(client, SHUT_WR);
	sbx_wait_fd(client, POLLRDHUP, sbx_now() + 1000);
	return sbx_refuse(e, SBX_DENIED, "%s", why);
}

static bool
read_request(int client, struct sbx_buf *in, struct sbx_http_head *head)
{
	int64_t deadline = sbx_now() + HEAD_MS;
	size_t len, searched = 0;

	while ((len = sbx_http_head_length(in->data, in->len, &searched)) == 0) {
		ssize_t n = in->len < MAX_HEAD && sbx_wait_fd(client, POLLIN, deadline) == 0 ?
		    read(client, sbx_buf_room(in, MAX_HEAD), MAX_HEAD) :
		    -1;

		if (n <= 0)
			return false;
		sbx_buf_resize(in, in->len + (size_t)n);
	}
	return len == in->len && sbx_http_parse(in->data, len, head);
}

/* The browser gets a request of ours with the client's key, so that its answer is one that the client
 * accepts. */
static int
open_session(json_object *record, int client, const void *path, struct sbx_error *e)
{
	SBX_AUTODEVTOOLS struct sbx_devtools link = SBX_DEVTOOLS_CLOSED;
	SBX_AUTOBUF struct sbx_buf in = { 0 }, key = { 0 };
	char accept[SBX_WEBSOCKET_KEY_SIZE];
	struct sbx_http_head head;

	if (!read_request(client, &in, &head))
		return turn_away(client, "400 Bad Request", "the request is malformed", e);
	if (head.target.len != strlen(path) || !memeql_sec(head.target.data, path, head.target.len))
		return turn_away(client, "404 Not Found", "there is no such endpoint", e);
	for (struct sbx_span name, value; sbx_http_next_field(&head.fields, &name, &value);) {
		if (sbx_span_is(name, "Origin"))
			return turn_away(client, "403 Forbidden", "web pages may not connect", e);
		if (sbx_span_is(name, "Sec-WebSocket-Key"))
			sbx_buf_add(&key, value.data, value.len);
	}
	if (!sbx_span_is(head.upgrade, "websocket") || !sbx_websocket_accept(key.data, accept))
		return turn_away(client, "400 Bad Request", "this is a WebSocket endpoint", e);
	link.deadline = sbx_now() + ANSWER_MS;

	int fd = sbx_browser_reach(&link, record, e) == 0 ? sbx_devtools_hand_over(&link, key.data, e) : -1;
	return fd != -1 ? fd : turn_away(client, "502 Bad Gateway", e->msg, e);
}

/* The tool has no other thread, as this verb takes no -j. */
int
do_cdp(struct step *s)
{
	const struct sbx_address loopback = sbx_address_v4(INADDR_LOOPBACK);
	SBX_AUTOBUF struct sbx_buf url = { 0 };
	char path[SECRET_LENGTH + 2] = "/";
	int port = (int)sbx_json_int(s->fields, "port", 0);

	if (port > UINT16_MAX)
		return sbx_refuse(s->e, SBX_INVALID, "\"port\" is from 0 to 65535");
	sbx_devtools_close(&s->tab.link);
	sbx_random_name(path + 1, SECRET_LENGTH);

	SBX_AUTOCLOSE int listener = sbx_forward_open(s->record, &loopback, &port, s->e);
	pid_t pid = listener != -1 ? fork() : -1;
	if (pid == -1)
		return listener == -1 ? -1 : sbx_fail(s->e, errno, "start the relay");
	if (pid == 0) {
		setsid();
		sbx_close_others(&listener, 1);
		_exit(sbx_drop_stdio(s->e) == -1 ||
		    sbx_forward_run(s->record, listener, open_session, path, s->e) == -1);
	}
	sbx_buf_printf(&url, "ws://127.0.0.1:%d%s", port, path);
	sbx_json_set_int(s->result, "relay_pid", pid);
	return set_value(s, sbx_json_string(url.data));
}
