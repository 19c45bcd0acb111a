#include "sbx-egress/opened/exchange.h"

#include <string.h>

#include "base/text.h"
#include "policy/path.h"
#include "sbx-egress/opened/opened.h"

enum { MAX_LOGGED_PATH = 1024, MAX_METHOD = 32 };

const char *
sbx_fields_find(const struct sbx_list *fields, const char *name)
{
	SBX_EACH_PAIR(fields, pair)
		if (strcasecmp(pair[0], name) == 0)
			return pair[1];
	return NULL;
}

void
sbx_fields_set(struct sbx_list *fields, const char *name, const char *value)
{
	SBX_AUTOLIST struct sbx_list old = *fields;

	*fields = (struct sbx_list){ 0 };
	SBX_EACH_PAIR(&old, pair) {
		if (strcasecmp(pair[0], name) != 0) {
			sbx_list_add(fields, pair[0]);
			sbx_list_add(fields, pair[1]);
		}
	}
	if (value != NULL) {
		sbx_list_add(fields, name);
		sbx_list_add(fields, value);
	}
}

void
sbx_exchange_fail(struct sbx_exchange *x, enum sbx_reason reason, const char *detail)
{
	x->reason = reason;
	x->detail = detail;
	free(x->rule);
	x->rule = NULL;
}

/* With these, some servers act on another method or path than the one that was judged. CGI takes _ for -. */
static bool
overrides_request(const char *name)
{
	static const char *const names[] = { "x-http-method-override", "x-http-method", "x-method-override",
		"x-original-url", "x-rewrite-url" };
	char plain[sizeof("x-http-method-override") + 1] = "";

	for (size_t i = 0; i < sizeof(plain) - 1 && name[i] != '\0'; i++)
		plain[i] = (char)(name[i] == '_' ? '-' : name[i]);
	for (size_t i = 0; i < SBX_COUNT(names); i++)
		if (strcasecmp(plain, names[i]) == 0)
			return true;
	return false;
}

static const char *
find_fault(const char *method, const char *target, const struct sbx_list *fields, bool judged)
{
	if (strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_") != strlen(method) || strlen(method) > MAX_METHOD ||
	    strcmp(method, "CONNECT") == 0)
		return "its method cannot be passed on";
	if ((target[0] != '/' && strcmp(target, "*") != 0) || strpbrk(target, " \t") != NULL ||
	    !sbx_http_is_value(SBX_SPAN(target)))
		return "its target is no path";
	SBX_EACH_PAIR(fields, pair) {
		if (!sbx_http_is_token(SBX_SPAN(pair[0] + (pair[0][0] == ':'))) ||
		    !sbx_http_is_value(SBX_SPAN(pair[1])))
			return "one of its fields is malformed";
		if (judged && overrides_request(pair[0]))
			return "one of its fields overrides the method or the path";
	}
	return NULL;
}

/* Where there are credentials or rules on requests, a request must name the host that was dialled. */
static void
judge_host(struct sbx_connection *c, struct sbx_exchange *x, const char *text, struct sbx_verdict *v)
{
	struct sbx_host name;
	int port = c->port;

	if (!sbx_inspect_is_plain(SBX_SPAN(text)) || !sbx_authority_parse(text, strlen(text), &name, &port))
		sbx_exchange_fail(x, SBX_REASON_INVALID, "its host is spelled oddly");
	else if (!sbx_policy_opens(&c->proxy->policy, &c->host, c->port))
		sbx_dial_judge_site(c, &name, v);
	else if (!sbx_host_is(&name, &c->host) || port != c->port)
		sbx_exchange_fail(x, SBX_REASON_POLICY, "it names another host than its connection is to");
}

static void
judge(struct sbx_opened *o, struct sbx_exchange *x, const char *target, const struct sbx_list *fields)
{
	struct sbx_connection *c = o->connection;
	const struct sbx_policy *policy = &c->proxy->policy;
	const char *fault = find_fault(x->method, target, fields,
	    sbx_policy_reads_requests(policy, &c->host, c->port));
	struct sbx_verdict v = { .rule = c->verdict.rule };
	size_t hosts = 0, authorities = 0;

	SBX_EACH_PAIR(fields, pair) {
		bool is_host = strcasecmp(pair[0], "host") == 0,
		     is_authority = strcmp(pair[0], ":authority") == 0;

		hosts += is_host;
		authorities += is_authority;
		if ((is_host || is_authority) && x->reason == SBX_REASON_OK && v.reason == SBX_REASON_OK)
			judge_host(c, x, pair[1], &v);
	}
	if (fault != NULL || hosts > 1 || hosts + authorities == 0)
		sbx_exchange_fail(x, SBX_REASON_INVALID, fault != NULL ? fault : "it must name one host");
	if (x->reason != SBX_REASON_OK)
		return;
	sbx_judge_request(policy, &c->host, c->port, x->method, SBX_SPAN(target), &v);
	x->reason = v.reason;
	x->rule = v.rule != NULL ? sbx_must(strdup(v.rule)) : NULL;
	if (x->reason == SBX_REASON_OK && o->failure != SBX_REASON_OK)
		sbx_exchange_fail(x, o->failure, o->why);
}

/* TRACE is answered with the request itself. Placeholders that are left are on their way elsewhere. */
bool
sbx_exchange_begin(struct sbx_opened *o, struct sbx_exchange *x, const char *method, const char *target,
    struct sbx_list *fields)
{
	struct sbx_connection *c = o->connection;

	x->method = sbx_must(strndup(method, MAX_METHOD + 1));
	x->path = sbx_must(strndup(target, SBX_MIN(strcspn(target, "?"), SBX_PATH_MAX_BYTES + 1)));
	if (x->reason == SBX_REASON_OK)
		judge(o, x, target, fields);
	if (x->reason != SBX_REASON_OK)
		return false;
	if (o->verified && o->named && strcmp(method, "TRACE") != 0 && strcmp(method, "TRACK") != 0)
		sbx_credentials_put(c, x, fields);
	sbx_secrets_watch(c, target, strlen(target));
	for (size_t i = 0; i < fields->len; i++)
		sbx_secrets_watch(c, fields->items[i], strlen(fields->items[i]));
	return x->reason == SBX_REASON_OK;
}

bool
sbx_exchange_takes_trailer(struct sbx_opened *o, const struct sbx_list *fields)
{
	SBX_EACH_PAIR(fields, pair) {
		if (sbx_http_is_framing(SBX_SPAN(pair[0])))
			return false;
		sbx_secrets_watch(o->connection, pair[1], strlen(pair[1]));
	}
	return find_fault("POST", "/", fields, true) == NULL;
}

static struct sbx_decision
decision_of(const struct sbx_opened *o, const struct sbx_exchange *x)
{
	return (struct sbx_decision){ &o->connection->host, x->reason, x->rule, x->detail };
}

static void
log_once(struct sbx_opened *o, struct sbx_exchange *x, int status)
{
	SBX_AUTOPUT json_object *more = sbx_json_object();
	struct sbx_decision d = decision_of(o, x);
	char text[MAX_LOGGED_PATH];

	if (x->logged)
		return;
	x->logged = true;
	if (x->method != NULL) {
		sbx_escape(text, sizeof(text), x->method, strlen(x->method));
		sbx_json_set_str(more, "method", text);
		sbx_escape(text, sizeof(text), x->path,
		    x->path[0] == '/' || x->path[0] == '*' ? strcspn(x->path, "#;") : 0);
		sbx_json_set_str(more, "path", text);
	}
	sbx_json_set(more, "status", status != 0 ? sbx_must(json_object_new_int(status)) : NULL);
	if (x->secrets.len > 0)
		sbx_json_set(more, "secrets", sbx_json_words_of(&x->secrets));
	if (x->missing.len > 0)
		sbx_json_set(more, "missing_secrets", sbx_json_words_of(&x->missing));
	sbx_answer_note(o->connection, &d, more);
}

const char *
sbx_exchange_refuse(struct sbx_opened *o, struct sbx_exchange *x, struct sbx_buf *why)
{
	struct sbx_decision d = decision_of(o, x);
	const char *status = sbx_answer_explain(o->connection, &d, why);

	log_once(o, x, (int)strtol(status, NULL, 10));
	return status;
}

void
sbx_exchange_answer(struct sbx_opened *o, struct sbx_exchange *x, int status, struct sbx_list *fields)
{
	const char *type = sbx_fields_find(fields, "content-type");

	x->framed |= type != NULL && sbx_after(type, "application/grpc") != NULL;
	x->sized |= status >= 200 && sbx_fields_find(fields, "content-length") != NULL;
	for (size_t i = 0; i < fields->len; i++)
		sbx_mask_text(&x->mask, fields->items[i], strlen(fields->items[i]));
	if (status >= 200 || status == 101)
		log_once(o, x, status);
}

struct sbx_span
sbx_exchange_body(struct sbx_opened *o, struct sbx_exchange *x, struct sbx_span part, bool last)
{
	part = sbx_mask_bytes(&x->mask, part, !last && !x->framed);
	if (sbx_exchange_holds_for_now(x))
		sbx_opened_hold(o);
	return part;
}

bool
sbx_exchange_holds_for_now(const struct sbx_exchange *x)
{
	return !x->sized && sbx_mask_holds(&x->mask);
}

bool
sbx_exchange_is_allowed(const struct sbx_opened *o, const struct sbx_exchange *x)
{
	const struct sbx_connection *c = o->connection;
	struct sbx_verdict v = { .reason = SBX_REASON_OK };

	if (x->method == NULL || x->reason != SBX_REASON_OK)
		return true;
	for (size_t i = 0; i < x->secrets.len; i++)
		if (!sbx_policy_grants(&c->proxy->policy, x->secrets.items[i], &c->host, c->port) &&
		    !sbx_policy_injects(&c->proxy->policy, x->secrets.items[i], &c->host, c->port))
			return false;
	sbx_judge_request(&c->proxy->policy, &c->host, c->port, x->method, SBX_SPAN(x->path), &v);
	return v.reason == SBX_REASON_OK;
}

void
sbx_exchange_end(struct sbx_opened *o, struct sbx_exchange *x)
{
	if (x->method != NULL)
		log_once(o, x, 0);
	free(x->method);
	free(x->path);
	free(x->rule);
	sbx_list_free(&x->secrets);
	sbx_list_free(&x->missing);
	sbx_mask_free(&x->mask);
	*x = (struct sbx_exchange){ 0 };
}
