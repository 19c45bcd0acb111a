/*
 * Hogs compete with the watcher for the processors, and would outgrow the limit while it measures them. So it
 * stops them meanwhile: one by one, or all at once if they are so many that it would not get through the
 * list.
 */
#include <signal.h>
#include <string.h>

#include "agent.h"
#include "base/io.h"
#include "usage.h"

static enum { OFF, SOME, ALL } state;
static struct pids stopped;

/* The agent has this lock while the sandbox is paused by signal, which a SIGCONT from here would undo. */
static bool
set_lock(short type)
{
	return fcntl(watcher.tally, F_SETLK, &(struct flock){ .l_type = type }) == 0;
}

bool
brake_is_on(void)
{
	return state != OFF;
}

void
brake_apply(bool all)
{
	if (state != OFF || !set_lock(F_WRLCK))
		return;
	state = all ? ALL : SOME;
	if (all)
		kill(-1, SIGSTOP);
}

void
brake_add(pid_t pid)
{
	if (state == SOME && kill(pid, SIGSTOP) == 0)
		pids_add(&stopped, pid);
}

/* A process that was stopped already has not taken the signal. Returns whether there is none such. */
static bool
list_stopped(void)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(watcher.proc, ".");
	SBX_AUTOBUF struct sbx_buf status = { 0 };
	bool all = true;

	for (pid_t pid; (pid = next_process(proc)) != 0;) {
		if (proc_read(pid, "status", &status) && proc_field(status.data, "State")[0] == 'T' &&
		    proc_has_pending(status.data, SIGSTOP))
			all = false;
		else
			pids_add(&stopped, pid);
	}
	return all;
}

void
brake_release(void)
{
	if (state == OFF)
		return;
	if (state == ALL && list_stopped())
		kill(-1, SIGCONT);
	else
		for (size_t i = 0; i < stopped.count; i++)
			kill(stopped.all[i], SIGCONT);
	stopped.count = 0;
	state = OFF;
	set_lock(F_UNLCK);
}
