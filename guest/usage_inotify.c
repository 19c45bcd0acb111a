/*
 * The watch on inotify instances in a container that cannot have an account for them: see inotify_account.h.
 *
 * Descriptors do not show which of them are one instance, as after fork(2). So nothing is killed until the
 * account is seen to be short of them.
 */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/syscall.h>

#include "agent.h"
#include "base/io.h"
#include "base/units.h"
#include "jail/share.h"
#include "usage.h"

enum { LOOK_MS = 1000, ROUTINE_FACTOR = 100 };
/* An account is short of instances unless one part in so many is free. */
enum { SPARE_PARTS = 8 };

struct holder {
	pid_t pid;
	uid_t uid;
	int64_t count;
};

static void
count_instance(const struct descriptor *d, void *holder)
{
	static const char wanted[] = "anon_inode:inotify";
	char link[sizeof(wanted) + 1] = "";

	if (!S_ISSOCK(d->st.st_mode) && !S_ISFIFO(d->st.st_mode) &&
	    readlinkat(d->table, d->name, link, sizeof(link) - 1) > 0 && strcmp(link, wanted) == 0)
		((struct holder *)holder)->count++;
}

static size_t
list_holders(struct holder **all)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(watcher.proc, ".");
	size_t count = 0;
	struct stat owner;
	char name[16];

	activity_forget();
	for (pid_t pid; (pid = next_process(proc)) != 0;) {
		struct holder h = { .pid = pid };

		snprintf(name, sizeof(name), "%d", pid);
		if (!platform.is_workload(pid) || fstatat(watcher.proc, name, &owner, 0) == -1)
			continue;
		h.uid = owner.st_uid;
		activity_note(pid, activity_cpu_ns(pid), 1);
		proc_each_descriptor(pid, count_instance, &h);
		if (h.count == 0)
			continue;
		*all = sbx_must(reallocarray(*all, count + 1, sizeof(h)));
		(*all)[count++] = h;
	}
	return count;
}

/* Only an attempt tells. The C library's seteuid would change the agent's other thread too. */
static bool
can_make(uid_t uid, int64_t wanted)
{
	SBX_AUTOFREE int *made = sbx_must(calloc((size_t)wanted + 1, sizeof(*made)));
	uid_t self = geteuid();
	int64_t count = 0;

	if (syscall(SYS_setresuid, -1, uid, -1) == -1)
		return true;
	while (count < wanted && (made[count] = inotify_init1(IN_CLOEXEC)) != -1)
		count++;
	if (syscall(SYS_setresuid, -1, self, -1) == -1)
		abort();
	for (int64_t i = 0; i < count; i++)
		close(made[i]);
	return count == wanted;
}

/* The cause goes to its stderr, unless that is a file. */
static void
kill_holder(const struct holder *h)
{
	char name[16];
	struct stat st;

	snprintf(name, sizeof(name), "%d", h->pid);

	SBX_AUTOCLOSE int process = openat(watcher.proc, name, SBX_O_DIR);
	bool streams = borrow_owners_ids(process) && fstatat(process, "fd/2", &st, 0) == 0 &&
	    (S_ISFIFO(st.st_mode) || S_ISCHR(st.st_mode));
	SBX_AUTOCLOSE int errors = streams ?
	    openat(process, "fd/2", O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) :
	    -1;

	return_owners_ids();
	if (errors != -1)
		dprintf(errors,
		    "sbx: killed process %d, which has %lld inotify instances: the host is short of them\n",
		    h->pid, (long long)h->count);
	kill(h->pid, SIGKILL);
}

static int
by_account_and_largest_first(const void *a, const void *b)
{
	const struct holder *first = a, *second = b;

	if (first->uid != second->uid)
		return first->uid < second->uid ? -1 : 1;
	return (first->count < second->count) - (first->count > second->count);
}

static void
enforce(void)
{
	SBX_AUTOFREE struct holder *all = NULL;
	size_t count = list_holders(&all);

	if (count == 0)
		return;

	int64_t share = sbx_share_of_inotify(), spare = share * SBX_INOTIFY_PARTS / SPARE_PARTS;
	qsort(all, count, sizeof(*all), by_account_and_largest_first);
	for (size_t first = 0, end = 0; first < count; first = end) {
		int64_t held = 0;

		while (end < count && all[end].uid == all[first].uid)
			held += all[end++].count;
		if (held <= share || can_make(all[first].uid, spare))
			continue;
		for (size_t i = first; held > share; held -= all[i++].count)
			kill_holder(&all[i]);
	}
}

int64_t
inotify_tick(void)
{
	static int64_t due;

	if (sbx_now() < due)
		return due;
	/* A short-lived container is spared the walk. */
	if (due == 0)
		return due = sbx_now() + LOOK_MS;

	int64_t began = watcher_cpu_us();
	if (proc_open_own() && activity_has_run())
		enforce();
	return due = watcher_next_routine(began, ROUTINE_FACTOR);
}
