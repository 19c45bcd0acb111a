/*
 * The store of volumes. volumes/NAME has a record, a link for each sandbox that uses the volume, and the data
 * in one of three forms. Its lock is held to change the form, to add a user, and to remove it.
 *
 * A directory with the data gets its name by a rename. After a kill there may be both, and the machine's
 * then counts.
 */
#pragma once

#include "base/du.h"
#include "jail/idmap.h"
#include "jail/loop.h"
#include "spec/name.h"
#include "json/json.h"

#define SBX_USUAL_VOLUME_SIZE (INT64_C(2) << 30)
#define SBX_VOLUME_FORMAT 1
#define SBX_VOLUME_RECORD "volume.json"

/* The directories that may have the data. */
#define SBX_VOLUME_HOST "host"
#define SBX_VOLUME_MACHINE "machine"
#define SBX_VOLUME_DRAFT ".new"
/* What is in one of those. */
#define SBX_VOLUME_FILES "files"
#define SBX_VOLUME_DISK "disk"

enum sbx_volume_form {
	/* A directory under the sandboxes' ids, whose size a watcher holds. */
	SBX_FORM_DIRECTORY,
	/* An ext4 that only the host's kernel has written. Its ids are those that sandboxes see. */
	SBX_FORM_DEVICE,
	/* An ext4 that a virtual machine has had, and that nothing on the host mounts or walks. */
	SBX_FORM_DISK,
};

struct sbx_volume {
	char name[SBX_NAME_SIZE];
	int dir;
	int64_t size, created;
};

/* Caches have many small files. */
static inline int64_t
sbx_volume_inodes(int64_t size)
{
	return size / 8192;
}

#define SBX_AUTOVOLUME SBX_AUTO(sbx_volume_close)
#define SBX_NO_VOLUME \
	{ \
		.dir = -1 \
	}

/* store.c */

int sbx_volume_check_size(int64_t size, struct sbx_error *e);
int sbx_volume_create(const char *name, int64_t size, struct sbx_error *e);
/* lock is LOCK_EX, or 0 for none. */
int sbx_volume_open(struct sbx_volume *v, const char *name, int lock, struct sbx_error *e);
void sbx_volume_close(struct sbx_volume *v);
int sbx_volume_remove(const char *name, struct sbx_error *e);
/* Returns an sbx_volume_form. */
int sbx_volume_form(const struct sbx_volume *v, struct sbx_error *e);
/* The record that tools print. Its "used", which takes time, is 0 unless measured. */
json_object *sbx_volume_describe(const char *name, bool measured, struct sbx_error *e);

/* users.c */

enum sbx_volume_role { SBX_VOLUME_SHARER, SBX_VOLUME_READER, SBX_VOLUME_WRITER, SBX_VOLUME_ALONE };

/* Adds the ids of the sandboxes that are alive or paused with it. */
int sbx_volume_users(const struct sbx_volume *v, struct sbx_list *ids, struct sbx_error *e);
/* With the lock: refuses if a sandbox other than id, which may be NULL, stands in the way of this role. */
int sbx_volume_admit(const struct sbx_volume *v, const char *id, enum sbx_volume_role role,
    struct sbx_error *e);
int sbx_volume_join(const struct sbx_volume *v, const char *id, enum sbx_volume_role role,
    struct sbx_error *e);
/* A sandbox that is gone has left, whether or not this was called. */
void sbx_volume_leave(const struct sbx_volume *v, const char *id);
/* For a sandbox that is about to outlast a power cut. */
void sbx_volume_sync_users(const struct sbx_volume *v);

/* forms.c. All need the lock. */

/* Returns an empty SBX_VOLUME_DRAFT, in which the sandboxes' ids can write. */
int sbx_volume_draft(const struct sbx_volume *v, struct sbx_error *e);
/* Gives it an empty disk if the host can mount one, and else nothing. Returns the form that it is to have. */
int sbx_volume_draft_host(const struct sbx_volume *v, int draft, struct sbx_error *e);
/* Makes the draft the data, under one of the two names, and removes what was that before. */
int sbx_volume_commit(const struct sbx_volume *v, const char *name, struct sbx_error *e);
/* For a sandbox that has been admitted: these bring it into the form for that. The second returns the form.
 */
int sbx_volume_to_machine(const struct sbx_volume *v, const char *id, struct sbx_error *e);
int sbx_volume_to_host(const struct sbx_volume *v, const char *id, struct sbx_error *e);
/* Has a machine replay the disk's journal, if its last writer did not stop in order. A reader cannot. */
int sbx_volume_recover(const struct sbx_volume *v, const char *provider, struct sbx_error *e);
/* The machine that does such work finds the volume's name in this variable, and does not wait for the lock.
 */
#define SBX_VOLUME_HELD_VARIABLE "SBX_VOLUME_HELD"

/* disk.c. dir is one of the directories that have the data. */

/* Makes SBX_VOLUME_DISK, with a copy of the directory source in v's unless that is NULL. */
int sbx_volume_format(const struct sbx_volume *v, int dir, const char *source, struct sbx_error *e);
/*
 * Returns a detached mount of the disk, on the one loop device that all its users share. Its files have the
 * host's ids for ids, or with NULL the ids that sandboxes see.
 */
int sbx_volume_mount(const struct sbx_volume *v, const char *dir, const struct sbx_idmap *ids, bool read_only,
    char device[SBX_LOOP_PATH_SIZE], struct sbx_error *e);
/* Returns the disk, locked. It waits for the host's mounts, and for a VMM that is still on its way out. */
int sbx_volume_lock_disk(const struct sbx_volume *v, const char *dir, int lock, struct sbx_error *e);
/* Gives the host's room for all of it to a disk that lacks some. */
int sbx_volume_reserve(const struct sbx_volume *v, const char *dir, struct sbx_error *e);
struct sbx_volume_summary {
	int64_t used;
	bool dirty; /* its journal has to be replayed */
};
/* What the disk's first block says, which need not be true. */
struct sbx_volume_summary sbx_volume_summarize(const struct sbx_volume *v, const char *dir);

/* count.c, for SBX_FORM_DIRECTORY. */

int sbx_volume_count(const struct sbx_volume *v, struct sbx_space *used, struct sbx_error *e);
/* With the lock: how much a watcher is to let it hold. For one that is too full, that is what it holds now.
 */
int sbx_volume_allowance(const struct sbx_volume *v, struct sbx_space *allowed, struct sbx_error *e);
