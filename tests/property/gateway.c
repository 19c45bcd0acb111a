/* What the gateway reads from clients and applications, and its translation of network rules. */
#include <stdio.h>

#include "../unit/tap.h"
#include "base/text.h"
#include "base/units.h"
#include "sbx-serve/body.h"
#include "sbx-serve/envelope.h"
#include "sbx-serve/multipart.h"
#include "sbx-serve/outbound.h"
#include "sbx-serve/query.h"
#include "sbx-serve/throttle.h"

static void
queries_survive_escaping(void)
{
	static const char *const pieces[] = { "a", " ", "+", "%", "%41", "&", "=", "\xc3\xa9", "/", "?" };

	for (int round = 0; round < 20000; round++) {
		SBX_AUTOBUF struct sbx_buf value = { 0 }, text = { 0 };
		struct sbx_error e;

		sbx_buf_puts(&value, "");
		for (size_t n = below(6); n > 0; n--)
			sbx_buf_puts(&value, pieces[below(SBX_COUNT(pieces))]);
		sbx_buf_puts(&text, "x&&k=");
		for (const char *c = value.data; *c != '\0'; c++)
			sbx_buf_printf(&text, *c == ' ' && below(2) ? "+" : "%%%02x", (unsigned char)*c);

		SBX_AUTOPUT json_object *query = sbx_query_parse(text.data, &e);
		CHECK(sbx_json_is(query, "k", value.data) && sbx_json_is(query, "x", ""), text.data);
		mangle(&text, 3);

		SBX_AUTOPUT json_object *other = sbx_query_parse(text.data, &e);
		SBX_JSON_EACH(other, it)
			CHECK(sbx_json_as_str(it.val) != NULL && sbx_utf8_valid(it.key, strlen(it.key)),
			    text.data);
	}
}

static void
hosts_route_only_to_an_id(void)
{
	for (int round = 0; round < 20000; round++) {
		SBX_AUTOBUF struct sbx_buf host = { 0 };
		char id[SBX_NAME_SIZE];
		int port, given = (int)below(70000);

		sbx_buf_printf(&host, "%d-K3v9x0q2m7c1b8n5z4w6.example:80", given);
		CHECK(sbx_host_route(host.data, &port, id) == (given > 0 && given < 65536), host.data);
		mangle(&host, 2);
		CHECK(!sbx_host_route(host.data, &port, id) || (sbx_is_id(id) && port > 0 && port < 65536),
		    host.data);
	}
}

static void
envelopes_come_out_however_they_are_cut(void)
{
	for (int round = 0; round < 5000; round++) {
		SBX_AUTOBUF struct sbx_buf whole = { 0 }, in = { 0 };
		bool damaged = below(2);
		int64_t count = 0;
		int got = 0;
		char text[32];

		for (int i = 0; i < 5; i++)
			sbx_envelope_add(&whole, SBX_ENVELOPE_MESSAGE, text,
			    (size_t)snprintf(text, sizeof(text), "{\"n\":%d}", i));
		mangle(&whole, damaged ? 2 : 0);
		for (size_t at = 0, n; at < whole.len && got != -1; at += n) {
			json_object *message;
			struct sbx_error e;

			sbx_buf_add(&in, whole.data + at, n = 1 + below(whole.len - at));
			for (; (got = sbx_envelope_take(&in, 100, &message, &e)) == 1; count++) {
				CHECK(damaged || sbx_json_int(message, "n", -1) == count, NULL);
				json_object_put(message);
			}
		}
		CHECK(damaged || (count == 5 && in.len == 0), NULL);
	}
}

/* Returns whether the body came to its end. */
static bool
decode(const struct sbx_buf *wire, struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf in = { 0 };
	struct sbx_http_head head;
	size_t searched = 0, at = sbx_http_head_length(wire->data, wire->len, &searched);

	if (at == 0 || sbx_http_parse_answer(wire->data, at, &head) == -1)
		return false;
	for (struct sbx_span name, value; sbx_http_next_field(&head.fields, &name, &value);)
		CHECK(sbx_http_is_token(name) && memchr(value.data, '\r', value.len) == NULL, NULL);

	struct sbx_body body = sbx_body_new(head.length);
	for (size_t step; at < wire->len; at += step) {
		ssize_t n;

		sbx_buf_add(&in, wire->data + at, step = 1 + below(wire->len - at));
		while ((n = sbx_body_take(&body, &in, sbx_buf_room(out, 40), 1 + below(40))) > 0)
			sbx_buf_resize(out, out->len + (size_t)n);
		if (n == -1)
			return false;
	}
	return body.state == SBX_BODY_DONE;
}

static void
answers_lose_their_framing_and_nothing_else(void)
{
	for (int round = 0; round < 20000; round++) {
		SBX_AUTOBUF struct sbx_buf data = { 0 }, wire = { 0 }, out = { 0 };
		bool chunked = below(2);

		add_random_bytes(&data, below(100));
		sbx_buf_puts(&out, "");
		sbx_buf_printf(&wire, "HTTP/1.1 200 OK\r\nA: b\r\n");
		if (chunked)
			sbx_buf_puts(&wire, "Transfer-Encoding: chunked\r\n\r\n");
		else
			sbx_buf_printf(&wire, "Content-Length: %zu\r\n\r\n", data.len);
		for (size_t at = 0, n; at < data.len; at += n) {
			n = 1 + below(data.len - at);
			if (chunked)
				sbx_buf_printf(&wire, "%zx\r\n", n);
			sbx_buf_add(&wire, data.data + at, n);
			sbx_buf_puts(&wire, chunked ? "\r\n" : "");
		}
		sbx_buf_puts(&wire, chunked ? "0\r\n\r\nmore" : "more");
		CHECK(decode(&wire, &out) && out.len == data.len && memcmp(out.data, data.data, out.len) == 0,
		    NULL);
		mangle(&wire, 3);
		out.len = 0;
		decode(&wire, &out);
		CHECK(out.len <= wire.len, NULL);
	}
}

/* Adds each part as "<NAME|FILENAME>" and its data. Returns whether the body came to its end. */
static bool
read_parts(const char *type, const struct sbx_buf *wire, struct sbx_buf *out)
{
	SBX_AUTO(sbx_multipart_free) struct sbx_multipart m = { 0 };
	size_t most = 1 + below(wire->len + 1);
	struct sbx_span data;
	struct sbx_error e;
	int got = sbx_multipart_start(&m, type, &e);

	sbx_buf_puts(out, "");
	for (size_t at = 0, step; at < wire->len && got == 0; at += step) {
		sbx_multipart_add(&m, wire->data + at, step = 1 + below(SBX_MIN(most, wire->len - at)));
		while ((got = sbx_multipart_next(&m, &data, &e)) > 0)
			if (got == SBX_PART_BEGINS)
				sbx_buf_printf(out, "<%s|%s>", m.name.data, m.filename.data);
			else
				sbx_buf_add(out, data.data, data.len);
		CHECK(got == -1 || m.state == SBX_MULTIPART_DONE ||
			m.in.len - m.used < SBX_MULTIPART_MAX_HEAD,
		    NULL);
	}
	return got == 0 && m.state == SBX_MULTIPART_DONE;
}

static void
parts_come_out_however_they_are_cut(void)
{
	static const char *const pieces[] = { "\r", "\n", "\r\n", "--", "\r\n--a", "\r\n--a;bx",
		"\r\n--a;b-x", "text" };
	static const char *const heads[][2] = { { "\r\n", "<|>" },
		{ "content-disposition: form-data; name=file\r\nA: b\r\n\r\n", "<file|>" },
		{ "Content-Disposition: x; filename=\"; name=\\\"\\\\\\d\"; NAME=\"f\"\r\n\r\n",
		    "<f|; name=\"\\\\d>" } };

	for (int round = 0; round < 20000; round++) {
		SBX_AUTOBUF struct sbx_buf wire = { 0 }, expected = { 0 }, out = { 0 }, type = { 0 };

		sbx_buf_puts(&type, "multipart/form-data; charset=x; boundary=\"a;b\"");
		sbx_buf_puts(&wire, below(2) ? "preamble\r\n" : "");
		sbx_buf_puts(&expected, "");
		for (size_t parts = below(4); parts > 0; parts--) {
			const char *const *head = heads[below(SBX_COUNT(heads))];

			sbx_buf_printf(&wire, "--a;b%s\r\n%s", below(2) ? " \t" : "", head[0]);
			sbx_buf_puts(&expected, head[1]);
			for (size_t n = below(6); n > 0; n--) {
				const char *piece = pieces[below(SBX_COUNT(pieces))];

				sbx_buf_puts(&wire, piece);
				sbx_buf_puts(&expected, piece);
			}
			sbx_buf_puts(&wire, "\r\n");
		}
		sbx_buf_puts(&wire, "--a;b-");
		CHECK(!read_parts(type.data, &wire, &out), wire.data);
		sbx_buf_puts(&wire, "-x");
		CHECK(!read_parts(type.data, &wire, &out), wire.data);
		sbx_buf_resize(&wire, wire.len - 2);
		sbx_buf_puts(&wire, below(2) ? "-" : "-\r\n--a;b\r\n\r\nepilogue");
		sbx_buf_free(&out);
		CHECK(read_parts(type.data, &wire, &out) && strcmp(out.data, expected.data) == 0, wire.data);
		mangle(below(8) ? &wire : &type, 3);
		read_parts(type.data, &wire, &out);
	}
}

/* Adds ranges within 10.0.0.0/24, and marks the addresses in them. */
static json_object *
random_ranges(bool covered[256])
{
	json_object *ranges = sbx_json_array();
	char text[32];

	for (size_t n = below(4); n > 0; n--) {
		size_t base = below(256), free_bits = below(9);

		snprintf(text, sizeof(text), "10.0.0.%zu/%zu", base, 32 - free_bits);
		sbx_json_add_word(ranges, text);
		for (size_t i = 0; i < 256; i++)
			covered[i] |= i >> free_bits == base >> free_bits;
	}
	return ranges;
}

static void
allow_beats_deny(void)
{
	for (int round = 0; round < 2000; round++) {
		SBX_AUTOPUT json_object *network = sbx_json_object();
		SBX_AUTOPOLICY struct sbx_policy policy = { 0 };
		bool allowed[256] = { 0 }, denied[256] = { 0 }, internet = below(4) > 0;
		struct sbx_error e;

		sbx_json_set(network, "allowOut", random_ranges(allowed));
		sbx_json_set(network, "denyOut", random_ranges(denied));
		CHECK(sbx_outbound_translate(network, internet, &policy, &e) == 0, e.msg);
		for (uint32_t i = 0; i < 256; i++) {
			struct sbx_host host = { .is_address = true,
				.address = sbx_address_v4(0x0a000000 + i) };
			struct sbx_verdict verdict;

			sbx_judge_rules(&policy, &host, 80, &verdict);
			CHECK((policy.allow.count > 0 && verdict.reason == SBX_REASON_OK) ==
				(allowed[i] || (internet && !denied[i])),
			    sbx_json_text(network, NULL));
		}
	}
}

static void
a_peer_gets_its_burst_and_then_its_rate(void)
{
	static struct sbx_throttle t = { .burst = 10, .interval_ms = 100, .key = 1 };
	struct sbx_address peer = { { 0x20, 0x01, 0x0d, 0xb8 } }, other = { { 0x20, 0x01, 0x0d, 0xb8, 1 } };
	int passed = 0;

	for (int64_t now = 1000; now < 2000; now++) {
		peer.bytes[15] = (uint8_t)now;
		if (sbx_throttle_allows(&t, &peer, now)) {
			sbx_throttle_charge(&t, &peer, now);
			passed++;
		}
	}
	CHECK(passed == 19 && sbx_throttle_allows(&t, &other, 1999), NULL);
}

static void
times_are_read_as_written(void)
{
	char text[SBX_TIME_SIZE];
	struct sbx_error e;
	int64_t ms;

	for (int round = 0; round < 5000; round++) {
		int64_t given = (int64_t)below((size_t)1 << 42);

		sbx_format_instant(text, given / 1000, given % 1000 * 1000000, 9);
		CHECK(sbx_parse_time(text, &ms, &e) == 0 && ms == given, text);
	}
	CHECK(sbx_parse_time("1970-01-01T02:00:01.5+02:00", &ms, &e) == 0 && ms == 1500, NULL);
	CHECK(sbx_parse_time("1970-01-01T02:00:01", &ms, &e) == -1, NULL);
}

TESTS({ "a query's values survive escaping", queries_survive_escaping },
    { "a host leads only to a port and an id", hosts_route_only_to_an_id },
    { "messages come out of their envelopes however those are cut", envelopes_come_out_however_they_are_cut },
    { "an answer loses its framing and nothing else", answers_lose_their_framing_and_nothing_else },
    { "a multipart body's parts come out however it is cut", parts_come_out_however_they_are_cut },
    { "in translated rules allow beats deny", allow_beats_deny },
    { "a peer gets its burst and then its rate", a_peer_gets_its_burst_and_then_its_rate },
    { "times are read as they were written", times_are_read_as_written })
