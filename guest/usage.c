/* The watcher's options and its loop. */
#include "usage.h"

#include <getopt.h>
#include <linux/sched/types.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>

#include "allocations.h"
#include "base/io.h"
#include "base/units.h"
#include "spec/attachments.h"
#include "wire/unix.h"

enum { TURN_US = 400 };

struct watcher watcher;

int64_t
watcher_cpu_us(void)
{
	struct timespec t = { 0 };

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
	return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

int64_t
watcher_next_routine(int64_t began_cpu_us, int factor)
{
	return sbx_now() + 1000 + (watcher_cpu_us() - began_cpu_us) * factor / 1000;
}

int64_t
growth_note(struct growth *g, int64_t figure)
{
	if (figure > g->last)
		g->sum += figure - g->last;
	g->last = figure;
	return g->sum;
}

/* The descriptors that stay open. */
static int kept[8 + SBX_MAX_ATTACHMENTS];
static size_t kept_count;

/* A descriptor, the size in bytes and in files, and what is allowed in both, with commas between. */
static bool
parse_volume(char *text)
{
	int64_t n[5];
	struct sbx_error e;

	for (size_t i = 0; i < SBX_COUNT(n); i++)
		if (text == NULL || sbx_parse_int(strsep(&text, ","), 0, INT64_MAX / 2, &n[i], &e) == -1)
			return false;
	if (!disk_watch_volume(&(struct watched_tree){ (int)n[0], { n[1], n[2] }, { n[3], n[4] } }))
		return false;
	kept[kept_count++] = (int)n[0];
	return true;
}

static bool
parse_options(int argc, char *argv[])
{
	enum { LINE, PROC, MEMORY, DISK, FILES, SHM, TMPFS, BELL, TALLY, CLAIMS, VOLUME, STOP, OPTIONS };
	static const struct option options[] = { { "watch", required_argument, NULL, LINE },
		{ "proc", required_argument, NULL, PROC }, { "memory", required_argument, NULL, MEMORY },
		{ "disk", required_argument, NULL, DISK }, { "files", required_argument, NULL, FILES },
		{ "shm", required_argument, NULL, SHM }, { "tmpfs", required_argument, NULL, TMPFS },
		{ "bell", required_argument, NULL, BELL }, { "tally", required_argument, NULL, TALLY },
		{ "claims", required_argument, NULL, CLAIMS }, { "volume", required_argument, NULL, VOLUME },
		{ "stop", required_argument, NULL, STOP }, { NULL, 0, NULL, 0 } };
	int64_t n[OPTIONS] = {
		[PROC] = -1, [FILES] = -1, [SHM] = -1, [TMPFS] = -1, [BELL] = -1, [TALLY] = -1, [CLAIMS] = -1
	};
	struct sbx_error e;

	for (int ch; (ch = getopt_long(argc, argv, "", options, NULL)) != -1;)
		if (ch == VOLUME ? !parse_volume(optarg) :
				   ch >= OPTIONS || sbx_parse_int(optarg, 0, INT64_MAX / 2, &n[ch], &e) == -1)
			return false;
	watcher = (struct watcher){ .line = (int)n[LINE],
		.proc = (int)n[PROC],
		.memory = n[MEMORY],
		.shm = (int)n[SHM],
		.tmpfs = (int)n[TMPFS],
		.bell = (int)n[BELL],
		.tally = (int)n[TALLY],
		.can_stop = n[STOP] != 0 };
	disk_watch((int)n[FILES], n[DISK]);

	const int others[] = { watcher.line, watcher.proc, (int)n[FILES], watcher.shm, watcher.tmpfs,
		watcher.bell, watcher.tally };
	for (size_t i = 0; i < SBX_COUNT(others); i++)
		kept[kept_count++] = others[i];
	return watcher.proc != -1 && (n[CLAIMS] == -1 || allocation_share_claims((int)n[CLAIMS]));
}

/*
 * Since Linux 6.12, a process that asks for short turns gets them sooner after it wakes. One turn must be
 * enough to look at the host and to stop a crowd, as the next comes only after the crowd's.
 */
void
watcher_ask_for_turns(unsigned us)
{
	struct sched_attr attr;

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) == -1)
		return;
	attr.sched_runtime = us * UINT64_C(1000);
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static bool
answer_bell(void)
{
	char rings[256];
	int diag;

	if (sbx_recv_fds(watcher.bell, rings, sizeof(rings), &diag, 1) <= 0)
		return false;
	if (diag != -1)
		sockets_use_diag(diag);
	memory_wake();
	return true;
}

/* The keeper ends a sandbox whose watcher has exited. */
int
watcher_main(int argc, char *argv[])
{
	if (!parse_options(argc, argv))
		return 2;
	sbx_close_others(kept, kept_count);
	prctl(PR_SET_DUMPABLE, 0L);
	prctl(PR_SET_NAME, "sbx-watcher");
	/* Where the scheduler shares time among sessions, this one gets its share however many the workload
	 * runs. */
	setsid();
	watcher_ask_for_turns(TURN_US);
	sbx_allow_many_files();

	struct pollfd fds[] = { { .fd = watcher.bell, .events = POLLIN },
		{ .fd = watcher.tally != -1 ? sentries_start() : -1, .events = POLLIN } };
	for (const struct pollfd *bell = &fds[0], *alarm = &fds[1];;) {
		int64_t disk_due = disk_tick(), memory_due = memory_tick();
		eventfd_t times;

		if (poll(fds, SBX_COUNT(fds), sbx_poll_timeout(SBX_MIN(disk_due, memory_due))) <= 0)
			continue;
		if (alarm->revents != 0 && eventfd_read(alarm->fd, &times) == 0)
			memory_hurry();
		if (bell->revents != 0 && !answer_bell())
			return 1;
	}
}
