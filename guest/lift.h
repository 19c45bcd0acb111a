/*
 * An overlay without redirects refuses to rename a directory that has a part in a lower layer. To lift such a
 * directory is to rebuild it in the upper layer alone, with the same name and contents.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "jail/privilege.h"

#define LIFT_CAPS (SBX_CAP(CHOWN) | SBX_CAP(DAC_OVERRIDE) | SBX_CAP(FOWNER) | SBX_CAP(FSETID))

/* An entry of a directory. */
struct place {
	int dir;
	char name[NAME_MAX + 1];
};

struct lifter {
	int proc;		 /* /proc, which shows this process */
	bool sees_workload;	 /* its processes are those of this kernel, as they are not on gVisor */
	struct timespec started; /* no file of a lower layer has changed since */
	bool (*must_stop)(void); /* is asked between steps, when every file is where it belongs */
	int (*move_mount)(int mount, int place); /* or NULL */
};

/* Does nothing where there is no need. Returns 0 or an errno. After a failure, too, all files are in place.
 */
int lift(const struct lifter *l, const struct place *p);

/* statx(2) that follows no link. With "" it describes dir itself. */
bool lift_stat(int dir, const char *name, struct statx *st);
bool lift_is_same(const struct statx *a, const struct statx *b);
/* These two return whether a link in /proc, or a descriptor, has an absolute path. */
bool lift_read_link(int proc, const char *link, char path[PATH_MAX]);
bool lift_path_of(int proc, int fd, char path[PATH_MAX]);
/* Opens a directory through no link. */
int lift_open_path(const char *path);
/* Returns 1 or 0, or -1 if that is no directory that can be read. */
int lift_has_entries(int dir, const char *name);

/* For lift.c and lift_survey.c. All return -1 with errno set. */

enum { LIFT_MAX_DEPTH = 256, LIFT_NAME_SIZE = 24 };

int lift_go_on(const struct lifter *l);
/* Opens a directory that has a part in a lower layer. For any other, errno is 0. */
int lift_open_lower(int dir, const char *name);
/* Returns 1 if the entry is a mount that can be taken along, and 0 if it is no mount. */
int lift_is_mount(const struct lifter *l, int dir, const char *name);
int lift_copy_up(int dir, const char *name);
int lift_restore_times(int dir, const struct statx *st);
void lift_spare_name(char name[LIFT_NAME_SIZE]);
int lift_rename(int from_dir, const char *from, int to_dir, const char *to, unsigned flags);
/* Finds out whether the tree can be lifted, and copies up the files that have several names in it. */
int lift_survey(const struct lifter *l, int top);
