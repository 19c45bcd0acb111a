/* One connection out of the sandbox, from its first bytes to its end. */
#include "sbx-egress/connection.h"

#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "sbx-egress/socks.h"
#include "wire/message.h"

enum { REQUEST_MS = 30000, SURPLUS_MS = 2000, DRAIN_MS = 2000, MAX_FETCHED = 1024, STEPS_AT_ONCE = 32 };

void
sbx_side_watch(struct sbx_side *side, bool again)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
		.data = { .ptr = side } };

	epoll_ctl(side->connection->proxy->events, again ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, side->fd, &event);
}

void
sbx_connection_close(struct sbx_connection *c, bool orderly)
{
	if (c->stage == SBX_CLOSED)
		return;
	if (c->undecided) {
		c->verdict.reason = SBX_REASON_UNREACHABLE;
		c->detail = "it was given up";
		sbx_answer_log(c, &c->host);
	}
	sbx_answer_settle(c, orderly);
	(orderly ? sbx_closep : sbx_socket_abort)(&c->client.fd);
	c->stage = SBX_CLOSED;
	c->proxy->count--;
	sbx_allowance_return(c);
}

void
sbx_connection_free(struct sbx_connection *c)
{
	sbx_opened_free(c);
	sbx_watch_free(&c->watch);
	sbx_inspect_close(&c->inspector);
	sbx_buf_free(&c->down.pending);
	sbx_buf_free(&c->refusal);
	sbx_list_free(&c->sites);
	free(c);
}

static void
begin(struct sbx_connection *c, const char *host_text, int64_t port)
{
	struct sbx_host host;

	c->stage = SBX_GREETING;
	if (host_text == NULL || host_text[0] == '\0')
		return;
	c->route = SBX_BY_DIRECT;
	if (port >= 0 && port <= UINT16_MAX && sbx_host_parse(host_text, strlen(host_text), &host))
		sbx_dial_start(c, &host, (int)port);
	else
		sbx_answer_fault(c, SBX_REASON_INVALID, "the name is no host's");
}

void
sbx_connection_start(struct sbx_proxy *p, int fd, const struct sbx_destination *to)
{
	struct sbx_connection *c = sbx_must(calloc(1, sizeof(*c)));

	c->proxy = p;
	c->next = p->first;
	p->first = c;
	c->client = (struct sbx_side){ .connection = c, .fd = fd };
	c->server = (struct sbx_side){ .connection = c, .fd = -1 };
	c->surplus = ++p->count > p->most;
	c->deadline = p->now + (c->surplus ? SURPLUS_MS : REQUEST_MS);
	sbx_allowance_take(c);
	sbx_allowance_apply(c, fd);
	sbx_side_watch(&c->client, false);
	if (to != NULL) {
		begin(c, to->host, to->port);
	} else {
		SBX_AUTOPUT json_object *request = sbx_request_new("fetch");

		sbx_buf_printf(&c->down.pending, "%s\n", sbx_json_text(request, NULL));
	}
}

/* Each of the following steps returns whether it got further. */

static bool
hear_agent(struct sbx_connection *c)
{
	struct sbx_error e;
	int whole = sbx_line_poll(c->client.fd, &c->refusal, MAX_FETCHED, NULL, &e);

	if (whole == 0)
		return false;

	SBX_AUTOPUT json_object *reply = whole == 1 ? sbx_json_parse(c->refusal.data, c->refusal.len, &e) :
						      NULL;
	sbx_buf_free(&c->refusal);
	if (reply == NULL || sbx_json_error(reply, &e) == -1)
		sbx_connection_close(c, false);
	else
		begin(c, sbx_json_str(reply, "host"), sbx_json_int(reply, "port", -1));
	return true;
}

static bool
after_read(struct sbx_connection *c, struct sbx_side *side, ssize_t n)
{
	if (n == -1 && errno != EAGAIN && errno != EINTR)
		sbx_connection_close(c, false);
	else if (n == -1)
		side->readable = errno == EINTR;
	return n != -1 || side->readable;
}

/* Reads into the inspector. */
static bool
hear_client(struct sbx_connection *c)
{
	char chunk[SBX_FLOW_CHUNK];

	if (!c->client.readable || c->up.ended)
		return false;

	ssize_t n = read(c->client.fd, chunk, sizeof(chunk));
	if (n > 0 && c->stage != SBX_LINGERING)
		sbx_buf_add(&c->inspector.in, chunk, (size_t)n);
	c->up.ended = c->inspector.ended = n == 0;
	c->held |= n >= 0;
	return after_read(c, &c->client, n);
}

static bool
greet(struct sbx_connection *c)
{
	struct sbx_buf *in = &c->inspector.in;
	struct sbx_host host;
	int port = 0;

	if (c->stage == SBX_GREETING && in->len > 0 && in->data[0] != SBX_SOCKS_VERSION) {
		c->inspector.proxying = true;
		c->stage = SBX_RELAYING;
		return true;
	}
	c->route = in->len > 0 ? SBX_BY_SOCKS : c->route;

	ssize_t len = c->stage == SBX_GREETING ? sbx_socks_greeting(in->data, in->len, &c->down.pending) :
						 sbx_socks_request(in->data, in->len, &host, &port);
	if (len == 0 && !c->up.ended)
		return hear_client(c);
	sbx_buf_drop(in, len > 0 ? (size_t)len : 0);
	if (len == 0)
		sbx_connection_close(c, true);
	else if (len == -1)
		sbx_answer_fault(c, SBX_REASON_INVALID,
		    "SOCKS5 is served without a password, and only to CONNECT to a host");
	else if (c->stage == SBX_GREETING)
		c->stage = SBX_SOCKS_REQUEST;
	else
		sbx_dial_start(c, &host, port);
	return true;
}

/* Answers are not read, so none could be told from the next server's. The client asks again for the rest. */
static void
part(struct sbx_connection *c)
{
	c->parting = true;
	c->inspector.at = c->inspector.in.len;
	c->inspector.state = SBX_IN_OPAQUE;
}

/* A client that has heard from one server, and then asks for another, has had the first one's answer. */
static void
act_on(struct sbx_connection *c, enum sbx_finding finding)
{
	const struct sbx_url *target = &c->inspector.found->target;
	bool same = c->established && target->port == c->port && strcmp(target->host.text, c->host.text) == 0;

	if (finding == SBX_FOUND_INVALID || finding == SBX_FOUND_TOO_LARGE) {
		sbx_answer_fault(c, finding == SBX_FOUND_INVALID ? SBX_REASON_INVALID : SBX_REASON_LIMIT,
		    c->inspector.fault);
	} else if (finding == SBX_FOUND_NAMES || (finding == SBX_FOUND_REQUEST && same)) {
		c->asked_at = c->down.bytes;
		sbx_dial_check_names(c);
	} else if (c->established && c->down.bytes == c->asked_at) {
		part(c);
	} else {
		c->route = finding == SBX_FOUND_TUNNEL ? SBX_BY_CONNECT : SBX_BY_HTTP;
		sbx_dial_start(c, &target->host, target->port);
	}
}

static bool
send_up(struct sbx_connection *c)
{
	struct sbx_inspector *i = &c->inspector;
	bool watched = c->proxy->secrets.count > 0 && !c->inward && i->speaks != SBX_SPEAKS_TLS;

	if (c->held && sbx_opened_takes(c))
		return true;
	if (c->held) {
		size_t before = c->up.pending.len;

		i->lenient = !sbx_policy_is_choosy(&c->proxy->policy, c->port);

		enum sbx_finding finding = sbx_inspect(i, &c->up.pending);
		if (watched && c->up.pending.len > before)
			sbx_secrets_watch(c, c->up.pending.data + before, c->up.pending.len - before);
		if ((c->held = finding != SBX_FOUND_NOTHING))
			act_on(c, finding);
		return true;
	}
	if (c->server.fd != -1 && !sbx_flow_flush(&c->up, c->server.fd))
		return false;
	if (c->parting && !c->up.deaf) {
		shutdown(c->server.fd, SHUT_WR);
		c->up.deaf = true;
	}
	if (i->state == SBX_IN_UPGRADE || !c->client.readable || c->up.ended)
		return false;
	if (i->in.len > 0 || watched || (i->state != SBX_IN_OPAQUE && i->free < SBX_FLOW_CHUNK))
		return hear_client(c);

	ssize_t n = sbx_flow_move(&c->up, c->client.fd, c->server.fd);
	i->free -= SBX_MIN(i->free, n > 0 ? n : 0);
	return after_read(c, &c->client, n);
}

static bool
send_down(struct sbx_connection *c)
{
	char answer[SBX_ANSWER_BYTES] = "";

	if (c->server.fd == -1 || !c->server.readable || c->down.ended || c->down.pending.len > 0 ||
	    sbx_opened_may_take(c))
		return false;
	if (sbx_inspect_listens(&c->inspector)) {
		ssize_t n = recv(c->server.fd, answer, sizeof(answer), MSG_PEEK);

		if (n == -1)
			return after_read(c, &c->server, n);
		if (!sbx_inspect_answer(&c->inspector, answer, n > 0 ? (size_t)n : sizeof(answer)))
			return false;
		c->held = true;
	}
	return after_read(c, &c->server, sbx_flow_move(&c->down, c->server.fd, c->client.fd));
}

/* A multiplexer drops what is on its way when a connection closes before its other end has finished. */
static bool
relay(struct sbx_connection *c)
{
	int64_t before = c->up.bytes + c->down.bytes;
	bool moved = send_up(c);

	if (c->stage == SBX_RELAYING)
		moved |= send_down(c);
	if (c->stage != SBX_RELAYING)
		return true;
	if (c->down.deaf || (!moved && c->up.ended && (c->server.fd == -1 || (c->up.shut && c->down.shut)))) {
		sbx_connection_close(c, !c->down.deaf);
	} else if (c->up.deaf && c->down.shut) {
		c->stage = SBX_LINGERING;
		c->deadline = c->proxy->now + DRAIN_MS;
	} else if (c->established && c->up.bytes + c->down.bytes != before) {
		c->deadline = c->proxy->now + c->proxy->policy.idle_ms;
	}
	return moved || c->stage != SBX_RELAYING;
}

/* What the inspector would pass on is dropped. */
static bool
sulk(struct sbx_connection *c)
{
	SBX_AUTOBUF struct sbx_buf dropped = { 0 };

	if (!hear_client(c) || c->stage != SBX_SULKING)
		return false;
	sbx_inspect(&c->inspector, &dropped);
	if (c->inspector.speaks != SBX_SPEAKS_OTHER || c->inspector.state == SBX_IN_OPAQUE || c->up.ended)
		sbx_answer_deliver(c);
	return true;
}

static bool
step(struct sbx_connection *c)
{
	sbx_flow_flush(&c->down, c->client.fd);
	switch (c->stage) {
	case SBX_FETCHING:
		return hear_agent(c);
	case SBX_GREETING:
	case SBX_SOCKS_REQUEST:
		return greet(c);
	case SBX_CONNECTING:
	case SBX_CHAINING:
		return sbx_dial_step(c);
	case SBX_RELAYING:
		return relay(c);
	case SBX_OPENED:
		return sbx_opened_step(c);
	case SBX_SULKING:
		return sulk(c);
	case SBX_LINGERING:
		if (c->up.ended && c->down.shut)
			sbx_connection_close(c, true);
		return hear_client(c);
	default:
		return false;
	}
}

void
sbx_connection_advance(struct sbx_connection *c)
{
	for (int steps = 0; c->stage != SBX_CLOSED && step(c); steps++) {
		if (steps == STEPS_AT_ONCE && c->stage != SBX_CLOSED) {
			sbx_side_watch(c->client.readable || c->server.fd == -1 ? &c->client : &c->server,
			    true);
			/* TLS may hold bytes that the socket has no more. */
			if (c->stage == SBX_OPENED)
				sbx_side_watch(c->client.readable ? &c->server : &c->client, true);
			return;
		}
	}
}

/* The resolver has a limit of its own. */
void
sbx_connection_check_time(struct sbx_connection *c)
{
	if (c->stage == SBX_OPENED)
		sbx_opened_check_time(c);
	if (c->stage == SBX_CLOSED || c->stage == SBX_RESOLVING || c->proxy->now < c->deadline)
		return;
	if (c->stage == SBX_CONNECTING || c->stage == SBX_CHAINING)
		sbx_dial_next(c, "the connection timed out");
	else if (c->surplus && c->stage != SBX_SULKING && c->stage != SBX_LINGERING &&
	    c->stage != SBX_FETCHING)
		sbx_answer_fault(c, SBX_REASON_LIMIT, "the sandbox has as many connections as it may");
	else
		sbx_connection_close(c, c->stage == SBX_LINGERING);
	sbx_connection_advance(c);
}
