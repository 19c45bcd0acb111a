/*
 * sbx-serve whole, between a client and a guest that are both the input. Its parts are a request's head
 * without the version, its body, and what the agent says on each connection.
 */
#include <sys/file.h>

#include "../../bin/sbx-serve/server.c"
#include "fuzz.h"
#include "sbx-serve/envelope.h"
#include "state/home.h"

#define KEY "e2b_0123456789abcdef0123456789abcdef"

struct config config = { .max_sandboxes = 10, .max_connections = 10, .behind_proxy = true, .log = -1 };

static struct MHD_Daemon *server;
static struct secrets secrets;
static size_t connections;

static int
count_connection(void)
{
	connections++;
	return keeper_with_agent();
}

/* The lock on the sandbox's directory is kept, as its keeper would. */
static void
start_server(void)
{
	SBX_AUTOPUT json_object *record = SBX_OBJECT(SBX_STR("state", "running"), SBX_STR("image", "default"),
	    SBX_STR("created", "2026-01-31T12:00:00Z"), { "gateway", sbx_json_object() });
	SBX_AUTOCLOSE int parent = sbx_home_open("sandboxes", &e);
	char hash[SBX_HASH_SIZE];

	REQUIRE(OK(secrets_of(SANDBOX, &secrets, &e)) && mkdirat(parent, SANDBOX, 0700) == 0);
	sbx_token_hash(secrets.token, hash);

	int dir = sbx_sandbox_open(SANDBOX, &e);
	REQUIRE(flock(dir, LOCK_EX) == 0 && OK(sbx_sandbox_store(dir, -1, record, hash, &e)));
	sbx_buf_puts(&config.key, KEY);
	sbx_token_hash(KEY, config.key_hash);
	sbx_buf_puts(&config.domain, "localhost");
	sbx_buf_puts(&config.policy, "{}");
	access_start();
	server = MHD_start_daemon(MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, on_request, NULL,
	    MHD_OPTION_NOTIFY_CONNECTION, on_connection, NULL, MHD_OPTION_URI_LOG_CALLBACK, on_target, NULL,
	    MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL, MHD_OPTION_END);
	REQUIRE(server != NULL);
}

/* Each client has another address, so that none meets the limit on failures. */
static void
converse(const struct sbx_buf *request, struct sbx_buf *reply)
{
	static uint32_t clients;
	struct sockaddr_in peer = { AF_INET, 1, { ++clients } };
	int client, near = open_pair(SOCK_STREAM, &client);

	feed(client, request->data, request->len);
	shutdown(client, SHUT_WR);
	REQUIRE(MHD_add_connection(server, handed_over(near), (struct sockaddr *)&peer, sizeof(peer)) ==
	    MHD_YES);
	do {
		REQUIRE(MHD_run(server) == MHD_YES);
		for (ssize_t n; (n = recv(client, sbx_buf_room(reply, 65536), 65536, MSG_DONTWAIT)) > 0;)
			sbx_buf_resize(reply, reply->len + (size_t)n);
	} while (MHD_get_daemon_info(server, MHD_DAEMON_INFO_CURRENT_CONNECTIONS)->num_connections > 0);
	sbx_buf_puts(reply, "");
}

static void
ask(struct bytes in, const char *credentials, bool enveloped, struct sbx_buf *reply)
{
	SBX_AUTOBUF struct sbx_buf request = { 0 }, body = { 0 };
	struct bytes head = PART(in), content = PART(in);

	sbx_buf_printf(&request, "%s HTTP/1.1\r\n", cut(&head, '\n').data);
	while (head.len > 0)
		sbx_buf_printf(&request, "%s\r\n", cut(&head, '\n').data);
	while (enveloped && content.len > 0) {
		struct bytes message = cut(&content, '\n');

		sbx_envelope_add(&body, SBX_ENVELOPE_MESSAGE, message.data, message.len);
	}
	sbx_buf_add(&body, content.data, content.len);
	sbx_buf_printf(&request, "%sConnection: close\r\nContent-Length: %zu\r\n\r\n", credentials, body.len);
	sbx_buf_add(&request, body.data, body.len);

	script = in;
	on_connect = count_connection;
	connections = 0;
	last_reply = (struct bytes){ "", 0 };
	converse(&request, reply);

	const char *text = last_reply.data;
	SBX_AUTOPUT json_object *parsed = text[0] == '{' ? sbx_json_parse(text, last_reply.len, &e) : NULL;
	REQUIRE(text[0] != '{' || parsed != NULL);
}

static void
as_operator(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf reply = { 0 };

	ask(in, "X-API-Key: " KEY "\r\n", false, &reply);
}

static void
as_holder(struct bytes in, const char *more, bool enveloped)
{
	SBX_AUTOBUF struct sbx_buf headers = { 0 }, reply = { 0 };

	sbx_buf_printf(&headers, "E2b-Sandbox-Id: " SANDBOX "\r\nX-Access-Token: %s\r\n", secrets.token);
	sbx_buf_printf(&headers, "E2b-Traffic-Access-Token: %s\r\n%s", secrets.traffic, more);
	ask(in, headers.data, enveloped, &reply);
}

static void
call_plain(struct bytes in)
{
	as_holder(in, "", false);
}

static void
call_unary(struct bytes in)
{
	as_holder(in, "Content-Type: application/json\r\n", false);
}

static void
call_streaming(struct bytes in)
{
	as_holder(in, "Content-Type: application/connect+json\r\n", true);
}

static void
call_port(struct bytes in)
{
	as_holder(in, "E2b-Sandbox-Port: 80\r\n", false);
}

/*
 * Anyone may ask whether a sandbox runs. The fuzzer can learn the true secrets from comparisons, and an input
 * that has one is no stranger's.
 */
static void
as_stranger(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf reply = { 0 };
	const char *const open[] = { "/health", KEY, secrets.token, secrets.traffic };

	ask(in, "", false, &reply);
	for (size_t i = 0; i < SBX_COUNT(open); i++)
		if (memmem(in.data, in.len, open[i], strlen(open[i])) != NULL)
			return;
	REQUIRE(connections == 0 && sbx_after(reply.data, "HTTP/1.1 2") == NULL);
}

TARGET("serve", start_server, { 'c', as_operator }, { 'e', call_plain }, { 'u', call_unary },
    { 's', call_streaming }, { 'p', call_port }, { 'a', as_stranger })
