/* From a helper to a running program: descriptors, cgroups, lockdown, exec. */
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "command.h"
#include "diagnose.h"
#include "jail/idmap.h"
#include "jail/privilege.h"
#include "mark.h"
#include "spec/env.h"
#include "wire/message.h"
#include "wire/unix.h"

/* What the child sends if it does not get as far as the program. */
struct failure {
	int status;
	struct sbx_error error;
};

int
open_slave(const struct command *c, int flags)
{
	int slave = ioctl(c->terminal, TIOCGPTPEER, flags | O_NOCTTY | O_CLOEXEC);
	char path[32];

	if (slave != -1 || errno != ENOTTY || ptsname_r(c->terminal, path, sizeof(path)) != 0)
		return slave;
	return open(path, flags | O_NOCTTY | O_NOFOLLOW | O_CLOEXEC);
}

static int
open_terminal(struct command *c, const struct program *p, int stdio[3], struct sbx_error *e)
{
	struct winsize size = { .ws_row = p->rows, .ws_col = p->cols };

	c->terminal = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
	if (c->terminal == -1 || unlockpt(c->terminal) == -1 || ioctl(c->terminal, TIOCSWINSZ, &size) == -1 ||
	    (stdio[0] = open_slave(c, O_RDWR)) == -1 || (stdio[1] = dup(stdio[0])) == -1 ||
	    (stdio[2] = dup(stdio[0])) == -1 || (c->input = dup(c->terminal)) == -1 ||
	    (c->output[0] = dup(c->terminal)) == -1 || session_open(stdio[0]) == -1)
		return sbx_fail(e, errno, "open a terminal");
	account_give(&p->account, stdio[0]);
	deputy_prepare(c);
	return 0;
}

/* gVisor lets no pipe change hands, so there it is made by its owner. */
static int
make_pipe(const struct account *owner, int ends[2])
{
	if (agent.flat && seteuid(owner->pw.uid) == -1)
		return -1;

	int result = pipe2(ends, O_CLOEXEC);
	return agent.flat && seteuid(0) == -1 ? -1 : result;
}

static int
open_pipes(struct command *c, const struct program *p, int stdio[3], struct sbx_error *e)
{
	int *ours[] = { &c->input, &c->output[0], &c->output[1] };

	for (int fd = 0; fd <= 2; fd++) {
		int ends[2];

		if (make_pipe(&p->account, ends) == -1)
			return sbx_fail(e, errno, "pipe");
		stdio[fd] = ends[fd != 0];
		*ours[fd] = ends[fd == 0];
		fcntl(*ours[fd], F_SETFL, O_NONBLOCK);
		account_give(&p->account, stdio[fd]);
	}
	linger_note_input(&c->linger, c->input);
	if (p->detached && !p->fed)
		sbx_closep(&c->input);
	return 0;
}

/* The new cgroup namespace hides the host's cgroups, and is the tag by which the tree is found. */
static int
join_cgroups(int link, struct sbx_error *e)
{
	SBX_AUTOCLOSE int tag = -1;
	pid_t self = getpid();

	for (size_t i = 0; i < agent.task_files; i++)
		if (write(agent.tasks[i], "0", 1) != 1)
			return sbx_fail(e, errno, "join a cgroup");
	if (!agent.flat && unshare(CLONE_NEWCGROUP) == -1)
		return sbx_fail(e, errno, "make a cgroup namespace");
	if (agent.in_vm || agent.flat)
		return sbx_write_all(link, &self, sizeof(self)) == 0 ?
		    0 :
		    sbx_fail(e, errno, "start the command");
	if ((tag = open("/proc/self/ns/cgroup", O_RDONLY | O_CLOEXEC)) == -1 ||
	    sbx_send_fds(link, &self, sizeof(self), &tag, 1) == -1)
		return sbx_fail(e, errno, "make a cgroup namespace");
	return 0;
}

static int
limit_processes(struct sbx_error *e)
{
	struct rlimit limit;

	if (agent.nproc == 0)
		return 0;
	/* With one id, the agent and the nested PID 1 are counted too. gVisor leaves out the command itself.
	 */
	getrlimit(RLIMIT_NPROC, &limit);
	limit.rlim_max = SBX_MIN((rlim_t)agent.nproc + (agent.one_id ? 2 : 0) - agent.flat, limit.rlim_max);
	limit.rlim_cur = limit.rlim_max;
	return setrlimit(RLIMIT_NPROC, &limit) == 0 ? 0 : sbx_fail(e, errno, "limit processes");
}

/*
 * With one id, any other account is that id seen through a user namespace of the command's own. Its maps
 * can be written only while the process may be traced, so that comes after the filter and with no
 * descriptor of the agent's left.
 */
static int
map_account(const struct sbx_passwd *pw, struct sbx_error *e)
{
	if (prctl(PR_SET_DUMPABLE, 1L) == -1)
		return sbx_fail(e, errno, "prctl");
	if (sbx_write_control(AT_FDCWD, "/proc/self/uid_map", e, "%u %d 1", pw->uid, SBX_USER_ID) == -1)
		return -1;
	return sbx_write_control(AT_FDCWD, "/proc/self/gid_map", e, "%u %d 1", pw->gid, SBX_USER_ID);
}

static int
lock_down(const struct program *p, int link, struct sbx_error *e)
{
	const struct sbx_passwd *pw = &p->account.pw;
	bool mapped = agent.one_id && (pw->uid != SBX_USER_ID || pw->gid != SBX_USER_ID);

	if (limit_processes(e) == -1)
		return -1;
	if ((agent.nested_users && setns(agent.init, CLONE_NEWUSER) == -1) ||
	    (mapped && unshare(CLONE_NEWUSER) == -1))
		return sbx_fail(e, errno, "enter a user namespace");
	sbx_close_others(&link, 1);
	setrlimit(RLIMIT_NOFILE, &agent.files);
	if ((!agent.in_vm && !runtime_filters() && sbx_filter_install(SBX_FILTER_WORKLOAD, e) == -1) ||
	    (mapped && map_account(pw, e) == -1))
		return -1;
	return account_become(&p->account, e);
}

/* The agent may share the workload's memory limit, and must not be the one to be killed for it. */
static int
stand_apart(int64_t mark, struct sbx_error *e)
{
	if (agent.memory_mib == 0)
		sbx_write_control(AT_FDCWD, "/proc/self/oom_score_adj", e, "1000");
	return mark_self(mark, e);
}

static int
prepare(const struct command *c, const struct program *p, const int stdio[3], int link, struct sbx_error *e)
{
	if ((c->mark != 0 && stand_apart(c->mark, e) == -1) || join_cgroups(link, e) == -1)
		return -1;
	if (dup2(stdio[0], 0) == -1 || dup2(stdio[1], 1) == -1 || dup2(stdio[2], 2) == -1)
		return sbx_fail(e, errno, "dup");
	deputy_start(c);
	if (session_enter(c) == -1)
		return sbx_fail(e, errno, "set up the command's session");
	if (lock_down(p, link, e) == -1)
		return -1;
	if (chdir(p->cwd.data) == -1)
		return sbx_fail(e, errno, "change directory to %s", p->cwd.data);
	signal(SIGPIPE, SIG_DFL);
	signal(SIGXFSZ, SIG_DFL);
	sigprocmask(SIG_SETMASK, &(sigset_t){ 0 }, NULL);
	return 0;
}

/* execvp(3) without its habit of handing unknown files to a shell. Returns the errno. */
static int
search_and_exec(const struct program *p)
{
	const char *name = p->argv.items[0], *dirs = sbx_env_get(&p->env, "PATH");
	char path[PATH_MAX];
	int why = ENOENT;

	if (name[0] == '\0' || strchr(name, '/') != NULL) {
		execve(name, p->argv.items, p->env.items);
		return errno;
	}
	while (next_candidate(&dirs, name, path)) {
		execve(path, p->argv.items, p->env.items);
		if (errno != ENOENT && errno != ENOTDIR && errno != EACCES)
			return errno;
		if (errno == EACCES && access(path, F_OK) == 0)
			why = EACCES;
	}
	return why;
}

struct child {
	const struct command *command;
	const struct program *program;
	const int *stdio;
	int link;
};

static int
run_child(void *arg)
{
	const struct child *child = arg;
	const struct program *p = child->program;
	struct failure f = { .status = -1 };

	if (prepare(child->command, p, child->stdio, child->link, &f.error) == 0) {
		int why = search_and_exec(p);

		sbx_error_sys(&f.error, why, "run %.200s", p->argv.items[0]);
		diagnose_start(p, why, &f.error);
		f.status = why == ENOENT ? 127 : why == EAGAIN ? -1 : 126;
	}
	sbx_write_all(child->link, &f, sizeof(f));
	_exit(126);
}

/* On gVisor an address space costs a quarter of a short command's time, so the child borrows the helper's. */
static pid_t
start_child(struct child *child, struct sbx_error *e)
{
	static alignas(16) char stack[256 << 10];

	if (agent.gvisor && !child->program->tty) {
		pid_t pid = clone(run_child, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, child);

		return pid != -1 ? pid : fork_failed(e);
	}

	pid_t pid = nest_fork(agent.in_vm ? child->command->group : agent.cgroup, e);
	return pid == 0 ? run_child(child) : pid;
}

/* The link closes at exec. Meanwhile the child may be frozen or stopped, and the client may leave. */
static int
await_exec(struct command *c, int link, int conn, struct sbx_error *e)
{
	struct pollfd fds[] = { { .fd = link, .events = POLLIN }, { .fd = conn, .events = POLLRDHUP } };
	struct failure f;
	int passed;

	while (poll(fds, 2, -1) == -1 || fds[1].revents == 0) {
		ssize_t n = sbx_recv_fds(link, &f, sizeof(f), &passed, 1);

		if (n == sizeof(pid_t) && c->inner_pid == 0) {
			memcpy(&c->inner_pid, &f, sizeof(pid_t));
			c->tag = passed;
		} else if (n == sizeof(f)) {
			f.error.msg[sizeof(f.error.msg) - 1] = '\0';
			sbx_error_set(e, f.error.code <= SBX_CORRUPT ? f.error.code : SBX_INTERNAL, "%s",
			    f.error.msg);
			return f.status == 126 || f.status == 127 ? f.status : -1;
		} else {
			return c->inner_pid != 0 ?
			    0 :
			    sbx_refuse(e, SBX_LIMIT, "the command was killed as it started");
		}
	}
	return sbx_wire_lost(e, 0);
}

int
spawn(struct command *c, const struct program *p, int conn, struct sbx_error *e)
{
	int stdio[3] = { -1, -1, -1 }, link[2];

	if ((p->tty ? open_terminal(c, p, stdio, e) : open_pipes(c, p, stdio, e)) == -1)
		return -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, link) == -1)
		return sbx_fail(e, errno, "socketpair");
	if (tree_prepare(c, e) == -1 ||
	    (c->pid = start_child(&(struct child){ c, p, stdio, link[1] }, e)) == -1)
		return -1;
	for (size_t i = 0; i < 3; i++)
		close(stdio[i]);
	close(link[1]);

	int status = await_exec(c, link[0], conn, e);
	close(link[0]);
	if (status != 0) {
		kill_tree(c);
		sbx_wait(c->pid);
	}
	return status;
}
