#include "procfiles.h"

#include <stdio.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "agent.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "jail/membership.h"
#include "jail/mount.h"
#include "jail/processors.h"

enum { REFRESH_MS = 1000, MAX_TEXT = 16 << 20, CPU_COLUMNS = 10 };

/* One of the kernel's files, and the one that is kept up to date in its place or from it. */
struct gauge {
	int real, shown;
};

static struct gauge memory = { -1, -1 }, times = { -1, -1 };
static struct sbx_processors ours;
static int64_t total, due = SBX_NEVER;
static bool v2;

static bool
is_ours(const char *number)
{
	return CPU_ISSET_S(strtoul(number, NULL, 10), sizeof(ours.set), ours.set);
}

int
procfiles_cover(const char *path, const struct sbx_buf *text, struct sbx_error *e)
{
	static const char draft[] = "/dev/.sbx";
	SBX_AUTOCLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);

	if (fd == -1 || sbx_write_all(fd, text->data, text->len) == -1)
		return sbx_fail(e, errno, "write %s", path);
	if (sbx_mount_expose(draft, AT_FDCWD, path, e) == -1 && e->errnum != ENOENT) {
		unlink(draft);
		return -1;
	}
	return unlink(draft) == 0 ? sbx_take_fd(&fd) : sbx_fail(e, errno, "write %s", path);
}

static int
cover_for_good(const char *path, const struct sbx_buf *text, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = procfiles_cover(path, text, e);

	return fd != -1 ? 0 : -1;
}

/* With a newline before the first line too. */
static void
read_anew(int fd, struct sbx_buf *text)
{
	struct sbx_error ignored;

	sbx_buf_puts(text, "\n");
	if (lseek(fd, 0, SEEK_SET) == 0)
		sbx_read_fd(fd, "a gauge", MAX_TEXT, text, &ignored);
}

int64_t
procfiles_figure(const struct sbx_buf *stat, const char *name)
{
	char label[32];
	size_t len = (size_t)snprintf(label, sizeof(label), "\n%s ", name);
	const char *line = strstr(stat->data, label);

	return line != NULL ? strtoll(line + len, NULL, 10) : 0;
}

/* Every line keeps its length, so a reader that meets an update still gets whole lines. */
static void
describe_memory(struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf stat = { 0 };

	/* During the claim, the keeper may not yet have let anybody into a v1 cgroup. */
	if (memory.real == -1 && agent.watched)
		memory.real = agent.oom;
	if (memory.real == -1)
		memory.real = open(v2 ? SBX_CGROUP_MOUNT "/memory.stat" :
					SBX_CGROUP_MOUNT "/memory/memory.stat",
		    O_RDONLY | O_CLOEXEC);
	read_anew(memory.real, &stat);

	bool v1_names = !v2 && !agent.watched;
	int64_t anonymous = procfiles_figure(&stat, v1_names ? "rss" : "anon"),
		cached = procfiles_figure(&stat, v1_names ? "cache" : "file");
	int64_t shared = procfiles_figure(&stat, "shmem");
	const struct {
		const char *label;
		int64_t bytes;
	} lines[] = { { "MemTotal:", total }, { "MemFree:", total - anonymous - cached },
		{ "MemAvailable:", total - anonymous - shared }, { "Buffers:", 0 }, { "Cached:", cached },
		{ "SwapCached:", 0 },
		{ "Active:",
		    procfiles_figure(&stat, "active_anon") + procfiles_figure(&stat, "active_file") },
		{ "Inactive:",
		    procfiles_figure(&stat, "inactive_anon") + procfiles_figure(&stat, "inactive_file") },
		{ "SwapTotal:", 0 }, { "SwapFree:", 0 }, { "AnonPages:", anonymous }, { "Shmem:", shared },
		{ "Slab:", 0 }, { "SReclaimable:", 0 } };

	for (size_t i = 0; i < SBX_COUNT(lines); i++)
		sbx_buf_printf(out, "%-16s%10lld kB\n", lines[i].label,
		    lines[i].bytes > 0 ? (long long)lines[i].bytes / 1024 : 0);
}

/* /proc/stat with only our processors, whose sum comes first. */
static void
describe_times(struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf real = { 0 }, kept = { 0 };
	unsigned long long sums[CPU_COLUMNS] = { 0 };

	read_anew(times.real, &real);
	for (char *rest = real.data, *line; (line = strsep(&rest, "\n")) != NULL;) {
		const char *number = sbx_after(line, "cpu");

		if (line[0] == '\0' || (number != NULL && (number[0] == ' ' || !is_ours(number))))
			continue;
		sbx_buf_printf(&kept, "%s\n", line);
		line += strcspn(line, " ");
		for (size_t i = 0; number != NULL && i < CPU_COLUMNS; i++)
			sums[i] += strtoull(line, &line, 10);
	}
	sbx_buf_puts(out, "cpu ");
	for (size_t i = 0; i < CPU_COLUMNS; i++)
		sbx_buf_printf(out, " %llu", sums[i]);
	sbx_buf_puts(out, "\n");
	sbx_buf_add(out, kept.data, kept.len);
}

/* Each processor has a paragraph, which starts with its number. */
static void
describe_models(struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf real = { 0 };
	struct sbx_error ignored;
	bool keep = true;

	sbx_read_file(AT_FDCWD, "/proc/cpuinfo", MAX_TEXT, &real, &ignored);
	for (char *rest = real.data, *line; (line = strsep(&rest, "\n")) != NULL && rest != NULL;) {
		const char *number = sbx_after(line, "processor\t: ");

		keep = number != NULL ? is_ours(number) : keep;
		if (keep)
			sbx_buf_printf(out, "%s\n", line);
	}
}

static void
list_processors(struct sbx_buf *out)
{
	for (size_t cpu = 0; cpu < SBX_MAX_PROCESSORS; cpu++)
		if (CPU_ISSET_S(cpu, sizeof(ours.set), ours.set))
			sbx_buf_printf(out, "%s%zu", out->len > 0 ? "," : "", cpu);
	sbx_buf_puts(out, "\n");
}

static int
start_gauge(struct gauge *g, const char *path, void (*describe)(struct sbx_buf *), struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	describe(&text);
	due = sbx_now() + REFRESH_MS;
	return (g->shown = procfiles_cover(path, &text, e)) != -1 ? 0 : -1;
}

static int
show_memory(struct sbx_error *e)
{
	/* Java learns the version from this file, in which kernels without v1 list too little. */
	static char controllers[] =
	    "#subsys_name\thierarchy\tnum_cgroups\tenabled\n"
	    "cpuset\t0\t1\t1\ncpu\t0\t1\t1\ncpuacct\t0\t1\t1\nmemory\t0\t1\t1\npids\t0\t1\t1\n";
	struct sysinfo host;

	v2 = access(SBX_CGROUP_MOUNT "/cgroup.controllers", F_OK) == 0;
	if (v2 &&
	    cover_for_good("/proc/cgroups", &(struct sbx_buf){ controllers, sizeof(controllers) - 1, 0 },
		e) == -1)
		return -1;
	if (agent.shown_bytes == 0 || sysinfo(&host) == -1)
		return 0;
	total = SBX_MIN(agent.shown_bytes, (int64_t)(host.totalram * host.mem_unit));
	return start_gauge(&memory, "/proc/meminfo", describe_memory, e);
}

static int
show_processors(struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf models = { 0 }, online = { 0 };

	if (sched_getaffinity(0, sizeof(ours.set), ours.set) == -1)
		return sbx_fail(e, errno, "list the processors");
	if (CPU_COUNT_S(sizeof(ours.set), ours.set) >= get_nprocs())
		return 0;
	describe_models(&models);
	list_processors(&online);
	times.real = open("/proc/stat", O_RDONLY | O_CLOEXEC);
	if (cover_for_good("/proc/cpuinfo", &models, e) == -1 ||
	    cover_for_good("/sys/devices/system/cpu/online", &online, e) == -1)
		return -1;
	return start_gauge(&times, "/proc/stat", describe_times, e);
}

/* Programs learn from it that their processes and locks are from before a restart. */
static int
show_boot_id(struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf id = { 0 };
	struct sbx_error absent;

	if (sbx_read_file(AT_FDCWD, "/proc/sys/kernel/random/uuid", MAX_TEXT, &id, &absent) == -1)
		return 0;
	return cover_for_good("/proc/sys/kernel/random/boot_id", &id, e);
}

int
procfiles_start(struct sbx_error *e)
{
	return show_memory(e) == 0 && show_boot_id(e) == 0 ? show_processors(e) : -1;
}

static void
update(const struct gauge *g, void (*describe)(struct sbx_buf *))
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	if (g->shown == -1)
		return;
	describe(&text);
	/* If this fails, the last figures stay. */
	if (pwrite(g->shown, text.data, text.len, 0) == -1 || ftruncate(g->shown, (off_t)text.len) == -1)
		return;
}

void
procfiles_refresh(void)
{
	if (due == SBX_NEVER || sbx_now() < due)
		return;
	update(&memory, describe_memory);
	update(&times, describe_times);
	due = sbx_now() + REFRESH_MS;
}

int64_t
procfiles_tick(void)
{
	if (due != SBX_NEVER && sbx_now() >= due && !jobs_running())
		return SBX_NEVER;
	procfiles_refresh();
	return due;
}
