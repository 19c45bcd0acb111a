#include "built.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "client/call.h"
#include "state/home.h"
#include "token/token.h"

#define KIND "templates"

enum { MAX_TEMPLATES = 1000, UNTAGGED_KEPT = 10, GRACE_MS = 600000 };

/* Copies text in lower case, if it is a word that fits. */
static bool
copy_word(char *out, size_t size, const char *text, size_t len)
{
	if (len == 0 || len >= size || text[0] == '.')
		return false;
	for (size_t i = 0; i < len; i++) {
		if (!isalnum((unsigned char)text[i]) && strchr("._-", text[i]) == NULL)
			return false;
		out[i] = (char)tolower((unsigned char)text[i]);
	}
	out[len] = '\0';
	return true;
}

int
tag_parse(const char *text, char tag[TAG_SIZE], struct sbx_error *e)
{
	if (copy_word(tag, TAG_SIZE, text, strlen(text)))
		return 0;
	return sbx_refuse(e, SBX_INVALID,
	    "Invalid tag \"%.100s\": a tag has up to %d letters, digits, '.', '_' and '-'", text,
	    TAG_SIZE - 1);
}

int
title_parse(const char *team, const char *text, struct title *t, struct sbx_error *e)
{
	const char *end = strchrnul(text, ':'), *slash = memchr(text, '/', (size_t)(end - text));
	const char *word = slash != NULL ? slash + 1 : text;
	bool good = slash == NULL || copy_word(t->alias, SBX_NAME_SIZE, text, (size_t)(slash - text));
	size_t at = 0;

	if (good && slash != NULL && strcasecmp(t->alias, team) != 0) {
		at = strlen(t->alias);
		t->alias[at++] = '/';
	}
	if (!good || !copy_word(t->alias + at, ALIAS_SIZE - at, word, (size_t)(end - word)))
		return sbx_refuse(e, SBX_INVALID,
		    "\"%.100s\" is not [TEAM/]NAME[:TAG], with up to %d letters, digits, '.', '_' and '-'",
		    text, ALIAS_SIZE - 1);
	t->tag[0] = '\0';
	return *end == ':' ? tag_parse(end + 1, t->tag, e) : 0;
}

/* An id follows from the alias, so that either leads to the record at once. */
static void
id_of(const char *team, const char *alias, char id[SBX_HASH_SIZE])
{
	SBX_AUTOBUF struct sbx_buf whole = { 0 };

	sbx_buf_printf(&whole, "%s\n%s", team, alias);
	sbx_token_hash(whole.data, id);
	id[SBX_ID_LENGTH] = '\0';
}

/* Every create comes by here, and must not need room on the disk for that. */
json_object *
built_peek(const char *team, const char *alias, struct sbx_error *e)
{
	char id[SBX_HASH_SIZE], path[2 * SBX_NAME_SIZE];
	json_object *record = NULL;

	snprintf(path, sizeof(path), "teams/%s/" KIND, team);
	id_of(team, alias, id);
	e->code = SBX_NOT_FOUND;
	if (!sbx_home_lacks(path) &&
	    (record = sbx_catalog_get((struct sbx_catalog){ team, KIND }, id, e)) == NULL &&
	    e->code == SBX_NOT_FOUND && sbx_is_id(alias))
		record = sbx_catalog_get((struct sbx_catalog){ team, KIND }, alias, e);
	if (record == NULL && e->code == SBX_NOT_FOUND)
		sbx_error_set(e, SBX_NOT_FOUND, "template '%s' not found among those that the team has built",
		    alias);
	return record;
}

int
built_each(const char *team, sbx_catalog_visitor *visit, void *arg, struct sbx_error *e)
{
	return sbx_catalog_each((struct sbx_catalog){ team, KIND }, visit, arg, e);
}

json_object *
built_build(json_object *record, const char *id)
{
	json_object *builds = sbx_json_get(record, "builds");

	for (size_t i = 0; id != NULL && i < sbx_json_length(builds); i++)
		if (sbx_json_is(json_object_array_get_idx(builds, i), "id", id))
			return json_object_array_get_idx(builds, i);
	return NULL;
}

json_object *
built_tagged(json_object *record, const char *tag)
{
	json_object *named = sbx_json_get(sbx_json_get(record, "tags"), tag[0] != '\0' ? tag : DEFAULT_TAG);
	json_object *build = built_build(record, named != NULL ? sbx_json_str(named, "build") : tag);

	return sbx_json_is(build, "status", "ready") ? build : NULL;
}

json_object *
built_tags_of(json_object *record, json_object *build)
{
	json_object *tags = sbx_json_array();

	SBX_JSON_EACH(sbx_json_get(record, "tags"), it)
		if (sbx_json_is(it.val, "build", sbx_json_str(build, "id")))
			sbx_json_add_word(tags, it.key);
	return tags;
}

void
built_tag(json_object *record, json_object *build, json_object *tags, int64_t ms)
{
	json_object *all = sbx_json_get(record, "tags");

	for (size_t i = 0; i < sbx_json_length(tags); i++) {
		const char *tag = sbx_json_as_str(json_object_array_get_idx(tags, i));

		if (sbx_json_int(sbx_json_get(all, tag), "ms", 0) <= ms)
			sbx_json_set(all, tag,
			    SBX_OBJECT(SBX_STR("build", sbx_json_str(build, "id")), SBX_INT("ms", ms)));
	}
}

int
team_directory(const char *team, const char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int teams = sbx_home_open("teams", e);
	SBX_AUTOCLOSE int own = teams != -1 ? sbx_private_dir(teams, team, 0, e) : -1;

	return own != -1 ? sbx_private_dir(own, name, 0, e) : -1;
}

int
build_directory(const char *team, json_object *build, bool make, struct sbx_error *e)
{
	SBX_AUTOCLOSE int builds = team_directory(team, "builds", e);
	const char *id = sbx_json_str(build, "id");

	if (builds == -1 || make)
		return builds != -1 ? sbx_private_dir(builds, id, 0, e) : -1;

	int dir = openat(builds, id, SBX_O_DIR);
	return dir != -1 ? dir : sbx_fail(e, errno, "open the build's directory");
}

void
built_finish(struct built *b, json_object *build, const char *message, const char *step)
{
	struct sbx_error ignored;
	SBX_AUTOCLOSE int dir = build_directory(b->team, build, false, &ignored);

	if (dir != -1)
		sbx_remove_tree(dir, BUILD_INPUTS, 0, &ignored);
	sbx_json_set_str(build, "status", message == NULL ? "ready" : "error");
	sbx_json_set_str(build, "message", message);
	sbx_json_set_str(build, "step", step);
	sbx_json_set_int(build, "finished_ms", sbx_wall_clock());
	/* Of two builds at once, the one that was asked for later gets the tag. */
	if (message == NULL)
		built_tag(b->record, build, sbx_json_get(build, "tags"),
		    sbx_json_int(build, "created_ms", 0));
	else if (sbx_json_get(build, "started_ms") != NULL)
		sbx_list_add(&b->dropped, sbx_json_str(build, "image"));
}

/* Returns why a build that has not finished never will, or NULL. */
static const char *
cause_of_death(const struct built *b, json_object *build)
{
	int64_t age = sbx_wall_clock() -
	    sbx_json_int(build, "started_ms", sbx_json_int(build, "created_ms", 0));
	struct sbx_error e;

	if (sbx_json_is(build, "status", "waiting") && age > BUILD_MS)
		return "the build was not started within 2 hours";
	if (!sbx_json_is(build, "status", "building"))
		return NULL;

	SBX_AUTOCLOSE int dir = build_directory(b->team, build, false, &e);
	if (dir == -1 ? e.errnum != ENOENT : flock(dir, LOCK_SH | LOCK_NB) == -1)
		return NULL;
	return age >= BUILD_MS ?
	    "the build has not finished within 2 hours" :
	    "the build was interrupted, as its process on the server has ended: build it again";
}

int
built_open(struct built *b, const char *team, const char *alias, struct sbx_error *e)
{
	bool changed = false;

	b->team = team;
	if ((b->lock = sbx_catalog_lock((struct sbx_catalog){ team, KIND }, e)) == -1 ||
	    (b->record = built_peek(team, alias, e)) == NULL)
		return -1;

	json_object *builds = sbx_json_get(b->record, "builds");
	for (size_t i = 0; i < sbx_json_length(builds); i++) {
		const char *cause = cause_of_death(b, json_object_array_get_idx(builds, i));

		if (cause != NULL)
			built_finish(b, json_object_array_get_idx(builds, i), cause, NULL);
		changed |= cause != NULL;
	}
	/* The answer is the same if that cannot be stored, as on a full disk. */
	if (changed)
		built_store(b, e);
	return 0;
}

int
built_begin(struct built *b, const char *alias, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list others = { 0 };
	char id[SBX_HASH_SIZE];

	if (sbx_list_dir(b->lock, ".", &others, e) == -1)
		return -1;
	if (others.len >= MAX_TEMPLATES)
		return sbx_refuse(e, SBX_INVALID, "a team can have %d templates: delete some", MAX_TEMPLATES);
	id_of(b->team, alias, id);
	b->record = SBX_OBJECT(SBX_STR("id", id), SBX_STR("alias", alias),
	    SBX_INT("created_ms", sbx_wall_clock()), { "builds", sbx_json_array() },
	    { "tags", sbx_json_object() });
	return 0;
}

/* A build that runs ends itself once its directory has gone. */
static void
discard(struct built *b, json_object *build)
{
	struct sbx_error ignored;
	SBX_AUTOCLOSE int builds = team_directory(b->team, "builds", &ignored);

	if (builds != -1)
		sbx_remove_tree(builds, sbx_json_str(build, "id"), 0, &ignored);
	if (sbx_json_is(build, "status", "ready"))
		sbx_list_add(&b->dropped, sbx_json_str(build, "image"));
}

/* A client may still be about to ask how a recent one has ended. */
int
built_store(struct built *b, struct sbx_error *e)
{
	json_object *builds = sbx_json_get(b->record, "builds");
	SBX_AUTOPUT json_object *old = sbx_json_array();
	int64_t now = sbx_wall_clock();

	for (size_t i = sbx_json_length(builds), untagged = 0; i-- > 0;) {
		json_object *build = json_object_array_get_idx(builds, i);
		SBX_AUTOPUT json_object *tags = built_tags_of(b->record, build);

		if (sbx_json_length(tags) == 0 && ++untagged > UNTAGGED_KEPT &&
		    now - sbx_json_int(build, "finished_ms", now) > GRACE_MS) {
			sbx_json_append(old, json_object_get(build));
			json_object_array_del_idx(builds, i, 1);
		}
	}
	sbx_json_set_int(b->record, "updated_ms", now);
	if (sbx_catalog_put((struct sbx_catalog){ b->team, KIND }, sbx_json_str(b->record, "id"), b->record,
		true, e) == -1)
		return -1;
	for (size_t i = 0; i < sbx_json_length(old); i++)
		discard(b, json_object_array_get_idx(old, i));
	return 0;
}

int
built_remove(struct built *b, struct sbx_error *e)
{
	json_object *builds = sbx_json_get(b->record, "builds");

	if (sbx_catalog_remove((struct sbx_catalog){ b->team, KIND }, sbx_json_str(b->record, "id"), e) == -1)
		return -1;
	for (size_t i = 0; i < sbx_json_length(builds); i++)
		discard(b, json_object_array_get_idx(builds, i));
	return 0;
}

/* Removing layers takes a process that has no threads. */
void
built_close(struct built *b)
{
	sbx_closep(&b->lock);
	sbx_json_putp(&b->record);
	for (size_t i = 0; i < b->dropped.len; i++) {
		char *argv[] = { "sbx-serve", DROP_OPTION, b->dropped.items[i], NULL };
		struct sbx_error e;
		SBX_AUTOPUT json_object *done = sbx_call_with(argv, NULL, &e);

		if (done == NULL)
			sbx_warn("remove the image %s: %s", b->dropped.items[i], e.msg);
	}
	sbx_list_free(&b->dropped);
}
