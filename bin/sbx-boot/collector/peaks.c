#include "sbx-boot/collector/peaks.h"

#include "base/io.h"

static void
read_figure(int dir, const char *name, int64_t *figure)
{
	SBX_AUTOCLOSE int fd = *figure == 0 ? openat(dir, name, O_RDONLY | O_CLOEXEC) : -1;
	char text[32] = "";

	if (fd != -1 && read(fd, text, sizeof(text) - 1) > 0)
		*figure = strtoll(text, NULL, 10);
}

/* A v2 cgroup has the workload in "work". */
void
sbx_peaks_read(const char *path, struct sbx_peaks *peaks)
{
	if (peaks->memory_bytes != 0 && peaks->processes != 0)
		return;

	SBX_AUTOCLOSE int dir = open(path, SBX_O_PATH);
	SBX_AUTOCLOSE int work = openat(dir, "work", SBX_O_PATH);
	read_figure(work != -1 ? work : dir, work != -1 ? "memory.peak" : "memory.max_usage_in_bytes",
	    &peaks->memory_bytes);
	read_figure(work != -1 ? work : dir, "pids.peak", &peaks->processes);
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
