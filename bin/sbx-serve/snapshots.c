/*
 * Snapshots, which are those of fc-snap. The first team's have their plain names in the store, where it also
 * sees those of the tools. Any other has an entry in its team's catalog, with its name in the store.
 */
#include <bsd/string.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "admission.h"
#include "base/io.h"
#include "base/text.h"
#include "client/call.h"
#include "image/steps.h"
#include "snapshot/snapshot.h"
#include "state/home.h"
#include "template.h"

#define KIND "snapshots"

/* A snapshot's id: its name without the team's own in front, and without the tag that means no other. */
struct id {
	char text[SBX_CATALOG_MAX_NAME + 1];
	bool plain;
};

static bool
is_first(const char *team)
{
	return strcmp(team, SBX_FIRST_TEAM) == 0;
}

static int
read_id(const char *team, const char *given, struct id *id, struct sbx_error *e)
{
	const char *rest = sbx_after(given, team);
	struct title checked;
	char *tag;

	if (title_parse(team, given, &checked, e) == -1)
		return -1;
	strlcpy(id->text, rest != NULL && rest[0] == '/' ? rest + 1 : given, sizeof(id->text));
	if ((tag = strchr(id->text, ':')) != NULL && strcmp(tag + 1, DEFAULT_TAG) == 0)
		*tag = '\0';
	if (sbx_catalog_is_store_name(id->text) || sbx_image_is_step(id->text))
		return sbx_refuse(e, SBX_INVALID, "names such as %s are sbx's own", id->text);
	id->plain = is_first(team) && sbx_name_check(id->text, e) == 0;
	return 0;
}

static bool
has_catalog(const char *team)
{
	char path[2 * SBX_NAME_SIZE];

	snprintf(path, sizeof(path), "teams/%s/" KIND, team);
	return !sbx_home_lacks(path);
}

/* Stores the name that it has in the store, or would have, or "" if it has no entry. */
static int
locate(const char *team, const struct id *id, char name[SBX_NAME_SIZE], struct sbx_error *e)
{
	strlcpy(name, id->plain ? id->text : "", SBX_NAME_SIZE);
	if (id->plain || !has_catalog(team))
		return 0;

	SBX_AUTOPUT json_object *entry = sbx_catalog_get((struct sbx_catalog){ team, KIND }, id->text, e);
	if (sbx_json_str(entry, "store") != NULL)
		strlcpy(name, sbx_json_str(entry, "store"), SBX_NAME_SIZE);
	return entry != NULL || e->code == SBX_NOT_FOUND ? 0 : -1;
}

int
snapshot_find(const char *team, const char *given, char name[SBX_NAME_SIZE], struct sbx_error *e)
{
	char version[SBX_NAME_SIZE] = "";
	struct id id;

	name[0] = '\0';
	if (read_id(team, given, &id, e) == -1)
		return 0;
	if (locate(team, &id, name, e) == -1 ||
	    (name[0] != '\0' && sbx_snapshot_resolve(name, version, e) == -1))
		return -1;
	if (version[0] == '\0')
		name[0] = '\0';
	return 0;
}

static json_object *
describe(const char *id)
{
	json_object *names = sbx_json_array();

	sbx_json_add_word(names, id);
	return SBX_OBJECT(SBX_STR("snapshotID", id), { "names", names });
}

/* A snapshot must not hide an image, be hidden by a pool, or change what the operator has named. */
static int
choose_id(struct exchange *x, struct id *id)
{
	const char *given = sbx_json_str(x->json, "name");
	char random[SBX_NAME_SIZE];
	struct title title;
	struct template t;

	if (given == NULL || given[0] == '\0') {
		sbx_random_name(stpcpy(random, "snap-"), SBX_ID_LENGTH);
		given = random;
	}
	if (read_id(x->team, given, id, &x->e) == -1)
		return -1;

	SBX_AUTOPUT json_object *built = title_parse(x->team, id->text, &title, &x->e) == 0 ?
	    built_peek(x->team, title.alias, &x->e) :
	    NULL;
	if (built != NULL || (template_find(x, id->text, &t) == 0 && t.maker != TEAM_SNAPSHOT))
		return sbx_refuse(&x->e, SBX_EXISTS, "the name %s is taken by another kind of template",
		    id->text);
	return 0;
}

/* The entry comes first, so that no snapshot is ever without one. One without a snapshot counts as none. */
static int
provide_name(const char *team, const struct id *id, char name[SBX_NAME_SIZE], struct sbx_error *e)
{
	struct sbx_catalog catalog = { team, KIND };

	if (locate(team, id, name, e) == -1 || name[0] != '\0')
		return name[0] != '\0' ? 0 : -1;
	sbx_catalog_new_store_name(name);

	SBX_AUTOPUT json_object *entry = SBX_OBJECT(SBX_STR("store", name));
	if (sbx_catalog_put(catalog, id->text, entry, false, e) == 0)
		return 0;
	return e->code == SBX_EXISTS ? locate(team, id, name, e) : -1;
}

/* Saves share it, and a removal has it alone, so that it takes no entry from a save that is under way. */
static int
lock_saves(const char *team, const struct id *id, int operation, int *lock, struct sbx_error *e)
{
	if (id->plain)
		return 0;
	return (*lock = team_directory(team, KIND, e)) != -1 ? sbx_lock(*lock, operation, e) : -1;
}

static int
run_fc_snap(struct exchange *x, char *const argv[])
{
	SBX_AUTOPUT json_object *record = sbx_call_with(argv, NULL, &x->e);

	return record != NULL ? 0 : -1;
}

/* No call could remove the entry of a first save that has failed. Another save may have filled it since. */
static void
forget_unsaved(const char *team, const struct id *id, int lock)
{
	char name[SBX_NAME_SIZE];
	struct sbx_error ignored;

	if (!id->plain && sbx_lock(lock, LOCK_EX, &ignored) == 0 &&
	    snapshot_find(team, id->text, name, &ignored) == 0 && name[0] == '\0')
		sbx_catalog_remove((struct sbx_catalog){ team, KIND }, id->text, &ignored);
}

int
save_snapshot(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "name", SBX_FIELD_TEXT }, { "memory", SBX_FIELD_BOOL },
		{ 0 } };
	SBX_AUTOCLOSE int lock = -1;
	char name[SBX_NAME_SIZE];
	struct id id;

	if (read_options(x, fields) == -1 || choose_id(x, &id) == -1)
		return -1;

	bool has_memory = sbx_json_get(x->record, "kernel") != NULL;
	if (sbx_json_get(x->json, "memory") != NULL && sbx_json_bool(x->json, "memory") != has_memory)
		return sbx_refuse(&x->e, SBX_UNSUPPORTED, "on %s a snapshot holds %s",
		    sbx_json_str(x->record, "provider"), has_memory ? "memory too" : "only files");

	/* Its size is not known yet, but it holds no more than the sandbox can. */
	struct footprint most = footprint_of(x->record, true);
	AUTOCLAIM struct claim claim = { 0 };
	if (claim_disk(&claim, x->team, most.of[SBX_DISK] + (has_memory ? most.of[SBX_MEMORY] : 0), &x->e) ==
		-1 ||
	    lock_saves(x->team, &id, LOCK_SH, &lock, &x->e) == -1 ||
	    provide_name(x->team, &id, name, &x->e) == -1)
		return -1;
	if (run_fc_snap(x, (char *[]){ "fc-snap", "save", "-s", x->id, name, NULL }) == 0)
		return reply_json(x, MHD_HTTP_CREATED, describe(id.text));
	claim_release(&claim);
	forget_unsaved(x->team, &id, lock);
	return -1;
}

static int
list_ids(const char *team, struct sbx_list *ids, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *entries = has_catalog(team) ?
	    sbx_catalog_list((struct sbx_catalog){ team, KIND }, e) :
	    sbx_json_array();

	if (entries == NULL || (is_first(team) && sbx_snapshot_names(ids, e) == -1))
		return -1;
	for (size_t i = 0; i < sbx_json_length(entries); i++)
		sbx_list_add(ids, sbx_json_str(json_object_array_get_idx(entries, i), "name"));
	sbx_list_sort(ids);
	return 0;
}

static bool
is_wanted(const struct exchange *x, const char *id)
{
	const char *parent = sbx_json_str(x->query, "sandboxID"), *wanted = sbx_json_str(x->query, "name");
	const char *cursor = sbx_json_str(x->query, "nextToken");
	char name[SBX_NAME_SIZE];
	struct sbx_error e;
	struct id bare;

	if ((cursor != NULL && strcmp(id, cursor) <= 0) ||
	    (wanted != NULL && (read_id(x->team, wanted, &bare, &e) == -1 || strcmp(bare.text, id) != 0)) ||
	    snapshot_find(x->team, id, name, &e) == -1 || name[0] == '\0')
		return false;

	SBX_AUTOPUT json_object *snapshot = sbx_snapshot_describe(name, &e);
	return snapshot != NULL && (parent == NULL || sbx_json_is(snapshot, "parent", parent));
}

int
list_snapshots(struct exchange *x)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	const char *last = NULL;
	bool more = false;
	int64_t limit;

	if (read_page(x, " sandboxID name limit nextToken ", &limit) == -1 ||
	    list_ids(x->team, &ids, &x->e) == -1)
		return -1;

	json_object *page = sbx_json_array();
	for (size_t i = 0; i < ids.len && !more; i++)
		if (is_wanted(x, ids.items[i]) && !(more = (int64_t)sbx_json_length(page) == limit))
			sbx_json_append(page, describe(last = ids.items[i]));
	reply_json(x, MHD_HTTP_OK, page);
	if (more)
		MHD_add_response_header(x->response, "X-Next-Token", last);
	return 0;
}

int
delete_snapshot(struct exchange *x)
{
	SBX_AUTOCLOSE int lock = -1;
	struct template t;
	struct id id;

	if (template_find(x, x->argument.data, &t) == -1)
		return -1;
	if (t.maker != TEAM_SNAPSHOT)
		return sbx_refuse(&x->e, SBX_UNSUPPORTED,
		    "%.100s is not the team's own, and only snapshots and built templates can be deleted here",
		    x->argument.data);
	if (read_id(x->team, x->argument.data, &id, &x->e) == -1 ||
	    lock_saves(x->team, &id, LOCK_EX, &lock, &x->e) == -1)
		return -1;
	if (run_fc_snap(x, (char *[]){ "fc-snap", "remove", t.name, NULL }) == -1) {
		x->e.code = x->e.code == SBX_DENIED ? SBX_EXISTS : x->e.code;
		return -1;
	}
	if (!id.plain)
		sbx_catalog_remove((struct sbx_catalog){ x->team, KIND }, id.text, &x->e);
	return reply_json(x, MHD_HTTP_NO_CONTENT, NULL);
}
