/* The gateway's framings, and what stands between a viewer and the desktop. Most must not mind how bytes are
 * split. */
#include "desktop/rfb.h"
#include "desktop/ticket.h"
#include "fuzz.h"
#include "net/websocket.h"
#include "sbx-serve/body.h"
#include "sbx-serve/envelope.h"
#include "sbx-serve/multipart.h"
#include "sbx-serve/query.h"
#include "token/token.h"

enum { MAX_MESSAGE = 300 };

/* Adds what comes out of the parser to out, and returns whether it took the input. */
typedef bool decoder(struct bytes in, bool in_pieces, struct sbx_buf *out);

#define EACH_PIECE(in, at, n) \
	for (size_t at = 0, n; \
	     at < (in).len && (n = in_pieces ? piece_of((in).len - at) : (in).len - at) > 0; at += n)

static void
compare_splits(decoder *decode, struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf whole = { 0 }, split = { 0 };
	bool taken = decode(in, false, &whole);

	REQUIRE(decode(in, true, &split) == taken && (!taken || same_bytes(&whole, &split)));
}

static bool
decode_parts(struct bytes in, bool in_pieces, struct sbx_buf *out)
{
	SBX_AUTO(sbx_multipart_free) struct sbx_multipart m = { 0 };
	struct sbx_span data;
	int got;

	if (!OK(sbx_multipart_start(&m, cut(&in, '\n').data, &e)))
		return false;
	EACH_PIECE(in, at, n)
	{
		sbx_multipart_add(&m, in.data + at, n);
		while ((got = sbx_multipart_next(&m, &data, &e)) > 0)
			if (got == SBX_PART_BEGINS)
				sbx_buf_printf(out, "<%s|%s>", m.name.data, m.filename.data);
			else
				sbx_buf_add(out, data.data, data.len);
		if (!OK(got))
			return false;
	}
	return m.state == SBX_MULTIPART_DONE;
}

static bool
decode_answer(struct bytes in, bool in_pieces, struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf pending = { 0 };
	size_t searched = 0, len = sbx_http_head_length(in.data, in.len, &searched);
	struct sbx_http_head head;
	ssize_t got;

	if (len == 0 || sbx_http_parse_answer(exact((struct bytes){ in.data, len }), len, &head) == -1)
		return false;
	for (struct sbx_span name, value; sbx_http_next_field(&head.fields, &name, &value);)
		REQUIRE(sbx_http_is_token(name) && memchr(value.data, '\r', value.len) == NULL &&
		    memchr(value.data, '\0', value.len) == NULL);

	struct sbx_body body = sbx_body_new(head.length);
	struct bytes rest = { in.data + len, in.len - len };
	EACH_PIECE(rest, at, n)
	{
		sbx_buf_add(&pending, rest.data + at, n);
		while ((got = sbx_body_take(&body, &pending, sbx_buf_room(out, 200), 1 + below(200))) > 0)
			sbx_buf_resize(out, out->len + (size_t)got);
		if (got == -1)
			return false;
	}
	REQUIRE(out->len <= (head.length >= 0 ? (size_t)head.length : rest.len));
	return body.state == SBX_BODY_DONE || body.left == SBX_HTTP_UNTIL_CLOSED;
}

static bool
decode_envelopes(struct bytes in, bool in_pieces, struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf pending = { 0 };
	json_object *message;
	int got;

	EACH_PIECE(in, at, n)
	{
		sbx_buf_add(&pending, in.data + at, n);
		while ((got = sbx_envelope_take(&pending, MAX_MESSAGE, &message, &e)) == 1) {
			sbx_buf_puts(out, sbx_json_text(message, NULL));
			json_object_put(message);
		}
		if (!OK(got))
			return false;
		REQUIRE(pending.len < MAX_MESSAGE + 5);
	}
	return true;
}

static void
gather(void *out, struct sbx_buf *message)
{
	REQUIRE(message->len <= MAX_MESSAGE);
	sbx_buf_printf(out, "<%zu>", message->len);
	sbx_buf_add(out, message->data, message->len);
}

/* Only the messages must agree: whether wslay minds the reason in a closing frame depends on its pieces. */
static bool
decode_messages(struct bytes in, bool in_pieces, struct sbx_buf *out)
{
	SBX_AUTO(sbx_websocket_free) struct sbx_websocket w = { -1, MAX_MESSAGE, gather, out };

	sbx_websocket_start(&w, in.len > 1 && (in.data[1] & 0x80));
	EACH_PIECE(in, at, n)
	{
		sbx_buf_add(&w.in, in.data + at, n);
		if (!OK(sbx_websocket_read(&w, &e)))
			break;
		REQUIRE(w.message.len <= MAX_MESSAGE);
	}
	return true;
}

static bool
filter_viewer(struct bytes in, bool in_pieces, struct sbx_buf *out)
{
	struct sbx_rfb_filter filter = { 0 };
	const char *data = exact(in);

	EACH_PIECE(in, at, n)
	if (!sbx_rfb_filter(&filter, data + at, n, out))
		return false;
	return true;
}

/* Reads what has passed as the server would. Only messages that ask for the picture may be in it. */
static void
watch_desktop(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf out = { 0 };

	compare_splits(filter_viewer, in);
	filter_viewer(in, true, &out);
	const unsigned char *passed = (unsigned char *)out.data;
	REQUIRE(out.len < 14 || memcmp(passed, "RFB 003.008\n\1\1", 14) == 0);
	for (size_t at = 14; at < out.len;) {
		const unsigned char *m = passed + at;

		REQUIRE(m[0] == 0 || m[0] == 2 || m[0] == 3 || m[0] == 150 || m[0] == 248);
		at += m[0] == 0 ? 20 :
		    m[0] == 2	? 4 + 4 * (256U * m[2] + m[3]) :
		    m[0] == 248 ? 9U + m[8] :
				  10;
	}
}

static void
read_parts(struct bytes in)
{
	compare_splits(decode_parts, in);
}

static void
read_answer(struct bytes in)
{
	compare_splits(decode_answer, in);
}

static void
read_envelopes(struct bytes in)
{
	compare_splits(decode_envelopes, in);
}

static void
read_messages(struct bytes in)
{
	compare_splits(decode_messages, in);
}

static void
read_target(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf origin = { 0 }, path = { 0 };
	SBX_AUTOPUT json_object *query = sbx_query_parse(in.data, &e);
	char id[SBX_NAME_SIZE], accept[SBX_WEBSOCKET_KEY_SIZE];
	int port;

	if (GOT(query))
		check_printable(query);
	SBX_JSON_EACH(query, it)
		REQUIRE(sbx_json_as_str(it.val) != NULL);
	if (OK(sbx_query_decode(in.data, in.len, false, &path, &e)))
		REQUIRE(strlen(path.data) == path.len && sbx_utf8_valid(path.data, path.len));
	if (sbx_host_route(in.data, &port, id))
		REQUIRE(sbx_is_id(id) && port > 0 && port <= UINT16_MAX);
	if (OK(sbx_origin_parse(in.data, &origin, &e)))
		REQUIRE(is_harmless(origin.data, origin.len) && strpbrk(origin.data, "@?#\"<") == NULL);
	if (sbx_websocket_accept(in.data, accept))
		REQUIRE(strlen(accept) == 28);
}

/* The input gets a true signature, both of what it says and of what it is read as. */
static void
read_ticket(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf given = { 0 }, written = { 0 };
	char signature[SBX_TOKEN_SIZE];
	struct sbx_ticket ticket;

	sbx_text_sign("token", in.data, signature);
	sbx_buf_printf(&given, "%s%s", in.data, signature);
	if (!sbx_ticket_read(given.data, &ticket))
		return;
	sbx_ticket_write(&ticket, "token", &written);
	REQUIRE(sbx_is_id(ticket.id) && sbx_ticket_is_genuine(written.data, &ticket, "token"));
	REQUIRE(sbx_ticket_is_genuine(given.data, &ticket, "token") == same_bytes(&given, &written));
	REQUIRE(!sbx_ticket_is_genuine(given.data, &ticket, "other"));
}

TARGET("gateway", NULL, { 'm', read_parts }, { 'a', read_answer }, { 'e', read_envelopes },
    { 'w', read_messages }, { 'v', watch_desktop }, { 'q', read_target }, { 't', read_ticket })
