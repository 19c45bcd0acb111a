/* Which connections are opened, what is then spoken, and how they end. */
#include "sbx-egress/opened/opened.h"

#include <ctype.h>
#include <string.h>
#include <sys/socket.h>

#include "sbx-egress/tls.h"

#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n"

/* A client that an upstream proxy will not tunnel must soon show that it speaks HTTP. */
enum { FORWARDED_MS = 3000, DRAIN_MS = 2000, MAX_METHOD = 20, HTTP2_FRAME_HEAD = 9 };
enum { HOLD_MS = 40, LONGEST_HOLD_MS = 1000 };

enum likeness { UNLIKE, LIKE, TOO_SHORT };

static enum likeness
like_http2(const struct sbx_buf *in)
{
	size_t len = SBX_MIN(in->len, strlen(HTTP2_PREFACE));

	if (len > 0 && memcmp(in->data, HTTP2_PREFACE, len) != 0)
		return UNLIKE;
	return len == strlen(HTTP2_PREFACE) ? LIKE : TOO_SHORT;
}

/* What is too long for a first line is left for the parser to refuse. */
static enum likeness
like_http1(const struct sbx_buf *in)
{
	const char *line = in->len > 0 ? in->data + strspn(in->data, "\r\n") : "";
	size_t len = in->len > 0 ? in->len - (size_t)(line - in->data) : 0, method = 0;
	const char *end = memchr(line, '\n', len);

	while (method < len && (isalpha((unsigned char)line[method]) || line[method] == '-'))
		method++;
	if (method > MAX_METHOD || (method < len && (method == 0 || line[method] != ' ')))
		return UNLIKE;
	if (end != NULL)
		return memmem(line, (size_t)(end - line), " HTTP/1.", strlen(" HTTP/1.")) != NULL ? LIKE :
												    UNLIKE;
	return in->len > SBX_FLOW_CHUNK ? LIKE : TOO_SHORT;
}

static bool
reads_requests(const struct sbx_connection *c)
{
	return sbx_policy_reads_requests(&c->proxy->policy, &c->host, c->port);
}

static void
open_connection(struct sbx_connection *c, bool secure)
{
	struct sbx_opened *o = c->opened = sbx_must(calloc(1, sizeof(*o)));

	*o = (struct sbx_opened){ .connection = c,
		.client = { .side = &c->client, .out = &c->down, .early = c->inspector.in },
		.server = { .side = &c->server, .out = &c->up },
		.phase = SBX_AWAITS_BYTES };
	sbx_buf_drop(&o->client.early, c->inspector.at);
	c->inspector.in = (struct sbx_buf){ 0 };
	c->inspector.at = c->inspector.searched = 0;
	sbx_inspect_close(&c->inspector);
	/* If the client has finished, the link finds that out again. */
	c->client.readable |= c->up.ended;
	c->up.ended = c->inspector.ended = c->held = false;
	c->stage = SBX_OPENED;
	c->all_read = true;
	c->deadline = c->proxy->now +
	    SBX_MIN(c->forwarded ? FORWARDED_MS : SBX_HANDSHAKE_MS, c->proxy->policy.idle_ms);
	if (secure)
		sbx_handshake_start(o);
}

bool
sbx_opened_takes(struct sbx_connection *c)
{
	const struct sbx_policy *policy = &c->proxy->policy;
	struct sbx_inspector *i = &c->inspector;

	if (!c->established || c->inward || i->state != (i->proxying ? SBX_IN_HELD_HEAD : SBX_IN_START))
		return false;
	sbx_buf_drop(&i->in, i->at);
	i->at = 0;
	if (i->in.len == 0 && !c->forwarded)
		return false;

	bool secure = !c->forwarded && !i->proxying && i->in.data[0] == SBX_TLS_HANDSHAKE;
	enum likeness http2 = !i->proxying && sbx_policy_is_choosy(policy, c->port) ? like_http2(&i->in) :
										      UNLIKE;
	if (c->forwarded || reads_requests(c) || http2 == LIKE ||
	    (secure && sbx_policy_opens(policy, &c->host, c->port)))
		open_connection(c, secure);
	else if (http2 == TOO_SHORT && !i->ended)
		c->held = false;
	else
		return c->all_read = false;
	return true;
}

/* A server of HTTP/2 speaks first, with its settings: a frame of type 4, with no flags and no stream. */
bool
sbx_opened_may_take(const struct sbx_connection *c)
{
	char head[HTTP2_FRAME_HEAD];

	return c->inspector.state == SBX_IN_START && !c->inspector.proxying && !c->inward &&
	    c->down.bytes <= 0 && !c->inspector.ended &&
	    recv(c->server.fd, head, sizeof(head), MSG_PEEK) == sizeof(head) && head[0] == 0 &&
	    memcmp(head + 3, "\4\0\0\0\0", sizeof(head) - 3) == 0;
}

void
sbx_opened_speak(struct sbx_opened *o, const struct sbx_protocol *protocol)
{
	if (o->protocol != NULL && o->protocol->stop != NULL)
		o->protocol->stop(o);
	o->phase = SBX_SPEAKS;
	o->protocol = protocol;
	if (protocol != NULL && protocol->start != NULL)
		protocol->start(o);
}

static void
refuse_stranger(struct sbx_opened *o)
{
	struct sbx_connection *c = o->connection;
	struct sbx_decision d = { .host = &c->host, .reason = o->failure, .detail = o->why };

	if (c->forwarded) {
		d.reason = SBX_REASON_UNREACHABLE;
		d.detail = "the upstream proxy refused";
	} else if (o->failure == SBX_REASON_OK) {
		d.reason = SBX_REASON_POLICY;
		d.detail = "the host has rules on requests, and this is not HTTP";
	}
	sbx_answer_note(c, &d, NULL);
	sbx_connection_close(c, false);
}

/* Another protocol can pass only where no request has to be judged. A server that speaks first speaks one. */
static bool
choose_protocol(struct sbx_opened *o)
{
	struct sbx_connection *c = o->connection;
	struct sbx_span promised = sbx_handshake_protocol(o);
	bool moved = sbx_link_read_ahead(&o->client);
	bool promised_http = promised.len == 0 || sbx_span_is(promised, "http/1.1") ||
	    sbx_span_is(promised, "http/1.0");
	enum likeness http2 = c->forwarded ? UNLIKE : like_http2(&o->client.unread),
		      http1 = like_http1(&o->client.unread);

	if (sbx_span_is(promised, "h2") || (promised.len == 0 && http2 == LIKE)) {
		sbx_opened_speak(o, &sbx_http2);
		return true;
	}
	if (c->inspector.proxying || (promised_http && http1 == LIKE)) {
		sbx_opened_speak(o, &sbx_http1);
		return true;
	}
	if (o->failure == SBX_REASON_OK)
		moved |= sbx_link_read_ahead(&o->server);

	bool silent = o->client.unread.len == 0 && o->server.unread.len == 0;
	if (silent &&
	    (o->client.input != SBX_LINK_OPEN ||
		(o->failure == SBX_REASON_OK && o->server.input != SBX_LINK_OPEN)))
		sbx_opened_finish(o, true);
	else if (promised_http && (http1 == TOO_SHORT || http2 == TOO_SHORT) &&
	    o->client.input == SBX_LINK_OPEN && (o->server.unread.len == 0 || o->client.unread.len > 0))
		return moved;
	else if (c->forwarded || o->failure != SBX_REASON_OK || reads_requests(c))
		refuse_stranger(o);
	else
		sbx_opened_speak(o, &sbx_tunnel);
	return true;
}

void
sbx_opened_finish(struct sbx_opened *o, bool orderly)
{
	sbx_link_finish(&o->client, orderly);
	o->over = true;
}

void
sbx_opened_hand_back(struct sbx_opened *o)
{
	struct sbx_connection *c = o->connection;

	sbx_buf_add(&c->inspector.in, o->client.unread.data, o->client.unread.len);
	sbx_buf_add(&c->inspector.in, o->client.early.data, o->client.early.len);
	c->inspector.state = SBX_IN_HEAD;
	c->inspector.requests++;
	c->client.readable |= o->client.input != SBX_LINK_OPEN;
	c->server.readable = c->held = true;
	c->asked_at = -1;
	c->stage = SBX_RELAYING;
}

/* Flow control and congestion make a server pause for a round trip, which its handshake has taken at least.
 */
void
sbx_opened_hold(struct sbx_opened *o)
{
	o->release_at = o->connection->proxy->now + SBX_MIN(HOLD_MS + 2 * o->meeting_ms, LONGEST_HOLD_MS);
}

bool
sbx_opened_releases(struct sbx_opened *o)
{
	if (o->release_at == 0 || o->connection->proxy->now < o->release_at ||
	    o->connection->server.readable || !sbx_link_has_room(&o->client))
		return false;
	o->release_at = 0;
	return true;
}

static bool
take_turn(struct sbx_opened *o)
{
	if (o->over)
		return false;
	if (o->phase == SBX_SPEAKS)
		return o->protocol->step(o);
	if (o->phase == SBX_PARKED || o->phase == SBX_REDIALS)
		return sbx_park_step(o);
	return o->phase == SBX_AWAITS_BYTES ? choose_protocol(o) : sbx_handshake_step(o);
}

/* To close before the client has would drop what a slow one is yet to read. */
bool
sbx_opened_step(struct sbx_connection *c)
{
	struct sbx_opened *o = c->opened;
	bool moved = take_turn(o);

	if (o->phase == SBX_REDIALS && c->stage != SBX_OPENED)
		return true;
	if (c->stage == SBX_OPENED) {
		moved |= sbx_link_flush(&o->server);
		moved |= sbx_link_flush(&o->client);
		if (moved && (o->phase == SBX_SPEAKS || (o->phase == SBX_AWAITS_BYTES && !c->forwarded)))
			c->deadline = c->proxy->now + c->proxy->policy.idle_ms;
		if (c->down.deaf || o->client.input == SBX_LINK_BROKEN) {
			sbx_connection_close(c, false);
		} else if (o->over && c->down.shut) {
			bool unheard = c->up.deaf && o->protocol == &sbx_tunnel;

			sbx_answer_settle(c, true);
			c->client.readable = true;
			c->up.ended = false;
			c->stage = SBX_LINGERING;
			c->deadline = c->proxy->now + (unheard ? DRAIN_MS : c->proxy->policy.idle_ms);
		}
	}
	if (c->stage != SBX_OPENED)
		sbx_opened_free(c);
	return moved || c->stage != SBX_OPENED;
}

void
sbx_opened_check_time(struct sbx_connection *c)
{
	struct sbx_opened *o = c->opened;

	if (c->proxy->now < c->deadline) {
		if (o->release_at != 0 && c->proxy->now >= o->release_at)
			sbx_connection_advance(c);
	} else if (c->forwarded && o->phase != SBX_SPEAKS) {
		refuse_stranger(o);
	} else {
		sbx_connection_close(c, false);
	}
}

bool
sbx_opened_is_allowed(const struct sbx_connection *c, bool new_roots)
{
	struct sbx_opened *o = c->opened;

	if (o == NULL)
		return c->all_read || (c->inspector.state == SBX_IN_START && !c->inspector.proxying) ||
		    !(c->inspector.speaks == SBX_SPEAKS_TLS ?
			    sbx_policy_opens(&c->proxy->policy, &c->host, c->port) :
			    reads_requests(c));
	if (new_roots && o->server.tls != NULL)
		return false;
	if (o->protocol == &sbx_tunnel)
		return !reads_requests(c);
	return o->protocol == NULL || o->protocol->is_allowed(o);
}

void
sbx_opened_free(struct sbx_connection *c)
{
	struct sbx_opened *o = c->opened;

	if (o == NULL)
		return;
	sbx_park_withdraw(o);
	sbx_opened_speak(o, NULL);
	sbx_link_free(&o->client);
	sbx_link_free(&o->server);
	sbx_buf_free(&o->offer);
	free(o);
	c->opened = NULL;
}
