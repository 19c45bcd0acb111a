/*
 * The sandbox's own addresses. Clients read no_proxy in many ways, so some ask the proxy for them. Such a
 * connection is handed back to the agent, which makes it inside. It never leaves, so it is not logged.
 *
 * A placeholder of the DNS stub is one of them: inside, it leads to the route "direct", under its name.
 */
#include <string.h>

#include "jail/jail.h"
#include "sbx-egress/connection.h"
#include "wire/message.h"

/* The agent has a process for each. */
enum { MOST_INWARD = 128, PATIENCE_MS = 30000, MAX_REPLY = 1024 };

static bool
is_placeholder(const struct sbx_connection *c)
{
	return c->host.is_address && sbx_stub_is_placeholder(&c->host.address) &&
	    sbx_rules_match_range(&c->proxy->policy.allow_private, &c->host.address, c->port) == NULL;
}

/* A policy can still give one of them to the host, with --allow-private or --resolve. */
static bool
is_own(const struct sbx_connection *c)
{
	const struct sbx_address dummy = sbx_address_v4(SBX_DUMMY_ADDRESS);
	size_t len = sbx_host_length(&c->host);

	if (c->verdict.reason == SBX_REASON_OK && c->verdict.count > 0)
		return false;
	return sbx_host_is_self(&c->host) ||
	    (c->host.is_address && memcmp(&c->host.address, &dummy, sizeof(dummy)) == 0) ||
	    (len == strlen(c->proxy->id) && memcmp(c->host.text, c->proxy->id, len) == 0);
}

static size_t
count_inward(const struct sbx_proxy *p)
{
	size_t count = 0;

	for (const struct sbx_connection *c = p->first; c != NULL; c = c->next)
		count += c->inward && (c->stage == SBX_CONNECTING || c->stage == SBX_RELAYING);
	return count;
}

static void
refuse(struct sbx_connection *c)
{
	sbx_answer_fault(c, SBX_REASON_PRIVATE,
	    is_placeholder(c) ?
		"the address stands for no name: look the name up again" :
		"nothing in the sandbox listens there, and the host's services are at " SBX_HOST_NAME);
}

bool
sbx_inward_start(struct sbx_connection *c)
{
	bool placeholder = is_placeholder(c);

	c->inward = false;
	if (!placeholder && !is_own(c))
		return false;
	/* An opened one was for a server outside. Each of the others would come straight back. */
	if (c->opened != NULL ||
	    (placeholder ? c->route == SBX_BY_DIRECT :
			   c->port == SBX_PROXY_PORT || c->port == SBX_REDIRECT_PORT)) {
		refuse(c);
	} else if (c->surplus || count_inward(c->proxy) >= MOST_INWARD) {
		c->surplus = true;
		sbx_answer_fault(c, SBX_REASON_LIMIT, "the sandbox has as many connections as it may");
	} else {
		c->inward = true;
		c->undecided = false;
		c->verdict.rule = NULL;
		c->hop_count = 0;
		c->stage = SBX_CONNECTING;
		c->deadline = c->proxy->now + PATIENCE_MS;
		c->proxy->dials_wanted++;
	}
	return true;
}

bool
sbx_inward_take(struct sbx_proxy *p, int agent)
{
	struct sbx_connection *oldest = NULL;
	char text[SBX_ADDRESS_SIZE];

	for (struct sbx_connection *c = p->first; c != NULL; c = c->next)
		if (c->inward && c->stage == SBX_CONNECTING && c->server.fd == -1)
			oldest = c;
	if (oldest == NULL)
		return false;

	SBX_AUTOPUT json_object *request = sbx_request_new("return");
	sbx_json_set_int(request, "port", oldest->port);
	if (oldest->host.is_address)
		sbx_json_set_str(request, "address", sbx_address_format(&oldest->host.address, text));
	sbx_buf_printf(&oldest->up.pending, "%s\n", sbx_json_text(request, NULL));
	oldest->server.fd = agent;
	sbx_allowance_apply(oldest, agent);
	sbx_side_watch(&oldest->server, false);
	return true;
}

bool
sbx_inward_step(struct sbx_connection *c)
{
	struct sbx_error e;
	bool ended = c->up.ended;

	/* A client's end follows its bytes, which are still with the inspector. */
	c->up.ended = false;

	bool sent = c->server.fd != -1 && sbx_flow_flush(&c->up, c->server.fd);
	int whole = sent ? sbx_line_poll(c->server.fd, &c->refusal, MAX_REPLY, NULL, &e) : 0;
	c->up.ended = ended;
	if (whole == 0)
		return false;

	SBX_AUTOPUT json_object *reply = whole == 1 ? sbx_json_parse(c->refusal.data, c->refusal.len, &e) :
						      NULL;
	sbx_buf_free(&c->refusal);
	if (reply == NULL || sbx_json_error(reply, &e) == -1) {
		refuse(c);
		return true;
	}
	if (c->route != SBX_BY_HTTP)
		c->inspector.state = SBX_IN_OPAQUE;
	sbx_answer_yes(c);
	return true;
}
