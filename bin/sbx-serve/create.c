/*
 * New sandboxes. A tool starts each with a short life, no network and every guard on, and one request to its
 * keeper then makes it the client's. If we die in between, it ends by itself.
 */
#include <pthread.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/choice.h"
#include "cli/start.h"
#include "client/call.h"
#include "client/connect.h"
#include "serve.h"
#include "spec/labels.h"
#include "spec/spec.h"
#include "wire/message.h"

enum { MAX_FORKS = 100 };

static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t started = PTHREAD_COND_INITIALIZER;
static int64_t starting;

/* Pools' members and dead ones have directories too, but reading all records is slow. */
static int64_t
count_sandboxes(int64_t harmless, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };

	if (sbx_sandbox_list(&ids, false, e) == -1)
		return -1;
	if ((int64_t)ids.len <= harmless)
		return (int64_t)ids.len;

	SBX_AUTOPUT json_object *records = sandbox_all(e);
	return records != NULL ? (int64_t)sbx_json_length(records) : -1;
}

/* One that is starting may be among the records already, or may fail, so a close call waits for it. */
static int
reserve(struct exchange *x, int64_t count)
{
	int64_t room = config.max_sandboxes - count, present;

	pthread_mutex_lock(&counting);
	while ((present = count_sandboxes(room - starting, &x->e)) != -1 && present <= room &&
	    present + starting > room)
		pthread_cond_wait(&started, &counting);
	starting += present != -1 && present <= room ? count : 0;
	pthread_mutex_unlock(&counting);
	if (present == -1 || present <= room)
		return present == -1 ? -1 : 0;
	return refuse(x, MHD_HTTP_TOO_MANY_REQUESTS, "the limit of %lld sandboxes is reached",
	    (long long)config.max_sandboxes);
}

static void
release(int64_t count)
{
	pthread_mutex_lock(&counting);
	starting -= count;
	pthread_cond_broadcast(&started);
	pthread_mutex_unlock(&counting);
}

static int
configure(json_object *record, json_object *request, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf variable = { 0 };
	const char *id = sbx_json_str(record, "id"), *kind = sbx_json_str(record, "isolation");

	/* A pool has its own options. */
	if (sbx_isolation_named(kind) < config.min_isolation)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the sandbox's isolation is weaker than the server's --min-isolation");
	sbx_buf_printf(&variable, "E2B_SANDBOX_ID=%s", id);
	sbx_json_add_word(sbx_json_get(request, "env"), variable.data);
	sbx_json_set_int(settings_of(request), "started_ms", sbx_wall_clock());
	sbx_json_copy(record, request, "gateway");
	return ask_keeper(id, json_object_get(request), e);
}

/* Takes the tool's record, and returns what the client is to get. */
static json_object *
hand_over(json_object *record, json_object *request, struct sbx_error *e)
{
	json_object *access = NULL;
	struct sbx_error ignored;

	if (record == NULL || sbx_json_error(record, e) == -1)
		return NULL;
	sbx_record_warn_of_choice(record);
	if (configure(record, request, e) == -1 || (access = describe_access(record, e)) == NULL)
		sbx_stop(record, false, &ignored);
	return access;
}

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

static void
set_lifetime(json_object *request, int64_t ms, bool auto_pause)
{
	sbx_json_set_int(request, "ms", ms);
	sbx_json_set_int(request, "auto_pause_ms", auto_pause ? ms : 0);
	sbx_json_set_int(settings_of(request), "timeout_ms", ms);
}

/* Makes the "configure" request, so that every mistake is found before anything starts. */
static int
read_settings(struct exchange *x, bool v2, json_object *request)
{
	static const struct sbx_field resume_fields[] = { { "enabled", SBX_FIELD_BOOL }, { 0 } };
	json_object *settings = sbx_json_object(), *resume = sbx_json_get(x->json, "autoResume");
	json_object *metadata = sbx_json_get(x->json, "metadata");
	json_object *env = sbx_fields_env(sbx_json_get(x->json, "envVars"), &x->e);
	SBX_AUTOBUF struct sbx_buf variable = { 0 };
	char name[SBX_NAME_SIZE];
	int64_t ms;

	sbx_json_set(request, "gateway", settings);
	sbx_json_set(request, "env", env);
	sbx_json_set(request, "labels", metadata != NULL ? json_object_get(metadata) : sbx_json_object());
	sbx_json_set_str(request, "fs_root", "/");
	if (env == NULL || read_timeout(x, "timeout", v2 ? 300 : 15, &ms) == -1 ||
	    sbx_fields_check(resume, resume_fields, true, &x->e) == -1 ||
	    template_name(sbx_json_str(x->json, "templateID"), name, &x->e) == -1)
		return -1;
	if (sbx_labels_check(sbx_json_get(request, "labels"), &x->e) == -1)
		return sbx_refuse(&x->e, SBX_INVALID, "\"metadata\" becomes labels: %s", x->e.msg);
	sbx_buf_printf(&variable, "E2B_TEMPLATE_ID=%s", name);
	sbx_json_add_word(env, variable.data);
	sbx_json_add_word(env, "E2B_SANDBOX=true");
	sbx_json_set_str(settings, "template", name);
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
static json_object *
make_spec(struct exchange *x, const struct template *t)
{
	SBX_AUTOPUT json_object *spec = t->kind == IMAGE ?
	    sbx_json_parse(config.spec.data, config.spec.len, &x->e) :
	    sbx_spec_new();

	if (spec == NULL || read_size(x, "cpuCount", config.most_cpus, 1000, "millicpus", t, spec) == -1 ||
	    read_size(x, "memoryMB", (double)config.most_memory_mib, SBX_MIB, "memory", t, spec) == -1)
		return NULL;
	sbx_json_set_str(spec, t->kind == IMAGE ? "image" : "from", t->name);
	return json_object_get(spec);
}

json_object *
boot_unconfigured(json_object *spec, struct sbx_error *e)
{
	return sbx_call_with((char *[]){ "sbx-boot", "--spec=-", UNCONFIGURED_TTL, NULL }, spec, e);
}

static json_object *
launch(struct exchange *x, struct template *t, json_object *spec, json_object *request)
{
	char *take[] = { "sbx-pool", "take", t->name, "--refill", UNCONFIGURED_TTL, NULL };

	if (reserve(x, 1) == -1)
		return NULL;

	SBX_AUTOPUT json_object *record = t->kind == POOL ? sbx_call_with(take, NULL, &x->e) :
							    boot_unconfigured(spec, &x->e);
	release(1);
	return hand_over(record, request, &x->e);
}

/* A repeated request gets the sandbox of the first, for as long as that lives. */
static json_object *
launch_once(struct exchange *x, const char *key, struct template *t, json_object *spec, json_object *request)
{
	static pthread_mutex_t turns[256] = { [0 ... 255] = PTHREAD_MUTEX_INITIALIZER };
	json_object *earlier = NULL, *access = NULL;
	char hash[SBX_HASH_SIZE], digest[SBX_HASH_SIZE];
	SBX_AUTOBUF struct sbx_buf whole = { 0 };

	sbx_token_hash(key, hash);
	sbx_buf_printf(&whole, "%s\n%s\n%s", key, x->route, sbx_json_text(x->json, NULL));
	sbx_token_hash(whole.data, digest);
	sbx_json_set_str(settings_of(request), "request", digest);
	sbx_json_set_str(settings_of(request), "idempotency", hash);

	pthread_mutex_t *turn = &turns[strtol((char[]){ hash[0], hash[1], '\0' }, NULL, 16)];
	pthread_mutex_lock(turn);

	SBX_AUTOPUT json_object *records = sandbox_all(&x->e);
	for (size_t i = 0; i < sbx_json_length(records); i++)
		if (sbx_json_is(settings_of(json_object_array_get_idx(records, i)), "idempotency", hash))
			earlier = json_object_array_get_idx(records, i);
	if (earlier != NULL && !sbx_json_is(settings_of(earlier), "request", digest))
		sbx_error_set(&x->e, SBX_EXISTS, "this Idempotency-Key was used for a different request");
	else if (records != NULL)
		access = earlier != NULL ? describe_access(earlier, &x->e) : launch(x, t, spec, request);
	pthread_mutex_unlock(turn);
	return access;
}

/* As at E2B, "secure" is taken and ignored: every sandbox needs its token. */
static int
create(struct exchange *x, bool v2)
{
	const struct sbx_field fields[] = { { "templateID", SBX_FIELD_TEXT }, { "timeout", SBX_FIELD_COUNT },
		{ "metadata", SBX_FIELD_MAP }, { "envVars", SBX_FIELD_MAP }, { "network", SBX_FIELD_OBJECT },
		{ "allow_internet_access", SBX_FIELD_BOOL }, { "autoPause", SBX_FIELD_BOOL },
		{ "autoPauseMemory", SBX_FIELD_TRUE }, { "autoResume", SBX_FIELD_OBJECT },
		{ "secure", SBX_FIELD_BOOL }, { "cpuCount", SBX_FIELD_COUNT },
		{ "memoryMB", SBX_FIELD_COUNT }, { 0 } };
	SBX_AUTOPUT json_object *request = sbx_request_new("configure");
	SBX_AUTOPUT json_object *spec = NULL;
	struct template t;
	const char *key = header(x, "Idempotency-Key");

	if (read_options(x, fields) == -1)
		return -1;
	if (sbx_json_str(x->json, "templateID") == NULL)
		return sbx_refuse(&x->e, SBX_INVALID, "\"templateID\" is missing");
	if (template_find(sbx_json_str(x->json, "templateID"), &t, &x->e) == -1 ||
	    read_settings(x, v2, request) == -1 || (spec = make_spec(x, &t)) == NULL)
		return -1;

	json_object *access = key != NULL ? launch_once(x, key, &t, spec, request) :
					    launch(x, &t, spec, request);
	if (access == NULL)
		return -1;
	sbx_format(x->id, sizeof(x->id), &x->e, "%s", sbx_json_str(access, "sandboxID"));
	return reply_json(x, MHD_HTTP_CREATED, access);
}

int
create_v1(struct exchange *x)
{
	return create(x, false);
}

int
create_v2(struct exchange *x)
{
	return create(x, true);
}

/* The tool has given it its parent's labels, variables and policy, which may be older than the operator's. */
static json_object *
adopt_child(struct exchange *x, const char *line, int64_t ms)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("configure");
	SBX_AUTOPUT json_object *own = sbx_json_parse(config.policy.data, config.policy.len, &x->e);
	json_object *outcome = sbx_json_object();

	sbx_json_copy(request, sbx_must(own), "deny");
	sbx_json_set(request, "env", sbx_json_array());
	sbx_json_set(request, "gateway", sbx_json_object());
	sbx_json_merge(settings_of(request), settings_of(x->record));
	sbx_json_unset(settings_of(request), "idempotency");
	sbx_json_unset(settings_of(request), "request");
	sbx_json_set_str(settings_of(request), "template", template_of(x->record));
	set_lifetime(request, ms, sbx_json_int(x->record, "auto_pause_ms", 0) > 0);

	SBX_AUTOPUT json_object *record = sbx_json_parse(line, strlen(line), &x->e);
	json_object *access = hand_over(record, request, &x->e);
	sbx_json_set(outcome, access != NULL ? "sandbox" : "error", access != NULL ? access : error_body(x));
	return outcome;
}

int
fork_sandbox(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "timeout", SBX_FIELD_COUNT },
		{ "count", SBX_FIELD_COUNT }, { 0 } };
	SBX_AUTOPUT json_object *outcomes = sbx_json_array();
	SBX_AUTOOUTCOME struct sbx_outcome forked = { 0 };
	char number[16],
	    *argv[] = { "fc-snap", "fork", "-j4", "-s", x->id, "-n", number, UNCONFIGURED_TTL, NULL };
	int64_t ms, count;

	if (read_options(x, fields) == -1 || read_timeout(x, "timeout", 300, &ms) == -1)
		return -1;
	if ((count = sbx_json_int(x->json, "count", 1)) < 1 || count > MAX_FORKS)
		return sbx_refuse(&x->e, SBX_INVALID, "\"count\" must be from 1 to %d", MAX_FORKS);
	sbx_decimal(number, (unsigned)count);
	if (reserve(x, count) == -1)
		return -1;

	int result = sbx_call_tool(argv, -1, -1, &forked, &x->e);
	release(count);
	if (result == -1 && forked.out.len == 0)
		return -1;
	for (char *rest = forked.out.data, *line; (line = strsep(&rest, "\n")) != NULL && line[0] != '\0';)
		sbx_json_append(outcomes, adopt_child(x, line, ms));
	/* If the parent could not be saved, there is one error for all. */
	if (sbx_json_length(outcomes) <= 1 &&
	    sbx_json_get(json_object_array_get_idx(outcomes, 0), "sandbox") == NULL)
		return -1;
	return reply_json(x, MHD_HTTP_CREATED, json_object_get(outcomes));
}
