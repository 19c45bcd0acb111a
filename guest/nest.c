/*
 * The pid namespace in which commands live. Its PID 1 does nothing at all: with SIGCHLD ignored,
 * the kernel reaps the orphans that it inherits.
 */
#include <sched.h>
#include <signal.h>

#include "agent.h"
#include "base/io.h"
#include "base/program.h"
#include "jail/idmap.h"
#include "jail/jail.h"
#include "jail/mount.h"
#include "jail/privilege.h"
#include "shape.h"
#include "wire/message.h"

/* Closes once PID 1 is ready, or brings its error. */
static int init_report = -1;
static int net_sysctls = -1;

/*
 * RLIMIT_NPROC counts each uid apart, and root inside can take any of them. But a user namespace
 * also counts all of its processes against the limit that its maker had. The network must
 * belong to that namespace, or CAP_NET_RAW would be of no use there.
 */
static int
bound_all_accounts(struct sbx_error *e)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NPROC, &limit);
	limit.rlim_cur = SBX_MIN((rlim_t)agent.nproc + 1, limit.rlim_max);
	if (setrlimit(RLIMIT_NPROC, &limit) == -1 || unshare(CLONE_NEWUSER | CLONE_NEWNET) == -1)
		return sbx_fail(e, errno, "limit the number of processes");
	return 0;
}

/* A virtual machine's kernel is its own, so there is nothing to hide. */
static int
mount_proc(struct sbx_error *e)
{
	if (!agent.in_vm)
		return sbx_mount_masked_proc(e);
	return mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0 ?
	    0 :
	    sbx_fail(e, errno, "mount /proc");
}

static _Noreturn void
be_init(int report)
{
	struct sbx_error e;

	signal(SIGCHLD, SIG_IGN);
	if (mount_proc(&e) == -1 || (agent.nested_users && bound_all_accounts(&e) == -1) ||
	    sbx_caps_set(0, false, &e) == -1 || sbx_drop_stdio(&e) == -1)
		sbx_write_all(report, &e, sizeof(e));
	sbx_close_others(NULL, 0);
	for (;;)
		pause();
}

int
nest_start(struct sbx_error *e)
{
	int report[2];

	agent.nested_users = agent.nproc != 0 && !agent.one_id;
	if (pipe2(report, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "pipe");

	init_report = report[0];
	if (agent.nested_users)
		net_sysctls = open(SBX_NET_SYSCTLS, SBX_O_PATH);

	pid_t pid = sbx_clone(CLONE_NEWPID, -1, &agent.init);
	if (pid == 0)
		be_init(report[1]);
	if (pid == -1)
		return sbx_fail(e, errno, "make a pid namespace");
	close(report[1]);
	return 0;
}

int
nest_finish(struct sbx_error *e)
{
	SBX_AUTOCLOSE int heard = sbx_take_fd(&init_report);
	SBX_AUTOCLOSE int sysctls = sbx_take_fd(&net_sysctls);

	if (heard == -1)
		return 0;
	if (sbx_read_full(heard, e, sizeof(*e)) != 0)
		return -1;

	/* From here on /proc is the nested namespace's, in which the agent has no entry. */
	if (agent.nested_users &&
	    (sbx_write_control(AT_FDCWD, "/proc/1/uid_map", e, "0 0 %d", SBX_ID_COUNT) == -1 ||
		sbx_write_control(AT_FDCWD, "/proc/1/gid_map", e, "0 0 %d", SBX_ID_COUNT) == -1 ||
		sbx_jail_adopt_network(agent.init, sysctls, e) == -1))
		return -1;
	return agent.in_vm && agent.shown_bytes == 0 ? 0 : shape_start(e);
}

int
fork_failed(struct sbx_error *e)
{
	return errno == EAGAIN ? sbx_refuse(e, SBX_LIMIT, "the sandbox has as many processes as it may") :
				 sbx_fail(e, errno, "fork");
}

pid_t
nest_fork(int cgroup, struct sbx_error *e)
{
	pid_t pid = agent.flat || setns(agent.init, CLONE_NEWPID) == 0 ? sbx_clone(0, cgroup, NULL) : -1;

	return pid != -1 ? pid : fork_failed(e);
}

/* For hosts without a freezer. kill(-1) reaches the whole namespace at once, so no fork escapes. */
int
op_suspend(struct call *call, struct sbx_error *e)
{
	int sig = sbx_json_is(call->request, "op", "suspend") ? SIGSTOP : SIGCONT;
	pid_t pid = nest_fork(-1, e);

	if (pid == 0) {
		kill(-1, sig);
		_exit(0);
	}
	if (pid == -1)
		return -1;
	if (sbx_wait(pid) != 0)
		return sbx_refuse(e, SBX_INTERNAL, "the process that sends the signal was killed");
	sbx_reply(call->conn, NULL);
	return 0;
}
