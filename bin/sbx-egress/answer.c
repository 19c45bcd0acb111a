/* What the client and the log are told of a decision. */
#include <string.h>
#include <sys/socket.h>

#include "base/units.h"
#include "egress/proxy.h"
#include "sbx-egress/connection.h"
#include "sbx-egress/socks.h"

/* A client that speaks first does so at once, but may be on a slow host. Only HTTP's port is worth a wait. */
enum { SULK_MS = 250, HTTP_SULK_MS = 5000, LINGER_MS = 5000, HTTP_PORT = 80 };

/* A fatal "access denied". */
static const char tls_alert[] = { 21, 3, 3, 0, 2, 2, 49 };

static const struct sbx_address *
address_of(const struct sbx_connection *c)
{
	if (c->verdict.count == 0)
		return NULL;
	return &c->verdict.addresses[c->verdict.reason == SBX_REASON_OK && !c->chained ? c->hop :
											 c->verdict.culprit];
}

static void
tell_keeper(json_object *decision)
{
	static struct sbx_list told;
	const char *denial = told.len < SBX_MAX_DENIALS ? sbx_log_new_denial(decision, &told) : NULL;

	if (denial != NULL)
		send(STDOUT_FILENO, denial, strlen(denial), MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void
log_decision(struct sbx_connection *c, const struct sbx_decision *d, json_object *more,
    struct sbx_log_entry *entry)
{
	static const char *const routes[] = { "http", "connect", "socks", "direct" };
	SBX_AUTOPUT json_object *line = sbx_json_object();
	const struct sbx_host *host = d->host;
	enum sbx_reason reason = d->reason;
	bool known = host->text[0] != '\0';
	char text[SBX_ADDRESS_SIZE];

	sbx_json_set_time(line, "time", sbx_wall_clock() / 1000);
	sbx_json_set_str(line, "id", c->proxy->id);
	sbx_json_set(line, "host", known ? sbx_must(json_object_new_string(host->text)) : NULL);
	sbx_json_set(line, "port", known ? sbx_must(json_object_new_int(c->port)) : NULL);
	sbx_json_set(line, "address",
	    address_of(c) != NULL ?
		sbx_must(json_object_new_string(sbx_address_format(address_of(c), text))) :
		NULL);
	sbx_json_set_str(line, "verdict",
	    reason == SBX_REASON_OK || reason == SBX_REASON_UNREACHABLE || reason == SBX_REASON_PLACEHOLDER ?
		"allow" :
		"deny");
	sbx_json_set_str(line, "reason", sbx_reason_name(reason));
	sbx_json_set_str(line, "rule", d->rule);
	sbx_json_set_str(line, "detail", d->detail);
	sbx_json_set_str(line, "route", routes[c->route]);
	sbx_json_merge(line, more);
	sbx_log_add(&c->proxy->log, line, entry);
	tell_keeper(line);
}

static struct sbx_decision
decision_of(const struct sbx_connection *c, const struct sbx_host *host)
{
	return (struct sbx_decision){ host, c->verdict.reason, c->verdict.rule, c->detail };
}

void
sbx_answer_note(struct sbx_connection *c, const struct sbx_decision *d, json_object *more)
{
	log_decision(c, d, more, NULL);
}

void
sbx_answer_log(struct sbx_connection *c, const struct sbx_host *host)
{
	struct sbx_decision d = decision_of(c, host);

	log_decision(c, &d, NULL, d.reason == SBX_REASON_OK ? &c->entry : NULL);
	c->undecided = false;
}

void
sbx_answer_yes(struct sbx_connection *c)
{
	c->up.bytes = c->down.bytes = 0;
	if (c->opened != NULL) {
		c->established = true;
		sbx_answer_log(c, &c->host);
		sbx_opened_redialled(c);
		return;
	}
	if (c->route == SBX_BY_CONNECT)
		sbx_buf_puts(&c->down.pending, "HTTP/1.1 200 Connection established\r\n\r\n");
	else if (c->route == SBX_BY_SOCKS)
		sbx_socks_reply(SBX_SOCKS_DONE, &c->down.pending);
	/* What is ours is not counted. */
	c->down.bytes -= (int64_t)c->down.pending.len;
	c->established = c->held = true;
	c->detail = NULL;
	c->stage = SBX_RELAYING;
	c->deadline = c->proxy->now + c->proxy->policy.idle_ms;
	if (!c->inward)
		sbx_answer_log(c, &c->host);
}

void
sbx_answer_settle(struct sbx_connection *c, bool orderly)
{
	sbx_log_update(&c->proxy->log, &c->entry, c->up.bytes, c->down.bytes > 0 ? c->down.bytes : 0, false);
	(orderly ? sbx_closep : sbx_socket_abort)(&c->server.fd);
	sbx_buf_free(&c->up.pending);
	c->up = (struct sbx_flow){ .ended = c->up.ended };
}

void
sbx_answer_tell_cause(const struct sbx_decision *d, struct sbx_buf *why)
{
	if (d->detail != NULL)
		sbx_buf_puts(why, d->detail);
	else
		sbx_verdict_explain(&(struct sbx_verdict){ .reason = d->reason,
					.rule = d->rule,
					.to_host = sbx_names_the_host(d->host) },
		    why);
}

/* The sandbox is not told a private address, which would map the host's network for it. */
const char *
sbx_answer_explain(const struct sbx_connection *c, const struct sbx_decision *d, struct sbx_buf *why)
{
	static const char *const statuses[] = { [SBX_REASON_INVALID] = "400 Bad Request",
		[SBX_REASON_PRIVATE] = "403 Forbidden",
		[SBX_REASON_POLICY] = "403 Forbidden",
		[SBX_REASON_DNS] = "502 Bad Gateway",
		[SBX_REASON_LIMIT] = "503 Service Unavailable",
		[SBX_REASON_UNREACHABLE] = "502 Bad Gateway",
		[SBX_REASON_CERTIFICATE] = "502 Bad Gateway" };

	sbx_buf_puts(why, "sbx-egress: ");
	if (d->host->text[0] != '\0')
		sbx_buf_printf(why, "%s:%d: ", d->host->text, c->port);
	sbx_answer_tell_cause(d, why);
	return d->reason == SBX_REASON_LIMIT && !c->surplus ? "431 Too Large" : statuses[d->reason];
}

/* After a CONNECT, clients show the status line alone. */
void
sbx_answer_write(const char *status, const char *why, struct sbx_buf *out)
{
	sbx_buf_printf(out,
	    "HTTP/1.1 %s (%s)\r\nContent-Type: text/plain\r\nX-Content-Type-Options: nosniff\r\nContent-Length: %zu\r\n"
	    "Connection: close\r\n\r\n%s\n",
	    status, why, strlen(why) + 1, why);
}

static enum sbx_socks_code
socks_code(enum sbx_reason reason)
{
	static const enum sbx_socks_code codes[] = { [SBX_REASON_INVALID] = SBX_SOCKS_UNSUPPORTED,
		[SBX_REASON_PRIVATE] = SBX_SOCKS_NOT_ALLOWED,
		[SBX_REASON_POLICY] = SBX_SOCKS_NOT_ALLOWED,
		[SBX_REASON_DNS] = SBX_SOCKS_UNREACHABLE,
		[SBX_REASON_LIMIT] = SBX_SOCKS_FAILED,
		[SBX_REASON_UNREACHABLE] = SBX_SOCKS_REFUSED };

	return codes[reason];
}

void
sbx_answer_deliver(struct sbx_connection *c)
{
	struct sbx_buf *out = &c->down.pending;

	if (c->route == SBX_BY_SOCKS && !c->established) {
		if (c->stage != SBX_GREETING)
			sbx_socks_reply(socks_code(c->verdict.reason), out);
	} else if (c->inspector.speaks == SBX_SPEAKS_HTTP || (c->route != SBX_BY_DIRECT && !c->established)) {
		sbx_buf_add(out, c->refusal.data, c->refusal.len);
	} else if (c->inspector.speaks == SBX_SPEAKS_TLS) {
		sbx_buf_add(out, tls_alert, sizeof(tls_alert));
	} else {
		sbx_connection_close(c, false);
		return;
	}
	c->down.ended = true;
	c->stage = SBX_LINGERING;
	c->deadline = c->proxy->now + (c->surplus ? SULK_MS : LINGER_MS);
}

void
sbx_answer_no(struct sbx_connection *c, const struct sbx_host *host)
{
	SBX_AUTOBUF struct sbx_buf why = { 0 };
	struct sbx_decision d = decision_of(c, host);
	const char *status = sbx_answer_explain(c, &d, &why);

	sbx_answer_settle(c, false);
	sbx_answer_log(c, host);
	if (c->opened != NULL) {
		sbx_opened_redialled(c);
		return;
	}
	sbx_answer_write(status, why.data, &c->refusal);
	if (c->route != SBX_BY_DIRECT || c->established) {
		sbx_answer_deliver(c);
		return;
	}
	c->stage = SBX_SULKING;
	c->deadline = c->proxy->now + (c->port == HTTP_PORT && !c->surplus ? HTTP_SULK_MS : SULK_MS);
}

void
sbx_answer_fault(struct sbx_connection *c, enum sbx_reason reason, const char *detail)
{
	c->verdict.culprit = c->chained ? 0 : c->hop;
	c->verdict.reason = reason;
	c->verdict.rule = reason == SBX_REASON_UNREACHABLE ? c->verdict.rule : NULL;
	c->detail = detail;
	sbx_answer_no(c, &c->host);
}
