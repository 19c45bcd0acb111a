/* The platform of namespaces on the host's kernel. A command's descendants are known by their cgroup
 * namespace. */
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "command.h"
#include "jail/idmap.h"
#include "jail/jail.h"
#include "jail/mount.h"
#include "procfiles.h"
#include "usage.h"
#include "wire/unix.h"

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

static int
set_up_init(struct sbx_error *e)
{
	if (sbx_mount_masked_proc(e) == -1)
		return -1;
	return agent.nproc != 0 ? bound_all_accounts(e) : 0;
}

/* Closing stderr tells the provider that the agent is up. */
static int
start(const char *self, struct sbx_error *e)
{
	if (agent.nproc != 0)
		net_sysctls = open(SBX_NET_SYSCTLS, SBX_O_PATH);
	return pidns_start(set_up_init, true, e) == 0 ? sbx_drop_stdio(e) : -1;
}

/* The watcher has stayed in the former network. Its bell is the last of the files that commands write to. */
static int
show_network_to_watcher(struct sbx_error *e)
{
	SBX_AUTOCLOSE int diag = agent.watched ? sockets_open_diag() : -1;

	if (diag != -1 && sbx_send_fds(agent.tasks[agent.task_files - 1], "0", 1, &diag, 1) == -1)
		return sbx_fail(e, errno, "show the network to the watcher");
	return 0;
}

static int
finish_start(struct sbx_error *e)
{
	SBX_AUTOCLOSE int sysctls = sbx_take_fd(&net_sysctls);
	int first = pidns_await(e);

	if (first != 1)
		return first;
	/* From here on /proc is the nested namespace's, in which the agent has no entry. */
	if (agent.nproc != 0 &&
	    (sbx_write_control(AT_FDCWD, "/proc/1/uid_map", e, "0 0 %d", SBX_ID_COUNT) == -1 ||
		sbx_write_control(AT_FDCWD, "/proc/1/gid_map", e, "0 0 %d", SBX_ID_COUNT) == -1 ||
		sbx_jail_adopt_network(agent.init, sysctls, e) == -1 || show_network_to_watcher(e) == -1))
		return -1;
	return procfiles_start(e);
}

/* The new namespace also hides the host's cgroups. */
static int
tag_self(const struct command *c, int *cgroup_ns, struct sbx_error *e)
{
	if (unshare(CLONE_NEWCGROUP) == -1 ||
	    (*cgroup_ns = open("/proc/self/ns/cgroup", O_RDONLY | O_CLOEXEC)) == -1)
		return sbx_fail(e, errno, "make a cgroup namespace");
	return 0;
}

static int
enter_user_ns(const struct account *a)
{
	return agent.nproc != 0 ? setns(agent.init, CLONE_NEWUSER) : 0;
}

static bool
is_in_cgroup_ns(int process, const struct stat *ns)
{
	char path[NAME_MAX + 16];
	struct stat st;

	if (fstatat(process, "ns/cgroup", &st, 0) == 0)
		return st.st_ino == ns->st_ino;

	/* Its first thread has exited, but others may be running. */
	SBX_AUTODIR DIR *threads = sbx_open_dir(process, "task");
	for (struct dirent *entry; threads != NULL && (entry = sbx_next_entry(threads)) != NULL;) {
		snprintf(path, sizeof(path), "%s/ns/cgroup", entry->d_name);
		if (fstatat(dirfd(threads), path, &st, 0) == 0)
			return st.st_ino == ns->st_ino;
	}
	return false;
}

static enum sighting
signal_member(const struct command *c, int proc, pid_t pid, int sig)
{
	char name[16];
	struct stat st;

	snprintf(name, sizeof(name), "%d", pid);

	SBX_AUTOCLOSE int process = openat(proc, name, SBX_O_DIR);
	if (process != -1 && fstat(c->cgroup_ns, &st) == 0 && is_in_cgroup_ns(process, &st)) {
		sbx_pidfd_signal(process, sig);
		return MEMBER;
	}
	return process == -1 || sbx_pidfd_signal(process, 0) == -1 ? VANISHED : STRANGER;
}

static void
kill_descendants(const struct command *c)
{
	if (c->cgroup_ns != -1)
		kill_each(c, signal_member);
}

const struct platform ns_platform = {
	.start = start,
	.finish_start = finish_start,
	.tick = procfiles_tick,
	.set_hostname = sethostname,
	.become = account_become,
	.chown = fchown,
	.start_child = fork_child,
	.kill_descendants = kill_descendants,
	.poll = poll_until,
	.tag_self = tag_self,
	.enter_user_ns = enter_user_ns,
	.restrict_self = install_filter,
	.pin_root = pin_root_by_mount,
	.serve_listeners = network_pass_listeners,
	.advice_32_bits = NO_32_BITS,
	.filter_kills_32_bits = true,
};
