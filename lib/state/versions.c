#include "state/versions.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/remove.h"
#include "base/text.h"
#include "jail/idmap.h"
#include "state/home.h"
#include "json/check.h"

const struct sbx_versions sbx_images = { "images", SBX_IMAGE_FILE },
			  sbx_snapshots = { "snapshots", SBX_SNAPSHOT_FILE };

static const struct sbx_versions *const kinds[] = { &sbx_snapshots, &sbx_images };

void
sbx_versions_path(const struct sbx_versions *v, const char *id, char path[SBX_VERSION_PATH_SIZE])
{
	snprintf(path, SBX_VERSION_PATH_SIZE, "%s/" SBX_VERSIONS "/%.20s", v->kind, id);
}

const struct sbx_versions *
sbx_versions_of(const char *path, const char **id)
{
	for (size_t i = 0; i < SBX_COUNT(kinds) && path != NULL; i++) {
		const char *rest = sbx_after(path, kinds[i]->kind);

		if (rest == NULL || (rest = sbx_after(rest, "/" SBX_VERSIONS "/")) == NULL ||
		    !sbx_is_id(rest))
			continue;
		if (id != NULL)
			*id = rest;
		return kinds[i];
	}
	return NULL;
}

void
sbx_versions_set_format(json_object *record)
{
	sbx_json_set_int(record, "format",
	    sbx_json_get(record, SBX_BELOW) != NULL ? SBX_LAYERED_FORMAT : SBX_FORMAT);
}

static bool
leads_to_shelter(int names, const char *name)
{
	char target[sizeof(SBX_SHELTER) + 1] = "";

	return readlinkat(names, name, target, sizeof(target) - 1) > 0 && strcmp(target, SBX_SHELTER) == 0;
}

/* An exchange with a link to itself leaves no moment without a store. Where that fails, it stays put. */
static void
move_to_shelter(int names, int store)
{
	if (flock(store, LOCK_EX) == -1)
		return;
	if ((symlinkat(SBX_SHELTER, names, SBX_SHELTER) == 0 || leads_to_shelter(names, SBX_SHELTER)) &&
	    renameat2(names, SBX_VERSIONS, names, SBX_SHELTER, RENAME_EXCHANGE) == -1)
		unlinkat(names, SBX_SHELTER, 0);
	flock(store, LOCK_UN);
}

/*
 * Release 0.1.0 removes any version that has no name, as a layer has not, and its keepers outlast an upgrade.
 * But it leaves a store alone that is a link.
 */
int
sbx_versions_open(const struct sbx_versions *v, struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_home_open(v->kind, e);

	if (names == -1)
		return -1;
	if (!leads_to_shelter(names, SBX_VERSIONS)) {
		SBX_AUTOCLOSE int store = sbx_private_dir(names, SBX_VERSIONS, O_NOFOLLOW, e);

		if (store != -1)
			move_to_shelter(names, store);
		if (!leads_to_shelter(names, SBX_VERSIONS))
			return sbx_take_fd(&store);
	}
	return sbx_private_dir(names, SBX_SHELTER, O_NOFOLLOW, e);
}

int
sbx_versions_resolve(const struct sbx_versions *v, const char *name, char id[SBX_NAME_SIZE],
    struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_home_open(v->kind, e);
	char target[SBX_NAME_SIZE];

	id[0] = '\0';
	if (names == -1 || sbx_stored_link(names, name, target, sizeof(target), e) == -1)
		return -1;

	const char *found = sbx_after(target, SBX_VERSIONS "/");
	if (found != NULL && sbx_is_id(found))
		memcpy(id, found, SBX_ID_LENGTH + 1);
	return 0;
}

static const char *
layer_of(json_object *record, size_t i)
{
	return sbx_json_as_str(json_object_array_get_idx(sbx_json_get(record, SBX_BELOW), i));
}

/* A collector may have missed the new record. This waits until it is done, and it has then seen the old one.
 */
int
sbx_versions_settle(json_object *record, struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);

	for (size_t i = 0; home != -1 && i < sbx_json_length(sbx_json_get(record, SBX_BELOW)); i++) {
		SBX_AUTOCLOSE int dir = openat(home, layer_of(record, i), SBX_O_DIR);

		if (dir == -1)
			return sbx_fail(e, errno, "open %s", layer_of(record, i));
		if (sbx_lock(dir, LOCK_SH, e) == -1)
			return -1;
	}
	return home == -1 ? -1 : 0;
}

/*
 * These add a key to kept for each id that they find. A directory that is not there keeps nothing. Nor does
 * what has a key in gone, which may be NULL: the path of a name or a sandbox, or the id of a version.
 */
static int
list_if_there(int dir, const char *path, struct sbx_list *names, struct sbx_error *e)
{
	return sbx_list_dir(dir, path, names, e) == 0 || e->errnum == ENOENT || e->errnum == ENOTDIR ? 0 : -1;
}

static void
keep_ids(char *path, json_object *kept)
{
	for (char *part; (part = strsep(&path, "/")) != NULL;)
		if (sbx_is_id(part))
			sbx_json_set_bool(kept, part, true);
}

/* Also a link that we did not write counts. A built-in image is a directory of links. */
static int
find_named(int home, const char *dir, bool descend, json_object *gone, json_object *kept, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	char target[PATH_MAX];

	if (list_if_there(home, dir, &names, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++) {
		SBX_AUTOBUF struct sbx_buf path = { 0 };

		sbx_buf_printf(&path, "%s/%s", dir, names.items[i]);
		if (names.items[i][0] == '.' || sbx_json_bool(gone, path.data))
			continue;
		if (sbx_stored_link(home, path.data, target, sizeof(target), e) == -1 ||
		    (target[0] == '\0' && descend && find_named(home, path.data, false, gone, kept, e) == -1))
			return -1;
		keep_ids(target, kept);
	}
	return 0;
}

/*
 * Reads a record, whatever its format. One that is lost for good keeps nothing. Where only one id is sought,
 * a record that cannot spell it is not parsed.
 */
static int
read_below(int home, const char *dir, const char *file, const char *sought, json_object *kept,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 }, text = { 0 };

	sbx_buf_printf(&path, "%s/%s", dir, file);
	if (sbx_read_file(home, path.data, SBX_JSON_MAX_BYTES, &text, e) == -1)
		return sbx_stored_is_lost(e) || e->errnum == ENOTDIR ? 0 : -1;
	if (sought != NULL && text.len > 0 && strstr(text.data, sought) == NULL &&
	    strstr(text.data, "\\u") == NULL)
		return 0;

	SBX_AUTOPUT json_object *record = sbx_json_parse(text.data, text.len, e);
	for (size_t i = 0; i < sbx_json_length(sbx_json_get(record, SBX_BELOW)); i++) {
		const char *id;

		if (sbx_versions_of(layer_of(record, i), &id) != NULL)
			sbx_json_set_bool(kept, id, true);
	}
	return 0;
}

/* Does that for each directory in dir. */
static int
find_below(int home, const char *dir, const char *file, json_object *gone, const char *sought,
    json_object *kept, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };

	if (list_if_there(home, dir, &ids, e) == -1)
		return -1;
	for (size_t i = 0; i < ids.len; i++) {
		SBX_AUTOBUF struct sbx_buf path = { 0 };

		sbx_buf_printf(&path, "%s/%s", dir, ids.items[i]);
		if (sbx_is_id(ids.items[i]) && !sbx_json_bool(gone, ids.items[i]) &&
		    read_below(home, path.data, file, sought, kept, e) == -1)
			return -1;
	}
	return 0;
}

static int
find_layers(int home, json_object *gone, const char *sought, json_object *kept, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list sandboxes = { 0 };
	char path[PATH_MAX];

	for (size_t i = 0; i < SBX_COUNT(kinds); i++) {
		sbx_versions_path(kinds[i], "", path);
		if (find_below(home, path, kinds[i]->record, gone, sought, kept, e) == -1)
			return -1;
	}
	if (list_if_there(home, "sandboxes", &sandboxes, e) == -1)
		return -1;
	for (size_t i = 0; i < sandboxes.len; i++) {
		snprintf(path, sizeof(path), "sandboxes/%s", sandboxes.items[i]);
		if (sbx_json_bool(gone, path))
			continue;
		snprintf(path, sizeof(path), "sandboxes/%s/" SBX_SAVED_DIR, sandboxes.items[i]);
		if (read_below(home, path, SBX_SNAPSHOT_FILE, sought, kept, e) == -1 ||
		    find_below(home, path, SBX_SNAPSHOT_FILE, gone, sought, kept, e) == -1)
			return -1;
	}
	return 0;
}

/* Returns 1 if a name keeps it, or with layers also if a record does. */
static int
is_kept(int home, const struct sbx_versions *v, const char *id, bool layers, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *kept = sbx_json_object();

	if (find_named(home, v->kind, true, NULL, kept, e) == -1 ||
	    (layers && find_layers(home, NULL, id, kept, e) == -1))
		return -1;
	return sbx_json_bool(kept, id);
}

/* Returns 1 with *dir locked, or 0 if it has a user or is gone. The caller has the turn. */
static int
lock_unused(int home, const char *path, int *dir, struct sbx_error *e)
{
	if ((*dir = openat(home, path, SBX_O_DIR | O_NOFOLLOW)) != -1 && flock(*dir, LOCK_EX | LOCK_NB) == 0)
		return 1;
	return errno == ENOENT || errno == ENOTDIR || errno == EWOULDBLOCK ?
	    0 :
	    sbx_fail(e, errno, "lock %s", path);
}

/* Returns 1 with its record unless that is lost, or 0 for a newer release's, which may have other keepers. */
static int
load_own(int dir, const char *path, json_object **record, struct sbx_error *e)
{
	const char *id;
	const struct sbx_versions *v = sbx_versions_of(path, &id);

	if ((*record = sbx_stored_load(dir, v->record, id, e)) != NULL || sbx_stored_is_lost(e))
		return 1;
	return e->errnum == 0 ? 0 : -1;
}

/*
 * Returns 1 with its record, if it had one, once it is gone. Only a holder of the lock can give it a name, so
 * once we have the lock, the names tell the truth. A named one is not even locked, as it would seem to be in
 * use. Collectors judge in turn, or each of two could leave a layer to the other.
 */
static int
collect_one(int home, const char *path, bool asked, json_object **record, struct sbx_error *e)
{
	const char *id;
	const struct sbx_versions *v = sbx_versions_of(path, &id);
	int kept = v != NULL ? is_kept(home, v, id, false, e) : 1;

	if (kept != 0)
		return kept == 1 ? 0 : -1;

	/* On a full disk there may be no such directory, and room is then made out of turn. */
	SBX_AUTOCLOSE int turn = sbx_home_lock("images", e);
	SBX_AUTOCLOSE int dir = -1;
	int unused = lock_unused(home, path, &dir, e);
	if (unused != 1)
		return unused;
	if ((kept = is_kept(home, v, id, true, e)) != 0)
		return kept == 1 ? sbx_remove_tree(dir, SBX_MERGED_DIR, 0, e) : -1;

	int own = load_own(dir, path, record, e);
	if (own != 1 && !asked)
		return own;
	unlinkat(dir, v->record, 0);
	sbx_closep(&turn);

	SBX_AUTOCLOSE int store = sbx_versions_open(v, e);
	return store != -1 && sbx_idmap_remove(store, id, -1, 0, e) == 0 ? 1 : -1;
}

/* Whatever keeps one layer keeps those below it too. */
int
sbx_versions_collect(const struct sbx_versions *v, const char *id, bool asked, struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	SBX_AUTOPUT json_object *record = NULL;
	char path[SBX_VERSION_PATH_SIZE];

	sbx_versions_path(v, id, path);

	int gone = home == -1 ? -1 : collect_one(home, path, asked, &record, e);
	for (size_t i = sbx_json_length(sbx_json_get(record, SBX_BELOW)); gone == 1 && i-- > 0;) {
		SBX_AUTOPUT json_object *unused = NULL;

		gone = collect_one(home, layer_of(record, i), false, &unused, e);
	}
	return gone == -1 ? -1 : 0;
}

static int
sweep_kind(int home, const struct sbx_versions *v, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *kept = sbx_json_object();
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	char store[SBX_VERSION_PATH_SIZE];
	struct sbx_error later;
	int result = 0;

	sbx_versions_path(v, "", store);
	if (list_if_there(home, store, &ids, e) == -1 ||
	    (ids.len > 0 &&
		(find_named(home, v->kind, true, NULL, kept, e) == -1 ||
		    find_layers(home, NULL, NULL, kept, e) == -1)))
		return -1;
	for (size_t i = 0; i < ids.len; i++)
		if (sbx_is_id(ids.items[i]) && !sbx_json_bool(kept, ids.items[i]) &&
		    sbx_versions_collect(v, ids.items[i], false, result == 0 ? e : &later) == -1)
			result = -1;
	return result;
}

int
sbx_versions_sweep(struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	struct sbx_error later;
	int result = home == -1 ? -1 : 0;

	for (size_t i = 0; i < SBX_COUNT(kinds) && home != -1; i++)
		result |= sweep_kind(home, kinds[i], result == 0 ? e : &later);
	return result;
}

/* The turn keeps a collector from taking our glance for a use. */
static bool
is_free(int home, const char *path)
{
	struct sbx_error stays;
	SBX_AUTOCLOSE int turn = sbx_home_lock("images", &stays);
	SBX_AUTOCLOSE int dir = -1;
	SBX_AUTOPUT json_object *record = NULL;

	return lock_unused(home, path, &dir, &stays) == 1 && load_own(dir, path, &record, &stays) == 1;
}

static int
list_versions(int home, const struct sbx_versions *v, struct sbx_list *paths, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	char store[SBX_VERSION_PATH_SIZE];

	sbx_versions_path(v, "", store);
	if (list_if_there(home, store, &ids, e) == -1)
		return -1;
	for (size_t i = 0; i < ids.len; i++)
		if (sbx_is_id(ids.items[i]))
			sbx_list_printf(paths, "%s%s", store, ids.items[i]);
	return 0;
}

int
sbx_versions_foresee(int home, const struct sbx_list *going, struct sbx_list *staying, struct sbx_list *loose,
    struct sbx_error *e)
{
	SBX_AUTOPUT json_object *gone = sbx_json_object(), *kept = sbx_json_object();
	SBX_AUTOLIST struct sbx_list all = { 0 };

	for (size_t i = 0; i < going->len; i++)
		sbx_json_set_bool(gone, going->items[i], true);
	for (size_t i = 0; i < SBX_COUNT(kinds); i++)
		if (list_versions(home, kinds[i], &all, e) == -1 ||
		    find_named(home, kinds[i]->kind, true, gone, kept, e) == -1)
			return -1;
	for (size_t i = 0; i < all.len; i++) {
		const char *id = strrchr(all.items[i], '/') + 1;

		sbx_json_set_bool(!sbx_json_bool(kept, id) && is_free(home, all.items[i]) ? gone : kept, id,
		    true);
	}
	if (find_layers(home, gone, NULL, kept, e) == -1)
		return -1;
	for (size_t i = 0; i < all.len; i++)
		sbx_list_add(sbx_json_bool(kept, strrchr(all.items[i], '/') + 1) ? staying : loose,
		    all.items[i]);
	return 0;
}
