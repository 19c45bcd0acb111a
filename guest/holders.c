/*
 * A process opens the new directory itself, by its path. So whatever the workload does meanwhile, it gets
 * nothing that it could not have opened.
 */
#include "holders.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "base/map.h"
#include "base/text.h"
#include "lift.h"
#include "spec/attachments.h"
#include "tracee.h"

#define DELETED " (deleted)"

enum { LINK_SIZE = 48, MAX_INFO = 1 << 20, TRIES = 4, MAX_ROUNDS = 8 };

/* A directory in the tree that a process has open, or that a thread has as its working directory. */
struct hold {
	SLIST_ENTRY(hold) next;
	pid_t owner;
	int fd; /* or AT_FDCWD */
	int old, twin;
	bool lost;	       /* it had been removed before the lift */
	bool listed;	       /* the process has begun to read it */
	struct sbx_map unread; /* and has yet to get these names */
};

struct thread {
	SLIST_ENTRY(thread) next;
	pid_t process, tid;
};

static SLIST_HEAD(, hold) holds;
static SLIST_HEAD(, thread) threads;
static struct {
	char path[PATH_MAX];
	uint64_t mount;
	bool lifted;
} tree;

static const char *
link_of(char link[LINK_SIZE], pid_t tid, int fd)
{
	snprintf(link, LINK_SIZE, fd == AT_FDCWD ? "%d/cwd" : "%d/fd/%d", tid, fd);
	return link;
}

static bool
leads_to(int dir, const char *link, int file)
{
	struct stat a, b;

	return fstatat(dir, link, &a, AT_EMPTY_PATH) == 0 && fstat(file, &b) == 0 && a.st_dev == b.st_dev &&
	    a.st_ino == b.st_ino;
}

/* A number in a file of /proc, in C's notation, or -1. */
static long long
read_number(int proc, const char *path, const char *label)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error e;

	sbx_buf_puts(&text, "\n");

	const char *found = sbx_read_file(proc, path, MAX_INFO, &text, &e) == 0 ? strstr(text.data, label) :
										  NULL;
	return found != NULL ? strtoll(found + strlen(label), NULL, 0) : -1;
}

static long long
read_info(int proc, pid_t tid, int fd, const char *label)
{
	char path[LINK_SIZE];

	snprintf(path, sizeof(path), "%d/fdinfo/%d", tid, fd);
	return read_number(proc, path, label);
}

/* Returns whether the directory has been removed, and then the path that it had. */
static bool
former_path(int proc, int dir, char path[PATH_MAX])
{
	size_t len = lift_path_of(proc, dir, path) ? strlen(path) : 0;

	if (len <= strlen(DELETED) || strcmp(path + len - strlen(DELETED), DELETED) != 0 ||
	    leads_to(AT_FDCWD, path, dir))
		return false;
	path[len - strlen(DELETED)] = '\0';
	return true;
}

static uint64_t
key_of(struct hold *h, const struct dirent *entry)
{
	return sbx_map_key(&h->unread, entry->d_name, strlen(entry->d_name));
}

/* A position that the directory does not have any more is taken for its start, so that no name is missed. */
static void
note_position(int proc, struct hold *h)
{
	long long position = h->fd != AT_FDCWD ? read_info(proc, h->owner, h->fd, "\npos:") : 0;

	/* File systems mark the end with these. */
	h->listed = position == INT32_MAX || position == INT64_MAX;

	SBX_AUTODIR DIR *d = position > 0 && !h->listed ? sbx_open_dir(h->old, ".") : NULL;
	for (struct dirent *entry; d != NULL && (entry = readdir(d)) != NULL;) {
		if (h->listed)
			sbx_map_set(&h->unread, key_of(h, entry), 1);
		h->listed |= entry->d_off == position;
	}
}

/* The twin may have another order. This is where it has the first of the names that are yet to be read. */
static long
find_position(struct hold *h)
{
	SBX_AUTODIR DIR *d = h->listed ? sbx_open_dir(h->twin, ".") : NULL;
	long position = 0;

	for (struct dirent *entry;
	     d != NULL && (entry = readdir(d)) != NULL && sbx_map_get(&h->unread, key_of(h, entry)) == 0;)
		position = entry->d_off;
	return position;
}

/* Returns whether that is a directory in the tree. */
static bool
note(int proc, pid_t owner, int fd)
{
	char link[LINK_SIZE], path[PATH_MAX];
	struct hold *h;
	struct statx st;

	if (!lift_read_link(proc, link_of(link, owner, fd), path) || sbx_after(path, tree.path) == NULL)
		return false;

	SBX_AUTOCLOSE int dir = openat(proc, link, SBX_O_PATH | O_DIRECTORY);
	bool removed = former_path(proc, dir, path), lost = removed && !tree.lifted;
	if (!lift_stat(dir, "", &st) || st.stx_mnt_id != tree.mount || (tree.lifted && !removed) ||
	    !sbx_lies_in(path, tree.path))
		return false;
	SLIST_FOREACH(h, &holds, next)
	{
		if (!leads_to(dir, "", h->old))
			continue;
		if (h->owner == owner && h->fd == fd)
			return !h->lost;
		lost = h->lost;
	}
	h = sbx_must(malloc(sizeof(*h)));
	*h = (struct hold){ .owner = owner, .fd = fd, .old = sbx_take_fd(&dir), .twin = -1, .lost = lost };
	note_position(proc, h);
	SLIST_INSERT_HEAD(&holds, h, next);
	return !lost;
}

/* Returns the next of the directory's entries that are numbers, or -1. */
static int
next_number(DIR *d)
{
	for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;)
		if (entry->d_name[0] >= '0' && entry->d_name[0] <= '9')
			return (int)strtol(entry->d_name, NULL, 10);
	return -1;
}

static DIR *
open_list(int proc, pid_t process, const char *name)
{
	char path[LINK_SIZE];

	snprintf(path, sizeof(path), "%d/%s", process, name);
	return sbx_open_dir(proc, path);
}

static bool
note_process(int proc, pid_t process)
{
	SBX_AUTODIR DIR *fds = open_list(proc, process, "fd"), *tasks = open_list(proc, process, "task");
	bool holder = false;

	for (int fd; (fd = next_number(fds)) != -1;)
		holder |= note(proc, process, fd);
	for (pid_t tid; (tid = next_number(tasks)) != -1;)
		holder |= note(proc, tid, AT_FDCWD);
	return holder;
}

/*
 * The workload has one filter more than the supervisor. A further one is the thread's own, and might kill it
 * for a call that it did not expect.
 */
static bool
may_be_borrowed(int proc, pid_t tid)
{
	static const char label[] = "\nSeccomp_filters:";
	char path[LINK_SIZE];

	snprintf(path, sizeof(path), "%d/status", tid);
	return read_number(proc, path, label) <= read_number(proc, "thread-self/status", label) + 1;
}

/* All threads stop, so that none closes a descriptor while it is replaced. Returns whether any was new. */
static bool
stop_process(int proc, pid_t process)
{
	SBX_AUTODIR DIR *tasks = open_list(proc, process, "task");
	bool any = false;

	for (pid_t tid; (tid = next_number(tasks)) != -1;) {
		if (!may_be_borrowed(proc, tid) || !tracee_seize(tid))
			continue;

		struct thread *t = sbx_must(malloc(sizeof(*t)));
		*t = (struct thread){ .process = process, .tid = tid };
		SLIST_INSERT_HEAD(&threads, t, next);
		any = true;
	}
	return any;
}

/* A holder may have forked before it was stopped. Under Docker the agent's own processes are among them. */
static void
stop_all(int proc)
{
	SBX_AUTOCLOSE int agent = openat(proc, "self/exe", SBX_O_PATH);
	char link[LINK_SIZE];
	bool any = true;

	for (int round = 0; any && round < MAX_ROUNDS; round++) {
		SBX_AUTODIR DIR *all = sbx_open_dir(proc, ".");

		any = false;
		for (pid_t process; (process = next_number(all)) != -1;) {
			snprintf(link, sizeof(link), "%d/exe", process);
			if (!leads_to(proc, link, agent) && note_process(proc, process))
				any |= stop_process(proc, process);
		}
	}
}

void
holders_stop(int proc, int top)
{
	struct statx st;

	tree.lifted = false;
	tree.mount = lift_path_of(proc, top, tree.path) && lift_stat(top, "", &st) ? st.stx_mnt_id : 0;
	if (tree.mount != 0)
		stop_all(proc);
}

/* Others may have entered the tree by its path. */
void
holders_redirect(int proc)
{
	char path[PATH_MAX];
	struct hold *h;

	tree.lifted = true;
	if (tree.mount != 0)
		stop_all(proc);
	SLIST_FOREACH(h, &holds, next)
	if (!h->lost && h->twin == -1 && former_path(proc, h->old, path))
		h->twin = lift_open_path(path);
	holders_release(proc);
}

/* Writes the path that the twin now has, from the thread's root, to its memory. */
static bool
tell_path(int proc, const struct tracee *t, const struct hold *h, long page)
{
	char link[LINK_SIZE], root[PATH_MAX], path[PATH_MAX];

	snprintf(link, sizeof(link), "%d/root", t->tid);
	if (!lift_read_link(proc, link, root) || !lift_path_of(proc, h->twin, path))
		return false;

	return tracee_write(t, page, sbx_lies_in(path, root) && root[1] != '\0' ? path + strlen(root) : path);
}

/* Another account may have put a link on the path, so what it led to is looked at before it is used. */
static void
reopen(int proc, struct tracee *t, struct hold *h, long page)
{
	long flags = h->fd == AT_FDCWD ? SBX_O_PATH : read_info(proc, t->tid, h->fd, "\nflags:");
	long fd = flags != -1 ? TRACEE_CALL(t, openat, AT_FDCWD, page, flags | O_DIRECTORY) : -1;
	char link[LINK_SIZE];

	if (fd < 0)
		return;

	bool is_twin = leads_to(proc, link_of(link, t->tid, (int)fd), h->twin);
	if (is_twin && h->fd == AT_FDCWD) {
		TRACEE_CALL(t, fchdir, fd);
	} else if (is_twin) {
		TRACEE_CALL(t, lseek, fd, find_position(h), SEEK_SET);
		TRACEE_CALL(t, dup3, fd, h->fd, flags & O_CLOEXEC);
	}
	TRACEE_CALL(t, close, fd);
}

/* The twin may be renamed at any moment, hence the tries. */
static void
move_over(int proc, pid_t tid, struct hold *h)
{
	char link[LINK_SIZE];
	struct tracee t;

	if (!leads_to(proc, link_of(link, tid, h->fd), h->old) || !tracee_borrow(&t, proc, tid))
		return;

	long page = TRACEE_CALL(&t, mmap, 0, PATH_MAX, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
	    -1);
	for (int i = 0;
	     page > 0 && i < TRIES && !leads_to(proc, link, h->twin) && tell_path(proc, &t, h, page); i++)
		reopen(proc, &t, h, page);
	if (page > 0)
		TRACEE_CALL(&t, munmap, page, PATH_MAX);
	tracee_give_back(&t);
}

/* Returns whether that is the last of the thread. */
static bool
release(int proc, const struct thread *t)
{
	enum tracee_state state = tracee_state(t->tid);
	struct hold *h;

	if (state != TRACEE_STOPPED)
		return state == TRACEE_GONE;
	SLIST_FOREACH(h, &holds, next)
	if (h->twin != -1 && h->owner == (h->fd == AT_FDCWD ? t->tid : t->process))
		move_over(proc, t->tid, h);
	return tracee_release(t->tid);
}

void
holders_release(int proc)
{
	for (struct thread **at = &SLIST_FIRST(&threads), *t; (t = *at) != NULL;) {
		if (release(proc, t)) {
			*at = SLIST_NEXT(t, next);
			free(t);
		} else {
			at = &SLIST_NEXT(t, next);
		}
	}
	for (struct hold *h; SLIST_EMPTY(&threads) && (h = SLIST_FIRST(&holds)) != NULL; free(h)) {
		SLIST_REMOVE_HEAD(&holds, next);
		sbx_closep(&h->old);
		sbx_closep(&h->twin);
		sbx_map_free(&h->unread);
	}
}

bool
holders_remain(void)
{
	return !SLIST_EMPTY(&threads);
}
