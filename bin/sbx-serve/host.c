#include "host.h"

#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/units.h"
#include "jail/membership.h"

/* The number after key in a file such as memory.stat, where key starts with the end of the line before. */
static int64_t
figure(int dir, const char *path, const char *key, int64_t otherwise)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error ignored;

	sbx_buf_puts(&text, "\n");

	const char *at = sbx_read_file(dir, path, 1 << 16, &text, &ignored) == 0 ? strstr(text.data, key) :
										   NULL;
	return at != NULL ? strtoll(at + strlen(key), NULL, 10) : otherwise;
}

void
narrow_to_cgroup(struct host_memory *m, const char *path, bool v2)
{
	SBX_AUTOFREE char *group = sbx_must(strdup(path));
	int64_t hosts = m->total;

	for (char *slash; (slash = strrchr(group, '/')) != NULL; *slash = '\0') {
		SBX_AUTOCLOSE int dir = open(group, SBX_O_PATH);
		int64_t limit = sbx_read_figure(dir, v2 ? "memory.max" : "memory.limit_in_bytes");

		if (limit <= 0 || limit >= hosts)
			continue;

		int64_t used = sbx_read_figure(dir, v2 ? "memory.current" : "memory.usage_in_bytes") -
		    figure(dir, "memory.stat", v2 ? "\nactive_file " : "\ntotal_active_file ", 0) -
		    figure(dir, "memory.stat", v2 ? "\ninactive_file " : "\ntotal_inactive_file ", 0);
		m->total = SBX_MIN(m->total, limit);
		m->available = SBX_MIN(m->available, limit > used ? limit - used : 0);
	}
}

struct host_memory
host_memory(void)
{
	SBX_AUTOLIST struct sbx_list groups = { 0 };
	int64_t total = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	struct host_memory m = { total,
		figure(AT_FDCWD, "/proc/meminfo", "\nMemAvailable:", total / SBX_KIB) * SBX_KIB };
	char path[PATH_MAX];

	sbx_membership_read(&groups);
	if (sbx_membership_directory(&groups, "memory", path)) {
		narrow_to_cgroup(&m, path, false);
	} else if (sbx_membership_group(&groups, NULL) != NULL) {
		snprintf(path, sizeof(path), SBX_CGROUP_MOUNT "%s", sbx_membership_group(&groups, NULL));
		narrow_to_cgroup(&m, path, true);
	}
	return m;
}
