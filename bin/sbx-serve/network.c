/* A sandbox's outbound rules. */
#include "sbx-serve/outbound.h"
#include "settings.h"
#include "vault.h"
#include "wire/message.h"

int
add_network(json_object *request, json_object *network, json_object *internet, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *own = sbx_json_parse(config.policy.data, config.policy.len, e);
	SBX_AUTOPOLICY struct sbx_policy policy = { 0 };
	json_object *settings = settings_of(request), *outbound = sbx_json_object();

	sbx_json_set(settings, "outbound", outbound);
	sbx_json_set(settings, "internet", json_object_get(internet));
	if (own == NULL || sbx_policy_load(&policy, own, e) == -1 ||
	    sbx_outbound_translate(network, internet == NULL || json_object_get_boolean(internet), &policy,
		e) == -1 ||
	    translate_rules(network, &policy, settings, e) == -1 ||
	    translate_proxy(network, &policy, settings, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "%s", e->msg);
	if (sbx_json_length(sbx_json_get(network, "allowOut")) > 0)
		sbx_json_copy(outbound, network, "allowOut");
	if (sbx_json_length(sbx_json_get(network, "denyOut")) > 0)
		sbx_json_copy(outbound, network, "denyOut");
	sbx_json_set_bool(request, "off", policy.allow.count == 0);
	sbx_json_set(request, "policy", json_object_get(policy.written));
	return 0;
}

int
put_network(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "allowOut", SBX_FIELD_TEXTS },
		{ "denyOut", SBX_FIELD_TEXTS }, { "allow_internet_access", SBX_FIELD_BOOL },
		{ "rules", SBX_FIELD_OBJECT }, { "egressProxy", SBX_FIELD_OBJECT }, { 0 } };
	SBX_AUTOPUT json_object *request = sbx_request_new("configure");

	sbx_json_set(request, "gateway", sbx_json_object());
	if (read_options(x, fields) == -1 ||
	    add_network(request, x->json, sbx_json_get(x->json, "allow_internet_access"), &x->e) == -1 ||
	    ask_keeper(x->id, json_object_get(request), &x->e) == -1 || give_secrets(x, x->id, request) == -1)
		return -1;
	return reply_json(x, MHD_HTTP_NO_CONTENT, NULL);
}
