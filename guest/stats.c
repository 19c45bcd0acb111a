/* What the workload is using, as /proc tells it. */
#include <sys/statvfs.h>

#include "agent.h"
#include "base/io.h"
#include "base/program.h"
#include "wire/message.h"

int
op_stats(struct call *call, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	SBX_AUTODIR DIR *proc = sbx_open_dir(AT_FDCWD, "/proc");
	int64_t processes = 0, ticks = 0, pages = 0;
	struct sbx_process_stat st;
	struct statvfs disk;

	if (proc == NULL)
		return sbx_fail(e, errno, "open /proc");
	for (pid_t pid; (pid = next_process(proc)) != 0;) {
		if (pid > 1 && (platform.is_workload == NULL || platform.is_workload(pid)) &&
		    sbx_process_stat(pid, &st)) {
			processes++;
			ticks += st.cpu_ticks;
			pages += st.rss_pages;
		}
	}
	sbx_json_set_int(reply, "processes", processes);
	sbx_json_set_int(reply, "memory_bytes", pages * sysconf(_SC_PAGESIZE));
	sbx_json_set_int(reply, "cpu_ms", agent.finished_cpu_ms + ticks * 1000 / sysconf(_SC_CLK_TCK));
	if (statvfs("/", &disk) == 0) {
		sbx_json_set_int(reply, "disk_bytes",
		    (int64_t)((disk.f_blocks - disk.f_bfree) * disk.f_frsize));
		sbx_json_set_int(reply, "disk_size", (int64_t)(disk.f_blocks * disk.f_frsize));
	}
	sbx_reply(call->conn, reply);
	return 0;
}
