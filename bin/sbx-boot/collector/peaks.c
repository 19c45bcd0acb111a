#include "sbx-boot/collector/peaks.h"

#include "base/io.h"

static int64_t (*_Atomic ask_watcher)(void);

void
sbx_peaks_set_watcher(int64_t (*highest_memory)(void))
{
	ask_watcher = highest_memory;
}

int64_t
sbx_peaks_watched_memory(void)
{
	return ask_watcher != NULL ? ask_watcher() : 0;
}

/* A v2 cgroup has the workload in "work". */
void
sbx_peaks_read(const char *path, struct sbx_peaks *peaks)
{
	if (peaks->memory_bytes != 0 && peaks->processes != 0)
		return;

	SBX_AUTOCLOSE int dir = open(path, SBX_O_PATH);
	SBX_AUTOCLOSE int work = openat(dir, "work", SBX_O_PATH);
	if (peaks->memory_bytes == 0)
		peaks->memory_bytes = work != -1 ? sbx_read_figure(work, "memory.peak") :
						   sbx_read_figure(dir, "memory.max_usage_in_bytes");
	if (peaks->processes == 0)
		peaks->processes = sbx_read_figure(work != -1 ? work : dir, "pids.peak");
}

json_object *
sbx_peaks_describe(const struct sbx_peaks *peaks)
{
	json_object *o = peaks->memory_bytes != 0 || peaks->processes != 0 ? sbx_json_object() : NULL;

	if (peaks->memory_bytes != 0)
		sbx_json_set_int(o, "memory_bytes", peaks->memory_bytes);
	if (peaks->processes != 0)
		sbx_json_set_int(o, "processes", peaks->processes);
	return o;
}
