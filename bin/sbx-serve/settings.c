/* What a client asks of a new sandbox, as a spec and as a request to its keeper. */
#include "settings.h"
#include "base/units.h"
#include "spec/labels.h"
#include "spec/spec.h"

/* As at E2B, "secure" is taken and ignored: every sandbox needs its token. */
const struct sbx_field create_fields[] = { { "templateID", SBX_FIELD_TEXT }, { "timeout", SBX_FIELD_COUNT },
	{ "metadata", SBX_FIELD_MAP }, { "envVars", SBX_FIELD_MAP }, { "network", SBX_FIELD_OBJECT },
	{ "allow_internet_access", SBX_FIELD_BOOL }, { "autoPause", SBX_FIELD_BOOL },
	{ "autoPauseMemory", SBX_FIELD_TRUE }, { "autoResume", SBX_FIELD_OBJECT },
	{ "secure", SBX_FIELD_BOOL }, { "cpuCount", SBX_FIELD_COUNT }, { "memoryMB", SBX_FIELD_COUNT },
	{ 0 } };

static int
read_network(struct exchange *x, json_object *request)
{
	static const struct sbx_field fields[] = { { "allowOut", SBX_FIELD_TEXTS },
		{ "denyOut", SBX_FIELD_TEXTS }, { "allowPublicTraffic", SBX_FIELD_BOOL },
		{ "maskRequestHost", SBX_FIELD_TEXT }, { "exposeLocalhostPorts", SBX_FIELD_TRUE }, { 0 } };
	json_object *network = sbx_json_get(x->json, "network"), *settings = settings_of(request);
	const char *mask = sbx_json_str(network, "maskRequestHost");
	bool open = sbx_json_get(network, "allowPublicTraffic") == NULL ||
	    sbx_json_bool(network, "allowPublicTraffic");

	if (sbx_fields_check(network, fields, true, &x->e) == -1)
		return -1;
	for (const char *c = mask; c != NULL && *c != '\0'; c++)
		if (*c <= ' ' || *c > '~' || c - mask > 255)
			return sbx_refuse(&x->e, SBX_INVALID, "\"maskRequestHost\" is not a host");
	sbx_json_set_bool(settings, "public_ports", open);
	sbx_json_set_str(settings, "mask_host", mask != NULL && mask[0] != '\0' ? mask : NULL);
	return add_network(request, network, sbx_json_get(x->json, "allow_internet_access"), &x->e);
}

void
set_lifetime(json_object *request, int64_t ms, bool auto_pause)
{
	sbx_json_set_int(request, "ms", ms);
	sbx_json_set_int(request, "auto_pause_ms", auto_pause ? ms : 0);
	sbx_json_set_int(settings_of(request), "timeout_ms", ms);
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
	sbx_buf_printf(&variable, "E2B_TEMPLATE_ID=%s", t->shown);
	sbx_json_add_word(env, variable.data);
	sbx_json_add_word(env, "E2B_SANDBOX=true");
	sbx_json_set_str(settings, "template", t->shown);
	sbx_json_set_bool(settings, "auto_resume", sbx_json_bool(resume, "enabled"));
	set_lifetime(request, ms, sbx_json_bool(x->json, "autoPause"));
	return read_network(x, request);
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

/* Of a client's request, only the template's name and two numbers ever reach the spec. */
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
	sbx_json_set_str(spec, t->kind == IMAGE ? "image" : "from", t->name);
	return json_object_get(spec);
}
