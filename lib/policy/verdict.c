#include <string.h>

#include "policy/policy.h"

const char *
sbx_reason_name(enum sbx_reason reason)
{
	static const char *const names[] = { "ok", "invalid", "scheme", "private", "policy", "dns", "limit",
		"unreachable", "certificate", "placeholder" };

	return names[reason];
}

void
sbx_verdict_explain(const struct sbx_verdict *v, struct sbx_buf *out)
{
	if (v->reason == SBX_REASON_DNS)
		sbx_buf_puts(out, "the name has no address");
	else if (v->reason == SBX_REASON_PRIVATE)
		sbx_buf_puts(out, "the address is private, and no --allow-private rule matches");
	else if (v->reason == SBX_REASON_INVALID)
		sbx_buf_puts(out, "servers could read the path in more than one way");
	else if (v->rule != NULL)
		sbx_buf_printf(out, "the rule is --%s", v->rule);
	else
		sbx_buf_puts(out,
		    v->to_host ? "no --allow rule has this very name" : "no --allow rule matches");
}

bool
sbx_policy_allows_some(const struct sbx_policy *p)
{
	return p->allow.count > 0 || p->secrets.count > 0;
}

bool
sbx_policy_names(const struct sbx_policy *p, const struct sbx_host *host, int port)
{
	return sbx_rules_find(&p->allow, host, port, SBX_RULES_NAMING) != NULL ||
	    sbx_rules_match_host(&p->secrets, host, port) != NULL;
}

static const char *
find_allowance(const struct sbx_policy *p, const struct sbx_host *host, int port)
{
	const char *rule = sbx_policy_allows_whole(p, host, port);

	return rule == NULL && p->request_rules > 0 ? sbx_rules_find(&p->allow, host, port, 0) : rule;
}

void
sbx_judge_rules(const struct sbx_policy *p, const struct sbx_host *host, int port, struct sbx_verdict *v)
{
	const char *denial = sbx_rules_match_host(&p->deny, host, port);

	v->count = v->culprit = 0;
	v->to_host = sbx_names_the_host(host);
	v->rule = denial != NULL ? denial : find_allowance(p, host, port);
	v->reason = denial != NULL || (v->rule == NULL && (v->to_host || sbx_policy_allows_some(p))) ?
	    SBX_REASON_POLICY :
	    SBX_REASON_OK;
}

/* A denial that names no rule gives way to one that says more. */
static void
judge_address(const struct sbx_policy *p, const struct sbx_address *a, int port, struct sbx_verdict *v)
{
	struct sbx_address within = sbx_address_within(a);

	if (v->reason != SBX_REASON_OK && (v->reason != SBX_REASON_POLICY || v->rule != NULL)) {
		if (v->count < SBX_MAX_ADDRESSES)
			v->addresses[v->count++] = *a;
		return;
	}

	const char *denial = sbx_rules_match_range(&p->deny, &within, port);
	denial = denial != NULL ? denial : sbx_rules_match_range(&p->deny, a, port);

	bool closed = denial != NULL ||
	    (!v->to_host && sbx_rules_match_range(&p->allow_private, &within, port) == NULL &&
		!sbx_address_is_public(a));
	if (closed) {
		v->reason = denial != NULL ? SBX_REASON_POLICY : SBX_REASON_PRIVATE;
		v->rule = denial;
		v->count = v->culprit = SBX_MIN(v->count, SBX_MAX_ADDRESSES - 1);
	}
	if (v->count < SBX_MAX_ADDRESSES)
		v->addresses[v->count++] = *a;
}

void
sbx_judge_addresses(const struct sbx_policy *p, const struct sbx_address *addresses, size_t count, int port,
    struct sbx_verdict *v)
{
	if (count == 0 && v->reason == SBX_REASON_OK) {
		v->reason = SBX_REASON_DNS;
		v->rule = NULL;
	}
	for (size_t i = 0; i < count; i++)
		judge_address(p, &addresses[i], port, v);
}

void
sbx_judge_socks(const struct sbx_policy *p, const struct sbx_address *addresses, size_t count,
    struct sbx_verdict *v)
{
	*v = (struct sbx_verdict){ .rule = sbx_rules_match_host(&p->deny, &p->upstream.host,
				       p->upstream.port) };
	if (v->rule != NULL || sbx_names_the_host(&p->upstream.host))
		v->reason = SBX_REASON_POLICY;
	else if (count > 0)
		sbx_judge_addresses(p, addresses, count, p->upstream.port, v);
}

static bool
is_localhost(const char *name, size_t len)
{
	static const char tail[] = ".localhost";
	size_t size = SBX_MIN(len, sizeof(tail) - 1);

	return size >= sizeof(tail) - 2 &&
	    memcmp(name + len - size, &tail[sizeof(tail) - 1 - size], size) == 0;
}

bool
sbx_host_is_self(const struct sbx_host *host)
{
	const struct sbx_address any = sbx_address_v4(INADDR_ANY), *a = &host->address;

	if (!host->is_address)
		return is_localhost(host->text, sbx_host_length(host));
	return sbx_address_is_loopback(a) || memcmp(a, &any, sizeof(any)) == 0 ||
	    memcmp(a, &in6addr_any, sizeof(*a)) == 0;
}

const struct sbx_rule *
sbx_policy_idle_rule(const struct sbx_policy *p)
{
	for (const struct sbx_rule *rule = p->allow.items; rule < p->allow.items + p->allow.count; rule++) {
		struct sbx_host host = { .is_address = true, .address = rule->range.base };
		bool opened = false;

		if (rule->kind != SBX_RULE_RANGE && is_localhost(rule->name, rule->name_length))
			host.address = sbx_address_v4(INADDR_LOOPBACK);
		else if (rule->kind != SBX_RULE_RANGE ||
		    (rule->range.bits < 128 && !sbx_address_is_loopback(&host.address)))
			continue;
		for (size_t i = 0; i < p->allow_private.count; i++)
			opened |= sbx_prefix_holds(&p->allow_private.items[i].range, &host.address) ||
			    (rule->kind == SBX_RULE_RANGE &&
				sbx_prefix_holds(&rule->range, &p->allow_private.items[i].range.base));
		if (!opened && sbx_host_is_self(&host))
			return rule;
	}
	return NULL;
}

size_t
sbx_known_addresses(const struct sbx_policy *p, const struct sbx_host *host,
    struct sbx_address found[SBX_MAX_ADDRESSES])
{
	size_t len = sbx_host_length(host), count = 0;

	if (sbx_names_the_host(host)) {
		found[0] = sbx_address_v4(INADDR_LOOPBACK);
		found[1] = (struct sbx_address){ { [15] = 1 } };
		return 2;
	}
	if (host->is_address || is_localhost(host->text, len)) {
		found[0] = host->is_address ? host->address : sbx_address_v4(INADDR_LOOPBACK);
		return 1;
	}
	for (size_t i = 0; i < p->pin_count && count < SBX_MAX_ADDRESSES; i++)
		if (strncmp(p->pins[i].name, host->text, len) == 0 && p->pins[i].name[len] == '\0')
			found[count++] = p->pins[i].address;
	return count;
}

bool
sbx_judge_host(const struct sbx_policy *p, const struct sbx_host *host, int port, struct sbx_verdict *v)
{
	struct sbx_address known[SBX_MAX_ADDRESSES];

	sbx_judge_rules(p, host, port, v);
	if (v->reason != SBX_REASON_OK && !host->is_address &&
	    !is_localhost(host->text, sbx_host_length(host)))
		return false;

	size_t count = sbx_known_addresses(p, host, known);
	if (count > 0)
		sbx_judge_addresses(p, known, count, port, v);
	return count == 0;
}

/* Only * matches the empty name. A denied range is no site among others on one address. */
bool
sbx_policy_is_choosy(const struct sbx_policy *p, int port)
{
	static const struct sbx_host nameless;

	for (size_t i = 0; i < p->deny.count; i++)
		if (p->deny.items[i].kind != SBX_RULE_RANGE &&
		    (p->deny.items[i].port == -1 || p->deny.items[i].port == port))
			return true;
	return sbx_rules_match_host(&p->allow, &nameless, port) == NULL;
}
