/* A client's rules for headers, and its SOCKS proxy, as settings of a policy. */
#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "egress/log.h"
#include "state/home.h"
#include "vault.h"

enum { MAX_LOGIN_PART = 255 };

/* Secrets' names are in lower case, so the references to them in text become that too. */
static int
note_references(char *text, struct sbx_policy *p, struct sbx_error *e)
{
	for (char *at = text; (at = strstr(at, "${e2b.")) != NULL;) {
		size_t len = strcspn(at += strlen("${"), "}");

		if (at[len] != '}' || sbx_after(at, SECRET_PREFIX) == NULL)
			return sbx_refuse(e, SBX_INVALID, "the only placeholder is ${" SECRET_PREFIX "NAME}");
		for (size_t i = 0; i < len; i++)
			at[i] = (char)tolower((unsigned char)at[i]);

		SBX_AUTOFREE char *name = sbx_must(strndup(at, len));
		if (!sbx_list_has(&p->injected, name) && sbx_policy_set(p, "inject-secret", name, e) == -1)
			return -1;
	}
	return 0;
}

static int
add_header(const char *hosts, const char *name, const char *value, struct sbx_policy *p, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf rule = { 0 };

	if (!sbx_http_is_token(SBX_SPAN(name)) || value == NULL)
		return sbx_refuse(e, SBX_INVALID, "a header has a plain name, and text as its value");
	sbx_buf_printf(&rule, "%s %s: ", hosts, name);

	size_t start = rule.len;
	sbx_buf_puts(&rule, value);
	while (rule.len > start && strchr(" \t", rule.data[rule.len - 1]) != NULL)
		sbx_buf_resize(&rule, rule.len - 1);
	if (note_references(rule.data + start, p, e) == -1)
		return -1;
	return sbx_policy_set(p, strstr(rule.data, "${" RANDOM_PREFIX) != NULL ? "swap" : "inject", rule.data,
	    e);
}

static int
add_host(const char *hosts, json_object *rules, struct sbx_policy *p, struct sbx_error *e)
{
	static const struct sbx_field outer[] = { { "transform", SBX_FIELD_OBJECT }, { 0 } },
				      inner[] = { { "headers", SBX_FIELD_MAP }, { 0 } };
	size_t before = p->headers.count;

	if (strpbrk(hosts, " \t:/") != NULL || !json_object_is_type(rules, json_type_array))
		return sbx_refuse(e, SBX_INVALID, "give a host's name or *.SUFFIX, with an array of rules");
	for (size_t i = 0; i < sbx_json_length(rules); i++) {
		json_object *rule = json_object_array_get_idx(rules, i),
			    *transform = sbx_json_get(rule, "transform");

		if (!json_object_is_type(rule, json_type_object))
			return sbx_refuse(e, SBX_INVALID, "a rule is an object");
		if (sbx_fields_check(rule, outer, true, e) == -1 ||
		    sbx_fields_check(transform, inner, true, e) == -1)
			return -1;
		SBX_JSON_EACH(sbx_json_get(transform, "headers"), it)
			if (add_header(hosts, it.key, sbx_json_as_str(it.val), p, e) == -1)
				return -1;
	}
	if (p->headers.count == before && sbx_policy_set(p, "inject", hosts, e) == -1)
		return -1;
	if (p->headers.items[p->headers.count - 1].kind == SBX_RULE_RANGE)
		return sbx_refuse(e, SBX_INVALID, "give a host's name, and no address");
	return 0;
}

int
translate_rules(json_object *network, struct sbx_policy *p, json_object *settings, struct sbx_error *e)
{
	SBX_JSON_EACH(sbx_json_get(network, "rules"), it)
		if (add_host(it.key, it.val, p, e) == -1)
			return sbx_refuse(e, SBX_INVALID, "\"rules\" for %.100s: %s", it.key, e->msg);
	sbx_json_set(settings, "secrets", sbx_json_words_of(&p->injected));
	sbx_json_set_bool(settings, "has_rules", p->headers.count > 0);
	return 0;
}

/* A header's text may be a credential, so it is kept in the policy and not in the record. */
json_object *
describe_rules(json_object *record)
{
	SBX_AUTOPOLICY struct sbx_policy p = { 0 };
	struct sbx_error e;

	if (!sbx_json_bool(settings_of(record), "has_rules"))
		return NULL;

	SBX_AUTOCLOSE int dir = sbx_sandbox_open(sbx_json_str(record, "id"), &e);
	SBX_AUTOPUT json_object *stored = dir != -1 ?
	    sbx_stored_load(dir, SBX_POLICY_FILE, "the policy", &e) :
	    NULL;
	if (stored == NULL || sbx_policy_load(&p, sbx_json_get(stored, "policy"), &e) == -1)
		return NULL;

	json_object *rules = sbx_json_object();
	for (const struct sbx_rule *r = p.headers.items; r < p.headers.items + p.headers.count; r++) {
		const char *hosts = r->text + strlen("header ");

		if (sbx_json_get(rules, hosts) == NULL)
			sbx_json_set(rules, hosts, sbx_json_array());
		if (r->manner != SBX_HEADER_INJECT || r->subject == NULL)
			continue;

		json_object *list = sbx_json_get(rules, hosts);
		if (sbx_json_length(list) == 0)
			sbx_json_append(list,
			    SBX_OBJECT({ "transform", SBX_OBJECT({ "headers", sbx_json_object() }) }));
		sbx_json_set_str(sbx_json_get(sbx_json_get(json_object_array_get_idx(list, 0), "transform"),
				     "headers"),
		    r->subject, r->content);
	}
	return rules;
}

static void
add_escaped(struct sbx_buf *out, const char *text, const char *end)
{
	for (; *text != '\0'; text++)
		sbx_buf_printf(out, "%%%02X", (unsigned char)*text);
	sbx_buf_puts(out, end);
}

static int
set_proxy(json_object *proxy, struct sbx_policy *p, struct sbx_error *e)
{
	static const struct sbx_field fields[] = { { "address", SBX_FIELD_TEXT },
		{ "username", SBX_FIELD_TEXT }, { "password", SBX_FIELD_TEXT }, { "tls", SBX_FIELD_OBJECT },
		{ 0 } },
				      tls[] = { { "enabled", SBX_FIELD_FALSE }, { 0 } };
	const char *address = sbx_json_str(proxy, "address"), *user = sbx_json_str(proxy, "username"),
		   *password = sbx_json_str(proxy, "password") != NULL ? sbx_json_str(proxy, "password") : "";
	SBX_AUTOSECRET struct sbx_buf setting = { 0 };

	if (sbx_fields_check(proxy, fields, true, e) == -1)
		return -1;
	if (sbx_fields_check(sbx_json_get(proxy, "tls"), tls, true, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "TLS to the proxy is not implemented");
	if (p->has_upstream)
		return sbx_refuse(e, SBX_INVALID,
		    "this server sends all connections through a proxy of its own");
	if (address == NULL || strchr(address, '@') != NULL)
		return sbx_refuse(e, SBX_INVALID, "\"address\" is HOST:PORT");
	user = user != NULL ? user : "";
	if (strlen(user) > MAX_LOGIN_PART || strlen(password) > MAX_LOGIN_PART || strchr(user, ':') != NULL ||
	    (user[0] == '\0' && password[0] != '\0'))
		return sbx_refuse(e, SBX_INVALID,
		    "a password needs a user name, which has no colon, and each has at most %d bytes",
		    MAX_LOGIN_PART);
	if (user[0] != '\0') {
		add_escaped(&setting, user, ":");
		add_escaped(&setting, password, "@");
	}
	sbx_buf_puts(&setting, address);
	return sbx_policy_set(p, "socks", setting.data, e);
}

/* This tells the client what is known without a look-up. The sandbox's proxy judges each connection. */
int
translate_proxy(json_object *network, struct sbx_policy *p, json_object *settings, struct sbx_error *e)
{
	json_object *proxy = sbx_json_get(network, "egressProxy");
	struct sbx_address known[SBX_MAX_ADDRESSES];
	struct sbx_verdict v;

	if (proxy == NULL)
		return 0;
	if (set_proxy(proxy, p, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "\"egressProxy\": %s", e->msg);
	sbx_judge_socks(p, known, sbx_known_addresses(p, &p->upstream.host, known), &v);
	if (v.reason != SBX_REASON_OK)
		return sbx_refuse(e, SBX_INVALID, "\"egressProxy\": its address is private or denied");
	sbx_json_set(sbx_json_get(settings, "outbound"), "egressProxy",
	    SBX_OBJECT(SBX_STR("address", sbx_json_str(proxy, "address")),
		SBX_STR("username", sbx_json_str(proxy, "username"))));
	return 0;
}
