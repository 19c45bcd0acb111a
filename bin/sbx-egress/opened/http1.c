/*
 * HTTP/1, one exchange at a time. llhttp reads each message, and it is written anew with framing of the
 * proxy's own, so the server cannot take a request's end to be elsewhere.
 */
#include <llhttp.h>
#include <stdio.h>
#include <string.h>

#include "sbx-egress/opened/http1.h"
#include "sbx-egress/opened/opened.h"

static struct sbx_http1_state *
state_of(const llhttp_t *parser)
{
	return parser->data;
}

static struct sbx_http1_message *
message_of(const llhttp_t *parser)
{
	return parser->type == HTTP_REQUEST ? &state_of(parser)->request : &state_of(parser)->answer;
}

static int
on_begin(llhttp_t *parser)
{
	message_of(parser)->part = SBX_HTTP1_HEAD;
	sbx_park_withdraw(state_of(parser)->opened);
	return 0;
}

static int
gather(llhttp_t *parser, struct sbx_buf *text, const char *data, size_t len)
{
	struct sbx_http1_message *m = message_of(parser);

	if ((m->head_bytes += len + 1) > SBX_HTTP_MAX_HEAD || memchr(data, '\0', len) != NULL)
		return HPE_USER;
	sbx_buf_add(text, data, len);
	return 0;
}

static int
on_subject(llhttp_t *parser, const char *data, size_t len)
{
	return gather(parser, &message_of(parser)->subject, data, len);
}

static int
on_word(llhttp_t *parser, const char *data, size_t len)
{
	return gather(parser, &message_of(parser)->word, data, len);
}

static void
end_word(struct sbx_http1_message *m)
{
	while (m->word.len > 0 && strchr(" \t", m->word.data[m->word.len - 1]) != NULL &&
	    m->fields.len % 2 == 1)
		sbx_buf_resize(&m->word, m->word.len - 1);
	sbx_list_add(&m->fields, m->word.len > 0 ? m->word.data : "");
	m->word.len = 0;
}

static int
on_name_end(llhttp_t *parser)
{
	struct sbx_http1_message *m = message_of(parser);

	if (m->fields.len % 2 == 1)
		return -1;
	end_word(m);
	return 0;
}

static int
on_value_end(llhttp_t *parser)
{
	struct sbx_http1_message *m = message_of(parser);

	if (m->fields.len % 2 == 0)
		return -1;
	end_word(m);
	return 0;
}

static void
forget_head(struct sbx_http1_message *m)
{
	sbx_buf_free(&m->subject);
	sbx_buf_free(&m->word);
	sbx_list_free(&m->fields);
	m->head_bytes = 0;
}

/* Returning 1 tells llhttp that no body follows. */
static int
on_head(llhttp_t *parser)
{
	struct sbx_http1_state *h = state_of(parser);
	struct sbx_http1_message *m = message_of(parser);

	m->chunked = parser->flags & F_CHUNKED;
	sbx_buf_puts(&m->subject, "");

	int result = m == &h->request ? sbx_http1_pass_request(h) : sbx_http1_pass_answer(h);
	sbx_park_note_fields(h->opened, &m->fields);
	m->part = result != -1 ? SBX_HTTP1_BODY : m->part;
	m->chunked &= result == 0;
	forget_head(m);
	return result;
}

static void
write_body(struct sbx_http1_message *m, struct sbx_span part)
{
	char size[sizeof("ffffffffffffffff\r\n")];

	if (m->chunked && part.len > 0)
		sbx_link_write(m->to, size, (size_t)snprintf(size, sizeof(size), "%zx\r\n", part.len));
	sbx_link_write(m->to, part.data, part.len);
	if (m->chunked && part.len > 0)
		sbx_link_write(m->to, "\r\n", 2);
}

static int
on_body(llhttp_t *parser, const char *data, size_t len)
{
	struct sbx_http1_state *h = state_of(parser);
	struct sbx_span part = { data, len };

	if (parser->type == HTTP_REQUEST)
		sbx_secrets_watch(h->opened->connection, data, len);
	else
		part = sbx_exchange_body(h->opened, &h->exchange, part, false);
	write_body(message_of(parser), part);
	return 0;
}

static void
release(struct sbx_http1_state *h)
{
	write_body(&h->answer, sbx_exchange_body(h->opened, &h->exchange, SBX_SPAN(""), true));
}

static int
on_end(llhttp_t *parser)
{
	struct sbx_http1_state *h = state_of(parser);
	struct sbx_http1_message *m = message_of(parser);

	if (m == &h->answer)
		release(h);
	if (m->chunked && sbx_http1_pass_trailer(h, m) == -1)
		return -1;
	forget_head(m);
	m->part = SBX_HTTP1_DONE;
	return HPE_PAUSED;
}

static void
expect(struct sbx_http1_state *h, struct sbx_http1_message *m)
{
	static const llhttp_settings_t settings = { .on_message_begin = on_begin,
		.on_url = on_subject,
		.on_status = on_subject,
		.on_header_field = on_word,
		.on_header_value = on_word,
		.on_header_field_complete = on_name_end,
		.on_header_value_complete = on_value_end,
		.on_headers_complete = on_head,
		.on_body = on_body,
		.on_message_complete = on_end };

	llhttp_init(&m->parser, m == &h->request ? HTTP_REQUEST : HTTP_RESPONSE, &settings);
	m->parser.data = h;
	m->part = SBX_HTTP1_NONE;
}

static void
start(struct sbx_opened *o)
{
	struct sbx_http1_state *h = o->state = sbx_must(calloc(1, sizeof(*h)));

	h->opened = o;
	h->exchanges = o->connection->inspector.requests;
	h->request.from = h->answer.to = &o->client;
	h->request.to = h->answer.from = &o->server;
	expect(h, &h->request);
	expect(h, &h->answer);
}

/* Once a part of an answer is out, the client can only be shown that it is cut short. */
static void
give_up(struct sbx_http1_state *h, enum sbx_reason reason, const char *detail)
{
	SBX_AUTOBUF struct sbx_buf why = { 0 }, text = { 0 };
	bool answered = h->status >= 200;

	if (h->exchange.reason == SBX_REASON_OK && !answered)
		sbx_exchange_fail(&h->exchange, reason, detail);
	if (!answered) {
		const char *status = sbx_exchange_refuse(h->opened, &h->exchange, &why);

		sbx_answer_write(status, why.data, &text);
		sbx_link_write(&h->opened->client, text.data, text.len);
	}
	sbx_opened_finish(h->opened, !answered);
}

static void
take_end(struct sbx_http1_state *h, struct sbx_http1_message *m)
{
	struct sbx_opened *o = h->opened;

	if (m == &h->request) {
		if (m->part == SBX_HTTP1_NONE)
			sbx_opened_finish(o, true);
		else
			give_up(h, SBX_REASON_INVALID, "it is cut short");
	} else if (m->part == SBX_HTTP1_BODY && llhttp_message_needs_eof(&m->parser)) {
		release(h);
		if (o->server.input == SBX_LINK_BROKEN)
			sbx_connection_close(o->connection, false);
		else
			sbx_opened_finish(o, o->server.input == SBX_LINK_ENDED);
	} else if (m->part == SBX_HTTP1_NONE && h->exchanges > 0) {
		/* A client takes this for the end of an idle connection, and asks again. */
		sbx_opened_finish(o, true);
	} else {
		give_up(h, SBX_REASON_UNREACHABLE, "the server has hung up");
	}
}

static bool
feed(struct sbx_http1_state *h, struct sbx_http1_message *m)
{
	char chunk[SBX_FLOW_CHUNK];

	if (h->opened->over || m->part == SBX_HTTP1_DONE || !sbx_link_has_room(m->to))
		return false;

	size_t len = sbx_link_read(m->from, chunk);
	if (len == 0 && sbx_link_is_over(m->from))
		take_end(h, m);
	if (len == 0)
		return sbx_link_is_over(m->from);

	llhttp_errno_t result = llhttp_execute(&m->parser, chunk, len);
	if (result == HPE_PAUSED) {
		const char *rest = llhttp_get_error_pos(&m->parser);

		sbx_link_put_back(m->from, rest, len - (size_t)(rest - chunk));
	} else if (result != HPE_OK && m == &h->answer) {
		give_up(h, SBX_REASON_UNREACHABLE,
		    "the server's answer is not HTTP/1, or its head is over 64 KiB");
	} else if (result != HPE_OK && m->head_bytes > SBX_HTTP_MAX_HEAD) {
		give_up(h, SBX_REASON_LIMIT, "its head is over 64 KiB");
	} else if (result != HPE_OK) {
		give_up(h, SBX_REASON_INVALID, "it is no well-formed HTTP/1 request");
	}
	return true;
}

/* A server may answer before it has the whole request, and then goes on reading or closes. */
static void
conclude(struct sbx_http1_state *h)
{
	struct sbx_opened *o = h->opened;

	if (h->status < 200) {
		expect(h, &h->answer);
		return;
	}
	sbx_exchange_end(o, &h->exchange);
	h->exchanges++;
	h->status = 0;
	expect(h, &h->request);
	expect(h, &h->answer);
	if (h->last || o->server.out->ended || o->server.unread.len > 0)
		sbx_opened_finish(o, true);
	else if (o->connection->inspector.proxying)
		sbx_opened_hand_back(o);
	else
		sbx_park_offer(o);
}

/* Whoever has nothing to say is still heard, in case it hangs up. */
static bool
attend_idle(struct sbx_http1_state *h)
{
	struct sbx_opened *o = h->opened;
	bool moved = false;

	if (h->request.part == SBX_HTTP1_DONE) {
		moved = sbx_link_read_ahead(&o->client);
		if (sbx_link_is_over(&o->client) && !o->server.out->ended)
			sbx_link_finish(&o->server, o->client.input == SBX_LINK_ENDED);
	} else if (o->failure == SBX_REASON_OK &&
	    (h->request.part < SBX_HTTP1_BODY || h->answer.part == SBX_HTTP1_DONE)) {
		moved = sbx_link_read_ahead(&o->server);
		if (o->server.unread.len > 0 || o->server.input != SBX_LINK_OPEN)
			sbx_opened_finish(o, true);
	}
	return moved || o->over;
}

static bool
step(struct sbx_opened *o)
{
	struct sbx_http1_state *h = o->state;

	if (h->status == 101)
		return sbx_tunnel_step(o, &h->exchange);

	bool moved = feed(h, &h->request);
	if (h->request.part >= SBX_HTTP1_BODY)
		moved |= feed(h, &h->answer);
	if (o->over || o->connection->stage != SBX_OPENED || h->status == 101)
		return true;
	if (h->answer.part == SBX_HTTP1_DONE && (h->status < 200 || h->request.part == SBX_HTTP1_DONE)) {
		conclude(h);
		return true;
	}
	if (sbx_opened_releases(o) && sbx_exchange_holds_for_now(&h->exchange))
		release(h);
	return attend_idle(h) || moved;
}

static bool
is_allowed(struct sbx_opened *o)
{
	return sbx_exchange_is_allowed(o, &((struct sbx_http1_state *)o->state)->exchange);
}

static void
stop(struct sbx_opened *o)
{
	struct sbx_http1_state *h = o->state;

	sbx_exchange_end(o, &h->exchange);
	forget_head(&h->request);
	forget_head(&h->answer);
	free(h);
}

const struct sbx_protocol sbx_http1 = { start, step, is_allowed, stop };
