/*
 * As PID 1 of a container that someone else has built, where the agent cannot make or enter namespaces.
 * Commands then share its pid namespace, and its connections come multiplexed on stdin and stdout.
 */
#include <pthread.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "address.h"
#include "agent.h"
#include "base/io.h"
#include "jail/processors.h"
#include "mux/mux.h"

#define GROUPS "/dev/.cgroup"

/* gVisor charges a fork to any one of the parent's cgroups, so a limit holds only if there is no other. */
static bool
has_other_cgroups(void)
{
	SBX_AUTOBUF struct sbx_buf lines = { 0 };
	struct sbx_error e;

	return sbx_read_file(AT_FDCWD, "/proc/self/cgroup", 4096, &lines, &e) == -1 || lines.len > 0;
}

/* A kernel in user space has cgroups of its own. They are unmounted again, out of the workload's reach. */
static int
limit_processes(struct sbx_error *e)
{
	if (mkdir(GROUPS, 0700) == -1 || mount("cgroup", GROUPS, "cgroup", 0, "pids") == -1 ||
	    mkdir(GROUPS "/work", 0700) == -1 ||
	    (agent.tasks[agent.task_files++] = open(GROUPS "/work/tasks", O_WRONLY | O_CLOEXEC)) == -1)
		return sbx_fail(e, errno, "make a cgroup for --pids");
	if (sbx_write_control(AT_FDCWD, GROUPS "/work/pids.max", e, "%lld", (long long)agent.nproc) == -1)
		return -1;
	agent.nproc = 0;
	return umount2(GROUPS, MNT_DETACH) == 0 && rmdir(GROUPS) == 0 ? 0 :
									sbx_fail(e, errno, "hide " GROUPS);
}

static int
open_oom_count(void)
{
	int v2 = open("/sys/fs/cgroup/memory.events", O_RDONLY | O_CLOEXEC);

	return v2 != -1 ? v2 : open("/sys/fs/cgroup/memory/memory.oom_control", O_RDONLY | O_CLOEXEC);
}

static void *
carry_connections(void *mux)
{
	struct sbx_error e;

	sbx_mux_run(mux, &e);
	_exit(0);
}

/* A thread, as a process could be killed by the workload's root. */
static int
start_link(struct sbx_error *e)
{
	static struct sbx_mux mux;
	sigset_t all, former;
	pthread_t thread;
	int pair[2];

	if ((mux.input = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)) == -1 ||
	    (mux.output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)) == -1 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "take over stdin and stdout");
	agent.channel = pair[0];
	mux.channel = pair[1];
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &former);

	int why = pthread_create(&thread, NULL, carry_connections, &mux);
	pthread_sigmask(SIG_SETMASK, &former, NULL);
	return why == 0 ? 0 : sbx_fail(e, why, "start a thread");
}

int
flat_start(const char *self, struct sbx_error *e)
{
	struct sbx_processors processors;

	if (agent.millicpus != 0 &&
	    (sbx_processors_pick(&processors, agent.millicpus, agent.first_processor, e) == -1 ||
		sbx_processors_keep_to(&processors, e) == -1))
		return -1;
	/* Neither belongs in the sandbox's files: this program, or a /tmp that the runtime put in memory. */
	umount2(self, MNT_DETACH);
	unlink(self);
	umount2("/tmp", MNT_DETACH);
	quirks_detect();
	if (agent.gvisor && address_add_dummy(e) == -1)
		return -1;
	if (agent.nproc != 0 && !has_other_cgroups() && limit_processes(e) == -1)
		return -1;
	if (agent.memory_mib == 0)
		agent.oom = open_oom_count();
	else if (oom_start(e) == -1)
		return -1;
	return start_link(e);
}
