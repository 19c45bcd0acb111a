/*
 * Hogs compete with the watcher for the processors, and would outgrow the limit while it measures them. So it
 * stops them meanwhile: one by one, or all at once if they are so many that it would not get through the
 * list. After waking them all it would wait until each had had a turn, so a crowd that it distrusts goes a
 * few at a time.
 */
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "agent.h"
#include "base/io.h"
#include "base/units.h"
#include "usage.h"

enum { DISTRUST_MS = 250 };

static enum { OFF, SOME, ALL, EASING } state;
static struct pids stopped;
static int64_t distrusted_until;
static struct pids spared; /* the workload had stopped them itself */
static bool knows_spared;

/* Who has stopped all. A second SIGSTOP would look as if the workload had stopped its processes itself. */
enum hand { NOBODY, WATCHER, SENTRY_PULLING, SENTRY };
static _Atomic enum hand holder;

static bool
take_hold(enum hand hand)
{
	return atomic_compare_exchange_strong(&holder, &(enum hand){ NOBODY }, hand);
}

/*
 * The agent has locked this file while the sandbox is paused by signal, which a SIGCONT from here would undo.
 * Each hand has a byte of it.
 */
static bool
set_lock(enum hand hand, short type)
{
	return fcntl(watcher.tally, F_SETLK,
		   &(struct flock){ .l_type = type, .l_start = hand, .l_len = 1 }) == 0;
}

bool
brake_holds_all(void)
{
	return holder != NOBODY;
}

/*
 * The kernel hands a signal for a process to one of its threads, and the others run on until that one has had
 * a turn. So each gets its own, which SIGCONT discards. The list is read in small parts, as this turn may
 * end.
 */
static void
stop_threads(pid_t pid)
{
	alignas(struct dirent64) char entries[512];
	char path[32];
	struct stat st;

	snprintf(path, sizeof(path), "%d/task", pid);
	/* It has a link for each thread, and two more. */
	if (pid == getpid() || fstatat(watcher.proc, path, &st, 0) == -1 || st.st_nlink <= 3)
		return;

	SBX_AUTOCLOSE int threads = openat(watcher.proc, path, SBX_O_DIR);
	for (ssize_t len; (len = getdents64(threads, entries, sizeof(entries))) > 0;)
		for (ssize_t at = 0; at < len; at += ((struct dirent64 *)(entries + at))->d_reclen)
			tgkill(pid, (pid_t)strtol(((struct dirent64 *)(entries + at))->d_name, NULL, 10),
			    SIGSTOP);
}

static void
stop_all(void)
{
	kill(-1, SIGSTOP);

	SBX_AUTODIR DIR *proc = sbx_open_dir(watcher.proc, ".");
	for (pid_t pid; (pid = next_process(proc)) != 0;)
		stop_threads(pid);
}

bool
brake_pull(void)
{
	if (!take_hold(SENTRY_PULLING))
		return false;
	if (!set_lock(SENTRY, F_WRLCK)) {
		holder = NOBODY;
		return false;
	}
	stop_all();
	holder = SENTRY;
	return true;
}

void
brake_take_over(void)
{
	while (holder == SENTRY_PULLING)
		usleep(100);
	if (holder != SENTRY)
		return;
	set_lock(WATCHER, F_WRLCK);
	set_lock(SENTRY, F_UNLCK);
	holder = WATCHER;
	state = ALL;
}

bool
brake_is_on(void)
{
	return state == SOME || state == ALL;
}

bool
brake_has_crowd(void)
{
	return state == ALL || state == EASING;
}

void
brake_apply(bool all)
{
	if (brake_is_on() || !set_lock(WATCHER, F_WRLCK))
		return;
	if (!all && state != EASING) {
		state = SOME;
		return;
	}
	while (state != ALL && !take_hold(WATCHER))
		brake_take_over();
	if (state != ALL)
		stop_all();
	state = ALL;
}

void
brake_add(pid_t pid)
{
	if (state != SOME || kill(pid, SIGSTOP) == -1)
		return;
	pids_add(&stopped, pid);
	stop_threads(pid);
}

static bool
is_among(const struct pids *list, pid_t pid)
{
	for (size_t i = 0; i < list->count; i++)
		if (list->all[i] == pid)
			return true;
	return false;
}

/* A process that was stopped already has taken none of the brake's signals. */
static bool
was_stopped_before(pid_t pid)
{
	SBX_AUTOBUF struct sbx_buf status = { 0 };
	char path[32];

	if (!proc_read(pid, "status", &status) || proc_field(status.data, "State")[0] != 'T' ||
	    !proc_has_pending(status.data, "ShdPnd", SIGSTOP))
		return false;
	if (strtol(proc_field(status.data, "Threads"), NULL, 10) == 1)
		return true;
	snprintf(path, sizeof(path), "%d/task", pid);

	SBX_AUTODIR DIR *threads = sbx_open_dir(watcher.proc, path);
	for (pid_t thread; (thread = next_process(threads)) != 0;)
		if (!proc_read(thread, "status", &status) ||
		    !proc_has_pending(status.data, "SigPnd", SIGSTOP))
			return false;
	return true;
}

/*
 * Those that still wait from an earlier time stay in front. Children come before their parents, which then
 * find no stop to report. Only the first stop tells which to spare: the child of a fork that was under way
 * appears later, stopped by that one.
 */
static void
list_stopped(void)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(watcher.proc, ".");
	struct pids found = { 0 };

	for (pid_t pid; (pid = next_process(proc)) != 0;) {
		if (is_among(&stopped, pid) || is_among(&spared, pid))
			continue;
		if (!knows_spared && was_stopped_before(pid))
			pids_add(&spared, pid);
		else
			pids_add(&found, pid);
	}
	while (found.count > 0)
		pids_add(&stopped, found.all[--found.count]);
	free(found.all);
	knows_spared = true;
}

static void
let_go(size_t count)
{
	for (size_t i = 0; i < count; i++)
		kill(stopped.all[i], SIGCONT);
	if ((stopped.count -= count) > 0)
		memmove(stopped.all, stopped.all + count, stopped.count * sizeof(*stopped.all));
}

static void
let_all_go(void)
{
	/* The list may lack the child of a fork that was under way. */
	if (state == EASING && spared.count == 0) {
		kill(-1, SIGCONT);
	} else {
		if (state == EASING)
			list_stopped();
		let_go(stopped.count);
	}
	stopped.count = spared.count = 0;
	knows_spared = false;
	state = OFF;
	set_lock(WATCHER, F_UNLCK);
}

void
brake_distrust(void)
{
	distrusted_until = sbx_now() + DISTRUST_MS;
}

void
brake_release(void)
{
	if (state == SOME) {
		let_all_go();
	} else if (state == ALL) {
		list_stopped();
		state = EASING;
		holder = NOBODY;
	}
}

void
brake_ease(void)
{
	if (state != EASING)
		return;

	size_t few = host_is_growing() ? 0 : (size_t)activity_processors();
	if (few >= stopped.count || sbx_now() >= distrusted_until)
		let_all_go();
	else
		let_go(few);
}
