/* The routes that show, tag and delete a team's templates. */
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "builds.h"
#include "spec/limits.h"
#include "template.h"

enum { MAX_TAGS = 100 };

static int
open_titled(struct exchange *x, const char *text, struct title *title, struct built *b)
{
	if (title_parse(x->team, text != NULL ? text : "", title, &x->e) == 0)
		return built_open(b, x->team, title->alias, &x->e);
	x->e.code = SBX_NOT_FOUND;
	return -1;
}

int
open_named(struct exchange *x, struct built *b)
{
	struct title title;

	if (strchr(x->argument.data, ':') != NULL)
		return sbx_refuse(&x->e, SBX_NOT_FOUND, "template '%.100s' not found: this call takes no tag",
		    x->argument.data);
	return open_titled(x, x->argument.data, &title, b);
}

json_object *
describe_names(const char *team, json_object *record)
{
	json_object *names = sbx_json_array(), *aliases = sbx_json_array();
	const char *alias = sbx_json_str(record, "alias");
	SBX_AUTOBUF struct sbx_buf whole = { 0 };

	if (strchr(alias, '/') == NULL)
		sbx_buf_printf(&whole, "%s/", team);
	sbx_buf_puts(&whole, alias);
	sbx_json_add_word(names, whole.data);
	sbx_json_add_word(aliases, alias);
	return SBX_OBJECT(SBX_STR("templateID", sbx_json_str(record, "id")), SBX_BOOL("public", false),
	    { "names", names }, { "aliases", aliases });
}

static void
set_sizes(json_object *o, json_object *build)
{
	struct sbx_error e;
	SBX_AUTOPUT json_object *spec = sbx_json_parse(config.spec.data, config.spec.len, &e);
	struct sbx_limits limits = sbx_limits_of(spec);

	sbx_json_set_int(o, "cpuCount", sbx_json_int(build, "cpus", (int64_t)(config.most_cpus + 0.999)));
	sbx_json_set_int(o, "memoryMB", sbx_json_int(build, "memory_mib", limits.memory.value / SBX_MIB));
	sbx_json_set_int(o, "diskSizeMB", limits.disk.value / SBX_MIB);
	sbx_json_set_str(o, "envdVersion", ENVD_VERSION);
	sbx_json_set_str(o, "buildID", sbx_json_str(build, "id"));
}

static json_object *
describe_build(json_object *record, json_object *build)
{
	json_object *o = SBX_OBJECT(SBX_STR("status", sbx_json_str(build, "status")),
	    { "tags", built_tags_of(record, build) });
	int64_t created = sbx_json_int(build, "created_ms", 0),
		finished = sbx_json_int(build, "finished_ms", 0);

	set_sizes(o, build);
	set_instant(o, "createdAt", created);
	set_instant(o, "updatedAt", finished != 0 ? finished : sbx_json_int(build, "started_ms", created));
	if (finished != 0)
		set_instant(o, "finishedAt", finished);
	return o;
}

/* It has the fields of each generation of the API. Starts are not counted. */
static json_object *
describe_template(const char *team, json_object *record)
{
	json_object *o = describe_names(team, record), *builds = sbx_json_get(record, "builds");
	json_object *usual = built_tagged(record, DEFAULT_TAG);
	json_object *shown = usual != NULL ? usual :
					     json_object_array_get_idx(builds, sbx_json_length(builds) - 1);

	set_sizes(o, shown);
	set_instant(o, "createdAt", sbx_json_int(record, "created_ms", 0));
	set_instant(o, "updatedAt", sbx_json_int(record, "updated_ms", 0));
	sbx_json_set(o, "createdBy", NULL);
	sbx_json_set(o, "lastSpawnedAt", NULL);
	sbx_json_set_int(o, "spawnCount", 0);
	sbx_json_set_int(o, "buildCount", sbx_json_int(record, "build_count", 0));
	sbx_json_set_bool(o, "isDefault", false);
	sbx_json_set_str(o, "buildStatus", sbx_json_str(shown, "status"));
	if (usual != NULL)
		sbx_json_set(o, "defaultBuild", describe_build(record, usual));
	return o;
}

static int
reply_page(struct exchange *x, json_object *body, const char *next)
{
	reply_json(x, MHD_HTTP_OK, body);
	if (next != NULL)
		MHD_add_response_header(x->response, "X-Next-Token", next);
	return 0;
}

static void
add_id(json_object *record, void *ids)
{
	sbx_list_add(ids, sbx_json_str(record, "name"));
}

/* The older route has no pages. */
static int
list_templates(struct exchange *x)
{
	const char *cursor = sbx_json_str(x->query, "nextToken"), *last = NULL;
	SBX_AUTOPUT json_object *page = sbx_json_array();
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	int64_t limit;

	if (read_page(x, " teamID limit nextToken ", &limit) == -1 ||
	    built_each(x->team, add_id, &ids, &x->e) == -1)
		return -1;
	sbx_list_sort(&ids);
	for (size_t i = 0; i < ids.len; i++) {
		const char *id = ids.items[i];
		SBX_AUTOBUILT struct built b = NO_BUILT;

		if (cursor != NULL && strcmp(id, cursor) <= 0)
			continue;
		if ((int64_t)sbx_json_length(page) == limit && strstr(x->route, "/v2/") != NULL)
			return reply_page(x, json_object_get(page), last);
		if (built_open(&b, x->team, last = id, &x->e) == 0)
			sbx_json_append(page, describe_template(x->team, b.record));
		else if (x->e.code != SBX_NOT_FOUND)
			return -1;
	}
	return reply_page(x, json_object_get(page), NULL);
}

/* Whether a filter, whose words have commas between them, is absent or has one of these. */
static bool
passes(const char *filter, json_object *words)
{
	for (size_t i = 0; filter != NULL && i < sbx_json_length(words); i++) {
		SBX_AUTOBUF struct sbx_buf all = { 0 }, one = { 0 };

		sbx_buf_printf(&all, ",%s,", filter);
		sbx_buf_printf(&one, ",%s,", sbx_json_as_str(json_object_array_get_idx(words, i)));
		if (strcasestr(all.data, one.data) != NULL)
			return true;
	}
	return filter == NULL;
}

/* The newest comes first. Stores the token of the next page, which is a part of record, or NULL. */
static json_object *
page_of_builds(struct exchange *x, json_object *record, const char **next)
{
	json_object *builds = sbx_json_get(record, "builds");
	const char *cursor = sbx_json_str(x->query, "nextToken");
	int64_t limit;

	*next = NULL;
	if (read_page(x, " limit nextToken statuses tags ", &limit) == -1)
		return NULL;

	json_object *page = sbx_json_array();
	for (size_t i = sbx_json_length(builds); i-- > 0 && *next == NULL;) {
		json_object *build = json_object_array_get_idx(builds, i);
		SBX_AUTOPUT json_object *shown = describe_build(record, build), *status = sbx_json_array();

		if (cursor != NULL && !sbx_json_is(build, "id", cursor))
			continue;
		cursor = NULL;
		sbx_json_add_word(status, sbx_json_str(build, "status"));
		if (!passes(sbx_json_str(x->query, "statuses"), status) ||
		    !passes(sbx_json_str(x->query, "tags"), sbx_json_get(shown, "tags")))
			continue;
		if ((int64_t)sbx_json_length(page) == limit)
			*next = sbx_json_str(build, "id");
		else
			sbx_json_append(page, json_object_get(shown));
	}
	return page;
}

static int
list_builds(struct exchange *x)
{
	SBX_AUTOBUILT struct built b = NO_BUILT;
	const char *next;
	json_object *page = open_named(x, &b) == 0 ? page_of_builds(x, b.record, &next) : NULL;

	return page != NULL ? reply_page(x, page, next) : -1;
}

static int
get_template(struct exchange *x)
{
	SBX_AUTOBUILT struct built b = NO_BUILT;
	const char *next;
	json_object *page = open_named(x, &b) == 0 ? page_of_builds(x, b.record, &next) : NULL;

	if (page == NULL)
		return -1;

	json_object *o = describe_template(x->team, b.record);
	sbx_json_set(o, "builds", page);
	return reply_page(x, o, next);
}

/* One whose builds have all failed does not exist, so that a client which asks first builds it again. */
static int
find_alias(struct exchange *x)
{
	SBX_AUTOBUILT struct built b = NO_BUILT;
	struct template t;
	const char *id = t.shown;

	if (open_named(x, &b) == 0 && sbx_json_first(sbx_json_get(b.record, "tags")) != NULL)
		id = sbx_json_str(b.record, "id");
	else if (template_find(x, x->argument.data, &t) == -1)
		return -1;
	return reply_json(x, MHD_HTTP_OK,
	    SBX_OBJECT(SBX_STR("templateID", id), SBX_BOOL("public", id == t.shown && t.maker == OPERATOR)));
}

static int
delete_template(struct exchange *x)
{
	SBX_AUTOBUILT struct built b = NO_BUILT;
	struct title title;

	if (open_titled(x, x->argument.data, &title, &b) == -1) {
		sbx_closep(&b.lock);
		return x->e.code == SBX_NOT_FOUND ? delete_snapshot(x) : -1;
	}
	if (title.tag[0] != '\0' && strcmp(title.tag, DEFAULT_TAG) != 0)
		return sbx_refuse(&x->e, SBX_INVALID,
		    "a template is deleted with all its tags: leave the tag out, or remove only the tag");
	return built_remove(&b, &x->e) == 0 ? reply_json(x, MHD_HTTP_NO_CONTENT, NULL) : -1;
}

static int
list_tags(struct exchange *x)
{
	SBX_AUTOBUILT struct built b = NO_BUILT;

	if (open_named(x, &b) == -1)
		return -1;

	json_object *tags = sbx_json_array();
	SBX_JSON_EACH(sbx_json_get(b.record, "tags"), it) {
		json_object *o = SBX_OBJECT(SBX_STR("tag", it.key),
		    SBX_STR("buildID", sbx_json_str(it.val, "build")));

		set_instant(o, "createdAt", sbx_json_int(it.val, "ms", 0));
		sbx_json_append(tags, o);
	}
	return reply_json(x, MHD_HTTP_OK, tags);
}

json_object *
read_tags(struct exchange *x, const char *first)
{
	json_object *given = sbx_json_get(x->json, "tags");
	SBX_AUTOLIST struct sbx_list tags = { 0 };
	char tag[TAG_SIZE];

	if (first[0] != '\0')
		sbx_list_add(&tags, first);
	for (size_t i = 0; i < sbx_json_length(given) && tags.len <= MAX_TAGS; i++) {
		if (tag_parse(sbx_json_as_str(json_object_array_get_idx(given, i)), tag, &x->e) == -1)
			return NULL;
		if (!sbx_list_has(&tags, tag))
			sbx_list_add(&tags, tag);
	}
	return sbx_json_words_of(&tags);
}

static void
add_to_set(json_object *set, json_object *words)
{
	for (size_t i = 0; i < sbx_json_length(words); i++)
		sbx_json_set_bool(set, sbx_json_as_str(json_object_array_get_idx(words, i)), true);
}

/* Those that unfinished builds are to get count too. */
int
check_tag_count(json_object *record, json_object *tags, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *all = sbx_json_object();
	json_object *builds = sbx_json_get(record, "builds");

	for (size_t i = 0; i < sbx_json_length(tags); i++)
		if (built_build(record, sbx_json_as_str(json_object_array_get_idx(tags, i))) != NULL)
			return sbx_refuse(e, SBX_INVALID, "a build's id cannot be a tag");
	sbx_json_merge(all, sbx_json_get(record, "tags"));
	for (size_t i = 0; i < sbx_json_length(builds); i++)
		if (sbx_json_get(json_object_array_get_idx(builds, i), "finished_ms") == NULL)
			add_to_set(all, sbx_json_get(json_object_array_get_idx(builds, i), "tags"));

	int before = json_object_object_length(all);
	add_to_set(all, tags);

	int count = json_object_object_length(all);
	if (count > MAX_TAGS && count > before)
		return sbx_refuse(e, SBX_INVALID, "a template can have %d tags", MAX_TAGS);
	return 0;
}

/* Reads a request that has the template under key, and returns its tags. */
static json_object *
open_for_tags(struct exchange *x, const char *key, struct title *title, struct built *b)
{
	if (read_options(x,
		(struct sbx_field[]){ { key, SBX_FIELD_TEXT }, { "tags", SBX_FIELD_TEXTS }, { 0 } }) == -1)
		return NULL;
	if (sbx_json_length(sbx_json_get(x->json, "tags")) == 0) {
		sbx_error_set(&x->e, SBX_INVALID, "\"tags\" is empty");
		return NULL;
	}
	return open_titled(x, sbx_json_str(x->json, key), title, b) == 0 ? read_tags(x, "") : NULL;
}

static int
assign_tags(struct exchange *x)
{
	SBX_AUTOBUILT struct built b = NO_BUILT;
	struct title title;
	SBX_AUTOPUT json_object *tags = open_for_tags(x, "target", &title, &b);

	if (tags == NULL || check_tag_count(b.record, tags, &x->e) == -1)
		return -1;

	json_object *build = built_tagged(b.record, title.tag);
	if (build == NULL)
		return sbx_refuse(&x->e, SBX_NOT_FOUND,
		    "template '%s' has no finished build with the tag '%s'", title.alias,
		    title.tag[0] != '\0' ? title.tag : DEFAULT_TAG);

	SBX_AUTOPUT json_object *answer = SBX_OBJECT({ "tags", json_object_get(tags) },
	    SBX_STR("buildID", sbx_json_str(build, "id")));
	/* This holds even if the clock has been set back. */
	for (size_t i = 0; i < sbx_json_length(tags); i++)
		json_object_object_del(sbx_json_get(b.record, "tags"),
		    sbx_json_as_str(json_object_array_get_idx(tags, i)));
	built_tag(b.record, build, tags, sbx_wall_clock());
	return built_store(&b, &x->e) == 0 ? reply_json(x, MHD_HTTP_CREATED, json_object_get(answer)) : -1;
}

static int
remove_tags(struct exchange *x)
{
	SBX_AUTOBUILT struct built b = NO_BUILT;
	struct title title;
	SBX_AUTOPUT json_object *tags = open_for_tags(x, "name", &title, &b);

	if (tags == NULL)
		return -1;
	for (size_t i = 0; i < sbx_json_length(tags); i++) {
		const char *tag = sbx_json_as_str(json_object_array_get_idx(tags, i));

		if (strcmp(tag, DEFAULT_TAG) == 0)
			return sbx_refuse(&x->e, SBX_INVALID, "the tag '" DEFAULT_TAG "' cannot be removed");
		json_object_object_del(sbx_json_get(b.record, "tags"), tag);
	}
	return built_store(&b, &x->e) == 0 ? reply_json(x, MHD_HTTP_NO_CONTENT, NULL) : -1;
}

/* The first that matches is taken. */
const struct route template_routes[] = {
	{ "POST /v3/templates", request_build, 0 },
	{ "POST /v2/templates/{}/builds/{}", start_build, 0 },
	{ "GET /templates/{}/builds/{}/status", get_build_status, 0 },
	{ "GET /templates/{}/builds/{}/logs", get_build_logs, 0 },
	{ "GET /templates/{}/files/{}", offer_upload, 0 },
	{ "PUT " UPLOAD_PATH "{}/{}", take_upload, AT_ONCE | KEYLESS },
	{ "GET /templates/aliases/{}", find_alias, 0 },
	{ "POST /templates/tags", assign_tags, 0 },
	{ "DELETE /templates/tags", remove_tags, 0 },
	{ "GET /templates/{}/tags", list_tags, 0 },
	{ "GET /templates/{}/builds", list_builds, 0 },
	{ "GET /templates", list_templates, 0 },
	{ "GET /v2/templates", list_templates, 0 },
	{ "GET /templates/{}", get_template, 0 },
	{ "GET /v2/templates/{}", get_template, 0 },
	{ "DELETE /templates/{}", delete_template, 0 },
	{ NULL, NULL, 0 },
};
