/*
 * Requests for a port inside. Each is written anew on a connection of its own, so that no later one, which
 * may be for another sandbox and carry its tokens, can reach the application.
 */
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "desktop/devtools.h"
#include "net/flow.h"
#include "sbx-serve/body.h"
#include "sbx-serve/devtools.h"
#include "sbx-serve/interpreter.h"
#include "wire/message.h"
#include "withhold.h"

enum { STEP = 64 << 10, MAX_INTERIM = 8, MAX_EARLY = 1 << 20 };

struct passage {
	struct secrets secrets;
	bool chunked, websocket;
	bool deaf;		  /* the application takes no more of the body */
	bool mute;		  /* it has ended its answer */
	struct sbx_buf early, in; /* what it said during the request; what is being passed on */
	struct sbx_body body;
};

static const char *const hop_by_hop[] = { "Connection", "Keep-Alive", "Proxy-Connection",
	"Proxy-Authorization", "TE", "Trailer", "Transfer-Encoding", "Upgrade", "Expect", NULL };
static const char *const ours[] = { "E2b-Traffic-Access-Token", "E2b-Sandbox-Id", "E2b-Sandbox-Port", "Host",
	NULL };

static bool
is_among(const char *name, const char *const *names)
{
	while (*names != NULL && strcasecmp(name, *names) != 0)
		names++;
	return *names != NULL;
}

static int
add_header(struct exchange *x, const char *name, const char *value, void *head)
{
	const struct passage *p = x->state;

	if (!is_among(name, hop_by_hop) && !is_among(name, ours) &&
	    !is_secret_header(&p->secrets, name, value))
		sbx_buf_printf(head, "%s: %s\r\n", name, value);
	return 0;
}

static void
add_host(const struct exchange *x, struct sbx_buf *head)
{
	const char *mask = sbx_json_str(settings_of(x->record), "mask_host"), *host = header(x, "Host");

	if (x->port == SBX_DEVTOOLS_PORT)
		mask = SBX_DEVTOOLS_HOST;
	sbx_buf_puts(head, "Host: ");
	for (const char *at; mask != NULL && (at = strstr(mask, "${PORT}")) != NULL;
	     mask = at + strlen("${PORT}"))
		sbx_buf_printf(head, "%.*s%d", (int)(at - mask), mask, x->port);
	if (host == NULL)
		host = "localhost";
	sbx_buf_printf(head, "%s\r\n", mask != NULL ? mask : host);
}

static ssize_t
receive(int fd, struct sbx_buf *to, int flags)
{
	ssize_t n = recv(fd, sbx_buf_room(to, STEP), STEP, flags);

	sbx_buf_resize(to, to->len + (n > 0 ? (size_t)n : 0));
	return n;
}

/*
 * An application may answer before it has read the body, and then never read it, or read on only once its
 * answer is taken. The library sends nothing until the request has ended.
 */
static int
pass_on(struct exchange *x, const char *data, size_t len)
{
	struct passage *p = x->state;

	for (size_t at = 0; at < len && !p->deaf;) {
		ssize_t n = send(x->agent, data + at, len - at, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (n >= 0) {
			at += (size_t)n;
		} else if (errno != EAGAIN ||
		    connection_wait(x, x->agent, p->mute ? POLLOUT : POLLOUT | POLLIN,
			sbx_now() + x->patience) != 1) {
			p->deaf = true;
			shutdown(x->agent, SHUT_WR);
		} else if (!p->mute) {
			p->mute = receive(x->agent, &p->early, MSG_DONTWAIT) == 0;
		}
		if (p->early.len > MAX_EARLY) {
			sbx_closep(&x->agent);
			return refuse(x, MHD_HTTP_BAD_GATEWAY,
			    "The application sent over 1 MiB of its answer before it had read the request");
		}
	}
	return 0;
}

static int
take(struct exchange *x, const char *data, size_t len)
{
	const struct passage *p = x->state;
	char size[24];

	if (p->deaf && (x->dropped += len) > 2 * MAX_MESSAGE)
		return refuse(x, MHD_HTTP_BAD_GATEWAY, "The application takes no more of the body");
	if (!p->chunked)
		return pass_on(x, data, len);
	if (pass_on(x, size, (size_t)snprintf(size, sizeof(size), "%zx\r\n", len)) == -1 ||
	    pass_on(x, data, len) == -1)
		return -1;
	return pass_on(x, "\r\n", 2);
}

/* Returns as read(2) does. An answer may be silent for long, as with server-sent events. */
static ssize_t
read_more(struct exchange *x, struct passage *p)
{
	size_t n = SBX_MIN(p->early.len, STEP);

	if (n > 0) {
		sbx_buf_add(&p->in, p->early.data, n);
		sbx_buf_drop(&p->early, n);
		return (ssize_t)n;
	}
	return connection_wait(x, x->agent, POLLIN, sbx_now() + LONG_STALL_MS) == 1 ?
	    receive(x->agent, &p->in, 0) :
	    -1;
}

static ssize_t
produce(struct exchange *x, char *out, size_t max)
{
	struct passage *p = x->state;

	for (;;) {
		ssize_t n = sbx_body_take(&p->body, &p->in, out, max);

		if (n != 0 || p->body.state == SBX_BODY_DONE)
			return n;
		if ((n = read_more(x, p)) <= 0)
			return n == 0 && p->body.left == SBX_HTTP_UNTIL_CLOSED ? 0 : -1;
	}
}

/* Returns the final answer's status, and the length of its head at the front of p->in. */
static int
read_head(struct exchange *x, struct passage *p, struct sbx_http_head *head, size_t *len)
{
	size_t searched = 0;

	for (int interim = 0; interim < MAX_INTERIM;) {
		if ((*len = sbx_http_head_length(p->in.data, p->in.len, &searched)) == 0) {
			if (p->in.len > MAX_HEAD || read_more(x, p) <= 0)
				break;
			continue;
		}

		int status = *len <= MAX_HEAD ? sbx_http_parse_answer(p->in.data, *len, head) : -1;
		if (status >= 200 || (status == MHD_HTTP_SWITCHING_PROTOCOLS && p->websocket))
			return status;
		if (status == -1 || status == MHD_HTTP_SWITCHING_PROTOCOLS)
			break;
		sbx_buf_drop(&p->in, *len);
		searched = 0;
		interim++;
	}
	return refuse(x, MHD_HTTP_BAD_GATEWAY,
	    "The application gave no well-formed HTTP answer with a head of up to 32 KiB");
}

/* X-Accel-Redirect and its kin would be orders to a proxy in front. */
static void
copy_headers(struct exchange *x, struct sbx_span fields)
{
	for (struct sbx_span name, value; sbx_http_next_field(&fields, &name, &value);) {
		SBX_AUTOFREE char *key = sbx_must(strndup(name.data, name.len));
		SBX_AUTOFREE char *text = sbx_must(strndup(value.data, value.len));

		if (!is_among(key, hop_by_hop) && strcasecmp(key, "Content-Length") != 0 &&
		    (strncasecmp(key, "X-Accel-", strlen("X-Accel-")) != 0 ||
			strcasecmp(key, "X-Accel-Buffering") == 0))
			MHD_add_response_header(x->response, key, text[0] != '\0' ? text : " ");
	}
}

/* Bytes are passed on unread. A WebSocket has no half-close, so the end of either side is the end of both. */
static void
tunnel(struct upgrade *u)
{
	const struct passage *p = u->state;
	struct sbx_pair pair = { .fds = { sbx_take_fd(&u->client), sbx_take_fd(&u->agent) } };
	struct pollfd fds[2];

	sbx_buf_add(&pair.flows[0].pending, u->heard.data, u->heard.len);
	sbx_buf_add(&pair.flows[1].pending, p->in.data, p->in.len);
	do {
		sbx_pair_watch(&pair, fds);
		poll(fds, 2, -1);
	} while (sbx_pair_step(&pair, fds) && !pair.flows[0].shut && !pair.flows[1].shut);
	for (size_t i = 0; i < 2; i++) {
		sbx_closep(&pair.fds[i]);
		sbx_buf_free(&pair.flows[i].pending);
	}
}

static int
finish(struct exchange *x)
{
	struct passage *p = x->state;
	SBX_AUTOBUF struct sbx_buf fields = { 0 };
	struct sbx_http_head head;
	size_t len;

	if (p->chunked && pass_on(x, "0\r\n\r\n", 5) == -1)
		return -1;

	int status = read_head(x, p, &head, &len);
	if (status == -1)
		return -1;

	bool bodiless = status == MHD_HTTP_NO_CONTENT || status == MHD_HTTP_NOT_MODIFIED;
	p->body = sbx_body_new(bodiless || strcmp(x->method, "HEAD") == 0 ? 0 : head.length);
	x->produce = produce;
	sbx_buf_add(&fields, head.fields.data, head.fields.len);
	sbx_buf_drop(&p->in, len);
	if (status == MHD_HTTP_SWITCHING_PROTOCOLS)
		reply_upgrade(x, tunnel);
	else if (bodiless)
		reply_json(x, (unsigned)status, NULL);
	else if (!lists_devtools_links(x))
		reply_stream(x, (unsigned)status, NULL,
		    head.length >= 0 ? (uint64_t)head.length : MHD_SIZE_UNKNOWN);
	else if (reply_relinked(x, (unsigned)status) == -1)
		return -1;
	copy_headers(x, (struct sbx_span){ fields.data, fields.len });
	while (status == MHD_HTTP_SWITCHING_PROTOCOLS && p->early.len > 0)
		read_more(x, p);
	return 0;
}

static void
release(void *state)
{
	struct passage *p = state;

	sbx_buf_free(&p->early);
	sbx_buf_free(&p->in);
	free(p);
}

static int
open_port(struct exchange *x, struct sbx_buf *head)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("port");

	sbx_json_set_int(request, "port", x->port);
	if (x->port == INTERPRETER_PORT)
		interpreter_add_variables(request, head);
	if (agent_call(x, request, NULL) == 0)
		return 0;
	if (x->status != 0)
		return -1;
	return x->e.code == SBX_LIMIT ?
	    refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "The sandbox has too many connections") :
	    refuse(x, MHD_HTTP_BAD_GATEWAY, "The sandbox is running but port is not open");
}

int
proxy(struct exchange *x)
{
	SBX_AUTOBUF struct sbx_buf head = { 0 };
	struct passage *p = x->state = sbx_must(calloc(1, sizeof(*p)));
	const char *upgrade = header(x, "Upgrade");
	struct sbx_http_head checked;

	x->release = release;
	if (secrets_of(x->id, &p->secrets, &x->e) == -1)
		return -1;
	p->chunked = header(x, "Transfer-Encoding") != NULL;
	p->websocket = upgrade != NULL && strcasecmp(upgrade, "websocket") == 0 &&
	    strcmp(x->method, "GET") == 0;
	sbx_buf_printf(&head, "%s %s HTTP/1.1\r\n", x->method, x->target);
	add_host(x, &head);
	each_header(x, add_header, &head);
	sbx_buf_printf(&head, "%s%s\r\n", p->chunked ? "Transfer-Encoding: chunked\r\n" : "",
	    p->websocket ? "Connection: Upgrade\r\nUpgrade: websocket\r\n" : "Connection: close\r\n");
	if (!sbx_http_parse(head.data, head.len, &checked) || strcmp(x->method, "CONNECT") == 0)
		return refuse(x, MHD_HTTP_BAD_REQUEST, "the request is malformed");
	if (holds_secret(&p->secrets, head.data))
		return refuse(x, MHD_HTTP_BAD_REQUEST,
		    "the URL holds a token or an API key, which no application may see");
	if (open_port(x, &head) == -1)
		return -1;
	x->take = take;
	x->finish = finish;
	return pass_on(x, head.data, head.len);
}
