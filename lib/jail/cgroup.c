#include "jail/cgroup.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "jail/delegation.h"
#include "jail/membership.h"

enum { CPU_PERIOD_US = 100000, SETTLE_MS = 10000 };
enum controller { MEMORY, PIDS, CPU, FREEZER, CONTROLLERS };

static const char *const names[] = { "memory", "pids", "cpu", "freezer" };

static int64_t
wanted(const struct sbx_limits *limits, enum controller c)
{
	const int64_t values[] = { limits->memory.value, limits->pids.value, limits->millicpus.value, 1 };

	return values[c];
}

/* A file that is absent, such as the swap limit of a kernel without swap, needs no value. */
static bool
set_if_present(int dir, const char *name, int64_t value)
{
	struct sbx_error e;

	return sbx_write_control(dir, name, &e, "%lld", (long long)value) == 0 || e.errnum == ENOENT;
}

int
sbx_cgroup_set_cpu(const struct sbx_cgroup *cg, int64_t millicpus, struct sbx_error *e)
{
	long long quota = millicpus * (CPU_PERIOD_US / 1000);

	return cg->cpu_v2 ? sbx_write_control(cg->cpu_dir, "cpu.max", e, "%lld %d", quota, CPU_PERIOD_US) :
			    sbx_write_control(cg->cpu_dir, "cpu.cfs_quota_us", e, "%lld", quota);
}

static void
set_limit(struct sbx_cgroup *cg, int dir, enum controller c, int64_t value, bool v2)
{
	long long n = value;
	struct sbx_error e;

	if (c == MEMORY) {
		cg->memory = sbx_write_control(dir, v2 ? "memory.max" : "memory.limit_in_bytes", &e, "%lld",
				 n) == 0 &&
		    (v2 ? set_if_present(dir, "memory.swap.max", 0) :
			  set_if_present(dir, "memory.memsw.limit_in_bytes", value));
		/* v1 counts the buffers of TCP and UDP sockets apart, and only if they have a limit. */
		if (!v2)
			set_if_present(dir, "memory.kmem.tcp.limit_in_bytes", value / 2);
		cg->oom = openat(dir, v2 ? "memory.events" : "memory.oom_control", O_RDONLY | O_CLOEXEC);
		cg->memory &= cg->oom != -1;
		if (!cg->memory)
			sbx_closep(&cg->oom);
	} else if (c == PIDS) {
		cg->pids = sbx_write_control(dir, "pids.max", &e, "%lld", n) == 0;
	} else if (c == CPU) {
		cg->cpu_dir = fcntl(dir, F_DUPFD_CLOEXEC, 3);
		cg->cpu_v2 = v2;
		cg->cpu = sbx_cgroup_set_cpu(cg, value, &e) == 0;
	}
}

/* On v1, memory and swap together must never be less than memory. */
static bool
raise_in(int dir, const struct sbx_limits *limits)
{
	return set_if_present(dir, "memory.memsw.limit_in_bytes", limits->memory.value) &&
	    set_if_present(dir, "memory.limit_in_bytes", limits->memory.value) &&
	    set_if_present(dir, "memory.max", limits->memory.value) &&
	    set_if_present(dir, "pids.max", limits->pids.value);
}

int
sbx_cgroup_raise(const struct sbx_cgroup *cg, const struct sbx_limits *limits, struct sbx_error *e)
{
	SBX_AUTOCLOSE int work = cg->work[0] != '\0' ? open(cg->work, SBX_O_PATH) : -1;
	bool raised = cg->work[0] == '\0' || raise_in(work, limits);

	for (size_t i = 0; i < cg->task_files; i++)
		raised = raised && raise_in(cg->directories[i], limits);
	if (!raised)
		return sbx_refuse(e, SBX_LIMIT, "the limits of its cgroup cannot be raised");
	/* As at the start, a caller's own lower quota may refuse this one, and then holds in its place. */
	if (cg->cpu && sbx_cgroup_set_cpu(cg, limits->millicpus.value, e) == -1 && !cg->cpu_v2)
		return sbx_write_control(cg->cpu_dir, "cpu.cfs_quota_us", e, "-1");
	return 0;
}

static int
make_group(const struct sbx_cgroup_plan *plan, const char *parent, char path[PATH_MAX], struct sbx_error *e)
{
	if (sbx_format(path, PATH_MAX, e, "%s/sbx-%s", parent, plan->id) == -1)
		return -1;
	if (plan->note(plan->arg, path, e) == -1)
		return -1;
	/* Controllers that are mounted together share one directory. */
	if (mkdir(path, 0700) == -1 && errno != EEXIST)
		return sbx_fail(e, errno, "mkdir %s", path);

	int dir = open(path, SBX_O_PATH);
	return dir != -1 ? dir : sbx_fail(e, errno, "open %s", path);
}

static int
create_v1(struct sbx_cgroup *cg, const struct sbx_cgroup_plan *plan, enum controller c, const char *parent,
    struct sbx_error *e)
{
	char path[PATH_MAX];
	SBX_AUTOCLOSE int dir = make_group(plan, parent, path, e);

	if (dir == -1)
		return -1;
	if ((cg->tasks[cg->task_files] = openat(dir, "tasks", O_WRONLY | O_CLOEXEC)) == -1)
		return sbx_fail(e, errno, "open %s/tasks", path);
	/* Unless root opened the file, the agent must open it anew. The directory keeps others out. */
	if (plan->foreign_agent && geteuid() != 0)
		fchmod(cg->tasks[cg->task_files], 0666);
	cg->directories[cg->task_files++] = fcntl(dir, F_DUPFD_CLOEXEC, 3);
	if (c == FREEZER)
		memcpy(cg->freezer, path, sizeof(path));
	set_limit(cg, dir, c, wanted(plan->limits, c), false);
	return 0;
}

/* Returns 1 with the directory that the user chose, or 0 if there is none. */
static int
chosen_v2_parent(char parent[PATH_MAX], struct sbx_error *e)
{
	const char *chosen = sbx_setting("SBX_CGROUP");
	struct statfs fs;

	if (chosen == NULL)
		return 0;
	if (chosen[0] != '/' || statfs(chosen, &fs) == -1 || fs.f_type != CGROUP2_SUPER_MAGIC ||
	    access(chosen, W_OK) == -1)
		return sbx_refuse(e, SBX_INVALID,
		    "SBX_CGROUP (%s) is not the full path of a writable v2 cgroup", chosen);
	return sbx_format(parent, PATH_MAX, e, "%s", chosen) == 0 ? 1 : -1;
}

static int
create_v2(struct sbx_cgroup *cg, const struct sbx_cgroup_plan *plan, const bool *missing, struct sbx_error *e)
{
	char parent[PATH_MAX], path[PATH_MAX];
	int chosen = chosen_v2_parent(parent, e);

	if (chosen == -1 ||
	    (chosen == 0 &&
		!sbx_delegation_find(plan->id, missing[MEMORY] || missing[PIDS] || missing[CPU], parent)))
		return chosen;

	SBX_AUTOCLOSE int above = open(parent, SBX_O_PATH);
	SBX_AUTOCLOSE int dir = make_group(plan, parent, path, e);
	if (dir == -1)
		return -1;

	bool inner = sbx_delegation_works(above);
	for (enum controller c = 0; inner && c < FREEZER; c++)
		if (missing[c] && sbx_delegation_enable(above, names[c]))
			sbx_delegation_enable(dir, names[c]);

	/* To clone into work/, the agent must be able to write these two. dir keeps others out. */
	if (mkdirat(dir, "agent", 0755) == -1 || mkdirat(dir, "work", 0755) == -1 ||
	    fchmodat(dir, "cgroup.procs", 0666, 0) == -1 ||
	    fchmodat(dir, "work/cgroup.procs", 0666, 0) == -1 ||
	    (cg->agent = openat(dir, "agent", SBX_O_DIR)) == -1)
		return sbx_fail(e, errno, "set up %s", path);

	SBX_AUTOCLOSE int work = openat(dir, "work", SBX_O_PATH);
	for (enum controller c = 0; c < FREEZER; c++)
		if (missing[c])
			set_limit(cg, work, c, wanted(plan->limits, c), true);
	return sbx_format(cg->work, sizeof(cg->work), e, "%s/work", path);
}

/* The group goes below the caller's own, whose limits then hold for the sandbox too. */
static bool
find_v1_parent(const struct sbx_list *m, enum controller c, char parent[PATH_MAX])
{
	return sbx_membership_directory(m, names[c], parent) && access(parent, W_OK) == 0;
}

bool
sbx_cgroup_all_v1(void)
{
	SBX_AUTOLIST struct sbx_list m = { 0 };
	char parent[PATH_MAX];

	sbx_membership_read(&m);
	for (enum controller c = 0; c < CONTROLLERS; c++)
		if (!find_v1_parent(&m, c, parent))
			return false;
	return true;
}

int
sbx_cgroup_create(struct sbx_cgroup *cg, const struct sbx_cgroup_plan *plan, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list m = { 0 };
	bool missing[CONTROLLERS], any_missing = false;
	char parent[PATH_MAX];

	cg->oom = cg->agent = -1;
	sbx_membership_read(&m);
	for (enum controller c = 0; c < CONTROLLERS; c++) {
		bool needed = wanted(plan->limits, c) != 0, v1 = needed && find_v1_parent(&m, c, parent);

		if (v1 && create_v1(cg, plan, c, parent, e) == -1)
			return -1;
		/* A controller is on one version only. But every v2 group can be frozen. */
		missing[c] = needed && !v1 && (sbx_membership_group(&m, names[c]) == NULL || c == FREEZER);
		any_missing |= missing[c];
	}
	return any_missing && sbx_membership_group(&m, NULL) != NULL ? create_v2(cg, plan, missing, e) : 0;
}

int
sbx_cgroup_settle(const struct sbx_cgroup *cg, struct sbx_limits *limits, struct sbx_error *e)
{
	if (!limits->millicpus.asked && !cg->cpu)
		limits->millicpus.value = 0;
	if (limits->millicpus.value != 0 && !cg->cpu)
		return sbx_refuse(e, SBX_UNSUPPORTED, "--cpus " SBX_NEEDS_CGROUP, "cpu");
	limits->millicpus.held_by = "cgroup";
	limits->memory.held_by = cg->memory ? "cgroup" : "watcher";
	limits->pids.held_by = cg->pids ? "cgroup" : "rlimit";
	return 0;
}

int
sbx_cgroup_join(const struct sbx_cgroup *cg, struct sbx_error *e)
{
	for (size_t i = 0; i < cg->task_files; i++)
		if (write(cg->tasks[i], "0", 1) != 1)
			return sbx_fail(e, errno, "join a cgroup");
	return 0;
}

int
sbx_cgroup_reveal(struct sbx_cgroup *cg, struct sbx_error *e)
{
	for (size_t i = 0; i < cg->task_files; i++) {
		SBX_AUTOCLOSE int dir = sbx_take_fd(&cg->directories[i]);

		if (fchmod(cg->tasks[i], 0644) == -1 || fchmodat(dir, ".", 0755, 0) == -1)
			return sbx_fail(e, errno, "let the sandbox read its cgroups");
	}
	return 0;
}

bool
sbx_cgroup_can_freeze(const struct sbx_cgroup *cg)
{
	return cg->freezer[0] != '\0' || cg->work[0] != '\0';
}

static int
request_freeze(int dir, bool v1, bool frozen, struct sbx_error *e)
{
	return v1 ? sbx_write_control(dir, "freezer.state", e, "%s", frozen ? "FROZEN" : "THAWED") :
		    sbx_write_control(dir, "cgroup.freeze", e, "%d", frozen);
}

int
sbx_cgroup_freeze(const struct sbx_cgroup *cg, bool frozen, struct sbx_error *e)
{
	bool v1 = cg->freezer[0] != '\0';
	SBX_AUTOCLOSE int dir = open(v1 ? cg->freezer : cg->work, SBX_O_PATH);
	int64_t deadline = sbx_now() + SETTLE_MS;

	/* v1 has no event for this, and may need asking again. */
	for (; request_freeze(dir, v1, frozen, e) == 0; usleep(500)) {
		SBX_AUTOBUF struct sbx_buf state = { 0 };

		if (!frozen ||
		    (sbx_read_file(dir, v1 ? "freezer.state" : "cgroup.events", 4096, &state, e) == 0 &&
			strstr(state.data, v1 ? "FROZEN" : "frozen 1") != NULL))
			return 0;
		if (sbx_now() >= deadline) {
			request_freeze(dir, v1, false, e);
			return sbx_refuse(e, SBX_TIMEOUT, "the sandbox's processes did not all freeze");
		}
	}
	return -1;
}

/* On v2 a frozen process can still be killed. */
void
sbx_cgroup_thaw(const char *path)
{
	SBX_AUTOCLOSE int dir = open(path, SBX_O_PATH);
	struct sbx_error e;

	if (dir != -1)
		request_freeze(dir, true, false, &e);
}

int
sbx_cgroup_remove(const char *path, struct sbx_error *e)
{
	int64_t deadline = sbx_now() + SETTLE_MS;

	for (int tries = 0; rmdir(path) == -1 && errno != ENOENT; tries++) {
		if (errno != EBUSY || sbx_now() >= deadline)
			return sbx_fail(e, errno, "remove %s", path);

		SBX_AUTOCLOSE int dir = open(path, SBX_O_PATH);
		unlinkat(dir, "work", AT_REMOVEDIR);
		unlinkat(dir, "agent", AT_REMOVEDIR);
		if (tries > 0)
			usleep(1000);
	}
	return 0;
}

int64_t
sbx_cgroup_oom_kills(int oom)
{
	char text[512] = "";
	const char *count = oom != -1 && pread(oom, text, sizeof(text) - 1, 0) > 0 ?
	    strstr(text, "\noom_kill ") :
	    NULL;

	return count != NULL ? strtoll(count + strlen("\noom_kill "), NULL, 10) : 0;
}
