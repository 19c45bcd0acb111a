/* Properties of what stands between a viewer or a browser and the host: WebSocket, VNC, tickets and JSON. */
#include <sys/socket.h>

#include "../unit/tap.h"
#include "base/io.h"
#include "desktop/rfb.h"
#include "desktop/ticket.h"
#include "net/websocket.h"

#define GREETING "RFB 003.008\n\x01\x01"

/* Returns whether one who may only look can send it. */
static bool
add_message(struct sbx_buf *out)
{
	static const struct {
		unsigned char type, length, count_at, unit;
		bool harmless;
	} kinds[] = { { 0, 20, 0, 0, true }, { 2, 4, 3, 4, true }, { 3, 10, 0, 0, true },
		{ 150, 10, 0, 0, true }, { 248, 9, 8, 1, true }, { 4, 8, 0, 0, false }, { 5, 6, 0, 0, false },
		{ 6, 8, 7, 1, false }, { 250, 4, 0, 0, false }, { 251, 8, 6, 16, false },
		{ 255, 12, 0, 0, false } };
	size_t kind = below(SBX_COUNT(kinds)), count = below(9), at = kinds[kind].count_at;

	out->len = 0;
	add_random_bytes(out, kinds[kind].length + count * kinds[kind].unit);
	out->data[0] = (char)kinds[kind].type;
	if (at != 0) {
		memset(out->data + 1, 0, at);
		out->data[at] = (char)count;
	}
	return kinds[kind].harmless;
}

static bool
filter_in_pieces(const struct sbx_buf *in, struct sbx_buf *out)
{
	struct sbx_rfb_filter filter = { 0 };

	sbx_buf_puts(out, "");
	for (size_t at = 0, n; at < in->len; at += n) {
		n = 1 + below(SBX_MIN(in->len - at, 30));
		if (!sbx_rfb_filter(&filter, in->data + at, n, out))
			return false;
	}
	return true;
}

static bool
same(const struct sbx_buf *a, const struct sbx_buf *b)
{
	return a->len == b->len && (a->len == 0 || memcmp(a->data, b->data, a->len) == 0);
}

static void
only_harmless_messages_pass(void)
{
	for (int i = 0; i < 2000; i++) {
		SBX_AUTOBUF struct sbx_buf in = { 0 }, wanted = { 0 }, out = { 0 }, again = { 0 },
					   message = { 0 };

		sbx_buf_puts(&in, GREETING);
		sbx_buf_puts(&wanted, GREETING);
		for (size_t count = below(20); count > 0; count--) {
			if (add_message(&message))
				sbx_buf_add(&wanted, message.data, message.len);
			sbx_buf_add(&in, message.data, message.len);
		}
		CHECK(filter_in_pieces(&in, &out) && same(&out, &wanted), NULL);

		/* Whatever comes out holds nothing that a second filter would drop. */
		mangle(&in, 1 + below(4));
		out.len = 0;
		filter_in_pieces(&in, &out);
		CHECK(filter_in_pieces(&out, &again) && same(&out, &again), NULL);
	}
}

static void
no_changed_ticket_is_genuine(void)
{
	for (int i = 0; i < 5000; i++) {
		struct sbx_ticket made = { "k3v9x0q2m7c1b8n5z4w6", below(2), (int64_t)below(1UL << 40) },
				  read;
		SBX_AUTOBUF struct sbx_buf text = { 0 }, changed = { 0 };

		sbx_ticket_write(&made, "token", &text);
		CHECK(sbx_ticket_read(text.data, &read) && sbx_ticket_is_genuine(text.data, &read, "token") &&
			read.view_only == made.view_only && read.expires == made.expires &&
			strcmp(read.id, made.id) == 0,
		    text.data);
		CHECK(!sbx_ticket_is_genuine(text.data, &read, "other"), text.data);
		sbx_buf_puts(&changed, text.data);
		mangle(&changed, 1 + below(3));
		CHECK(strcmp(changed.data, text.data) == 0 || !sbx_ticket_read(changed.data, &read) ||
			!sbx_ticket_is_genuine(changed.data, &read, "token"),
		    changed.data);
	}
}

static void
mended_text_parses(void)
{
	static const char *const parts[] = { "\\ud83d", "\\uDE00", "\\\\", "u", "d800", "\\u0041", "\\n" };

	for (int i = 0; i < 5000; i++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 }, before = { 0 };
		struct sbx_error e;

		sbx_buf_puts(&text, "{\"a\":\"");
		for (size_t count = below(8); count > 0; count--)
			sbx_buf_puts(&text, parts[below(SBX_COUNT(parts))]);
		sbx_buf_puts(&text, "\"}");
		sbx_buf_puts(&before, text.data);

		SBX_AUTOPUT json_object *first = sbx_json_parse(text.data, text.len, &e);
		sbx_json_mend(text.data, text.len);

		SBX_AUTOPUT json_object *second = sbx_json_parse(text.data, text.len, &e);
		CHECK(second != NULL && (first != NULL) == same(&text, &before), before.data);
		sbx_json_mend(before.data, below(before.len));
	}
}

static void
gather(void *all, struct sbx_buf *message)
{
	CHECK(message->len <= 70000, NULL);
	sbx_buf_printf(all, "<%zu>", message->len);
	sbx_buf_add(all, message->data, message->len);
}

static void
messages_arrive_whole_or_end_the_connection(void)
{
	for (int i = 0; i < 300; i++) {
		SBX_AUTOBUF struct sbx_buf wanted = { 0 }, got = { 0 }, message = { 0 }, wire = { 0 };
		bool server = below(2), mangled = below(2);
		struct sbx_error e;
		int pair[2], result = 0;

		socketpair(AF_UNIX, SOCK_STREAM, 0, pair);

		struct sbx_websocket from = { .fd = pair[0] },
				     to = { .fd = -1, .max_message = 70000, .take = gather, .arg = &got };
		sbx_websocket_start(&from, !server);
		sbx_websocket_start(&to, server);
		for (int count = 0; count < 2; count++) {
			message.len = 0;
			add_random_bytes(&message, below(2U << below(17)) % 70001);
			gather(&wanted, &message);
			sbx_websocket_send(&from, false, message.data, message.len);
			sbx_websocket_ping(&from);
		}
		CHECK(sbx_websocket_write(&from, &e) == 0 && !sbx_websocket_has_queued(&from), NULL);
		close(pair[0]);
		sbx_read_fd(pair[1], "frames", 1 << 20, &wire, &e);
		close(pair[1]);
		mangle(&wire, mangled ? 3 : 0);
		for (size_t at = 0, n; at < wire.len && result == 0; at += n) {
			n = 1 + below(2U << below(14)) % (wire.len - at);
			sbx_buf_add(&to.in, wire.data + at, n);
			result = sbx_websocket_read(&to, &e);
		}
		CHECK(mangled || (result == 0 && same(&got, &wanted)), NULL);
		sbx_websocket_free(&from);
		sbx_websocket_free(&to);
	}
}

TESTS({ "only what asks for the picture passes a view-only filter", only_harmless_messages_pass },
    { "no changed ticket is genuine", no_changed_ticket_is_genuine },
    { "mending changes only what the parser would refuse", mended_text_parses },
    { "WebSocket messages arrive whole, and mangled ones within their limit",
	messages_arrive_whole_or_end_the_connection })
