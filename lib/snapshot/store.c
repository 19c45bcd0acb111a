#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "jail/idmap.h"
#include "pool/pool.h"
#include "snapshot/snapshot.h"
#include "state/home.h"

#define STORE ".store"

static int
open_store(struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_home_open("snapshots", e);

	return names == -1 ? -1 : sbx_private_dir(names, STORE, O_NOFOLLOW, e);
}

void
sbx_snapshot_resolve(const char *name, char id[SBX_NAME_SIZE])
{
	struct sbx_error e;
	SBX_AUTOCLOSE int names = sbx_home_open("snapshots", &e);
	char target[SBX_NAME_SIZE] = "";
	const char *found = readlinkat(names, name, target, sizeof(target) - 1) > 0 ?
	    sbx_after(target, STORE "/") :
	    NULL;

	snprintf(id, SBX_NAME_SIZE, "%s", found != NULL && sbx_is_id(found) ? found : "");
}

bool
sbx_snapshot_is_stored(const char *id)
{
	struct sbx_error e;
	SBX_AUTOCLOSE int store = open_store(&e);

	return store == -1 || faccessat(store, id, F_OK, 0) == 0;
}

int
sbx_snapshot_names(struct sbx_list *names, struct sbx_error *e)
{
	return sbx_home_names("snapshots", names, e);
}

static bool
is_named(const char *name, const char *id)
{
	char found[SBX_NAME_SIZE];

	sbx_snapshot_resolve(name, found);
	return strcmp(found, id) == 0;
}

/* The caller holds its lock alone. */
static int
destroy(int store, const char *id, struct sbx_error *e)
{
	return sbx_idmap_remove(store, id, -1, 0, e);
}

/* Only a holder of the lock can give it a name, so once we have the lock, the names tell the truth. */
static int
collect(const char *id, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	SBX_AUTOCLOSE int store = open_store(e);
	SBX_AUTOCLOSE int dir = store == -1 ? -1 : openat(store, id, SBX_O_DIR | O_NOFOLLOW);

	if (dir == -1 || flock(dir, LOCK_EX | LOCK_NB) == -1)
		return store == -1 ? -1 : 0;
	if (sbx_snapshot_names(&names, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++)
		if (is_named(names.items[i], id))
			return 0;
	return destroy(store, id, e);
}

int
sbx_snapshot_sweep(struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 }, ids = { 0 };
	SBX_AUTOPUT json_object *named = sbx_json_object();
	char id[SBX_NAME_SIZE];
	int result = 0;

	if (sbx_home_lacks("snapshots/" STORE))
		return 0;

	SBX_AUTOCLOSE int store = open_store(e);
	if (store == -1 || sbx_snapshot_names(&names, e) == -1 || sbx_list_dir(store, ".", &ids, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++) {
		sbx_snapshot_resolve(names.items[i], id);
		sbx_json_set_bool(named, id, true);
	}
	for (size_t i = 0; i < ids.len; i++)
		if (sbx_is_id(ids.items[i]) && !sbx_json_bool(named, ids.items[i]) &&
		    collect(ids.items[i], e) == -1)
			result = -1;
	return result;
}

void
sbx_snapshot_close(struct sbx_snapshot *s)
{
	bool held = s->dir != -1 && s->id[0] != '\0';
	struct sbx_error left_to_gc;

	sbx_closep(&s->dir);
	sbx_json_putp(&s->meta);
	if (held && (s->name[0] == '\0' || !is_named(s->name, s->id)))
		collect(s->id, &left_to_gc);
	*s = (struct sbx_snapshot)SBX_NO_SNAPSHOT;
}

/* Returns 1 with the lock, or 0 if the name has meanwhile come to mean something else. */
static int
lock_named(struct sbx_snapshot *s, const char *name, int operation, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = sbx_name_check(name, e) == 0 ? open_store(e) : -1;

	if (store == -1)
		return -1;
	sbx_closep(&s->dir);
	snprintf(s->name, sizeof(s->name), "%s", name);
	sbx_snapshot_resolve(name, s->id);
	if (s->id[0] == '\0')
		return sbx_refuse(e, SBX_NOT_FOUND, "no such snapshot: %s", name);
	snprintf(s->path, sizeof(s->path), "snapshots/" STORE "/%.20s", s->id);
	if ((s->dir = openat(store, s->id, SBX_O_DIR | O_NOFOLLOW)) == -1) {
		sbx_error_sys(e, errno, "open snapshot %s", name);
		return is_named(name, s->id) ? -1 : 0;
	}
	return sbx_lock(s->dir, operation, e) == -1 ? -1 : is_named(name, s->id);
}

int
sbx_snapshot_open(struct sbx_snapshot *s, const char *name, struct sbx_error *e)
{
	int locked;

	while ((locked = lock_named(s, name, LOCK_SH, e)) == 0)
		continue;
	return locked == 1 ? sbx_snapshot_load(s, e) : -1;
}

int
sbx_snapshot_draft(struct sbx_snapshot *s, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = open_store(e);

	if (store == -1 || (s->dir = sbx_locked_dir(store, "snapshots", LOCK_SH, s->id, e)) == -1)
		return -1;
	snprintf(s->path, sizeof(s->path), "snapshots/" STORE "/%.20s", s->id);
	/* A sandbox's root writes in there. The snapshot's own directory keeps other users out. */
	if (mkdirat(s->dir, SBX_SNAPSHOT_DATA, 0700) == -1 ||
	    fchmodat(s->dir, SBX_SNAPSHOT_DATA, 0777, 0) == -1)
		return sbx_fail(e, errno, "make a snapshot in %s", sbx_home_path());
	return 0;
}

/* Names change one at a time. */
static int
lock_names(struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_home_open("snapshots", e);

	return names != -1 && sbx_lock(names, LOCK_EX, e) == 0 ? sbx_take_fd(&names) : -1;
}

int
sbx_snapshot_publish(struct sbx_snapshot *s, const char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = open_store(e);
	SBX_AUTOCLOSE int names = store == -1 ? -1 : lock_names(e);
	char former[SBX_NAME_SIZE];
	struct sbx_error left_to_gc;

	if (names == -1)
		return -1;
	sbx_snapshot_resolve(name, former);
	unlinkat(names, ".new", 0);
	if (fsync(store) == -1 || symlinkat(s->path + strlen("snapshots/"), names, ".new") == -1 ||
	    renameat(names, ".new", names, name) == -1 || fsync(names) == -1)
		return sbx_fail(e, errno, "publish snapshot %s", name);
	snprintf(s->name, sizeof(s->name), "%s", name);
	sbx_closep(&names);
	if (former[0] != '\0')
		collect(former, &left_to_gc);
	return 0;
}

int
sbx_snapshot_remove(const char *name, struct sbx_error *e)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;
	SBX_AUTOCLOSE int store = open_store(e);
	SBX_AUTOCLOSE int names = store == -1 ? -1 : lock_names(e);

	if (names == -1)
		return -1;
	/* A name whose directory is gone can be removed too. */
	if (lock_named(&s, name, LOCK_EX | LOCK_NB, e) != 1 && e->errnum != ENOENT)
		return e->errnum != EWOULDBLOCK ?
		    -1 :
		    sbx_refuse(e, SBX_DENIED,
			"snapshot %s is in use: it is being read, or sandboxes run from it", name);
	if (sbx_pool_check_unused("from", name, e) == -1 || sbx_pool_check_unused("keep", name, e) == -1)
		return -1;
	if (unlinkat(names, name, 0) == -1 || fsync(names) == -1)
		return sbx_fail(e, errno, "remove snapshot %s", name);
	sbx_closep(&names);
	return destroy(store, s.id, e);
}
