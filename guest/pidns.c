/*
 * The pid namespace in which commands live. Its PID 1 is only the supervisor: with SIGCHLD ignored,
 * the kernel reaps the orphans that it inherits.
 */
#include <sched.h>
#include <signal.h>

#include "agent.h"
#include "base/io.h"
#include "base/program.h"
#include "jail/jail.h"
#include "jail/privilege.h"
#include "supervisor.h"
#include "wire/message.h"

/* Closes once PID 1 is ready, or brings its error. */
static int init_report = -1;

static _Noreturn void
be_init(int (*set_up)(struct sbx_error *e), int report)
{
	struct sbx_error e;

	signal(SIGCHLD, SIG_IGN);
	if (set_up(&e) == -1 || sbx_caps_set(supervisor_caps(), false, &e) == -1 || sbx_drop_stdio(&e) == -1)
		sbx_write_all(report, &e, sizeof(e));
	supervisor_take_over();
}

int
pidns_start(int (*set_up)(struct sbx_error *e), bool renames, struct sbx_error *e)
{
	int report[2];

	if (pipe2(report, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "pipe");

	init_report = report[0];

	supervisor_intercept((agent.shown_bytes != 0 ? SBX_CALLS_SYSINFO : 0) |
	    (renames ? SBX_CALLS_RENAME : 0));

	pid_t pid = sbx_clone(CLONE_NEWPID, -1, &agent.init);
	if (pid == 0)
		be_init(set_up, report[1]);
	if (pid == -1)
		return sbx_fail(e, errno, "make a pid namespace");
	close(report[1]);
	supervisor_leave();
	return 0;
}

int
pidns_await(struct sbx_error *e)
{
	SBX_AUTOCLOSE int report = sbx_take_fd(&init_report);

	if (report == -1)
		return 0;
	return sbx_read_full(report, e, sizeof(*e)) == 0 ? 1 : -1;
}

int
fork_failed(struct sbx_error *e)
{
	return errno == EAGAIN ? sbx_refuse(e, SBX_LIMIT, "the sandbox has as many processes as it may") :
				 sbx_fail(e, errno, "fork");
}

pid_t
pidns_fork(int cgroup, struct sbx_error *e)
{
	pid_t pid = agent.init == -1 || setns(agent.init, CLONE_NEWPID) == 0 ? sbx_clone(0, cgroup, NULL) :
									       -1;

	return pid != -1 ? pid : fork_failed(e);
}

/* kill(-1) reaches the whole namespace at once, so no fork escapes. */
int
pidns_signal_all(int sig, struct sbx_error *e)
{
	pid_t pid = pidns_fork(-1, e);

	if (pid == 0) {
		kill(-1, sig);
		_exit(0);
	}
	if (pid == -1)
		return -1;
	if (sbx_wait(pid) != 0)
		return sbx_refuse(e, SBX_INTERNAL, "the process that sends the signal was killed");
	return 0;
}

/* A watcher stops and continues processes too: see usage_brake.c. This lock outlasts the helper. */
static void
lock_out_watcher(short type)
{
	fcntl(agent.oom, F_OFD_SETLKW, &(struct flock){ .l_type = type });
}

/* For hosts without a freezer. */
int
op_suspend(struct call *call, struct sbx_error *e)
{
	bool suspend = sbx_json_is(call->request, "op", "suspend");

	lock_out_watcher(F_RDLCK);

	int sent = pidns_signal_all(suspend ? SIGSTOP : SIGCONT, e);
	if (!suspend || sent == -1)
		lock_out_watcher(F_UNLCK);
	if (sent == -1)
		return -1;
	sbx_reply(call->conn, NULL);
	return 0;
}
