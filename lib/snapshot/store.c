#include <bsd/string.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "snapshot/snapshot.h"
#include "state/home.h"
#include "state/pools.h"
#include "state/versions.h"

static int
open_store(struct sbx_error *e)
{
	return sbx_versions_open(&sbx_snapshots, e);
}

int
sbx_snapshot_resolve(const char *name, char id[SBX_NAME_SIZE], struct sbx_error *e)
{
	return sbx_versions_resolve(&sbx_snapshots, name, id, e);
}

bool
sbx_snapshot_is_gone(const char *id)
{
	char path[SBX_VERSION_PATH_SIZE];

	sbx_versions_path(&sbx_snapshots, id, path);
	return sbx_home_lacks(path);
}

int
sbx_snapshot_names(struct sbx_list *names, struct sbx_error *e)
{
	return sbx_home_names("snapshots", names, e);
}

/* Returns 1 if its name still leads to it. */
static int
is_named(const struct sbx_snapshot *s, struct sbx_error *e)
{
	char found[SBX_NAME_SIZE];

	return sbx_snapshot_resolve(s->name, found, e) == -1 ? -1 : strcmp(found, s->id) == 0;
}

void
sbx_snapshot_close(struct sbx_snapshot *s)
{
	bool held = s->dir != -1 && s->id[0] != '\0' && !s->borrowed;
	struct sbx_error left_to_gc;

	sbx_closep(&s->dir);
	sbx_json_putp(&s->meta);
	if (held && (s->name[0] == '\0' || is_named(s, &left_to_gc) == 0))
		sbx_versions_collect(&sbx_snapshots, s->id, false, &left_to_gc);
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
	strlcpy(s->name, name, sizeof(s->name));
	if (sbx_snapshot_resolve(name, s->id, e) == -1)
		return -1;
	if (s->id[0] == '\0')
		return sbx_refuse(e, SBX_NOT_FOUND, "no such snapshot: %s", name);
	sbx_versions_path(&sbx_snapshots, s->id, s->path);
	if ((s->dir = openat(store, s->id, SBX_O_DIR | O_NOFOLLOW)) == -1) {
		sbx_error_sys(e, errno, "open snapshot %s", name);
		return is_named(s, e) != 0 ? -1 : 0;
	}
	return sbx_lock(s->dir, operation, e) == -1 ? -1 : is_named(s, e);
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
	sbx_versions_path(&sbx_snapshots, s->id, s->path);
	return sbx_snapshot_make_data(s, e);
}

/* A sandbox's root writes in there. The snapshot's own directory keeps other users out. */
int
sbx_snapshot_make_data(const struct sbx_snapshot *s, struct sbx_error *e)
{
	if (mkdirat(s->dir, SBX_SNAPSHOT_DATA, 0700) == -1 ||
	    fchmodat(s->dir, SBX_SNAPSHOT_DATA, 0777, 0) == -1)
		return sbx_fail(e, errno, "make a snapshot in %s", sbx_home_path());
	return 0;
}

int
sbx_snapshot_open_draft(struct sbx_snapshot *s, const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = open_store(e);

	if (store == -1)
		return -1;
	if ((s->dir = openat(store, id, SBX_O_DIR | O_NOFOLLOW)) == -1)
		return sbx_fail(e, errno, "open the new snapshot");
	sbx_versions_path(&sbx_snapshots, id, s->path);
	if (sbx_lock(s->dir, LOCK_SH, e) == -1 ||
	    (s->meta = sbx_stored_load(s->dir, SBX_SNAPSHOT_FILE, "the new snapshot", e)) == NULL)
		return -1;
	strlcpy(s->id, id, sizeof(s->id));
	return 0;
}

/* Names change one at a time. */
int
sbx_snapshot_publish(struct sbx_snapshot *s, const char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int store = open_store(e);
	SBX_AUTOCLOSE int names = store == -1 ? -1 : sbx_home_lock("snapshots", e);
	char former[SBX_NAME_SIZE];
	struct sbx_error left_to_gc;

	if (names == -1)
		return -1;
	sbx_snapshot_resolve(name, former, &left_to_gc);
	unlinkat(names, ".new", 0);
	if (fsync(store) == -1 || symlinkat(s->path + strlen("snapshots/"), names, ".new") == -1 ||
	    renameat(names, ".new", names, name) == -1 || fsync(names) == -1)
		return sbx_fail(e, errno, "publish snapshot %s", name);
	strlcpy(s->name, name, sizeof(s->name));
	sbx_closep(&names);
	if (former[0] != '\0')
		sbx_versions_collect(&sbx_snapshots, former, false, &left_to_gc);
	return 0;
}

static int
unname(const char *name, int lock, struct sbx_error *e)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;
	SBX_AUTOCLOSE int store = open_store(e);
	SBX_AUTOCLOSE int names = store == -1 ? -1 : sbx_home_lock("snapshots", e);

	if (names == -1)
		return -1;
	/* A name whose directory is gone can be removed too. */
	if (lock_named(&s, name, lock | LOCK_NB, e) != 1 && e->errnum != ENOENT)
		return e->errnum != EWOULDBLOCK ?
		    -1 :
		    sbx_refuse(e, SBX_DENIED,
			"snapshot %s is in use: it is being read, or sandboxes run from it", name);
	if (sbx_pool_check_unused("from", name, e) == -1 || sbx_pool_check_unused("keep", name, e) == -1)
		return -1;
	if (unlinkat(names, name, 0) == -1 || fsync(names) == -1)
		return sbx_fail(e, errno, "remove snapshot %s", name);
	sbx_closep(&names);
	sbx_closep(&s.dir);
	return sbx_versions_collect(&sbx_snapshots, s.id, true, e);
}

int
sbx_snapshot_remove(const char *name, struct sbx_error *e)
{
	return unname(name, LOCK_EX, e);
}

int
sbx_snapshot_release(const char *name, struct sbx_error *e)
{
	return unname(name, LOCK_SH, e);
}
