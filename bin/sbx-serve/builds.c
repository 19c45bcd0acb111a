/* The routes that ask for a build, start it, and tell how it is going. */
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "admission.h"
#include "base/io.h"
#include "base/remove.h"
#include "base/text.h"
#include "builds.h"
#include "client/call.h"
#include "policy/policy.h"
#include "spec/limits.h"
#include "spec/spec.h"
#include "state/home.h"
#include "template.h"

enum { MAX_BUILDS = 300, MAX_UNFINISHED = 100, UUID_SIZE = 37 };

struct build_limits build_limits = { .at_once = 4, .upload_bytes = SBX_GIB };

/* The SDKs parse a build's id as a UUID. */
static void
new_uuid(char text[UUID_SIZE])
{
	unsigned char bytes[16];
	char hex[2 * sizeof(bytes) + 1];

	arc4random_buf(bytes, sizeof(bytes));
	sbx_hex(hex, bytes, sizeof(bytes));
	snprintf(text, UUID_SIZE, "%.8s-%.4s-4%.3s-8%.3s-%.12s", hex, hex + 8, hex + 13, hex + 17, hex + 20);
}

static int
check_size(struct exchange *x, const char *key, int64_t least, double most)
{
	int64_t size = sbx_json_int(x->json, key, -1);

	if (size == -1 || (size >= least && (double)size <= most))
		return 0;
	return sbx_refuse(&x->e, SBX_INVALID, "\"%s\" must be at least %lld, and the server allows %.10g",
	    key, (long long)least, most);
}

/* A sandbox's disk is all free at its start. */
static int
check_sizes(struct exchange *x)
{
	SBX_AUTOPUT json_object *spec = sbx_json_parse(config.spec.data, config.spec.len, &x->e);
	int64_t disk_mib = sbx_limits_of(spec).disk.value / SBX_MIB;

	if (check_size(x, "cpuCount", 1, config.most_cpus) == -1 ||
	    check_size(x, "memoryMB", 1, (double)config.most_memory_mib) == -1)
		return -1;
	return disk_mib != 0 ? check_size(x, "minFreeDiskMb", 0, (double)disk_mib) : 0;
}

static int
open_or_begin(struct exchange *x, const char *alias, struct built *b)
{
	char snapshot[SBX_NAME_SIZE];

	if (built_open(b, x->team, alias, &x->e) == 0)
		return 0;
	if (x->e.code != SBX_NOT_FOUND || snapshot_find(x->team, alias, snapshot, &x->e) == -1)
		return -1;
	if (snapshot[0] != '\0')
		return sbx_refuse(&x->e, SBX_EXISTS, "the name %s is taken by a snapshot", alias);
	return built_begin(b, alias, &x->e);
}

static json_object *
new_build(json_object *request, json_object *tags)
{
	char id[UUID_SIZE], image[SBX_NAME_SIZE];

	new_uuid(id);
	sbx_catalog_new_store_name(image);
	return SBX_OBJECT(SBX_STR("id", id), SBX_STR("status", "waiting"), SBX_STR("image", image),
	    SBX_INT("created_ms", sbx_wall_clock()), { "tags", json_object_get(tags) },
	    { "cpus", json_object_get(sbx_json_get(request, "cpuCount")) },
	    { "memory_mib", json_object_get(sbx_json_get(request, "memoryMB")) });
}

int
request_build(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "name", SBX_FIELD_TEXT }, { "alias", SBX_FIELD_TEXT },
		{ "tags", SBX_FIELD_TEXTS }, { "teamID", SBX_FIELD_TEXT }, { "cpuCount", SBX_FIELD_COUNT },
		{ "memoryMB", SBX_FIELD_COUNT }, { "minFreeDiskMb", SBX_FIELD_COUNT }, { 0 } };
	SBX_AUTOBUILT struct built b = NO_BUILT;
	SBX_AUTOPUT json_object *tags = NULL;
	struct title title;

	if (read_options(x, fields) == -1 || check_sizes(x) == -1)
		return -1;

	const char *name = sbx_json_str(x->json, sbx_json_str(x->json, "name") != NULL ? "name" : "alias");
	if (title_parse(x->team, name != NULL ? name : "", &title, &x->e) == -1 ||
	    (tags = read_tags(x, title.tag)) == NULL)
		return -1;
	if (sbx_json_length(tags) == 0)
		sbx_json_add_word(tags, DEFAULT_TAG);
	if (open_or_begin(x, title.alias, &b) == -1 || check_tag_count(b.record, tags, &x->e) == -1)
		return -1;

	json_object *build = new_build(x->json, tags), *builds = sbx_json_get(b.record, "builds");
	sbx_json_append(builds, build);
	sbx_json_set_int(b.record, "build_count", sbx_json_int(b.record, "build_count", 0) + 1);
	if (sbx_json_length(builds) > MAX_BUILDS) {
		json_object_array_del_idx(builds, sbx_json_length(builds) - 1, 1);
		built_store(&b, &x->e);
		return refuse(x, MHD_HTTP_TOO_MANY_REQUESTS, "a template can have %d recent builds",
		    MAX_BUILDS);
	}
	if (built_store(&b, &x->e) == -1)
		return -1;

	json_object *answer = describe_names(x->team, b.record);
	sbx_json_set_str(answer, "buildID", sbx_json_str(build, "id"));
	sbx_json_set(answer, "tags", json_object_get(tags));
	return reply_json(x, MHD_HTTP_ACCEPTED, answer);
}

json_object *
open_build(struct exchange *x, struct built *b)
{
	json_object *build = open_named(x, b) == 0 ? built_build(b->record, x->second.data) : NULL;

	if (build == NULL && b->record != NULL)
		sbx_error_set(&x->e, SBX_NOT_FOUND, "the template has no build '%.64s'", x->second.data);
	return build;
}

/* Every sandbox of a build has the operator's options, and the network of a client that asks for no rules. */
static json_object *
spec_of(const char *team, json_object *build, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *own = sbx_json_parse(config.spec.data, config.spec.len, e);
	SBX_AUTOPUT json_object *rules = sbx_json_parse(config.policy.data, config.policy.len, e);
	SBX_AUTOPOLICY struct sbx_policy policy = { 0 };

	if (own == NULL || rules == NULL || sbx_policy_load(&policy, rules, e) == -1 ||
	    sbx_policy_set(&policy, "allow", "*", e) == -1)
		return NULL;

	json_object *spec = sbx_spec_select(own, 0, SBX_NO_RUN);
	sbx_json_unset(spec, "inherit_env");
	sbx_json_set_str(spec, "team", team);
	sbx_json_set(spec, "policy", json_object_get(policy.written));
	template_size(&(struct template){ .kind = IMAGE,
			  .cpus = sbx_json_int(build, "cpus", 0),
			  .memory_mib = sbx_json_int(build, "memory_mib", 0) },
	    spec);
	return spec;
}

/* A build that has died counts until its template is next looked at, or it would have run out of time. */
static void
count_unfinished(json_object *record, void *count)
{
	json_object *builds = sbx_json_get(record, "builds");

	for (size_t i = 0; i < sbx_json_length(builds); i++) {
		json_object *build = json_object_array_get_idx(builds, i);

		*(int64_t *)count += sbx_json_is(build, "status", "building") &&
		    sbx_wall_clock() - sbx_json_int(build, "started_ms", 0) < BUILD_MS;
	}
}

static int
check_room(struct exchange *x, json_object *spec)
{
	int64_t unfinished = 0;

	if (built_each(x->team, count_unfinished, &unfinished, &x->e) == -1)
		return -1;
	if (unfinished >= MAX_UNFINISHED)
		return refuse(x, MHD_HTTP_TOO_MANY_REQUESTS,
		    "you have reached the maximum number of concurrent template builds (%d)", MAX_UNFINISHED);

	/* The build outlives this request, and its sandboxes then count by their records. */
	AUTOCLAIM struct claim claim = { 0 };
	SBX_AUTOPUT json_object *foreseen = foresee_record(x->team, spec, NULL, &x->e);
	if (foreseen != NULL && claim_sandboxes(&claim, x->team, foreseen, 1, &x->e) == 0)
		return 0;
	x->status = is_crowded(&x->e) ? MHD_HTTP_TOO_MANY_REQUESTS : 0;
	return -1;
}

static json_object *
new_job(struct exchange *x, struct built *b, json_object *build)
{
	SBX_AUTOPUT json_object *job = SBX_OBJECT(SBX_STR("team", x->team),
	    SBX_STR("template", sbx_json_str(b->record, "id")), SBX_STR("id", sbx_json_str(build, "id")),
	    SBX_STR("image", sbx_json_str(build, "image")), SBX_INT("at_once", build_limits.at_once),
	    SBX_BOOL("force", sbx_json_bool(x->json, "force")), { "spec", spec_of(x->team, build, &x->e) });

	return sbx_json_get(job, "spec") != NULL && check_room(x, sbx_json_get(job, "spec")) == 0 &&
		choose_base(x, job) == 0 && translate_steps(x->json, job, &x->e) == 0 ?
	    json_object_get(job) :
	    NULL;
}

/* With links of its own, a build is safe from a later upload, and from the eviction of its own. */
static int
gather_uploads(const char *team, json_object *job, int dir, struct sbx_error *e)
{
	SBX_AUTOCLOSE int inputs = sbx_remove_tree(dir, BUILD_INPUTS, 0, e) == 0 ?
	    sbx_private_dir(dir, BUILD_INPUTS, 0, e) :
	    -1;
	struct sbx_error ignored;

	if (inputs == -1)
		return -1;
	SBX_JSON_EACH(sbx_json_get(job, "uploads"), it)
		if (link_upload(team, it.key, inputs, e) == -1) {
			sbx_remove_tree(dir, BUILD_INPUTS, 0, &ignored);
			return -1;
		}
	return 0;
}

/* The job may hold a registry's password, so it is only ever in memory. */
static int
launch(json_object *job, int dir, struct sbx_error *e)
{
	SBX_AUTOCLOSE int input = sbx_memory_file(sbx_json_text(job, NULL), e);
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };

	return input != -1 ? sbx_call_tool((char *[]){ "sbx-serve", BUILD_OPTION, NULL }, input, dir, &o, e) :
			     -1;
}

int
start_build(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "fromImage", SBX_FIELD_TEXT },
		{ "fromTemplate", SBX_FIELD_TEXT }, { "fromImageRegistry", SBX_FIELD_OBJECT },
		{ "force", SBX_FIELD_BOOL }, { "steps", SBX_FIELD_ARRAY }, { "startCmd", SBX_FIELD_TEXT },
		{ "readyCmd", SBX_FIELD_TEXT }, { 0 } };
	SBX_AUTOBUILT struct built b = NO_BUILT;
	json_object *build = read_options(x, fields) == 0 ? open_build(x, &b) : NULL;
	struct sbx_error ignored;

	if (build == NULL)
		return -1;
	if (!sbx_json_is(build, "status", "waiting"))
		return sbx_refuse(&x->e, SBX_INVALID, "the build has been started already");

	SBX_AUTOPUT json_object *job = new_job(x, &b, build);
	SBX_AUTOCLOSE int dir = job != NULL ? build_directory(x->team, build, true, &x->e) : -1;
	if (dir != -1 && sbx_lock(dir, LOCK_EX, &x->e) == 0 &&
	    gather_uploads(x->team, job, dir, &x->e) == 0) {
		sbx_json_set_str(build, "status", "building");
		sbx_json_set_int(build, "started_ms", sbx_wall_clock());
		if (built_store(&b, &x->e) == 0 && launch(job, dir, &x->e) == 0)
			return reply_json(x, MHD_HTTP_ACCEPTED, NULL);
	}
	/* A client tries again after that status. */
	if (x->status != MHD_HTTP_TOO_MANY_REQUESTS) {
		built_finish(&b, build, x->e.msg, NULL);
		built_store(&b, &ignored);
	}
	return -1;
}

/* The status is read before the log, so a finished build's log is whole. */
int
get_build_status(struct exchange *x)
{
	SBX_AUTOBUILT struct built b = NO_BUILT;
	json_object *build, *entries = open_build_log(x, &b, &build);

	if (entries == NULL)
		return -1;

	json_object *status = SBX_OBJECT(SBX_STR("templateID", sbx_json_str(b.record, "id")),
	    SBX_STR("buildID", sbx_json_str(build, "id")), SBX_STR("status", sbx_json_str(build, "status")),
	    { "logEntries", entries }, { "logs", sbx_json_array() });
	if (sbx_json_is(build, "status", "error"))
		sbx_json_set(status, "reason",
		    SBX_OBJECT(SBX_STR("message", sbx_json_str(build, "message")),
			SBX_STR("step", sbx_json_str(build, "step"))));
	return reply_json(x, MHD_HTTP_OK, status);
}
