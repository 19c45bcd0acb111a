/*
 * The kernel does every rename itself, with all its checks. Those here only keep a rename that it is going to
 * refuse from lifting anything.
 */
#include "renames.h"

#include <bsd/string.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "archive/draft.h"
#include "base/io.h"
#include "base/text.h"

enum { FROM, TO };
enum { PAGE = 4096, MAX_STATUS = 1 << 20, MAX_ANCESTORS = 2048 };

/* What counts when a thread uses files. */
struct identity {
	uid_t uid;
	gid_t gid;
	struct sbx_buf groups; /* of gid_t */
	uint64_t caps;
};

/* One of a call's two paths. */
struct argument {
	int start; /* the directory that it starts from */
	bool absolute;
	char text[PATH_MAX];
	const char *path;
};

struct rename {
	struct place ends[2];
	unsigned flags;
	struct statx parents[2], entries[2]; /* the mode of a missing entry is 0 */
};

static void
identity_free(struct identity *who)
{
	sbx_buf_free(&who->groups);
}

static void
argument_free(struct argument *a)
{
	sbx_closep(&a->start);
}

static void
rename_free(struct rename *r)
{
	sbx_closep(&r->ends[FROM].dir);
	sbx_closep(&r->ends[TO].dir);
}

static unsigned
flags_of(const struct seccomp_notif *call)
{
	return call->data.nr == SYS_renameat2 ? (unsigned)call->data.args[4] : 0;
}

/* The page after the text's end may be missing. */
static bool
read_text(pid_t pid, uint64_t address, char text[PATH_MAX])
{
	for (size_t len = 0, more; len < PATH_MAX; len += more) {
		more = SBX_MIN(PAGE - (address + len) % PAGE, PATH_MAX - len);

		struct iovec ours = { text + len, more };
		/* NOLINTNEXTLINE(performance-no-int-to-ptr): it points into another process */
		struct iovec theirs = { (void *)(uintptr_t)(address + len), more };
		if (process_vm_readv(pid, &ours, 1, &theirs, 1, 0) != (ssize_t)more)
			return false;
		if (memchr(text + len, '\0', more) != NULL)
			return true;
	}
	return false;
}

static bool
read_argument(int proc, const struct seccomp_notif *call, size_t end, struct argument *a)
{
	bool at = call->data.nr == SYS_renameat || call->data.nr == SYS_renameat2;
	int dir = at ? (int)call->data.args[2 * end] : AT_FDCWD;
	char start[48];

	if (!read_text((pid_t)call->pid, call->data.args[at ? 2 * end + 1 : end], a->text) ||
	    a->text[0] == '\0')
		return false;

	const char *in_proc = sbx_after(a->text, "/proc/self/");
	a->path = in_proc != NULL ? in_proc : a->text;
	a->absolute = in_proc == NULL && a->text[0] == '/';
	if (in_proc != NULL)
		snprintf(start, sizeof(start), "%u", call->pid);
	else if (a->absolute || dir == AT_FDCWD)
		snprintf(start, sizeof(start), "%u/%s", call->pid, a->absolute ? "root" : "cwd");
	else
		snprintf(start, sizeof(start), "%u/fd/%d", call->pid, dir);
	return (a->start = openat(proc, start, SBX_O_PATH | O_DIRECTORY)) != -1;
}

static bool
resolve(const struct argument *a, struct place *p)
{
	struct open_how how = { .flags = SBX_O_PATH | O_DIRECTORY,
		.resolve = a->absolute ? RESOLVE_IN_ROOT : 0 };
	SBX_AUTOBUF struct sbx_buf parent = { 0 }, name = { 0 };

	sbx_path_split(a->path, &parent, &name);
	if (strlcpy(p->name, name.data, sizeof(p->name)) >= sizeof(p->name))
		return false;
	/* Below a root, ".." fails in this way whenever anything on the host is renamed meanwhile. */
	for (int tries = 0; tries < 64; tries++)
		if ((p->dir = (int)syscall(SYS_openat2, a->start, parent.data, &how, sizeof(how))) != -1 ||
		    errno != EAGAIN)
			break;
	return p->dir != -1;
}

static bool
names_directory(int proc, const struct seccomp_notif *call, size_t end)
{
	SBX_AUTO(argument_free) struct argument a = { .start = -1 };
	struct place p;
	struct stat st;

	if (!read_argument(proc, call, end, &a) || !resolve(&a, &p))
		return false;

	SBX_AUTOCLOSE int dir = p.dir;
	return fstatat(dir, p.name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode);
}

bool
rename_moves_directory(int proc, const struct seccomp_notif *call)
{
	return names_directory(proc, call, FROM) ||
	    (flags_of(call) == RENAME_EXCHANGE && names_directory(proc, call, TO));
}

/* The last of a line's four ids is the one for files. */
static unsigned
last_id(char *line)
{
	unsigned long id = 0;

	for (int i = 0; i < 4; i++)
		id = strtoul(line, &line, 10);
	return (unsigned)id;
}

static char *
find_line(const struct sbx_buf *status, const char *label)
{
	char *line = strstr(status->data, label);

	return line != NULL ? line + strlen(label) : NULL;
}

static bool
read_identity(int proc, pid_t tid, struct identity *who)
{
	SBX_AUTOBUF struct sbx_buf status = { 0 };
	struct sbx_error e;
	char path[32];

	snprintf(path, sizeof(path), "%d/status", tid);
	if (sbx_read_file(proc, path, MAX_STATUS, &status, &e) == -1 || status.len == 0)
		return false;

	char *uids = find_line(&status, "\nUid:"), *gids = find_line(&status, "\nGid:");
	char *groups = find_line(&status, "\nGroups:"), *caps = find_line(&status, "\nCapEff:");
	if (uids == NULL || gids == NULL || groups == NULL || caps == NULL)
		return false;
	who->uid = last_id(uids);
	who->gid = last_id(gids);
	who->caps = strtoull(caps, NULL, 16) & LIFT_CAPS;
	for (char *next;; groups = next) {
		gid_t gid = (gid_t)strtoul(groups, &next, 10);

		if (next == groups)
			return true;
		sbx_buf_add(&who->groups, &gid, sizeof(gid));
	}
}

/* For this thread alone. Where there is only one id, groups cannot be set and need not be. */
static bool
act_as(const struct identity *who)
{
	struct sbx_error e;

	if (sbx_caps_use(RENAMES_CAPS, RENAMES_CAPS, &e) == -1 ||
	    (syscall(SYS_setgroups, who->groups.len / sizeof(gid_t), who->groups.data) == -1 &&
		geteuid() == 0))
		return false;
	setfsgid(who->gid);
	setfsuid(who->uid);
	prctl(PR_SET_DUMPABLE, 0L);
	return (gid_t)setfsgid(who->gid) == who->gid && (uid_t)setfsuid(who->uid) == who->uid &&
	    sbx_caps_use(who->caps, RENAMES_CAPS, &e) == 0;
}

/* Returns whether the rename is of a kind that an overlay could do, and on one. */
static bool
examine(struct rename *r)
{
	struct statfs fs;

	for (size_t end = FROM; end <= TO; end++) {
		const struct place *p = &r->ends[end];

		if (strcmp(p->name, ".") == 0 || strcmp(p->name, "..") == 0 ||
		    !lift_stat(p->dir, "", &r->parents[end]) ||
		    (!lift_stat(p->dir, p->name, &r->entries[end]) && (errno != ENOENT || end == FROM)) ||
		    (r->entries[end].stx_attributes & STATX_ATTR_MOUNT_ROOT))
			return false;
	}
	if (r->parents[FROM].stx_mnt_id != r->parents[TO].stx_mnt_id ||
	    lift_is_same(&r->entries[FROM], &r->entries[TO]) || fstatfs(r->ends[FROM].dir, &fs) == -1 ||
	    fs.f_type != OVERLAYFS_SUPER_MAGIC)
		return false;

	mode_t target = r->entries[TO].stx_mode;
	if (r->flags == RENAME_EXCHANGE)
		return target != 0;
	return r->flags == 0 ? target == 0 || S_ISDIR(target) : r->flags == RENAME_NOREPLACE && target == 0;
}

static bool
is_moved_directory(const struct rename *r, size_t end)
{
	return S_ISDIR(r->entries[end].stx_mode) && (end == FROM || r->flags == RENAME_EXCHANGE);
}

/* While acting as who. */
static bool
is_permitted(const struct rename *r, size_t end, const struct identity *who)
{
	const struct statx *parent = &r->parents[end], *entry = &r->entries[end];
	const struct place *p = &r->ends[end];

	if (faccessat(p->dir, ".", W_OK | X_OK, AT_EACCESS) == -1)
		return false;
	if (entry->stx_mode != 0 && (parent->stx_mode & S_ISVTX) && who->uid != parent->stx_uid &&
	    who->uid != entry->stx_uid && !(who->caps & SBX_CAP(FOWNER)))
		return false;
	return !is_moved_directory(r, end) || lift_is_same(&r->parents[FROM], &r->parents[TO]) ||
	    faccessat(p->dir, p->name, W_OK, AT_EACCESS | AT_SYMLINK_NOFOLLOW) == 0;
}

static bool
lies_in(int dir, const struct statx *tree)
{
	SBX_AUTOCLOSE int at = openat(dir, ".", SBX_O_PATH);
	struct statx st;

	for (int i = 0; i < MAX_ANCESTORS && lift_stat(at, "", &st); i++) {
		if (lift_is_same(&st, tree))
			return true;
		if (st.stx_attributes & STATX_ATTR_MOUNT_ROOT)
			break;

		SBX_AUTOCLOSE int below = at;
		at = openat(below, "..", SBX_O_PATH);
	}
	return false;
}

/* After most failures the overlay's EXDEV is the best answer, as it has programs such as mv copy instead. */
static int
lift_ends(const struct lifter *l, const struct rename *r)
{
	if (!lift_is_same(&r->parents[FROM], &r->parents[TO]) &&
	    (lies_in(r->ends[TO].dir, &r->entries[FROM]) || lies_in(r->ends[FROM].dir, &r->entries[TO])))
		return 0;
	/* The overlay would not get as far as to say so. */
	if (r->flags == 0 && r->entries[TO].stx_mode != 0 &&
	    lift_has_entries(r->ends[TO].dir, r->ends[TO].name) == 1)
		return ENOTEMPTY;
	for (size_t end = FROM; end <= TO; end++) {
		int why = is_moved_directory(r, end) ? lift(l, &r->ends[end]) : 0;

		if (why != 0)
			return why == ENOSPC || why == EDQUOT ? why : 0;
	}
	return 0;
}

int
rename_prepare(const struct lifter *l, const struct place ends[2])
{
	struct rename r = { .ends = { ends[FROM], ends[TO] } };

	return examine(&r) ? lift_ends(l, &r) : 0;
}

/* While the call still waits, its pid cannot have gone to another process. */
int
rename_prepare_call(const struct lifter *l, int listener, const struct seccomp_notif *call)
{
	SBX_AUTO(rename_free)
	struct rename r = { .ends = { { .dir = -1 }, { .dir = -1 } }, .flags = flags_of(call) };
	SBX_AUTO(argument_free) struct argument from = { .start = -1 }, to = { .start = -1 };
	SBX_AUTO(identity_free) struct identity caller = { 0 };

	if (!read_argument(l->proc, call, FROM, &from) || !read_argument(l->proc, call, TO, &to) ||
	    !read_identity(l->proc, (pid_t)call->pid, &caller) ||
	    ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == -1)
		return 0;

	bool permitted = act_as(&caller) && resolve(&from, &r.ends[FROM]) && resolve(&to, &r.ends[TO]) &&
	    examine(&r) && is_permitted(&r, FROM, &caller) && is_permitted(&r, TO, &caller);
	bool back = act_as(&(struct identity){ .uid = geteuid(), .gid = getegid(), .caps = RENAMES_CAPS });

	return permitted && back ? lift_ends(l, &r) : 0;
}
