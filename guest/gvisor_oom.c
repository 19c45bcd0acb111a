/*
 * An out-of-memory killer for a kernel in user space, which has none. The host's cgroup is the bound, but
 * there it ends the whole sandbox; so the agent looks often enough to get in first.
 */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "agent.h"
#include "base/io.h"
#include "base/program.h"
#include "base/units.h"

/* No process takes memory faster than this. */
#define BYTES_PER_MS (4 * SBX_MIB)
#define NEAR (8 * SBX_MIB)

enum { SOONEST_MS = 10, LATEST_MS = 1000, RELEASE_MS = 200 };

static int64_t due, baseline, kills;
static int meminfo;

/* This includes the files that are mapped, and stops at the limit. */
static int64_t
all_in_use(void)
{
	struct sysinfo info = { 0 };

	sysinfo(&info);
	return (int64_t)((info.totalram - info.freeram) * info.mem_unit);
}

/* The host can take back the pages of files, so they do not count. Those of a tmpfs do. */
static int64_t
anonymous(void)
{
	static const char label[] = "\nAnonPages:";
	char text[2048] = "";
	const char *line = pread(meminfo, text, sizeof(text) - 1, 0) > 0 ? strstr(text, label) : NULL;

	return line != NULL ? strtoll(line + strlen(label), NULL, 10) * 1024 : 0;
}

/* The exact figure costs gVisor a scan of its memory, so it is taken only near the limit. */
static int64_t
room_left(void)
{
	int64_t limit = agent.memory_mib * SBX_MIB, least = limit - all_in_use();

	return least > NEAR ? least : limit + baseline - anonymous();
}

/* The count is kept as a cgroup keeps it, where helpers look for it. */
int
oom_start(struct sbx_error *e)
{
	if ((meminfo = open("/proc/meminfo", O_RDONLY | O_CLOEXEC)) == -1)
		return sbx_fail(e, errno, "open /proc/meminfo");
	baseline = anonymous();
	agent.oom = memfd_create("oom", MFD_CLOEXEC);
	/* gVisor lets anyone open a descriptor anew through /proc, if the file's mode allows. */
	return agent.oom != -1 && fchmod(agent.oom, 0600) == 0 ? 0 : sbx_fail(e, errno, "memfd_create");
}

static void
kill_largest(void)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(AT_FDCWD, "/proc");
	struct sbx_process_stat st;
	int64_t most = 0;
	pid_t victim = 0;

	for (pid_t pid; (pid = next_process(proc)) != 0;) {
		if (rlimit_tag_of(pid) > 0 && sbx_process_stat(pid, &st) && st.rss_pages > most) {
			most = st.rss_pages;
			victim = pid;
		}
	}
	if (victim != 0 && lseek(agent.oom, 0, SEEK_SET) == 0) {
		dprintf(agent.oom, "\noom_kill %lld\n", (long long)++kills);
		kill(victim, SIGKILL);
	}
}

int64_t
oom_tick(void)
{
	if (sbx_now() < due)
		return due;

	int64_t room = room_left();
	if (room < 0)
		kill_largest();
	return due = sbx_now() +
	    (room < 0 ? RELEASE_MS : SBX_MIN(SOONEST_MS + room / BYTES_PER_MS, LATEST_MS));
}
