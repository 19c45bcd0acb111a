#include "image/store.h"

#include <bsd/string.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "image/builtin.h"
#include "state/home.h"
#include "state/pools.h"

void
sbx_version_close(struct sbx_version *v)
{
	sbx_closep(&v->dir);
	sbx_json_putp(&v->record);
	v->record = NULL;
}

int
sbx_image_resolve(const char *name, char version[SBX_NAME_SIZE], struct sbx_error *e)
{
	char link[SBX_NAME_SIZE];

	version[0] = '\0';
	if (sbx_name_check(name, e) == -1)
		return 0;
	if (!sbx_image_is_builtin(name))
		return sbx_versions_resolve(&sbx_images, name, version, e);

	SBX_AUTOCLOSE int names = sbx_home_open("images", e);
	snprintf(link, sizeof(link), "%s/" SBX_VERSION_LINK, name);
	return names == -1 ? -1 : sbx_stored_link(names, link, version, SBX_NAME_SIZE, e);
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

	if (sbx_image_resolve(name, id, e) == -1)
		return -1;
	return id[0] != '\0' ? 0 : no_such_image(name, e);
}

int
sbx_version_open(struct sbx_version *v, const char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = sbx_versions_open(&sbx_images, e);
	char now[SBX_NAME_SIZE], what[16 + SBX_NAME_SIZE];

	if (store == -1 || sbx_image_resolve(name, now, e) == -1)
		return -1;
	/* The name may come to mean something else while we wait for the lock. */
	do {
		if (now[0] == '\0')
			return no_such_image(name, e);
		sbx_closep(&v->dir);
		memcpy(v->id, now, sizeof(now));
		if ((v->dir = openat(store, v->id, SBX_O_DIR | O_NOFOLLOW)) == -1 && errno != ENOENT)
			return sbx_fail(e, errno, "open image %s", name);
		if ((v->dir != -1 && sbx_lock(v->dir, LOCK_SH, e) == -1) ||
		    sbx_image_resolve(name, now, e) == -1)
			return -1;
	} while (strcmp(now, v->id) != 0);

	strlcpy(v->name, name, sizeof(v->name));
	snprintf(what, sizeof(what), "image %s", name);
	if ((v->record = sbx_stored_load(v->dir, SBX_IMAGE_FILE, what, e)) == NULL &&
	    (v->dir == -1 || e->errnum == ENOENT))
		return sbx_refuse(e, SBX_CORRUPT, "%s is damaged, so import it again: %s", what, e->msg);
	return v->record != NULL ? 0 : -1;
}

/* A collector removes the record first, so one that has it is whole. */
int
sbx_version_open_path(struct sbx_version *v, const char *path, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = sbx_versions_open(&sbx_images, e);
	const char *id;

	if (store == -1 || sbx_versions_of(path, &id) != &sbx_images)
		return store == -1 ? -1 : 0;
	strlcpy(v->id, id, sizeof(v->id));
	if ((v->dir = openat(store, id, SBX_O_DIR | O_NOFOLLOW)) == -1)
		return errno == ENOENT ? 0 : sbx_fail(e, errno, "open %s", path);
	if (sbx_lock(v->dir, LOCK_SH, e) == -1)
		return -1;
	if ((v->record = sbx_stored_load(v->dir, SBX_IMAGE_FILE, path, e)) == NULL)
		return e->errnum == ENOENT ? 0 : -1;
	return 1;
}

int
sbx_version_draft(struct sbx_version *v, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = sbx_versions_open(&sbx_images, e);

	v->dir = store == -1 ? -1 : sbx_locked_dir(store, "images", LOCK_SH, v->id, e);
	return v->dir == -1 ? -1 : 0;
}

void
sbx_version_discard(struct sbx_version *v)
{
	bool held = v->dir != -1;

	sbx_version_close(v);
	if (held)
		sbx_versions_collect(&sbx_images, v->id, false, &(struct sbx_error){ 0 });
}

struct sbx_idmap
sbx_record_ids(json_object *record)
{
	json_object *stored = sbx_json_get(record, "ids");

	return (struct sbx_idmap){ .several = sbx_json_bool(stored, "several"),
		.uid = (uid_t)sbx_json_int(stored, "uid", 0),
		.gid = (gid_t)sbx_json_int(stored, "gid", 0) };
}

int
sbx_version_store(struct sbx_version *v, const struct sbx_stack *stack, int flags, struct sbx_error *e)
{
	json_object *ids = SBX_OBJECT(SBX_INT("uid", stack->ids.uid), SBX_INT("gid", stack->ids.gid));

	sbx_json_set_bool(ids, "several", stack->ids.several);
	sbx_json_set(v->record, "ids", ids);
	sbx_stack_note(stack, stack->count, v->record);
	if (sbx_publish(v->dir, SBX_IMAGE_FILE, sbx_json_text(v->record, NULL), flags, e) == -1)
		return -1;
	return sbx_versions_settle(v->record, e);
}

int
sbx_version_publish(struct sbx_version *v, const char *name, struct sbx_error *e)
{
	if (syncfs(v->dir) == -1)
		return sbx_fail(e, errno, "write image %s", name);
	return sbx_version_name(v, name, true, e);
}

int
sbx_version_name(struct sbx_version *v, const char *name, bool sync, struct sbx_error *e)
{
	char target[16 + SBX_NAME_SIZE];

	/* Names change one at a time. */
	SBX_AUTOCLOSE int names = sbx_home_lock("images", e);
	if (names == -1)
		return -1;
	snprintf(target, sizeof(target), SBX_VERSIONS "/%s", v->id);
	unlinkat(names, ".new", 0);
	if (symlinkat(target, names, ".new") == -1 || renameat(names, ".new", names, name) == -1 ||
	    (sync && fsync(names) == -1))
		return sbx_fail(e, errno, "publish image %s", name);
	return 0;
}

/* A sweep would leave a version that is a newer release's, but this one the user has asked to remove. */
int
sbx_version_unname(const char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = sbx_version_check(name, e) == 0 ? sbx_versions_open(&sbx_images, e) : -1;
	SBX_AUTOCLOSE int names = store == -1 ? -1 : sbx_home_lock("images", e);
	char id[SBX_NAME_SIZE];

	if (names == -1 || sbx_image_resolve(name, id, e) == -1 ||
	    sbx_pool_check_unused("image", name, e) == -1)
		return -1;

	/* A name whose directory is gone can be removed too. */
	SBX_AUTOCLOSE int dir = openat(store, id, SBX_O_DIR | O_NOFOLLOW);
	if (dir == -1 && errno != ENOENT)
		return sbx_fail(e, errno, "open image %s", name);
	if (dir != -1 && flock(dir, LOCK_EX | LOCK_NB) == -1)
		return sbx_refuse(e, SBX_DENIED, "image %s is in use: sandboxes run from it", name);
	if (unlinkat(names, name, 0) == -1 || fsync(names) == -1)
		return sbx_fail(e, errno, "remove image %s", name);
	sbx_closep(&names);
	sbx_closep(&dir);
	return sbx_versions_collect(&sbx_images, id, true, e);
}
