/* What a workload sends the proxy, what its agent announces, and what servers answer. */
#include "fuzz.h"
#include "sbx-egress/connection.h"
#include "sbx-egress/socks.h"
#include "sbx-egress/tls.h"

#define FORBIDDEN "evil.test"

static void
ask_stub(struct bytes in)
{
	static struct sbx_stub stub;
	uint8_t packet[SBX_DNS_PACKET_SIZE];
	size_t size = SBX_MIN(in.len, sizeof(packet));
	uint32_t address;

	memset(stub.addresses, 0, sizeof(stub.addresses));
	memcpy(packet, in.data, size);
	size_t len = sbx_stub_answer(&stub, packet, size);
	REQUIRE(len <= size + 16 && len <= sizeof(packet) && (len == 0 || (packet[2] & 0x80)));
	if (len == 0 || packet[7] == 0)
		return;
	memcpy(&address, packet + len - 4, 4);
	const char *name = sbx_stub_name(&stub, ntohl(address));
	REQUIRE(ntohl(address) == INADDR_LOOPBACK || (name != NULL && is_harmless(name, strlen(name))));
}

/* With no byte to spare, which the proxy's buffers have. */
static void
parse_exactly(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf answer = { 0 };
	const char *data = exact(in);
	struct sbx_http_head head;
	struct sbx_span name;
	struct sbx_host host;
	int port;

	REQUIRE(sbx_socks_greeting(data, in.len, &answer) <= (ssize_t)in.len);
	REQUIRE(sbx_socks_request(data, in.len, &host, &port) <= (ssize_t)in.len);
	if (sbx_tls_server_name(data, in.len, &name) && name.data != NULL)
		REQUIRE(name.data > data && name.data + name.len <= data + in.len);
	if (sbx_http_parse(data, in.len, &head))
		REQUIRE(head.length >= -1 && sbx_http_is_token(head.method));
	REQUIRE(sbx_http_chunk_size(data, in.len) >= -1);
}

/* Notes each name in names. Returns the finding that ends it, if any. */
static enum sbx_finding
inspect(struct bytes in, bool proxying, bool in_pieces, struct sbx_buf *passed, struct sbx_buf *names)
{
	SBX_AUTO(sbx_inspect_close) struct sbx_inspector i = { .proxying = proxying };

	for (size_t at = 0, n; at < in.len; at += n) {
		sbx_buf_add(&i.in, in.data + at, n = in_pieces ? piece_of(in.len - at) : in.len);
		for (enum sbx_finding found; (found = sbx_inspect(&i, passed)) != SBX_FOUND_NOTHING;) {
			if (found == SBX_FOUND_INVALID || found == SBX_FOUND_TOO_LARGE)
				return found;
			for (size_t k = 0; found != SBX_FOUND_TUNNEL && k < i.name_count; k++)
				sbx_buf_printf(names, "%s ", i.found->names[k].text);
		}
	}
	return SBX_FOUND_NOTHING;
}

static void
compare_splits(struct bytes in, bool proxying)
{
	SBX_AUTOBUF struct sbx_buf whole = { 0 }, split = { 0 }, names = { 0 }, split_names = { 0 },
				   again = { 0 };

	REQUIRE(inspect(in, proxying, false, &whole, &names) ==
	    inspect(in, proxying, true, &split, &split_names));
	REQUIRE(same_bytes(&whole, &split) && same_bytes(&names, &split_names));
	if (proxying)
		return;
	/* What has passed names no site that was not seen. */
	split_names.len = 0;
	inspect(kept(&whole), false, false, &again, &split_names);
	REQUIRE(split_names.len <= names.len &&
	    (split_names.len == 0 || memcmp(split_names.data, names.data, split_names.len) == 0));
}

static void
inspect_direct(struct bytes in)
{
	compare_splits(in, false);
}

static void
inspect_proxied(struct bytes in)
{
	compare_splits(in, true);
}

static struct sbx_proxy proxy = { .id = "k3v9x0q2m7c1b8n5z4w6" };
static struct sbx_policy policies[2];
static int upstream;

static int
dial_upstream(void)
{
	if (script.len == 0)
		return -1;
	int near = open_pair(SOCK_STREAM | SOCK_NONBLOCK, &upstream);
	struct bytes answer = cut(&script, '\v');
	const struct sbx_connection *c = proxy.first;

	REQUIRE(strcmp(c->host.text, FORBIDDEN) != 0 || proxy.policy.deny.count == 0);
	REQUIRE(!c->host.is_address || sbx_address_is_public(&c->host.address));
	feed(upstream, answer.data, answer.len);
	return near;
}

static void
advance(struct sbx_connection *c)
{
	for (int round = 0; round < 3; round++) {
		c->client.readable = c->server.readable = true;
		sbx_connection_advance(c);
	}
}

/* The agent's line and the workload's bytes come in turns, and then after a form feed each server's. */
static void
carry_connection(struct bytes in)
{
	int workload, near = open_pair(SOCK_STREAM | SOCK_NONBLOCK, &workload);
	struct bytes turns = PART(in);

	proxy.policy = policies[below(4) == 0];
	proxy.most = below(8) > 0;
	proxy.log = (struct sbx_log){ .files = { as_file((struct bytes){ "", 0 }), -1 } };
	script = in;
	on_connect = dial_upstream;
	sbx_connection_start(&proxy, handed_over(near), NULL);

	struct sbx_connection *c = proxy.first;
	while (turns.len > 0 && c->stage != SBX_CLOSED) {
		struct bytes turn = cut(&turns, '\v');

		feed(workload, turn.data, turn.len);
		advance(c);
	}
	proxy.policy = policies[below(2)];
	sbx_dial_reconsider(c, false);
	shutdown(workload, SHUT_WR);
	advance(c);
	proxy.now += 3600000;
	sbx_connection_check_time(c);
	sbx_connection_close(c, false);
	sbx_connection_free(c);
	proxy.first = NULL;
	REQUIRE(proxy.count == 0);

	SBX_AUTOBUF struct sbx_buf log = { 0 };
	REQUIRE(OK(sbx_read_fd(proxy.log.files[0], "the log", SBX_LOG_FILE_BYTES, &log, &e)));
	for (struct bytes lines = kept(&log); lines.len > 0;) {
		struct bytes line = cut(&lines, '\n');
		SBX_AUTOPUT json_object *decision = sbx_json_parse(line.data, line.len, &e);

		REQUIRE(GOT(decision) && is_harmless(line.data, line.len) &&
		    !sbx_json_bool(decision, "open"));
	}
}

static void
read_log(struct bytes in)
{
	struct sbx_log log = { .files = { as_file(PART(in)), as_file(in) } };
	struct sbx_log_cursor cursor = { 0 };

	for (int round = 0; round < 2; round++) {
		SBX_AUTOPUT json_object *found = sbx_log_read(log.files, &cursor);

		for (size_t i = 0; i < sbx_json_length(found); i++)
			check_printable(json_object_array_get_idx(found, i));
		sbx_log_start(&log);
	}
	json_object_put(cursor.open);
}

/* An upstream proxy that resolves names keeps the resolver out of it. */
static void
make_policies(void)
{
	for (size_t i = 0; i < SBX_COUNT(policies); i++)
		REQUIRE(OK(sbx_policy_set(&policies[i], "allow", "*", &e)) &&
		    OK(sbx_policy_set(&policies[i], "upstream", "http://a:b@localhost:3128", &e)) &&
		    OK(sbx_policy_set(&policies[i], "resolver", "upstream", &e)));
	REQUIRE(OK(sbx_policy_set(&policies[0], "deny", FORBIDDEN, &e)));
	proxy.events = -1;
}

TARGET("egress", make_policies, { 'd', ask_stub }, { 'x', parse_exactly }, { 'i', inspect_direct },
    { 'p', inspect_proxied }, { 'c', carry_connection }, { 'l', read_log })
