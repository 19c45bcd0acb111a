/* How the whole host's use of memory has grown. The sandbox's has hardly grown by more. */
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "usage.h"

static _Thread_local struct host_use now, previous, start;

/* Only its changes mean anything. MemFree would miss hundreds of MiB, from each processor's own free pages.
 */
static int64_t
allocated_on_host(void)
{
	static _Thread_local struct proc_file vmstat = { .name = "vmstat" };
	int64_t pages = 0;

	for (char *rest = proc_reread(&vmstat), *line; (line = strsep(&rest, "\n")) != NULL;) {
		int sign = sbx_after(line, "pgalloc_") != NULL ? 1 :
		    sbx_after(line, "pgfree ") != NULL	       ? -1 :
								 0;

		if (sign != 0)
			pages += sign * strtoll(line + strcspn(line, " "), NULL, 10);
	}
	return pages * sysconf(_SC_PAGESIZE);
}

void
host_look(void)
{
	static _Thread_local struct proc_file meminfo = { .name = "meminfo" };
	const char *text = proc_reread(&meminfo);
	int64_t swapped = proc_bytes(text, "SwapTotal") - proc_bytes(text, "SwapFree");

	previous = now;
	growth_note(&now.listed,
	    proc_bytes(text, "AnonPages") + proc_bytes(text, "Shmem") + proc_bytes(text, "PageTables") +
		swapped + sockets_on_host());
	growth_note(&now.in_all,
	    allocated_on_host() + swapped - proc_bytes(text, "Active(file)") -
		proc_bytes(text, "Inactive(file)") - proc_bytes(text, "KReclaimable"));
	/* What others give back must not hide what the sandbox takes afterwards. */
	start.listed.last = SBX_MIN(start.listed.last, now.listed.last);
	start.in_all.last = SBX_MIN(start.in_all.last, now.in_all.last);
}

struct host_use
host_latest(void)
{
	return now;
}

void
host_count_from(struct host_use use)
{
	start = use;
}

struct host_use
host_start(void)
{
	return start;
}

static int64_t
larger(int64_t a, int64_t b)
{
	return a > b ? a : b;
}

int64_t
host_rises(void)
{
	return larger(now.listed.sum - start.listed.sum, now.in_all.sum - start.in_all.sum);
}

int64_t
host_growth_since(const struct host_use *then)
{
	return larger(now.listed.last - then->listed.last, now.in_all.last - then->in_all.last);
}

int64_t
host_net_growth(void)
{
	return host_growth_since(&start);
}

bool
host_is_growing(void)
{
	return host_growth_since(&previous) > SBX_MIB / 2;
}
