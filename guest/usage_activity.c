/* What the watcher can tell cheaply of the workload's processes, between two measurements. */
#include <sched.h>
#include <string.h>
#include <time.h>

#include "agent.h"
#include "base/io.h"
#include "usage.h"

enum { CROWD_PER_PROCESSOR = 4, SAMPLES = 8, TURN_MS = 3, LONGEST_DELAY_MS = 50 };

/* At the latest measurement. */
static struct {
	struct pids pids;
	int64_t cpu_ns, last_pid, sum_of_pids, threads;
	bool has_job;
} seen;

/* The same for the sentries, which must not see a list that is half made. */
static struct {
	_Atomic int64_t threads, last_pid;
	_Atomic bool has_job;
} counted;

/* A column of /proc/loadavg. */
enum load { RUNNING_ON_HOST = 3, LAST_PID };

static int64_t
read_load(enum load column)
{
	static _Thread_local struct proc_file loadavg = { .name = "loadavg" };
	char *rest = proc_reread(&loadavg);

	for (unsigned i = 0; i < column; i++)
		strsep(&rest, " ");
	return rest != NULL ? strtoll(rest, NULL, 10) : 0;
}

/* How many pids have been given out since. */
static int64_t
started_since(int64_t last_pid)
{
	int64_t started = read_load(LAST_PID) - last_pid;

	return started > 0 ? started : 0;
}

int64_t
activity_processors(void)
{
	cpu_set_t usable;

	return sched_getaffinity(0, sizeof(usable), &usable) == 0 ? CPU_COUNT(&usable) : 1;
}

/* Once the watcher has run, however briefly, the scheduler may give each of the others a whole turn first. */
int64_t
activity_delay_ms(void)
{
	int64_t round = read_load(RUNNING_ON_HOST) * TURN_MS / activity_processors();

	return SBX_MIN(round, LONGEST_DELAY_MS);
}

int64_t
activity_crowd_size(void)
{
	return CROWD_PER_PROCESSOR * activity_processors();
}

static bool
is_in_job(pid_t pid)
{
	return getpgid(pid) != getsid(pid);
}

bool
activity_may_be_crowded(bool *is_job)
{
	int64_t crowd = activity_crowd_size(), last_pid = counted.last_pid, living = 0;

	if (read_load(RUNNING_ON_HOST) <= crowd)
		return false;

	int64_t started = started_since(last_pid);
	*is_job = counted.has_job;
	for (int64_t i = 0; started > 0 && i < SAMPLES; i++) {
		pid_t pid = (pid_t)(last_pid + 1 + started * (2 * i + 1) / SAMPLES / 2);

		living += getsid(pid) != -1;
		*is_job |= is_in_job(pid);
	}
	return counted.threads + started * living / SAMPLES > crowd;
}

/*
 * Whether so many of the workload's processes want to run that the watcher, after a few milliseconds of work,
 * would wait for hundreds. To count them would be such work, so it judges by a few.
 */
bool
activity_is_crowded(bool *is_job)
{
	SBX_AUTOBUF struct sbx_buf status = { 0 };
	int64_t crowd = activity_crowd_size(), known = (int64_t)seen.pids.count;
	int64_t count = known + started_since(seen.last_pid), running = 0;

	/* The list has no threads to choose from. */
	if (seen.threads - known > crowd)
		return activity_may_be_crowded(is_job);
	if (count <= crowd || read_load(RUNNING_ON_HOST) <= crowd)
		return false;
	for (int64_t i = 0; i < SAMPLES; i++) {
		int64_t nth = count * (2 * i + 1) / SAMPLES / 2;
		pid_t pid = nth < known ? seen.pids.all[nth] : (pid_t)(seen.last_pid + 1 + nth - known);

		if (!proc_read(pid, "status", &status) || proc_field(status.data, "State")[0] != 'R')
			continue;
		*is_job |= is_in_job(pid);
		if (++running > 1 && running * count / SAMPLES > crowd)
			return true;
	}
	return false;
}

int64_t
activity_cpu_ns(pid_t pid)
{
	struct timespec t = { 0 };
	clockid_t clock;

	if (clock_getcpuclockid(pid, &clock) == 0)
		clock_gettime(clock, &t);
	return t.tv_sec * 1000000000 + t.tv_nsec;
}

static int64_t
sum_of_pids(void)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(watcher.proc, ".");
	int64_t sum = 0;

	for (pid_t pid; (pid = next_process(proc)) != 0;)
		sum += pid;
	return sum;
}

/* Neither sign is enough: a process may have ended again, and fork(2) takes a pid before /proc lists it. */
static bool
has_other_processes(void)
{
	return read_load(LAST_PID) != seen.last_pid || sum_of_pids() != seen.sum_of_pids;
}

bool
activity_has_run(void)
{
	int64_t sum = 0;

	for (size_t i = 0; i < seen.pids.count; i++)
		sum += activity_cpu_ns(seen.pids.all[i]);
	return sum != seen.cpu_ns || has_other_processes();
}

void
activity_forget(void)
{
	seen.pids.count = 0;
	seen.cpu_ns = seen.threads = 0;
	seen.has_job = false;
	seen.last_pid = read_load(LAST_PID);
	seen.sum_of_pids = sum_of_pids();
}

void
activity_note(pid_t pid, int64_t cpu_ns, int64_t threads)
{
	pids_add(&seen.pids, pid);
	seen.cpu_ns += cpu_ns;
	seen.threads += threads;
	seen.has_job |= is_in_job(pid);
}

void
activity_publish(void)
{
	counted.threads = seen.threads;
	counted.last_pid = seen.last_pid;
	counted.has_job = seen.has_job;
}

bool
activity_is_possible(void)
{
	return seen.pids.count > 0 || has_other_processes();
}
