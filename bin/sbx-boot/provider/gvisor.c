/*
 * The gvisor provider: runsc in a jail, serving the same root as the ns provider's. So the host, not gVisor,
 * keeps writes from the image, bounds the disk and has the tree to save.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "client/call.h"
#include "jail/cgroup.h"
#include "jail/mount.h"
#include "jail/privilege.h"
#include "jail/processors.h"
#include "jail/share.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/provider/backing.h"
#include "sbx-boot/provider/carrier.h"
#include "sbx-boot/provider/gvisor_spec.h"
#include "sbx-boot/provider/mounts.h"
#include "sbx-boot/provider/ns_root.h"
#include "sbx-boot/provider/provider.h"
#include "sbx-boot/provider/runsc.h"
#include "sbx-boot/provider/watcher.h"
#include "state/home.h"
#include "wire/message.h"

/* Beyond the workload's memory: gVisor's own, and what a process can take before the agent has seen it. */
#define OVERHEAD (256 * SBX_MIB)

/* The host's tasks that one of the workload's may come to, and those of gVisor itself. */
enum { TASKS_EACH = 64, OWN_TASKS = 1024 };

/* Found by the probe, in the caller's working directory. */
static struct sbx_runsc runsc;

static struct {
	struct sbx_idmap ids;
	struct sbx_cgroup cgroup;
	struct sbx_ns_root root;
	struct sbx_jail jail;
	struct sbx_watcher watcher;
	json_object *spec;
	char agent_path[PATH_MAX];
	bool agent_is_static;
	struct sbx_processors processors;
	int64_t memory;
	int runsc, parts, agent; /* as read-only mounts */
	int mount_point;
	int stdio[2], errors[2];
} gv;

static int
probe(const struct sbx_boot *boot, bool named, enum sbx_isolation *isolation, struct sbx_error *e)
{
	struct sbx_idmap ids;

	*isolation = SBX_USER_KERNEL;
	if (sbx_runsc_find(&runsc, e) == -1)
		return -1;
	sbx_idmap_find(&ids);
	if (!ids.several)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "gVisor needs root or subordinate ids: " SBX_SUBIDS_REMEDY);
	/* Those of 2022 also break GNU ls and stat. */
	if (!runsc.setuid && !named)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "this runsc is too old for ordinary programs such as sudo: install a release from September 2025 "
		    "or later, or name a provider with -p");
	return 0;
}

/* Root does this in the keeper, as in the jail it may no longer reach the paths. Others can only do it there.
 */
static int
view_programs(struct sbx_error *e)
{
	if ((gv.runsc = sbx_mount_view(runsc.program, e)) == -1 ||
	    (runsc.parts[0] != '\0' && (gv.parts = sbx_mount_view(runsc.parts, e)) == -1))
		return -1;
	return (gv.agent = sbx_mount_view(gv.agent_path, e)) != -1 ? 0 : -1;
}

static int
gather(void *arg, struct sbx_error *e)
{
	if (sbx_cgroup_join(&gv.cgroup, e) == -1 || sbx_processors_keep_to(&gv.processors, e) == -1 ||
	    (gv.runsc == -1 && view_programs(e) == -1))
		return -1;
	if ((gv.mount_point = open(".", SBX_O_PATH)) == -1)
		return sbx_fail(e, errno, "open SBX_HOME");
	return sbx_ns_root_gather(&gv.root, e);
}

static int
small_tmpfs(int dir, const char *name, struct sbx_error *e)
{
	static const char *const options[] = { "mode", "755", "size", "1m", "nr_inodes", "128", NULL };
	int fs = sbx_mount_new("tmpfs", options, MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID, e);

	return fs == -1 || sbx_mount_attach(fs, dir, name, e) == -1 ? -1 : fs;
}

/*
 * runsc tells the sandbox that it has the memory of /proc/meminfo. It also mounts /proc anew, which the
 * kernel allows only while some /proc has nothing covered.
 */
static int
show_memory(int cell, struct sbx_error *e)
{
	static const char *const no_options[] = { NULL };
	char text[48];

	if (gv.memory == 0)
		return 0;
	snprintf(text, sizeof(text), "MemTotal: %lld kB\n", (long long)gv.memory / 1024);

	SBX_AUTOCLOSE int whole = sbx_mount_new("proc", no_options,
	    MOUNT_ATTR_NODEV | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC, e);
	if (whole == -1 || sbx_mount_point(cell, "run/proc", e) == -1 ||
	    sbx_mount_attach(whole, cell, "run/proc", e) == -1 ||
	    sbx_create_file(cell, "run/meminfo", 0444, text, e) == -1)
		return -1;
	return sbx_mount_expose("run/meminfo", cell, "proc/meminfo", e);
}

/* All that runsc sees: itself and its parts, the agent, its bundle, and the sandbox's root. */
static int
build_cell(int root, struct sbx_error *e)
{
	static const char *const directories[] = { "run", "tmp", &SBX_GVISOR_ROOT[1] };

	/* runsc makes a mount point for the agent there, which is not to be among the sandbox's files. */
	if (sbx_mount_point(root, "dev", e) == -1 || small_tmpfs(root, "dev", e) == -1)
		return -1;
	/* gVisor would otherwise make one up. */
	if (mkdirat(root, "tmp", 0700) == 0 && fchmodat(root, "tmp", 01777, 0) == -1)
		return sbx_fail(e, errno, "make /tmp");

	int cell = small_tmpfs(gv.mount_point, "", e);
	for (size_t i = 0; i < SBX_COUNT(directories); i++)
		if (cell == -1 || sbx_mount_point(cell, directories[i], e) == -1)
			return -1;
	if (sbx_mount_attach(root, cell, &SBX_GVISOR_ROOT[1], e) == -1 ||
	    sbx_mount_file(gv.runsc, cell, "/runsc", e) == -1 ||
	    sbx_mount_file(gv.agent, cell, SBX_GVISOR_AGENT, e) == -1 ||
	    sbx_gvisor_spec_add_mounts(gv.spec, e) == -1 ||
	    sbx_create_file(cell, "config.json", 0644, sbx_json_text(gv.spec, NULL), e) == -1 ||
	    sbx_mount_system(cell, SBX_MIB, e) == -1 || show_memory(cell, e) == -1)
		return -1;
	if (gv.parts != -1 &&
	    (sbx_mount_point(cell, SBX_RUNSC_PARTS, e) == -1 ||
		sbx_mount_attach(gv.parts, cell, SBX_RUNSC_PARTS, e) == -1))
		return -1;
	if (sbx_watcher_gather(&gv.watcher, &gv.root, e) == -1 || sbx_mount_pivot(cell, e) == -1)
		return -1;

	SBX_AUTOCLOSE int agent = open(SBX_GVISOR_AGENT, SBX_O_PATH);
	return sbx_watcher_start(&gv.watcher, &gv.root, agent, e);
}

/* It is runsc that renames on the overlay, so the supervisor runs beside it. */
static int
start_supervisor(struct sbx_error *e)
{
	int paced = sbx_ns_root_paced_mib(&gv.root);
	char limit[16];

	/* Only a build with a sanitizer is not static. It could not start here, and every rename would fail.
	 */
	if (!gv.agent_is_static)
		return 0;
	snprintf(limit, sizeof(limit), "%d", paced);

	SBX_AUTOCLOSE int listener = sbx_filter_listen(SBX_CALLS_RENAME |
	    (paced != 0 ? SBX_CALLS_ALLOCATE : 0));
	pid_t pid = listener != -1 ? sbx_clone(0, -1, NULL) : 1;

	if (pid == 0) {
		sbx_jail_exec(&gv.ids, (int[]){ listener, gv.watcher.claims, -1 },
		    open(SBX_GVISOR_AGENT, SBX_O_PATH),
		    (char *[]){ "sbx-supervisor", "--supervise", limit, NULL }, SBX_CAPS_AGENT, e);
		_exit(1);
	}
	return pid != -1 ? 0 : sbx_fail(e, errno, "start the supervisor");
}

static int
enter(void *arg, int keeper, struct sbx_error *e)
{
	/* With exclusive access gVisor would keep times to itself, and a snapshot would lack them. */
	static const char *const flags[] = { "--root=/run", "--network=none", "--net-raw", "--ignore-cgroups",
		"--overlay2=none", "--file-access=shared" };
	static const char *const command[] = { "run", "--bundle=/", "sbx" };
	SBX_AUTOLIST struct sbx_list argv = { 0 };
	int root = sbx_ns_root_mount(&gv.root, keeper, e);

	if (root == -1 || build_cell(root, e) == -1 || start_supervisor(e) == -1)
		return -1;
	sbx_list_add(&argv, "runsc");
	for (size_t i = 0; i < SBX_COUNT(flags); i++)
		sbx_list_add(&argv, flags[i]);
	if (runsc.setuid)
		sbx_list_add(&argv, "--allow-suid");
	for (size_t i = 0; i < SBX_COUNT(command); i++)
		sbx_list_add(&argv, command[i]);
	return sbx_jail_exec(&gv.ids, (int[]){ gv.stdio[1], gv.stdio[1], gv.errors[1] },
	    open("/runsc", SBX_O_PATH), argv.items, UINT64_MAX, e);
}

/* gVisor counts processes itself. It cannot go on without a thread that it wants, so this bound is loose. */
static int
make_cgroups(struct sbx_machine *m, struct sbx_limits *limits, struct sbx_error *e)
{
	struct sbx_limits host = { .memory = limits->memory };

	host.memory.value += host.memory.value != 0 ? OVERHEAD : 0;
	host.pids.value = limits->pids.value != 0 ?
	    SBX_MIN(limits->pids.value * TASKS_EACH + OWN_TASKS, sbx_share_of_tasks()) :
	    0;
	/* A start would crawl under a fraction of a processor, so that is set afterwards. */
	host.millicpus.value = limits->millicpus.value != 0 ? limits->millicpus.value + 2000 : 0;
	if (sbx_cgroup_create(&gv.cgroup,
		&(struct sbx_cgroup_plan){
		    .id = m->id, .limits = &host, .note = sbx_leftover_cgroup, .arg = &m->dir },
		e) == -1)
		return -1;
	if (sbx_cgroup_settle(&gv.cgroup, limits, e) == -1 || sbx_watcher_prepare(&gv.watcher, e) == -1)
		return -1;
	limits->pids.held_by = "guest";
	gv.watcher.memory = gv.cgroup.memory ? 0 : host.memory.value;
	gv.watcher.whole = true;
	return 0;
}

static int
prepare(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_limits *limits, struct sbx_error *e)
{
	gv.runsc = gv.parts = gv.agent = -1;
	sbx_idmap_find(&gv.ids);
	if (sbx_ns_root_prepare(&gv.root, m, boot, &gv.ids, e) == -1 ||
	    sbx_find_sibling("sbx-agent", gv.agent_path, e) == -1 || make_cgroups(m, limits, e) == -1)
		return -1;
	gv.agent_is_static = sbx_is_static(gv.agent_path);
	gv.spec = sbx_gvisor_spec(m->id, limits, gv.root.shm_bytes);
	gv.memory = SBX_MIN(limits->memory.value, (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
	if (sbx_processors_take(&gv.processors, limits->millicpus.value, e) == -1 ||
	    (geteuid() == 0 && view_programs(e) == -1))
		return -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gv.stdio) == -1 ||
	    pipe2(gv.errors, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "prepare sandboxes/%s", m->id);
	return 0;
}

static void
cut(void)
{
	sbx_pidfd_signal(gv.jail.pidfd, SIGKILL);
}

static bool
out_of_memory(void)
{
	return sbx_cgroup_oom_kills(gv.cgroup.oom) > 0;
}

/*
 * Neither an image that makes runsc fail, nor a workload that has left the host short of something, may pass
 * for a host without gVisor, and so get the next sandbox a weaker provider.
 */
static int
assign_blame(const struct sbx_boot *boot, struct sbx_error *e)
{
	struct sbx_error failure;

	if (e->code != SBX_UNSUPPORTED)
		return -1;
	if ((boot->snapshot.dir != -1 || strcmp(boot->image, "host") != 0) &&
	    setenv("SBX_HOME", sbx_home_path(), 1) == 0 && setenv("SBX_RUNSC", runsc.program, 1) == 0) {
		SBX_AUTOPUT json_object *trial = sbx_call_with((char *[]){ "sbx-boot", "-p", "gvisor", "-i",
								   "host", "--ttl", "1ms", NULL },
		    NULL, &failure);

		if (trial != NULL)
			return sbx_refuse(e, SBX_INVALID, "with this image and these limits, %s", e->msg);
	}
	return sbx_runsc_has_worked(&runsc) ?
	    sbx_refuse(e, SBX_LIMIT, "the host may be short of processes or memory, as it worked before: %s",
		e->msg) :
	    -1;
}

static int
start(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	struct sbx_limits limits = boot->limits;

	if (prepare(m, boot, &limits, e) == -1)
		return -1;

	SBX_AUTOCLOSE int work = gv.cgroup.work[0] != '\0' ? open(gv.cgroup.work, SBX_O_DIR) : -1;
	if (sbx_keeper_start_jail(&gv.jail,
		&(struct sbx_jail_plan){ .ids = &gv.ids, .cgroup = work, .gather = gather, .enter = enter },
		e) == -1 ||
	    sbx_ns_root_send(&gv.root, m, &gv.jail, e) == -1 || sbx_jail_ready(&gv.jail, e) == -1)
		return -1;
	sbx_closep(&gv.stdio[1]);
	sbx_closep(&gv.errors[1]);
	sbx_ns_root_settle(&gv.root, &limits);
	sbx_limits_record(&limits, m->record);
	sbx_json_set_str(m->record, "accounts", "separate");
	sbx_json_set_str(m->record, "pause", "freezer");

	struct sbx_carrier_plan plan = { .console = gv.errors[0],
		.cut = cut,
		.out_of_memory = out_of_memory,
		.messages = { .unstarted = "runsc could not start the sandbox",
		    .ended = "runsc ended",
		    .out_of_memory = "runsc ran out of memory" } };
	if (sbx_carrier_start_piped(m, &plan, gv.stdio[0], e) == -1)
		return assign_blame(boot, e);
	sbx_runsc_note_success(&runsc);
	if (sbx_watcher_listen(&gv.watcher, &gv.root, m, &gv.jail, &limits, e) == -1)
		return -1;
	return limits.millicpus.value != 0 ? sbx_cgroup_set_cpu(&gv.cgroup, limits.millicpus.value, e) : 0;
}

/* The host's freezer interrupts a call that the systrap platform cannot repeat, and so ends the sandbox. */
static int
set_paused(struct sbx_machine *m, bool paused, struct sbx_error *e)
{
	return sbx_jail_visit(&gv.jail, &gv.ids,
	    (char *[]){
		"/runsc", "--root=/run", "--ignore-cgroups", paused ? "pause" : "resume", "sbx", NULL },
	    e);
}

static int
save(struct sbx_machine *m, int data, json_object *meta, bool last, struct sbx_error *e)
{
	return sbx_ns_root_save(&gv.root, m, data, meta, e);
}

static int
end_guest(struct sbx_machine *m, struct sbx_error *e)
{
	sbx_carrier_interrupt();
	return sbx_mounts_await_jail(&gv.jail, e);
}

static void
halt(struct sbx_machine *m)
{
	sbx_carrier_expect_end();
	sbx_carrier_halt();
	sbx_mounts_halt();
	sbx_jail_kill(&gv.jail);
}

const struct sbx_provider sbx_provider_gvisor = { .name = "gvisor",
	.probe = probe,
	.start = start,
	.dial = sbx_carrier_dial,
	.set_paused = set_paused,
	.save = save,
	.check_disk = sbx_backing_check,
	.sync_disk = sbx_backing_sync,
	.reprieve = sbx_watcher_reprieve,
	.interrupt = sbx_carrier_interrupt,
	.end_guest = end_guest,
	.halt = halt,
	.installed = sbx_runsc_installed };
