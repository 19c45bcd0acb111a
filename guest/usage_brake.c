/*
 * Hogs compete with the watcher for the processors, and would outgrow the limit while it measures them. So it
 * stops them meanwhile: one by one, or all at once if they are so many that it would not get through the
 * list. After waking them all it would wait until each had had a turn, so a crowd that it distrusts goes a
 * few at a time.
 */
#include <linux/kcmp.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "agent.h"
#include "base/io.h"
#include "base/units.h"
#include "usage.h"

enum { DISTRUST_MS = 250, FORK_MS = 1000 };

static enum { OFF, SOME, ALL, EASING } state;
static struct pids stopped, freed; /* those that wait, and those let go since the latest stop */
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
 * end. A lone thread gets one too, for was_stopped_before().
 */
static void
stop_threads(pid_t pid)
{
	alignas(struct dirent64) char entries[512];
	char path[32];
	struct stat st;

	snprintf(path, sizeof(path), "%d/task", pid);
	if (pid == getpid() || fstatat(watcher.proc, path, &st, 0) == -1)
		return;
	/* It has a link for each thread, and two more. */
	if (st.st_nlink <= 3) {
		tgkill(pid, pid, SIGSTOP);
		return;
	}

	SBX_AUTOCLOSE int threads = openat(watcher.proc, path, SBX_O_DIR);
	for (ssize_t len; (len = getdents64(threads, entries, sizeof(entries))) > 0;)
		for (ssize_t at = 0; at < len; at += ((struct dirent64 *)(entries + at))->d_reclen)
			tgkill(pid, (pid_t)strtol(((struct dirent64 *)(entries + at))->d_name, NULL, 10),
			    SIGSTOP);
}

static void
stop_everything(void)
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
	stop_everything();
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
		stop_everything();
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
		return proc_has_pending(status.data, "SigPnd", SIGSTOP);
	snprintf(path, sizeof(path), "%d/task", pid);

	SBX_AUTODIR DIR *threads = sbx_open_dir(watcher.proc, path);
	for (pid_t thread; (thread = next_process(threads)) != 0;)
		if (!proc_read(thread, "status", &status) ||
		    !proc_has_pending(status.data, "SigPnd", SIGSTOP))
			return false;
	return true;
}

/* The child of a fork that was under way appears after a stop, stopped by that one, and is in no list. */
static bool
is_spared_after_stop(pid_t pid)
{
	return (!knows_spared || is_among(&spared, pid) || is_among(&freed, pid)) && was_stopped_before(pid);
}

static bool
is_spared_at_last(pid_t pid)
{
	SBX_AUTOBUF struct sbx_buf status = { 0 };

	if (!is_among(&freed, pid))
		return is_among(&spared, pid);
	return proc_read(pid, "status", &status) &&
	    (proc_field(status.data, "State")[0] == 'T' || proc_has_pending(status.data, "ShdPnd", SIGSTOP) ||
		proc_has_pending(status.data, "ShdPnd", SIGTSTP));
}

/*
 * Those that still wait from an earlier time stay in front. Children come before their parents, which then
 * find no stop to report.
 */
static void
list_stopped(bool (*is_spared)(pid_t pid))
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(watcher.proc, ".");
	struct pids found = { 0 }, own = { 0 };

	for (pid_t pid; (pid = next_process(proc)) != 0;)
		if (!is_among(&stopped, pid))
			pids_add(is_spared(pid) ? &own : &found, pid);
	while (found.count > 0)
		pids_add(&stopped, found.all[--found.count]);
	free(found.all);
	free(spared.all);
	spared = own;
	freed.count = 0;
	knows_spared = true;
}

/* A parent in vfork(2) waits for its child, which is stopped. */
static bool
has_lent_memory(pid_t pid)
{
	for (size_t i = 0; i < stopped.count; i++)
		if (stopped.all[i] != pid && syscall(SYS_kcmp, pid, stopped.all[i], KCMP_VM, 0, 0) == 0)
			return true;
	return false;
}

static bool
may_be_forking(pid_t pid)
{
	SBX_AUTOBUF struct sbx_buf status = { 0 };
	char path[32];

	snprintf(path, sizeof(path), "%d/task", pid);

	SBX_AUTODIR DIR *threads = sbx_open_dir(watcher.proc, path);
	for (pid_t thread; (thread = next_process(threads)) != 0;) {
		if (!proc_read(thread, "status", &status) ||
		    !proc_has_pending(status.data, "SigPnd", SIGSTOP))
			continue;

		char now = proc_field(status.data, "State")[0];
		if (now == 'R' || (now == 'D' && !has_lent_memory(pid)))
			return true;
	}
	return false;
}

/* Only a SIGCONT for all reaches the child of a fork that is under way. Without that, it must be listed. */
static void
await_forks(void)
{
	int64_t deadline = sbx_now() + FORK_MS;

	for (size_t i = 0; i < stopped.count; i++)
		while (sbx_now() < deadline && may_be_forking(stopped.all[i]))
			usleep(500);
}

static void
let_go(size_t count)
{
	for (size_t i = 0; i < count; i++) {
		kill(stopped.all[i], SIGCONT);
		pids_add(&freed, stopped.all[i]);
	}
	if ((stopped.count -= count) > 0)
		memmove(stopped.all, stopped.all + count, stopped.count * sizeof(*stopped.all));
}

static void
let_all_go(void)
{
	if (state == EASING && freed.count + spared.count > 0)
		list_stopped(is_spared_at_last);
	if (state == EASING && spared.count == 0)
		kill(-1, SIGCONT);
	else
		let_go(stopped.count);
	stopped.count = freed.count = spared.count = 0;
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
		list_stopped(is_spared_after_stop);
		if (spared.count > 0)
			await_forks();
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
