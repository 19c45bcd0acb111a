/* What the workload is using. A page of memory counts once, however many processes share it. */
#include <stdio.h>
#include <sys/statvfs.h>

#include "agent.h"
#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "jail/membership.h"
#include "procfiles.h"
#include "wire/message.h"

enum { MAX_TEXT = 64 << 10 };

struct memory {
	int64_t used, cache;
};

/* With a newline before the first line too. */
static bool
read_figures(const char *path, struct sbx_buf *text)
{
	struct sbx_error ignored;

	sbx_buf_resize(text, 0);
	sbx_buf_puts(text, "\n");
	return sbx_read_file(AT_FDCWD, path, MAX_TEXT, text, &ignored) == 0;
}

/* What the kernel holds against the limit. Without a cgroup, and for the first few pages, that is 0. */
static struct memory
charged(void)
{
	SBX_AUTOBUF struct sbx_buf stat = { 0 };
	bool v2 = read_figures(SBX_CGROUP_MOUNT "/memory.stat", &stat);

	if (agent.watched || (!v2 && !read_figures(SBX_CGROUP_MOUNT "/memory/memory.stat", &stat)))
		return (struct memory){ 0 };

	int64_t shared = procfiles_figure(&stat, v2 ? "shmem" : "total_shmem");
	return (struct memory){ procfiles_figure(&stat, v2 ? "anon" : "total_rss") + shared,
		procfiles_figure(&stat, v2 ? "file" : "total_cache") - shared };
}

/* Returns -1 where the kernel does not tell. */
static int64_t
share_of(pid_t pid)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/smaps_rollup", pid);
	return read_figures(path, &text) ? procfiles_figure(&text, "Pss:") * SBX_KIB : -1;
}

/* Bounds a sum in which some pages count several times. */
static int64_t
within_total(int64_t sum)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	read_figures("/proc/meminfo", &text);

	int64_t total = (procfiles_figure(&text, "AnonPages:") + procfiles_figure(&text, "Mapped:")) *
	    SBX_KIB;
	return total > 0 ? SBX_MIN(sum, total) : sum;
}

int
op_stats(struct call *call, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	SBX_AUTODIR DIR *proc = sbx_open_dir(AT_FDCWD, "/proc");
	struct memory memory = charged();
	int64_t processes = 0, ticks = 0, sum = 0;
	bool exact = true;
	struct sbx_process_stat st;
	struct statvfs disk;

	if (proc == NULL)
		return sbx_fail(e, errno, "open /proc");
	for (pid_t pid; (pid = next_process(proc)) != 0;) {
		if (pid > 1 && (platform.is_workload == NULL || platform.is_workload(pid)) &&
		    sbx_process_stat(pid, &st)) {
			int64_t share = memory.used == 0 && st.rss_pages > 0 ? share_of(pid) : 0;

			processes++;
			ticks += st.cpu_ticks;
			exact &= share != -1;
			sum += share != -1 ? share : st.rss_pages * sysconf(_SC_PAGESIZE);
		}
	}
	if (memory.used == 0)
		memory.used = exact ? sum : within_total(sum);
	sbx_json_set_int(reply, "processes", processes);
	sbx_json_set_int(reply, "memory_bytes", memory.used);
	sbx_json_set_int(reply, "cache_bytes", memory.cache);
	sbx_json_set_int(reply, "cpu_ms", agent.finished_cpu_ms + ticks * 1000 / sysconf(_SC_CLK_TCK));
	if (statvfs("/", &disk) == 0) {
		sbx_json_set_int(reply, "disk_bytes",
		    (int64_t)((disk.f_blocks - disk.f_bfree) * disk.f_frsize));
		sbx_json_set_int(reply, "disk_size", (int64_t)(disk.f_blocks * disk.f_frsize));
	}
	sbx_reply(call->conn, reply);
	return 0;
}
