/* The ns provider: the agent in a jail, on the host's own kernel. */
#include <linux/nsfs.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "egress/listeners.h"
#include "jail/cgroup.h"
#include "jail/jail.h"
#include "jail/mount.h"
#include "jail/privilege.h"
#include "jail/processors.h"
#include "mux/mux.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/provider/backing.h"
#include "sbx-boot/provider/mounts.h"
#include "sbx-boot/provider/ns_root.h"
#include "sbx-boot/provider/provider.h"
#include "sbx-boot/provider/sysfs.h"
#include "sbx-boot/provider/watcher.h"
#include "wire/message.h"

/* What the keeper sends into the jail, after the mounts. */
enum { FD_OOM, FD_TASKS, CGROUP_FDS = FD_TASKS + SBX_MAX_HIERARCHIES };

static struct {
	struct sbx_idmap ids;
	struct sbx_cgroup cgroup;
	struct sbx_ns_root root;
	struct sbx_jail jail;
	struct sbx_watcher watcher;
	struct sbx_processors processors;
	struct sbx_limits limits;
	char agent_path[PATH_MAX];
	int agent;	   /* the program, on a read-only mount so that no workload can rewrite it */
	int work;	   /* the workload's v2 cgroup, likewise, so that ".." leads nowhere */
	int channel[2];	   /* carries each new connection to the agent */
	int64_t nproc;	   /* the pid limit, where no cgroup enforces it */
	bool delegated;	   /* the caller is not root */
	bool late_cgroups; /* they are made while the jail builds its root, as it need not start in one */
	bool frozen;
	int mounts; /* their namespace, between the end of the workload and that of the sandbox */
} ns = { .mounts = -1 };

static int
gather(void *arg, struct sbx_error *e)
{
	if (ns.agent == -1 && (ns.agent = sbx_mount_view(ns.agent_path, e)) == -1)
		return -1;
	if (ns.cgroup.work[0] != '\0' && (ns.work = sbx_mount_view(ns.cgroup.work, e)) == -1)
		return -1;
	return sbx_ns_root_gather(&ns.root, e);
}

static void
add_number(struct sbx_list *argv, const char *option, int64_t value)
{
	char word[48];

	snprintf(word, sizeof(word), "--%s=%lld", option, (long long)value);
	sbx_list_add(argv, word);
}

static void
add_descriptor(struct sbx_list *argv, const char *option, int fd)
{
	if (fd != -1 && fcntl(fd, F_SETFD, 0) == 0)
		add_number(argv, option, fd);
}

static int
add_cgroups(struct sbx_list *argv, int link, struct sbx_error *e)
{
	int fds[CGROUP_FDS];
	char path[32];

	if (sbx_jail_receive(link, fds, CGROUP_FDS, e) == -1)
		return -1;
	add_descriptor(argv, "oom", fds[FD_OOM]);
	ns.watcher.memory = fds[FD_OOM] == -1 ? ns.limits.memory.value : 0;
	if (ns.limits.memory.value != 0)
		add_number(argv, "shown-mib", ns.limits.memory.value / SBX_MIB);
	add_descriptor(argv, "cgroup", ns.work);
	for (size_t i = FD_TASKS; i < CGROUP_FDS && fds[i] != -1; i++) {
		/* The kernel lets a v1 file move a thread only if root or the thread's own uid opened it. */
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fds[i]);
		if (ns.delegated && ns.ids.several && (fds[i] = open(path, O_WRONLY | O_CLOEXEC)) == -1)
			return sbx_fail(e, errno, "open a cgroup");
		add_descriptor(argv, "tasks", fds[i]);
	}
	if (ns.nproc == 0)
		return 0;
	/* The watcher is not to take one of the workload's places. */
	add_number(argv, "nproc", ns.nproc + sbx_watcher_threads(&ns.watcher, &ns.root));
	/* The agent may then move to another network. /sys lists this one's interfaces, which a socket keeps.
	 */
	if (ns.ids.several && socket(AF_UNIX, SOCK_DGRAM, 0) == -1)
		return sbx_fail(e, errno, "socket");
	return 0;
}

static int
enter(void *arg, int link, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list argv = { 0 };
	SBX_AUTOCLOSE int root = sbx_ns_root_mount(&ns.root, link, e);

	sbx_list_add(&argv, "sbx-agent");
	add_descriptor(&argv, "channel", ns.channel[1]);
	if (root == -1 || sbx_mount_system(root, ns.root.shm_bytes, e) == -1 ||
	    add_cgroups(&argv, link, e) == -1 || sbx_mount_sys(root, ns.root.id, ns.work, e) == -1 ||
	    sbx_watcher_gather(&ns.watcher, &ns.root, e) == -1 || sbx_mount_pivot(root, e) == -1 ||
	    sbx_watcher_start(&ns.watcher, &ns.root, ns.agent, e) == -1 ||
	    sbx_processors_keep_to(&ns.processors, e) == -1)
		return -1;
	add_number(&argv, "paced-mib", sbx_ns_root_paced_mib(&ns.root));
	add_descriptor(&argv, "claims", ns.watcher.claims);
	add_descriptor(&argv, "tally", ns.watcher.tally);
	add_descriptor(&argv, "tasks", ns.watcher.bell);
	return sbx_jail_exec(&ns.ids, (int[]){ -1, -1, link }, ns.agent, argv.items, SBX_CAPS_AGENT, e);
}

static int
make_cgroups(struct sbx_machine *m, struct sbx_limits *limits, struct sbx_error *e)
{
	struct sbx_cgroup_plan plan = { m->id, limits, ns.ids.several, sbx_leftover_cgroup, &m->dir };

	if (sbx_cgroup_create(&ns.cgroup, &plan, e) == -1 || sbx_cgroup_settle(&ns.cgroup, limits, e) == -1)
		return -1;
	ns.nproc = ns.cgroup.pids ? 0 : limits->pids.value;
	if (ns.late_cgroups && (ns.nproc != 0 || ns.cgroup.agent != -1))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the host's v1 cgroups did not take the sandbox's limits");
	return 0;
}

static void
send_cgroups(void)
{
	int fds[CGROUP_FDS] = { [FD_OOM] = ns.cgroup.oom };

	for (size_t i = 0; i < SBX_MAX_HIERARCHIES; i++)
		fds[FD_TASKS + i] = i < ns.cgroup.task_files ? ns.cgroup.tasks[i] : -1;
	sbx_jail_send(&ns.jail, fds, CGROUP_FDS);
}

static int
prepare(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_limits *limits, struct sbx_error *e)
{
	ns.work = ns.cgroup.agent = -1;
	ns.late_cgroups = sbx_cgroup_all_v1();
	ns.delegated = geteuid() != 0;
	sbx_idmap_find(&ns.ids);
	if (sbx_ns_root_prepare(&ns.root, m, boot, &ns.ids, e) == -1 ||
	    sbx_find_sibling("sbx-agent", ns.agent_path, e) == -1 ||
	    sbx_watcher_prepare(&ns.watcher, e) == -1 ||
	    (!ns.late_cgroups && make_cgroups(m, limits, e) == -1) ||
	    sbx_processors_take(&ns.processors, limits->millicpus.value, e) == -1)
		return -1;

	/* Only root can do this out here, and in the jail root may no longer reach the path. */
	ns.agent = ns.delegated ? -1 : sbx_mount_view(ns.agent_path, e);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ns.channel) == -1)
		return sbx_fail(e, errno, "prepare sandboxes/%s", m->id);
	return 0;
}

static int
start(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	struct sbx_jail_plan plan = { .ids = &ns.ids, .gather = gather, .enter = enter };

	ns.limits = boot->limits;
	if (prepare(m, boot, &ns.limits, e) == -1)
		return -1;
	plan.cgroup = ns.cgroup.agent;
	if (sbx_keeper_start_jail(&ns.jail, &plan, e) == -1 ||
	    sbx_ns_root_send(&ns.root, m, &ns.jail, e) == -1 ||
	    (ns.late_cgroups && make_cgroups(m, &ns.limits, e) == -1))
		return -1;
	send_cgroups();
	sbx_closep(&ns.channel[1]);
	sbx_closep(&ns.agent);
	sbx_set_nonblocking(ns.channel[0]);
	return 0;
}

static int
await_start(struct sbx_machine *m, struct sbx_error *e)
{
	if (sbx_jail_ready(&ns.jail, e) == -1 || sbx_cgroup_reveal(&ns.cgroup, e) == -1)
		return -1;
	sbx_ns_root_settle(&ns.root, &ns.limits);
	sbx_limits_record(&ns.limits, m->record);
	sbx_json_set_str(m->record, "accounts", ns.ids.several ? "separate" : "shared");
	sbx_json_set_str(m->record, "pause", sbx_cgroup_can_freeze(&ns.cgroup) ? "freezer" : "signal");
	ns.watcher.memory = ns.cgroup.memory ? 0 : ns.limits.memory.value;
	return sbx_watcher_listen(&ns.watcher, &ns.root, m, &ns.jail, &ns.limits, e);
}

static int
dial(struct sbx_machine *m, struct sbx_error *e)
{
	return sbx_channel_dial(ns.channel[0], e);
}

static int
set_paused(struct sbx_machine *m, bool paused, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new(paused ? "suspend" : "continue");

	if (!sbx_cgroup_can_freeze(&ns.cgroup))
		return sbx_machine_call(m, request, e);
	if (sbx_cgroup_freeze(&ns.cgroup, paused, e) == -1)
		return -1;
	ns.frozen = paused;
	return 0;
}

static int
save(struct sbx_machine *m, int data, json_object *meta, bool last, struct sbx_error *e)
{
	return sbx_ns_root_save(&ns.root, m, data, meta, e);
}

static void
interrupt(void)
{
	sbx_pidfd_signal(ns.jail.pidfd, SIGKILL);
}

static void
doom_jail(void)
{
	struct sbx_error ignored;

	if (ns.jail.pid != 0)
		sbx_pidfd_signal(ns.jail.pidfd, SIGKILL);
	if (ns.frozen)
		sbx_cgroup_freeze(&ns.cgroup, false, &ignored);
	ns.frozen = false;
}

static int
end_guest(struct sbx_machine *m, struct sbx_error *e)
{
	doom_jail();
	return sbx_mounts_await_jail(&ns.jail, e);
}

static void
kill_jail(void)
{
	doom_jail();
	sbx_mounts_halt();
	sbx_jail_kill(&ns.jail);
}

/* The last process to exit would take the mounts down, unless their namespace is held. */
static void
kill_workload(struct sbx_machine *m)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/ns/mnt", ns.jail.pid);
	ns.mounts = open(path, O_RDONLY | O_CLOEXEC);
	kill_jail();
}

static void
halt(struct sbx_machine *m)
{
	kill_jail();
	sbx_closep(&ns.mounts);
}

static int
redirect_within(void *net, struct sbx_error *e)
{
	return setns(*(int *)net, CLONE_NEWNET) == 0 ? sbx_redirect_install(0, e) :
						       sbx_fail(e, errno, "enter the sandbox's network");
}

/* Nothing in the jail may speak to netfilter, the agent included. */
static int
redirect(struct sbx_machine *m, struct sbx_error *e)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/ns/net", ns.jail.pid);

	SBX_AUTOCLOSE int net = open(path, O_RDONLY | O_CLOEXEC);
	SBX_AUTOCLOSE int user = net != -1 ? ioctl(net, NS_GET_USERNS) : -1;
	return user != -1 ? sbx_idmap_enter(&ns.ids, user, redirect_within, &net, e) :
			    sbx_fail(e, errno, "open %s", path);
}

/* Whether the host allows namespaces shows only when one is made, and the error then says why not. */
static int
probe(const struct sbx_boot *boot, bool named, enum sbx_isolation *isolation, struct sbx_error *e)
{
	*isolation = SBX_CONTAINER;
	return 0;
}

const struct sbx_provider sbx_provider_ns = { .name = "ns",
	.probe = probe,
	.start = start,
	.await_start = await_start,
	.dial = dial,
	.set_paused = set_paused,
	.save = save,
	.check_disk = sbx_backing_check,
	.sync_disk = sbx_backing_sync,
	.reprieve = sbx_watcher_reprieve,
	.kill_workload = kill_workload,
	.interrupt = interrupt,
	.end_guest = end_guest,
	.halt = halt,
	.redirect = redirect };
