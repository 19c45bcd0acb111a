/* What a client asks of a new sandbox, as a spec and as a request to its keeper. */
#include "settings.h"

#include <string.h>

#include "base/units.h"
#include "spec/env.h"
#include "spec/labels.h"
#include "spec/spec.h"
#include "volumes.h"

/* What a sandbox has at E2B. */
enum { USUAL_CPUS = 2 };

/* As at E2B, "secure" is taken and ignored: every sandbox needs its token. */
const struct sbx_field create_fields[] = { { "templateID", SBX_FIELD_TEXT }, { "timeout", SBX_FIELD_COUNT },
	{ "metadata", SBX_FIELD_MAP }, { "envVars", SBX_FIELD_MAP }, { "network", SBX_FIELD_OBJECT },
	{ "allow_internet_access", SBX_FIELD_BOOL }, { "autoPause", SBX_FIELD_BOOL },
	{ "autoPauseMemory", SBX_FIELD_BOOL }, { "pausedRetentionSeconds", SBX_FIELD_NUMBER },
	{ "volumeMounts", SBX_FIELD_ARRAY }, { "autoResume", SBX_FIELD_OBJECT }, { "secure", SBX_FIELD_BOOL },
	{ "cpuCount", SBX_FIELD_COUNT }, { "memoryMB", SBX_FIELD_COUNT }, { 0 } };

bool
is_false(json_object *o, const char *key)
{
	return sbx_json_get(o, key) != NULL && !sbx_json_bool(o, key);
}

void
keep_proxy_variables(json_object *env, json_object *given)
{
	static const char *const names[] = { "http_proxy", "https_proxy", "all_proxy", "socks_proxy",
		"ws_proxy", "wss_proxy" };
	SBX_AUTOBUF struct sbx_buf kept = { 0 };

	SBX_JSON_EACH(given, it)
		for (size_t i = 0; i < SBX_COUNT(names); i++)
			if (strcasecmp(it.key, names[i]) == 0)
				sbx_buf_printf(&kept, "%s%s", kept.len > 0 ? "," : SBX_KEEP_PROXY "=",
				    it.key);
	if (kept.len > 0)
		sbx_json_add_word(env, kept.data);
}

int
read_retention(struct exchange *x, json_object *request)
{
	const int64_t century = INT64_C(100) * 366 * 86400;
	int64_t seconds = sbx_json_int(x->json, "pausedRetentionSeconds", 0);

	if (sbx_json_get(x->json, "pausedRetentionSeconds") != NULL && (seconds < 1 || seconds > century))
		return sbx_refuse(&x->e, SBX_INVALID,
		    "\"pausedRetentionSeconds\" is a whole number, from 1 to 100 years");
	sbx_json_set_int(settings_of(request), "retention_s", seconds);
	return 0;
}

static int
read_network(struct exchange *x, json_object *request)
{
	static const struct sbx_field fields[] = { { "allowOut", SBX_FIELD_TEXTS },
		{ "denyOut", SBX_FIELD_TEXTS }, { "allowPublicTraffic", SBX_FIELD_BOOL },
		{ "maskRequestHost", SBX_FIELD_TEXT }, { "exposeLocalhostPorts", SBX_FIELD_TRUE },
		{ "rules", SBX_FIELD_OBJECT }, { "egressProxy", SBX_FIELD_OBJECT }, { 0 } };
	json_object *network = sbx_json_get(x->json, "network"), *settings = settings_of(request);
	const char *mask = sbx_json_str(network, "maskRequestHost");

	if (sbx_fields_check(network, fields, true, &x->e) == -1)
		return -1;
	for (const char *c = mask; c != NULL && *c != '\0'; c++)
		if (*c <= ' ' || *c > '~' || c - mask > 255)
			return sbx_refuse(&x->e, SBX_INVALID, "\"maskRequestHost\" is not a host");
	sbx_json_set_bool(settings, "public_ports", !is_false(network, "allowPublicTraffic"));
	sbx_json_set_str(settings, "mask_host", mask != NULL && mask[0] != '\0' ? mask : NULL);
	return add_network(request, network, sbx_json_get(x->json, "allow_internet_access"), &x->e);
}

void
set_lifetime(json_object *request, int64_t ms, bool auto_pause)
{
	sbx_json_set_int(request, "ms", ms);
	sbx_json_set_int(request, "auto_pause_ms", auto_pause ? ms : 0);
	sbx_json_set_int(settings_of(request), "timeout_ms", ms);
	if (sbx_json_bool(settings_of(request), "auto_pause_files"))
		sbx_json_set_bool(request, "auto_pause_files", true);
}

/* Makes the "configure" request, so that every mistake is found before anything starts. */
int
read_settings(struct exchange *x, const struct template *t, bool v2, json_object *request)
{
	static const struct sbx_field resume_fields[] = { { "enabled", SBX_FIELD_BOOL }, { 0 } };
	json_object *settings = sbx_json_object(), *resume = sbx_json_get(x->json, "autoResume");
	json_object *metadata = sbx_json_get(x->json, "metadata");
	json_object *env = sbx_fields_env(sbx_json_get(x->json, "envVars"), &x->e);
	SBX_AUTOBUF struct sbx_buf variable = { 0 };
	int64_t ms;

	sbx_json_set(request, "gateway", settings);
	sbx_json_set(request, "env", env);
	sbx_json_set(request, "labels", metadata != NULL ? json_object_get(metadata) : sbx_json_object());
	sbx_json_set_str(request, "fs_root", "/");
	if (env == NULL || read_timeout(x, "timeout", v2 ? 300 : 15, &ms) == -1 ||
	    sbx_fields_check(resume, resume_fields, true, &x->e) == -1)
		return -1;
	if (sbx_labels_check(sbx_json_get(request, "labels"), &x->e) == -1)
		return sbx_refuse(&x->e, SBX_INVALID, "\"metadata\" becomes labels: %s", x->e.msg);
	if (is_false(x->json, "autoPauseMemory") &&
	    (!sbx_json_bool(x->json, "autoPause") || sbx_json_bool(resume, "enabled")))
		return sbx_refuse(&x->e, SBX_INVALID,
		    "\"autoPauseMemory\" false needs \"autoPause\", and cannot go with \"autoResume\"");
	if (is_false(x->json, "autoPauseMemory"))
		sbx_json_set_bool(settings, "auto_pause_files", true);
	if (sbx_json_length(sbx_json_get(x->json, "volumeMounts")) > 0)
		sbx_json_set(settings, "volumes", json_object_get(sbx_json_get(x->json, "volumeMounts")));
	keep_proxy_variables(env, sbx_json_get(x->json, "envVars"));
	sbx_buf_printf(&variable, "E2B_TEMPLATE_ID=%s", t->shown);
	sbx_json_add_word(env, variable.data);
	sbx_json_add_word(env, "E2B_SANDBOX=true");
	sbx_json_set_str(settings, "template", t->shown);
	sbx_json_set_bool(settings, "auto_resume", sbx_json_bool(resume, "enabled"));
	set_lifetime(request, ms, sbx_json_bool(x->json, "autoPause"));
	return read_retention(x, request) == 0 ? read_network(x, request) : -1;
}

/* unit is what one of the client's units comes to in the spec's. */
static int
read_size(struct exchange *x, const char *key, double most, int64_t unit, const char *limit,
    const struct template *t, json_object *spec)
{
	int64_t size = sbx_json_int(x->json, key, -1);

	if (size == -1)
		return 0;
	if (t->kind == POOL)
		return sbx_refuse(&x->e, SBX_UNSUPPORTED, "the members of a pool cannot get another \"%s\"",
		    key);
	if (size == 0 || (double)size > most)
		return sbx_refuse(&x->e, SBX_INVALID, "\"%s\" must be above 0, and the server allows %.10g",
		    key, most);
	sbx_json_set_int(sbx_json_get(spec, "limits"), limit, size * unit);
	return 0;
}

/* Of a client's request, only the template's name, two numbers and its own volumes ever reach the spec. */
json_object *
make_spec(struct exchange *x, const struct template *t)
{
	SBX_AUTOPUT json_object *spec = t->kind == IMAGE ?
	    sbx_json_parse(config.spec.data, config.spec.len, &x->e) :
	    sbx_spec_new();

	if (spec != NULL)
		template_size(t, spec);
	if (spec == NULL || read_size(x, "cpuCount", config.most_cpus, 1000, "millicpus", t, spec) == -1 ||
	    read_size(x, "memoryMB", (double)config.most_memory_mib, SBX_MIB, "memory", t, spec) == -1)
		return NULL;
	if (t->kind == POOL && sbx_json_length(sbx_json_get(x->json, "volumeMounts")) > 0) {
		sbx_error_set(&x->e, SBX_UNSUPPORTED, "the members of a pool cannot get \"volumeMounts\"");
		return NULL;
	}
	if (attach_volumes(x, spec) == -1)
		return NULL;
	sbx_json_set_int(spec, "usual_millicpus", (int64_t)(SBX_MIN(USUAL_CPUS, config.most_cpus) * 1000));
	sbx_json_set_str(spec, t->kind == IMAGE ? "image" : "from", t->name);
	return json_object_get(spec);
}
