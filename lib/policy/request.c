/* Rules on requests, which have a method or a path, and their verdicts. */
#include <string.h>

#include "base/text.h"
#include "policy/path.h"
#include "policy/policy.h"

enum { MAX_METHODS = 200 };

static const char known_methods[] =
    "GET,HEAD,POST,PUT,PATCH,DELETE,OPTIONS,TRACE,QUERY,PURGE,PROPFIND,PROPPATCH,"
    "MKCOL,COPY,MOVE,LOCK,UNLOCK,REPORT,SEARCH";

static bool
lists(const char *list, const char *word, size_t len)
{
	for (size_t size; *list != '\0'; list += size + (list[size] == ','))
		if ((size = strcspn(list, ",")) == len && strncasecmp(list, word, len) == 0)
			return true;
	return false;
}

bool
sbx_is_method_list(const char *text, size_t len)
{
	if (len == 1 && text[0] == '*')
		return true;
	for (size_t at = 0, size; at <= len; at += size + 1)
		if (!lists(known_methods, text + at, size = SBX_MIN(strcspn(text + at, ","), len - at)))
			return false;
	return len <= MAX_METHODS;
}

/* A server takes HEAD for a GET. */
static bool
covers_method(const struct sbx_rule *rule, const char *method)
{
	return rule->methods == NULL || lists(rule->methods, method, strlen(method)) ||
	    (strcasecmp(method, "HEAD") == 0 && lists(rule->methods, "GET", strlen("GET")));
}

static bool
any_on_requests(const struct sbx_rules *rules, const struct sbx_host *host, int port)
{
	return sbx_rules_find(rules, host, port, SBX_RULES_ON_REQUESTS) != NULL;
}

/* A rule for one port must not leave the others, such as that of ssh, to a secret that has no port. */
static bool
is_narrowed(const struct sbx_policy *p, const struct sbx_rule *secret, const struct sbx_host *host)
{
	for (size_t i = 0; i < p->allow.count; i++) {
		const struct sbx_rule *rule = &p->allow.items[i];

		if (rule->on_requests && rule->kind != SBX_RULE_ANY &&
		    sbx_rule_covers(rule, host, secret->port != -1 ? secret->port : rule->port))
			return true;
	}
	return false;
}

/* A secret allows its host, unless a rule on requests names that host and so says how far. */
const char *
sbx_policy_allows_whole(const struct sbx_policy *p, const struct sbx_host *host, int port)
{
	const char *rule = sbx_rules_match_host(&p->allow, host, port);

	for (size_t i = 0; rule == NULL && i < p->secrets.count; i++)
		if (sbx_rule_covers(&p->secrets.items[i], host, port) &&
		    !is_narrowed(p, &p->secrets.items[i], host))
			rule = p->secrets.items[i].text;
	return rule;
}

bool
sbx_policy_reads_requests(const struct sbx_policy *p, const struct sbx_host *host, int port)
{
	return p->request_rules > 0 &&
	    (any_on_requests(&p->deny, host, port) ||
		(any_on_requests(&p->allow, host, port) && sbx_policy_allows_whole(p, host, port) == NULL));
}

struct request {
	const struct sbx_host *host;
	int port;
	const char *method;
	struct sbx_span target;
	struct sbx_path path; /* read once a rule asks for it */
	bool doubtful;	      /* a rule would have matched one reading and not another */
};

static const char *
find_rule(const struct sbx_rules *rules, bool denying, struct request *r)
{
	for (size_t i = 0; i < rules->count; i++) {
		const struct sbx_rule *rule = &rules->items[i];

		if (!rule->on_requests || !sbx_rule_covers(rule, r->host, r->port) ||
		    !covers_method(rule, r->method))
			continue;
		if (rule->path == NULL)
			return rule->text;
		if (r->path.readings.len == 0 && !r->path.obscure)
			sbx_path_read(&r->path, r->target);

		size_t count = sbx_path_matches(rule->path, &r->path, denying);
		if (count > 0 && (denying || count == r->path.readings.len))
			return rule->text;
		r->doubtful |= count > 0 || r->path.obscure;
	}
	return NULL;
}

void
sbx_judge_request(const struct sbx_policy *p, const struct sbx_host *host, int port, const char *method,
    struct sbx_span target, struct sbx_verdict *v)
{
	struct request r = { .host = host, .port = port, .method = method, .target = target };

	if (v->reason != SBX_REASON_OK || !sbx_policy_reads_requests(p, host, port))
		return;
	v->reason = SBX_REASON_POLICY;
	if ((v->rule = find_rule(&p->deny, true, &r)) == NULL && !r.doubtful &&
	    (!sbx_policy_allows_some(p) || (v->rule = sbx_policy_allows_whole(p, host, port)) != NULL ||
		(v->rule = find_rule(&p->allow, false, &r)) != NULL))
		v->reason = SBX_REASON_OK;
	else if (v->rule == NULL && r.doubtful)
		v->reason = SBX_REASON_INVALID;
	sbx_path_free(&r.path);
}
