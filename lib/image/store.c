#include "image/store.h"

#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/text.h"
#include "pool/pool.h"
#include "state/home.h"

static int
open_store(struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_home_open("images", e);

	return names == -1 ? -1 : sbx_private_dir(names, SBX_IMAGE_STORE, O_NOFOLLOW, e);
}

/* Names change one at a time, and not during a sweep's look at them. */
static int
lock_names(struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_home_open("images", e);

	return names != -1 && sbx_lock(names, LOCK_EX, e) == 0 ? sbx_take_fd(&names) : -1;
}

void
sbx_version_close(struct sbx_version *v)
{
	sbx_closep(&v->dir);
	sbx_json_putp(&v->record);
	v->record = NULL;
}

void
sbx_version_resolve(const char *name, char id[SBX_NAME_SIZE])
{
	struct sbx_error e;
	SBX_AUTOCLOSE int names = sbx_name_check(name, &e) == 0 ? sbx_home_open("images", &e) : -1;
	char target[SBX_NAME_SIZE] = "";

	id[0] = '\0';
	if (names == -1 || readlinkat(names, name, target, sizeof(target) - 1) == -1)
		return;

	const char *found = sbx_after(target, SBX_IMAGE_STORE "/");
	if (found != NULL && sbx_is_id(found))
		memcpy(id, found, SBX_ID_LENGTH + 1);
}

static int
no_such_image(const char *name, struct sbx_error *e)
{
	return sbx_refuse(e, SBX_NOT_FOUND, "no such image: %s (see 'sbx-image list')", name);
}

int
sbx_version_check(const char *name, struct sbx_error *e)
{
	char id[SBX_NAME_SIZE];

	sbx_version_resolve(name, id);
	return id[0] != '\0' ? 0 : no_such_image(name, e);
}

int
sbx_version_open(struct sbx_version *v, const char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = open_store(e);
	char now[SBX_NAME_SIZE], what[16 + SBX_NAME_SIZE];

	if (store == -1)
		return -1;
	/* The name may come to mean something else while we wait for the lock. */
	sbx_version_resolve(name, now);
	do {
		if (now[0] == '\0')
			return no_such_image(name, e);
		sbx_closep(&v->dir);
		memcpy(v->id, now, sizeof(now));
		if ((v->dir = openat(store, v->id, SBX_O_DIR | O_NOFOLLOW)) != -1 &&
		    sbx_lock(v->dir, LOCK_SH, e) == -1)
			return -1;
		sbx_version_resolve(name, now);
	} while (strcmp(now, v->id) != 0);

	snprintf(v->name, sizeof(v->name), "%s", name);
	snprintf(what, sizeof(what), "image %s", name);
	if ((v->record = sbx_stored_load(v->dir, SBX_IMAGE_FILE, what, e)) == NULL && e->errnum != 0)
		return sbx_refuse(e, SBX_CORRUPT, "%s is damaged, so import it again: %s", what, e->msg);
	return v->record != NULL ? 0 : -1;
}

int
sbx_version_draft(struct sbx_version *v, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = open_store(e);

	v->dir = store == -1 ? -1 : sbx_locked_dir(store, "images", LOCK_SH, v->id, e);
	return v->dir == -1 ? -1 : 0;
}

int
sbx_version_publish(struct sbx_version *v, const char *name, struct sbx_error *e)
{
	char target[16 + SBX_NAME_SIZE];

	sbx_json_set_int(v->record, "format", SBX_FORMAT);
	if (sbx_publish(v->dir, SBX_IMAGE_FILE, sbx_json_text(v->record, NULL), 0, e) == -1)
		return -1;
	if (syncfs(v->dir) == -1)
		return sbx_fail(e, errno, "write image %s", name);

	SBX_AUTOCLOSE int names = lock_names(e);
	if (names == -1)
		return -1;
	snprintf(target, sizeof(target), SBX_IMAGE_STORE "/%s", v->id);
	unlinkat(names, ".new", 0);
	if (symlinkat(target, names, ".new") == -1 || renameat(names, ".new", names, name) == -1 ||
	    fsync(names) == -1)
		return sbx_fail(e, errno, "publish image %s", name);
	return 0;
}

int
sbx_version_unname(const char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_version_check(name, e) == 0 ? lock_names(e) : -1;
	SBX_AUTOCLOSE int dir = names == -1 ? -1 : openat(names, name, SBX_O_DIR);

	if (names == -1 || sbx_pool_check_unused("image", name, e) == -1)
		return -1;
	/* A name whose directory is gone can be removed too. */
	if (dir != -1 && flock(dir, LOCK_EX | LOCK_NB) == -1)
		return sbx_refuse(e, SBX_DENIED, "image %s is in use: sandboxes run from it", name);
	return unlinkat(names, name, 0) == 0 && fsync(names) == 0 ?
	    0 :
	    sbx_fail(e, errno, "remove image %s", name);
}

/* Returns an object with a key for each version that has a name. */
static json_object *
named_versions(struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	SBX_AUTOCLOSE int turn = lock_names(e);
	char id[SBX_NAME_SIZE];

	if (turn == -1 || sbx_home_names("images", &names, e) == -1)
		return NULL;

	json_object *named = sbx_json_object();
	for (size_t i = 0; i < names.len; i++) {
		sbx_version_resolve(names.items[i], id);
		sbx_json_set_bool(named, id, true);
	}
	return named;
}

/* An import may have named it since the first look, but cannot once we hold its lock. */
static int
collect(int store, const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = openat(store, id, SBX_O_DIR | O_NOFOLLOW);

	if (dir == -1 || flock(dir, LOCK_EX | LOCK_NB) == -1)
		return 0;

	SBX_AUTOPUT json_object *named = named_versions(e);
	if (named == NULL)
		return -1;
	return sbx_json_bool(named, id) ? 0 : sbx_idmap_remove(store, id, -1, 0, e);
}

int
sbx_image_sweep(struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	int result = 0;

	if (sbx_home_lacks("images/" SBX_IMAGE_STORE))
		return 0;

	SBX_AUTOCLOSE int store = open_store(e);
	SBX_AUTOPUT json_object *named = store == -1 ? NULL : named_versions(e);
	if (named == NULL || sbx_list_dir(store, ".", &ids, e) == -1)
		return -1;
	for (char **id = ids.items; id != NULL && *id != NULL; id++)
		if (sbx_is_id(*id) && !sbx_json_bool(named, *id))
			result |= collect(store, *id, e);
	return result;
}
