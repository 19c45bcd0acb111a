/*
 * Lifts a tree from the bottom up. A directory's files are first copied up where they are, which takes the
 * time and the space but shows nobody a change. Only then do its entries move to a new directory, which takes
 * its place. So no file is ever without a name, and at most one directory is in two parts.
 *
 * The workload may change the tree meanwhile. So all goes by descriptors, through no link and into no mount,
 * and an entry only ever moves between two directories that grant the same.
 */
#include "lift.h"

#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "base/io.h"
#include "base/text.h"
#include "change/baseline.h"
#include "holders.h"

#define SPARE_PREFIX ".sbx-move-"

enum { MAX_PASSES = 8, MAX_STACKED = 8, MAX_ATTRIBUTE = 64 << 10 };

bool
lift_stat(int dir, const char *name, struct statx *st)
{
	return statx(dir, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS | STATX_MNT_ID, st) ==
	    0;
}

bool
lift_is_same(const struct statx *a, const struct statx *b)
{
	return a->stx_ino == b->stx_ino && a->stx_dev_major == b->stx_dev_major &&
	    a->stx_dev_minor == b->stx_dev_minor;
}

bool
lift_read_link(int proc, const char *link, char path[PATH_MAX])
{
	ssize_t len = readlinkat(proc, link, path, PATH_MAX);

	path[len > 0 && len < PATH_MAX ? len : 0] = '\0';
	return path[0] == '/';
}

bool
lift_path_of(int proc, int fd, char path[PATH_MAX])
{
	char link[48];

	snprintf(link, sizeof(link), "thread-self/fd/%d", fd);
	return lift_read_link(proc, link, path);
}

int
lift_open_path(const char *path)
{
	struct open_how how = { .flags = SBX_O_PATH | O_DIRECTORY, .resolve = RESOLVE_NO_SYMLINKS };

	return (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
}

int
lift_has_entries(int dir, const char *name)
{
	SBX_AUTOCLOSE int fd = openat(dir, name, SBX_O_PATH | O_NOFOLLOW);
	SBX_AUTODIR DIR *d = sbx_open_dir(fd, ".");

	return d != NULL ? sbx_next_entry(d) != NULL : -1;
}

int
lift_go_on(const struct lifter *l)
{
	errno = ECANCELED;
	return l->must_stop() ? -1 : 0;
}

/*
 * A chown that changes nothing gives a lower directory an upper part. The overlay then shows one link for it,
 * and cannot seek to its end. Btrfs does only the first for its directories, and tmpfs only the second.
 */
int
lift_open_lower(int dir, const char *name)
{
	struct open_how how = { .flags = SBX_O_DIR, .resolve = RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV };
	SBX_AUTOCLOSE int fd = (int)syscall(SYS_openat2, dir, name, &how, sizeof(how));
	struct stat st;

	if (fd == -1 || fchown(fd, (uid_t)-1, (gid_t)-1) == -1 || fstat(fd, &st) == -1)
		return -1;
	if (st.st_nlink == 1 && lseek(fd, 0, SEEK_END) == -1)
		return sbx_take_fd(&fd);
	errno = 0;
	return -1;
}

/* A read-only view of the overlay's own files must never leave them bare. */
int
lift_is_mount(const struct lifter *l, int dir, const char *name)
{
	struct statx st, parent;

	if (!lift_stat(dir, name, &st) || !(st.stx_attributes & STATX_ATTR_MOUNT_ROOT))
		return 0;
	if (l->move_mount != NULL && lift_stat(dir, "", &parent) &&
	    (!S_ISDIR(st.stx_mode) || st.stx_dev_major != parent.stx_dev_major ||
		st.stx_dev_minor != parent.stx_dev_minor))
		return 1;
	errno = EXDEV;
	return -1;
}

static struct timespec
time_of(struct statx_timestamp t)
{
	return (struct timespec){ t.tv_sec, t.tv_nsec };
}

/* A chown would clear the setuid bit. */
int
lift_copy_up(int dir, const char *name)
{
	struct statx st;

	if (!lift_stat(dir, name, &st))
		return -1;
	return utimensat(dir, name, (struct timespec[]){ time_of(st.stx_atime), { .tv_nsec = UTIME_OMIT } },
	    AT_SYMLINK_NOFOLLOW);
}

int
lift_restore_times(int dir, const struct statx *st)
{
	return utimensat(dir, ".", (struct timespec[]){ time_of(st->stx_atime), time_of(st->stx_mtime) }, 0);
}

void
lift_spare_name(char name[LIFT_NAME_SIZE])
{
	sbx_random_name(stpcpy(name, SPARE_PREFIX), LIFT_NAME_SIZE - sizeof(SPARE_PREFIX));
}

int
lift_rename(int from_dir, const char *from, int to_dir, const char *to, unsigned flags)
{
	return (int)syscall(SYS_renameat2, from_dir, from, to_dir, to, flags, SBX_UNSUPERVISED);
}

/* A security module's label is that module's to give. */
static int
copy_attributes(int from, int to)
{
	SBX_AUTOFREE char *names = sbx_must(malloc(2 * (size_t)MAX_ATTRIBUTE));
	char *value = names + MAX_ATTRIBUTE;
	ssize_t len = flistxattr(from, names, MAX_ATTRIBUTE);

	/* The new directory has inherited these, if its parent has any. */
	fremovexattr(to, "system.posix_acl_access");
	fremovexattr(to, "system.posix_acl_default");
	if (len == -1)
		return errno == EOPNOTSUPP ? 0 : -1;
	for (const char *name = names; name < names + len; name += strlen(name) + 1) {
		ssize_t size = fgetxattr(from, name, value, MAX_ATTRIBUTE);

		if ((size == -1 || fsetxattr(to, name, value, (size_t)size, 0) == -1) &&
		    sbx_after(name, "security.") == NULL)
			return -1;
	}
	return 0;
}

/* Whoever can write in parent may have put another directory there, but no empty one that only we can use. */
static int
open_twin(int parent, const char *name, int model)
{
	SBX_AUTOCLOSE int fd = openat(parent, name, SBX_O_DIR | O_NOFOLLOW);
	struct stat made, st;

	if (fd == -1 || fstat(fd, &made) == -1 || fstat(model, &st) == -1)
		return -1;
	if (made.st_uid != geteuid() || (made.st_mode & 077) != 0 || lift_has_entries(fd, ".") != 0) {
		errno = EBUSY;
		return -1;
	}
	if (fchown(fd, st.st_uid, st.st_gid) == -1 || copy_attributes(model, fd) == -1 ||
	    fchmod(fd, st.st_mode & 07777) == -1)
		return -1;
	return sbx_take_fd(&fd);
}

/* If the workload has made a file in place of one that had moved, the newer keeps the name, and both stay. */
static int
move_entry(int from, int to, const char *name, bool is_newer)
{
	char spare[LIFT_NAME_SIZE];

	if (lift_rename(from, name, to, name, RENAME_NOREPLACE) == 0 || errno == ENOENT)
		return 0;
	if (errno != EEXIST)
		return -1;
	lift_spare_name(spare);
	if (lift_rename(is_newer ? to : from, name, to, spare, RENAME_NOREPLACE) == -1)
		return -1;
	return is_newer ? lift_rename(from, name, to, name, RENAME_NOREPLACE) : 0;
}

/* Moves each of the mounts that lie on each other there, which reverses their order. */
static int
move_mounts(const struct lifter *l, int from, const char *name, int to, const char *new_name)
{
	int found;

	for (int i = 0; (found = lift_is_mount(l, from, name)) == 1 && i < MAX_STACKED; i++) {
		SBX_AUTOCLOSE int mount = openat(from, name, SBX_O_PATH | O_NOFOLLOW);
		SBX_AUTOCLOSE int place = openat(to, new_name, SBX_O_PATH | O_NOFOLLOW);

		if (mount == -1 || place == -1 || l->move_mount(mount, place) == -1)
			return -1;
	}
	return found == 0 ? 0 : -1;
}

static int lift_entry(const struct lifter *l, int dir, const char *name, int depth);

/* A mount point cannot be renamed. So the mount waits beside it while it moves, with what it covers. */
static int
move_mount_point(const struct lifter *l, int from, int to, const char *name, int depth)
{
	char spare[LIFT_NAME_SIZE];
	struct statx st;

	lift_spare_name(spare);
	if (!lift_stat(from, name, &st) ||
	    (S_ISDIR(st.stx_mode) ? mkdirat(to, spare, 0700) : mknodat(to, spare, S_IFREG | 0600, 0)) == -1)
		return -1;

	bool moved = move_mounts(l, from, name, to, spare) == 0 &&
	    lift_entry(l, from, name, depth + 1) == 0 &&
	    lift_rename(from, name, to, name, RENAME_NOREPLACE) == 0;
	int why = errno;
	move_mounts(l, to, spare, moved ? to : from, name);
	unlinkat(to, spare, S_ISDIR(st.stx_mode) ? AT_REMOVEDIR : 0);
	errno = why;
	return moved ? 0 : -1;
}

/* On the way back it moves all that it can. */
static int
move_entries(const struct lifter *l, int from, int to, bool back, int depth)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(from, ".");

	for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;)
		if (move_entry(from, to, entry->d_name, !back) == -1 &&
		    (errno != EBUSY || move_mount_point(l, from, to, entry->d_name, depth) == -1) && !back)
			return -1;
	return errno == 0 ? 0 : -1;
}

/* An overlay does let a lower directory be replaced once it is empty. */
static int
replace(const struct lifter *l, int parent, const char *name, int old, const struct statx *times, int depth)
{
	char spare[LIFT_NAME_SIZE];

	lift_spare_name(spare);
	if (mkdirat(parent, spare, 0700) == -1)
		return -1;

	SBX_AUTOCLOSE int twin = open_twin(parent, spare, old);
	for (int pass = 0; twin != -1 && pass < MAX_PASSES && move_entries(l, old, twin, false, depth) == 0;
	     pass++) {
		if (lift_rename(parent, spare, parent, name, 0) == 0)
			return lift_restore_times(twin, times);
		if (errno != ENOTEMPTY)
			break;
	}

	int why = errno;
	if (twin != -1)
		move_entries(l, twin, old, true, depth);
	unlinkat(parent, spare, AT_REMOVEDIR);
	errno = why;
	return -1;
}

static int rebuild(const struct lifter *l, int parent, const char *name, int fd, int depth);

/* A mount keeps the name of a file that the host has removed, which can be deleted but not moved. */
static int
copy_up_unless_lost(int dir, const char *name)
{
	struct statx st;

	if (lift_copy_up(dir, name) == 0)
		return 0;
	if (errno == ESTALE && lift_stat(dir, name, &st) && st.stx_ctime.tv_sec == SBX_UNTOUCHED_CTIME)
		return unlinkat(dir, name, 0);
	return -1;
}

static int
lift_entry(const struct lifter *l, int dir, const char *name, int depth)
{
	SBX_AUTOCLOSE int fd = lift_open_lower(dir, name);

	if (fd != -1)
		return rebuild(l, dir, name, fd, depth);
	if (errno == EXDEV)
		return lift_is_mount(l, dir, name) == -1 ? -1 : 0;
	if (errno == ENOTDIR || errno == ELOOP)
		return copy_up_unless_lost(dir, name);
	return errno == 0 ? 0 : -1;
}

static int
lift_entries(const struct lifter *l, int dir, int depth)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(dir, ".");

	for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;)
		if (lift_go_on(l) == -1 ||
		    (lift_entry(l, dir, entry->d_name, depth + 1) == -1 && errno != ENOENT))
			return -1;
	return errno == 0 ? 0 : -1;
}

static int
rebuild(const struct lifter *l, int parent, const char *name, int fd, int depth)
{
	struct statx times;

	errno = ELOOP;
	if (depth > LIFT_MAX_DEPTH || !lift_stat(fd, "", &times))
		return -1;
	if (lift_entries(l, fd, depth) == 0 && lift_go_on(l) == 0 &&
	    replace(l, parent, name, fd, &times, depth) == 0)
		return 0;

	int why = errno;
	lift_restore_times(fd, &times);
	errno = why;
	return -1;
}

int
lift(const struct lifter *l, const struct place *p)
{
	SBX_AUTOCLOSE int top = lift_open_lower(p->dir, p->name);

	if (top == -1 || lift_survey(l, top) == -1)
		return errno;
	if (l->sees_workload)
		holders_stop(l->proc, top);

	int why = rebuild(l, p->dir, p->name, top, 0) == 0 ? 0 : errno;
	if (l->sees_workload)
		holders_redirect(l->proc);
	return why;
}
