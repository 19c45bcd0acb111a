/* From a host and port to a server: the verdict, the look-up, and a connection to an address that was judged.
 */
#include <string.h>
#include <sys/socket.h>

#include "base/text.h"
#include "sbx-egress/connection.h"
#include "sbx-egress/socks.h"

/* An address gets less time while there are others to try. */
enum { TRY_MS = 4000, LAST_TRY_MS = 30000, MAX_ANSWER = 8192, MAX_SITES = 8 };

static void
try_hop(struct sbx_connection *c)
{
	c->stage = SBX_CONNECTING;
	c->deadline = c->proxy->now + (c->hop + 1 < c->hop_count ? TRY_MS : LAST_TRY_MS);
}

void
sbx_dial_next(struct sbx_connection *c, const char *why)
{
	sbx_closep(&c->server.fd);
	sbx_buf_free(&c->up.pending);
	c->up.deaf = false;
	if (c->hop + 1 >= c->hop_count) {
		sbx_answer_fault(c, SBX_REASON_UNREACHABLE, why);
		return;
	}
	c->hop++;
	try_hop(c);
}

static void
take_hops(struct sbx_connection *c, const struct sbx_address *addresses, size_t count)
{
	c->hop_count = SBX_MIN(count, SBX_MAX_ADDRESSES);
	if (count == 0) {
		sbx_answer_fault(c, SBX_REASON_UNREACHABLE, "the upstream proxy's name has no address");
		return;
	}
	if (c->chained && c->proxy->policy.upstream_is_socks) {
		struct sbx_verdict v;

		sbx_judge_socks(&c->proxy->policy, addresses, count, &v);
		if (v.reason != SBX_REASON_OK) {
			sbx_answer_fault(c, SBX_REASON_UNREACHABLE,
			    "the policy denies the SOCKS proxy's address");
			return;
		}
	}
	memmove(c->hops, addresses, c->hop_count * sizeof(*addresses));
	try_hop(c);
}

/* An answer comes in the midst of other work, so the loop is asked to go on from there. */
static void
on_upstream_answer(void *connection, const struct sbx_address *addresses, size_t count)
{
	struct sbx_connection *c = connection;

	take_hops(c, addresses, count);
	sbx_side_watch(&c->client, true);
}

static void
act_on_verdict(struct sbx_connection *c)
{
	const struct sbx_policy *policy = &c->proxy->policy;
	size_t count;

	if (c->verdict.reason != SBX_REASON_OK) {
		sbx_answer_no(c, &c->host);
	} else if (!(c->chained = policy->has_upstream && !c->verdict.to_host)) {
		take_hops(c, c->verdict.addresses, c->verdict.count);
	} else if ((count = sbx_known_addresses(policy, &policy->upstream.host, c->hops)) > 0) {
		take_hops(c, c->hops, count);
	} else {
		c->stage = SBX_RESOLVING;
		sbx_resolver_ask(c->proxy->resolver, &policy->upstream.host, on_upstream_answer, c);
	}
}

static void
on_answer(void *connection, const struct sbx_address *addresses, size_t count)
{
	struct sbx_connection *c = connection;

	sbx_judge_addresses(&c->proxy->policy, addresses, count, c->port, &c->verdict);
	act_on_verdict(c);
	sbx_side_watch(&c->client, true);
}

static void
remember_site(struct sbx_connection *c, const char *name)
{
	if (sbx_list_has(&c->sites, name))
		return;
	if (c->sites.len < MAX_SITES)
		sbx_list_add(&c->sites, name);
	else
		c->inspector.blind = true;
}

/* Rules on requests to a site could not be kept on a connection to another. */
void
sbx_dial_judge_site(struct sbx_connection *c, const struct sbx_host *name, struct sbx_verdict *v)
{
	const struct sbx_policy *policy = &c->proxy->policy;
	struct sbx_verdict its;

	if (sbx_host_is(name, &c->host))
		return;
	sbx_judge_rules(policy, name, c->port, &its);
	if (its.reason == SBX_REASON_OK &&
	    (sbx_policy_reads_requests(policy, name, c->port) ||
		sbx_policy_reads_requests(policy, &c->host, c->port)))
		its = (struct sbx_verdict){ .reason = SBX_REASON_POLICY };
	if (its.reason == SBX_REASON_OK) {
		remember_site(c, name->text);
		return;
	}
	v->reason = its.reason;
	v->rule = its.rule;
	v->culprit = c->chained ? 0 : c->hop;
}

bool
sbx_dial_check_names(struct sbx_connection *c)
{
	for (size_t i = 0; !c->inward && i < c->inspector.name_count; i++) {
		const struct sbx_host *name = &c->inspector.found->names[i];

		sbx_dial_judge_site(c, name, &c->verdict);
		if (c->verdict.reason != SBX_REASON_OK) {
			sbx_answer_no(c, name);
			return false;
		}
	}
	return true;
}

void
sbx_dial_start(struct sbx_connection *c, const struct sbx_host *host, int port)
{
	const struct sbx_policy *policy = &c->proxy->policy;

	sbx_answer_settle(c, true);
	sbx_list_free(&c->sites);
	c->asked_at = 0;
	c->host = *host;
	c->port = port;
	c->hop = c->inspector.requests = 0;
	c->established = c->chained = c->forwarded = c->all_read = false;
	c->undecided = true;

	bool unresolved = sbx_judge_host(policy, host, port, &c->verdict);
	if (sbx_inward_start(c))
		return;
	if (c->verdict.reason == SBX_REASON_OK && c->surplus) {
		sbx_answer_fault(c, SBX_REASON_LIMIT, "the sandbox has as many connections as it may");
	} else if (c->verdict.reason == SBX_REASON_OK && c->route == SBX_BY_HTTP &&
	    !sbx_dial_check_names(c)) {
		return;
	} else if (unresolved && !(policy->has_upstream && policy->upstream_resolves)) {
		c->stage = SBX_RESOLVING;
		sbx_resolver_ask(c->proxy->resolver, host, on_answer, c);
	} else {
		act_on_verdict(c);
	}
}

static void
ask_for_tunnel(struct sbx_connection *c)
{
	const struct sbx_buf *login = &c->proxy->policy.upstream_login;
	SBX_AUTOBUF struct sbx_buf target = { 0 };
	char text[SBX_ADDRESS_SIZE];

	if (c->verdict.count > 0)
		sbx_buf_puts(&target, sbx_endpoint_format(&c->verdict.addresses[0], c->port, text));
	else
		sbx_buf_printf(&target, "%s:%d", c->host.text, c->port);
	sbx_buf_printf(&c->up.pending, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target.data, target.data);
	if (login->len > 0)
		sbx_buf_printf(&c->up.pending, "Proxy-Authorization: Basic %s\r\n", login->data);
	sbx_buf_puts(&c->up.pending, "\r\n");
}

static void
ask_upstream(struct sbx_connection *c)
{
	c->socks_step = SBX_SOCKS_GREETED;
	if (c->proxy->policy.upstream_is_socks)
		sbx_socks_greet(c->proxy->policy.upstream_login.len > 0, &c->up.pending);
	else
		ask_for_tunnel(c);
	c->stage = SBX_CHAINING;
	c->deadline = c->proxy->now + LAST_TRY_MS;
}

/* A second connect(2) tells how the first has ended. */
static bool
try_connect(struct sbx_connection *c)
{
	union sbx_sockaddr sa;
	socklen_t len = sbx_sockaddr_make(&sa, &c->hops[c->hop],
	    c->chained ? c->proxy->policy.upstream.port : c->port);
	bool fresh = c->server.fd == -1;

	if (fresh) {
		c->server.fd = socket(sa.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
		c->server.readable = false;
		sbx_socket_no_delay(c->server.fd);
		sbx_allowance_apply(c, c->server.fd);
	}

	int why = c->server.fd != -1 && connect(c->server.fd, &sa.any, len) == 0 ? 0 : errno;
	if (why != 0 && why != EINPROGRESS && why != EALREADY && why != EISCONN) {
		sbx_dial_next(c, c->chained ? "the upstream proxy cannot be reached" : strerrordesc_np(why));
		return true;
	}
	if (fresh)
		sbx_side_watch(&c->server, false);
	if (why == EINPROGRESS || why == EALREADY)
		return false;
	(c->chained && !c->forwarded ? ask_upstream : sbx_answer_yes)(c);
	return true;
}

/* Proxies commonly give tunnels only to the port of HTTPS, and pass plain requests on themselves. */
static bool
may_forward(const struct sbx_connection *c, int status)
{
	return c->opened == NULL && (status == 400 || status == 403 || status == 405 || status == 501) &&
	    (c->route == SBX_BY_HTTP || c->port == 80 || (c->route == SBX_BY_DIRECT && c->port != 443));
}

static void
forward(struct sbx_connection *c)
{
	sbx_closep(&c->server.fd);
	c->up.deaf = false;
	c->forwarded = true;
	try_hop(c);
}

/* What follows the answer's head is the server's, and stays in the socket. */
static bool
hear_upstream(struct sbx_connection *c)
{
	char answer[MAX_ANSWER];
	size_t searched = 0;

	if (!sbx_flow_flush(&c->up, c->server.fd))
		return false;

	ssize_t n = recv(c->server.fd, answer, sizeof(answer), MSG_PEEK);
	size_t len = n > 0 ? sbx_http_head_length(answer, (size_t)n, &searched) : 0;
	if (len == 0 && (n == -1 ? errno == EAGAIN : n > 0 && n < MAX_ANSWER))
		return false;

	int status = len > 0 ? sbx_http_parse_answer(answer, len, &(struct sbx_http_head){ 0 }) : -1;
	if (status / 100 == 2 && read(c->server.fd, answer, len) == (ssize_t)len)
		sbx_answer_yes(c);
	else if (may_forward(c, status))
		forward(c);
	else
		sbx_answer_fault(c, SBX_REASON_UNREACHABLE,
		    status == 407 ? "the upstream proxy wants another password" :
				    "the upstream proxy refused");
	return true;
}

/* The proxy is given the address that was judged, and so cannot be led elsewhere by a name. */
static bool
hear_socks(struct sbx_connection *c)
{
	SBX_AUTOBUF struct sbx_buf login = { 0 };
	const struct sbx_buf *coded = &c->proxy->policy.upstream_login;
	char answer[SBX_SOCKS_MAX_ANSWER];

	if (!sbx_flow_flush(&c->up, c->server.fd))
		return false;

	ssize_t n = recv(c->server.fd, answer, sizeof(answer), MSG_PEEK);
	ssize_t len = n > 0 ? sbx_socks_answer(c->socks_step, coded->len > 0, answer, (size_t)n) : -1;
	if (len == 0 || (n == -1 && errno == EAGAIN))
		return false;
	if (len == -1 || c->verdict.count == 0 || read(c->server.fd, answer, (size_t)len) != len) {
		sbx_answer_fault(c, SBX_REASON_UNREACHABLE,
		    c->socks_step == SBX_SOCKS_ASKED ? "the SOCKS proxy refused" :
						       "the SOCKS proxy refused the login");
	} else if (c->socks_step == SBX_SOCKS_ASKED) {
		sbx_answer_yes(c);
	} else if (c->socks_step == SBX_SOCKS_GREETED && answer[1] != 0) {
		sbx_base64_decode(&login, coded->data, coded->len);
		sbx_socks_log_in(login.data, &c->up.pending);
		c->socks_step = SBX_SOCKS_LOGGED_IN;
	} else {
		sbx_socks_ask(&c->verdict.addresses[0], c->port, &c->up.pending);
		c->socks_step = SBX_SOCKS_ASKED;
	}
	return true;
}

bool
sbx_dial_step(struct sbx_connection *c)
{
	if (c->inward)
		return sbx_inward_step(c);
	if (c->stage == SBX_CONNECTING)
		return try_connect(c);
	return c->proxy->policy.upstream_is_socks ? hear_socks(c) : hear_upstream(c);
}

/* One that is not yet established starts afresh. The resolver has let go of all. */
void
sbx_dial_reconsider(struct sbx_connection *c, bool new_roots)
{
	const struct sbx_policy *policy = &c->proxy->policy;
	struct sbx_verdict former = c->verdict;
	struct sbx_host host = c->host;

	if (c->inward)
		return;
	if (c->stage == SBX_RESOLVING || c->stage == SBX_CONNECTING || c->stage == SBX_CHAINING) {
		sbx_dial_start(c, &host, c->port);
		sbx_side_watch(&c->client, true);
		return;
	}
	if ((c->stage != SBX_RELAYING && c->stage != SBX_OPENED) || !c->established)
		return;
	sbx_judge_rules(policy, &host, c->port, &c->verdict);
	if (former.count > 0)
		sbx_judge_addresses(policy, former.addresses, former.count, c->port, &c->verdict);
	for (size_t i = 0; i < c->sites.len && c->verdict.reason == SBX_REASON_OK; i++)
		if (sbx_host_parse(c->sites.items[i], strlen(c->sites.items[i]), &host))
			sbx_dial_judge_site(c, &host, &c->verdict);

	bool unchecked = (c->inspector.blind && sbx_policy_is_choosy(policy, c->port)) ||
	    (former.count == 0 && !policy->upstream_resolves) || !sbx_opened_is_allowed(c, new_roots);
	if (c->verdict.reason == SBX_REASON_OK && !unchecked)
		return;
	if (c->verdict.reason == SBX_REASON_OK) {
		c->verdict.reason = SBX_REASON_POLICY;
		c->verdict.rule = NULL;
	}
	c->detail = "the policy has changed";
	sbx_answer_settle(c, false);
	sbx_answer_log(c, &host);
	sbx_connection_close(c, false);
}
