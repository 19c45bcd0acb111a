/* What a workload can send the proxy: DNS, SOCKS, HTTP and TLS. */
#include "../unit/tap.h"
#include "egress/stub.h"
#include "sbx-egress/inspect.h"
#include "sbx-egress/socks.h"

#define ADD(buffer, literal) sbx_buf_add(buffer, literal, sizeof(literal) - 1)

static void
stub_answers(void)
{
	static struct sbx_stub stub;

	for (int round = 0; round < 2 * SBX_STUB_NAMES; round++) {
		SBX_AUTOBUF struct sbx_buf query = { 0 };
		uint8_t packet[SBX_DNS_PACKET_SIZE];
		bool whole = below(4) > 0;
		char name[32];

		snprintf(name, sizeof(name), "n%07zu.test", below(10000000));
		ADD(&query, "id\1\0\0\1\0\0\0\0\0\0\10");
		sbx_buf_add(&query, name, 8);
		ADD(&query, "\4TEST\0\0\1\0\1");
		add_random_bytes(&query, below(400));
		mangle(&query, whole ? 0 : 1 + below(200));

		size_t size = whole ? query.len : below(query.len);
		memcpy(packet, query.data, size);

		size_t len = sbx_stub_answer(&stub, packet, size);
		CHECK(len <= size + 16 && (len == 0 || (packet[2] & 0x80)), name);
		if (whole && CHECK(len == 47, name)) {
			uint32_t address;

			memcpy(&address, packet + len - 4, 4);

			const char *found = sbx_stub_name(&stub, ntohl(address));
			CHECK(found != NULL && strcmp(found, name) == 0 &&
				ntohl(address) >> 17 == 0x1c12 >> 1,
			    name);
		}
	}
}

static void
socks_answers(void)
{
	for (int i = 0; i < 300; i++) {
		SBX_AUTOBUF struct sbx_buf answer = { 0 };
		uint8_t name = (uint8_t)below(256), kind = (uint8_t[]){ 1, 3, 4 }[below(3)];

		sbx_buf_add(&answer, (uint8_t[]){ 5, 0, 0, kind, name }, 5);
		add_random_bytes(&answer, 2 + (kind == 3 ? name : (size_t)kind * 4 - 1));

		size_t whole = answer.len;
		add_random_bytes(&answer, 3);
		for (size_t len = 0; len <= answer.len; len++)
			CHECK(sbx_socks_answer(SBX_SOCKS_ASKED, false, answer.data, len) ==
				(len < whole ? 0 : (ssize_t)whole),
			    NULL);
		answer.data[1] = (char)(1 + below(255));
		CHECK(whole <= SBX_SOCKS_MAX_ANSWER &&
			sbx_socks_answer(SBX_SOCKS_ASKED, true, answer.data, whole) == -1,
		    NULL);
	}
}

static void
socks_requests(void)
{
	for (int round = 0; round < 30000; round++) {
		SBX_AUTOBUF struct sbx_buf request = { 0 }, answer = { 0 };
		size_t kind = below(3), damage = below(3);
		struct sbx_host host;
		int port = 0;

		sbx_buf_add(&request, (char[]){ 5, 1, 0, "\1\4\3"[kind] }, 4);
		if (kind == 2)
			ADD(&request, "\6A.test");
		else
			add_random_bytes(&request, kind == 0 ? 4 : 16);
		ADD(&request, "\1\273");
		mangle(&request, damage);

		size_t len = below(2) ? request.len : 1 + below(request.len);
		SBX_AUTOFREE char *exact = memcpy(sbx_must(malloc(len)), request.data, len);
		ssize_t used = sbx_socks_request(exact, len, &host, &port);
		CHECK(used <= (ssize_t)len && sbx_socks_greeting(exact, len, &answer) <= (ssize_t)len, NULL);
		if (damage == 0)
			CHECK(len < request.len ?
				used == 0 :
				used == (ssize_t)len && port == 443 && host.is_address == (kind != 2),
			    NULL);
	}
}

struct outcome {
	struct sbx_buf passed, names;
	enum sbx_finding last;
};

static void
free_outcome(struct outcome *o)
{
	sbx_buf_free(&o->passed);
	sbx_buf_free(&o->names);
}

/* Feeds it in pieces of up to most bytes, and stops as the proxy would at the name "evil". */
static void
inspect(const struct sbx_buf *stream, bool proxying, size_t most, struct outcome *o)
{
	SBX_AUTO(sbx_inspect_close) struct sbx_inspector i = { .proxying = proxying };

	sbx_buf_puts(&o->passed, "");
	sbx_buf_puts(&o->names, "");
	for (size_t at = 0, len; at < stream->len; at += len) {
		len = 1 + below(most);
		len = most == SIZE_MAX ? stream->len : SBX_MIN(len, stream->len - at);
		sbx_buf_add(&i.in, stream->data + at, len);
		while ((o->last = sbx_inspect(&i, &o->passed)) != SBX_FOUND_NOTHING) {
			if (o->last == SBX_FOUND_INVALID || o->last == SBX_FOUND_TOO_LARGE)
				return;
			for (size_t n = 0; n < i.name_count; n++)
				sbx_buf_printf(&o->names, "%s ", i.found->names[n].text);
			if (strstr(o->names.data, "evil") != NULL)
				return;
		}
	}
}

/* Returns how much passed. */
static size_t
compare_splits(const struct sbx_buf *stream, bool proxying, const char *expected)
{
	SBX_AUTO(free_outcome) struct outcome at_once = { 0 }, in_pieces = { 0 };

	inspect(stream, proxying, SIZE_MAX, &at_once);
	inspect(stream, proxying, 1 + below(40), &in_pieces);
	CHECK(at_once.last == in_pieces.last && strcmp(at_once.names.data, in_pieces.names.data) == 0,
	    stream->data);
	CHECK(at_once.passed.len == in_pieces.passed.len &&
		memcmp(at_once.passed.data, in_pieces.passed.data, at_once.passed.len) == 0,
	    stream->data);
	if (expected != NULL) {
		CHECK(strcmp(at_once.names.data, expected) == 0, at_once.names.data);
		CHECK(memmem(at_once.passed.data, at_once.passed.len, "evil", 4) == NULL, stream->data);
		CHECK(proxying ||
			(stream->data != NULL &&
			    memcmp(at_once.passed.data, stream->data, at_once.passed.len) == 0),
		    stream->data);
	}
	return at_once.passed.len;
}

static void
add_request(struct sbx_buf *stream, const char *host, bool proxying)
{
	size_t kind = below(3), size = below(300);

	sbx_buf_printf(stream, "POST %s/ HTTP/1.1\r\nhOst: %s\r\n", proxying ? "http://good" : "", host);
	if (kind == 1) {
		sbx_buf_printf(stream, "Content-Length: %zu\r\n\r\n", size);
		add_random_bytes(stream, size);
		return;
	}
	sbx_buf_puts(stream, kind == 0 ? "\r\n" : "Transfer-Encoding: Chunked\r\n\r\n");
	for (; kind == 2 && size > 0; size = below(size)) {
		sbx_buf_printf(stream, "%zx%s\r\n", size, below(2) ? ";a=\"b\"" : "");
		add_random_bytes(stream, size);
		sbx_buf_puts(stream, "\r\n");
	}
	sbx_buf_puts(stream, kind == 0 ? "" : below(2) ? "0\r\n\r\n" : "0\r\nSum: 1\r\n\r\n");
}

static void
http_requests(void)
{
	for (int round = 0; round < 8000; round++) {
		SBX_AUTOBUF struct sbx_buf stream = { 0 }, names = { 0 };
		bool proxying = below(2);

		for (size_t n = 1 + below(3); n > 0; n--) {
			add_request(&stream, "good", proxying);
			sbx_buf_puts(&names, "good ");
		}

		size_t harmless = stream.len;
		add_request(&stream, "evil:80", proxying);
		sbx_buf_puts(&names, "evil ");
		CHECK(compare_splits(&stream, proxying, names.data) == harmless || proxying, stream.data);
		mangle(&stream, 1 + below(6));
		compare_splits(&stream, proxying, NULL);
	}
}

/* Each stream starts with a line that resembles a request. */
static void
other_protocols(void)
{
	static const char *const firsts[] = { "OPTIONS * RTSP/1.0\r\n", "OPTIONS * SIP/2.0\r\n",
		"GET key\r\n", "GET /\n", "SET proto http/2\r\n" };
	static const char *const harmless[] = { "CSeq: 2\r\n", "\r\n", "SET page http://other/\r\n",
		"X-Host: other\r\n", "Location: http://other/\r\n",
		"SETUP rtsp://192.0.2.1:554/a RTSP/1.0\r\n", "GET host:1\r\n", "GET file:///a\r\n" };
	static const char *const good[] = { "Host: good:1344\r\n", "PLAY rtsp://me:pw@good/a RTSP/1.0\r\n" };
	static const char *const naming[] = { "Host: evil\r\n", "A: b\n hOsT\t:evil \n", "A: b\rHost: evil\n",
		"GET http://evil/ HTTP/1.1\r\n", "GET\240HTTP:\\\\evil\n", "get x://evil?\n",
		"a b\rGET http://evil\n", "Content-Length: 4\n\na b GET http://evil/\n" };
	static const char *const hiding[] = { "Host:\r\n evil\r\n", "Host: \revil\n", "Host: a,evil\n",
		"Upgrade: evil\n", "GET http://a@evil/\n", "GET http:///evil/\n", "GET http://a\\evil/\n" };

	for (int round = 0; round < 8000; round++) {
		SBX_AUTOBUF struct sbx_buf stream = { 0 }, names = { 0 };
		bool names_it = below(2);

		sbx_buf_puts(&stream, firsts[below(SBX_COUNT(firsts))]);
		sbx_buf_puts(&names, "");
		for (size_t n = below(6); n > 0; n--) {
			bool named = below(3) == 0;

			sbx_buf_puts(&stream,
			    named ? good[below(SBX_COUNT(good))] : harmless[below(SBX_COUNT(harmless))]);
			sbx_buf_puts(&names, named ? "good " : "");
		}
		CHECK(compare_splits(&stream, false, names.data) == stream.len, stream.data);
		sbx_buf_puts(&stream,
		    names_it ? naming[below(SBX_COUNT(naming))] : hiding[below(SBX_COUNT(hiding))]);
		sbx_buf_puts(&names, names_it ? "evil " : "");
		compare_splits(&stream, false, names.data);
		mangle(&stream, 1 + below(6));
		compare_splits(&stream, false, NULL);
	}
}

/* In records of random sizes. */
static void
add_hello(struct sbx_buf *stream, const char *four_letters)
{
	SBX_AUTOBUF struct sbx_buf hello = { 0 };

	ADD(&hello, "\1\0\0\74\3\3");
	add_random_bytes(&hello, 32);
	ADD(&hello, "\0\0\2\23\1\1\0\0\21\0\27\0\0\0\0\0\11\0\7\0\0\4");
	sbx_buf_puts(&hello, four_letters);
	for (size_t at = 0, len; at < hello.len; at += len) {
		len = 1 + below(hello.len - at);
		sbx_buf_add(stream, (char[]){ 22, 3, 1, 0, (char)len }, 5);
		sbx_buf_add(stream, hello.data + at, len);
	}
}

static void
tls_hellos(void)
{
	for (int round = 0; round < 15000; round++) {
		SBX_AUTOBUF struct sbx_buf stream = { 0 };
		bool second = below(2);

		if (second) {
			add_hello(&stream, "good");
			ADD(&stream, "\24\3\3\0\1\1\27\3\3\0\2ab");
		}

		size_t harmless = stream.len;
		add_hello(&stream, "EVIL");
		CHECK(compare_splits(&stream, false, second ? "good evil " : "evil ") == harmless, NULL);
		mangle(&stream, 1 + below(4));
		compare_splits(&stream, false, NULL);
	}
}

TESTS({ "the DNS stub answers each name with its own placeholder, and junk briefly", stub_answers },
    { "a SOCKS request is taken whole or not at all", socks_requests },
    { "a SOCKS proxy's answer is taken whole, and only if it consents", socks_answers },
    { "no HTTP request passes before its Host is seen, however it is split", http_requests },
    { "a protocol that resembles HTTP passes whole, but no site's name unseen", other_protocols },
    { "no TLS hello passes before its name is seen, however it is split", tls_hellos })
