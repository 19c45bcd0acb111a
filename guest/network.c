/* Connections across the sandbox's boundary: those that leave through sbx-egress, and those of sbx-port. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "agent.h"
#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "edits/edits.h"
#include "net/address.h"
#include "net/flow.h"
#include "spec/env.h"
#include "trust.h"
#include "wire/message.h"
#include "wire/unix.h"

enum { CONNECT_SECONDS = 10 };

static struct {
	int line; /* to the helper, or else to the proxy. It closes with that. */
	pid_t helper;
	struct sbx_stub *stub; /* outlasts a helper, as programs keep its addresses through a pause */
	bool mended; /* the resolver's files may be, if only by the sandbox that they were saved from */
} network = { .line = -1, .mended = true };

bool
network_is_on(void)
{
	char byte;

	if (network.line != -1 &&
	    (recv(network.line, &byte, 1, MSG_PEEK | MSG_DONTWAIT) != -1 || errno != EAGAIN))
		sbx_closep(&network.line);
	return network.line != -1;
}

void
network_stop(void)
{
	if (network_is_on() && network.helper != 0 && kill(network.helper, SIGKILL) == 0)
		sbx_wait(network.helper);
	sbx_closep(&network.line);
	network.helper = 0;
}

void
network_restore_files(void)
{
	if (network.mended)
		network.mended = !sbx_resolver_files_undo();
}

/* Programs differ in which spelling they read first, so a variable that is kept stands for both. */
static bool
is_kept(const char *assignment, const struct sbx_list *env)
{
	size_t len = strcspn(assignment, "=");

	for (const char *at = sbx_env_get(env, SBX_KEEP_PROXY); at != NULL && *at != '\0';) {
		size_t n = strcspn(at, ",");

		if (n == len && strncasecmp(at, assignment, len) == 0)
			return true;
		at += n + (at[n] == ',');
	}
	return false;
}

/*
 * ALL_PROXY is not the SOCKS one, since some libraries then refuse to start unless they can speak it. No list
 * of exceptions suits all clients, so the proxy hands back what they send it for the sandbox itself.
 */
void
network_add_variables(struct sbx_list *env, const struct sbx_list *own)
{
	static const char *const proxies[] = { "http_proxy=http", "HTTP_PROXY=http", "https_proxy=http",
		"HTTPS_PROXY=http", "all_proxy=http", "ALL_PROXY=http", "socks_proxy=socks5h",
		"SOCKS_PROXY=socks5h", "ws_proxy=http", "wss_proxy=http" };
	static const char *const exceptions[] = { "no_proxy", "NO_PROXY" };
	char host[HOST_NAME_MAX + 1] = "", text[128 + sizeof(host)];

	for (size_t i = 0; i < SBX_COUNT(proxies); i++) {
		snprintf(text, sizeof(text), "%s://127.0.0.1:%d", proxies[i], SBX_PROXY_PORT);
		if (!is_kept(text, env) && !is_kept(text, own))
			sbx_env_put(env, text);
	}
	gethostname(host, sizeof(host));
	for (size_t i = 0; i < SBX_COUNT(exceptions); i++) {
		snprintf(text, sizeof(text), "%s=localhost,.localhost,127.0.0.1,0.0.0.0,::1,%s",
		    exceptions[i], host);
		if (sbx_env_get(env, exceptions[i]) == NULL)
			sbx_env_put(env, text);
	}
}

int
network_start_helper(struct sbx_listeners *listeners, int proxy, json_object *reply, struct sbx_error *e)
{
	int pair[2];

	if (network.stub == NULL || network.stub == MAP_FAILED)
		network.stub = mmap(NULL, sizeof(*network.stub), PROT_READ | PROT_WRITE,
		    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if ((listeners->stub = network.stub) == MAP_FAILED ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "listen in the sandbox");

	SBX_AUTOCLOSE int near = pair[0];
	SBX_AUTOCLOSE int far = pair[1];
	pid_t pid = fork();
	if (pid == -1)
		return fork_failed(e);
	if (pid == 0) {
		sbx_reply(proxy, reply);
		egress_helper_run(listeners, proxy, far);
	}
	network.helper = pid;
	network.line = sbx_take_fd(&near);
	return 0;
}

int
network_pass_listeners(struct sbx_listeners *listeners, int proxy, json_object *reply, struct sbx_error *e)
{
	sbx_reply(proxy, reply);
	if (sbx_send_fds(proxy, "", 1, listeners->fds, SBX_LISTENERS) == 1)
		network.line = fcntl(proxy, F_DUPFD_CLOEXEC, 3);
	return 0;
}

int
op_listen(struct call *call, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	SBX_AUTO(sbx_listeners_close) struct sbx_listeners listeners = { .fds = { -1, -1, -1 } };

	network_stop();
	if (sbx_listeners_open(&listeners, e) == -1)
		return -1;

	struct sbx_error obstacle;
	int redirected = platform.redirect != NULL ? platform.redirect(&obstacle) : 0;
	sbx_json_set_bool(reply, "redirected", redirected == 1);
	sbx_json_set_str(reply, "obstacle", redirected == -1 ? obstacle.msg : NULL);
	network.mended = sbx_resolver_files_mend();
	return platform.serve_listeners(&listeners, call->conn, reply, e);
}

int
op_unlisten(struct call *call, struct sbx_error *e)
{
	network_stop();
	network_restore_files();
	sbx_reply(call->conn, NULL);
	return 0;
}

int
op_fetch(struct call *call, struct sbx_error *e)
{
	if (network.helper == 0 || sbx_send_fds(network.line, "", 1, &call->conn, 1) != 1)
		return sbx_refuse(e, SBX_NOT_FOUND, "no connection is waiting");
	return 0;
}

static int
connect_to(struct sbx_address address, int port)
{
	union sbx_sockaddr sa;
	socklen_t len = sbx_sockaddr_make(&sa, &address, port);
	SBX_AUTOCLOSE int fd = socket(sa.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ CONNECT_SECONDS, 0 },
	    sizeof(struct timeval));
	return connect(fd, &sa.any, len) == 0 ? sbx_take_fd(&fd) : -1;
}

static void
send_variables(int fd, const char *before, const struct call *call)
{
	SBX_AUTOLIST struct sbx_list env = { 0 };
	SBX_AUTOBUF struct sbx_buf words = { 0 }, text = { 0 };

	add_sandbox_variables(&env, &(struct sbx_list){ 0 }, call);
	trust_add_variables(&env);
	for (size_t i = 0; i < env.len; i++)
		sbx_buf_add(&words, env.items[i], strlen(env.items[i]) + 1);
	sbx_buf_puts(&text, before);
	sbx_base64_encode(&text, words.data, words.len);
	if (sbx_write_all(fd, text.data, text.len) == -1)
		shutdown(fd, SHUT_RDWR);
}

/* Without an address, a server listens on localhost, of either family, or on the host's name. */
int
op_port(struct call *call, struct sbx_error *e)
{
	struct sbx_address places[] = { sbx_address_v4(INADDR_LOOPBACK), { { [15] = 1 } },
		sbx_address_v4(INADDR_LOOPBACK + 256) };
	int64_t port = sbx_json_int(call->request, "port", 0);
	const char *address = sbx_json_str(call->request, "address");
	size_t count = address != NULL ? 1 : SBX_COUNT(places);
	int fd = -1;

	if (address != NULL && !sbx_address_parse(address, strlen(address), &places[0]))
		return sbx_refuse(e, SBX_INVALID, "\"address\" is no address");
	if (port < 1 || port > UINT16_MAX)
		return sbx_refuse(e, SBX_INVALID, "\"port\" is out of range");
	for (size_t i = 0; fd == -1 && i < count; i++)
		if ((fd = connect_to(places[i], (int)port)) == -1 && errno == EINPROGRESS)
			return sbx_refuse(e, SBX_TIMEOUT, "port %d of the sandbox takes no connections",
			    (int)port);
	if (fd == -1)
		return sbx_refuse(e, SBX_NOT_FOUND, SBX_NOTHING_LISTENS " on port %d of the sandbox",
		    (int)port);
	sbx_socket_no_delay(fd);
	sbx_reply(call->conn, NULL);
	if (sbx_json_str(call->request, "variables_after") != NULL)
		send_variables(fd, sbx_json_str(call->request, "variables_after"), call);
	sbx_pair_run(call->conn, fd);
	return 0;
}
