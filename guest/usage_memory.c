/*
 * The watcher's limit on memory. It counts what a cgroup could not reclaim, in three steps of which each is
 * taken only if the one before leaves doubt:
 *
 *   1. How much the whole host's use has grown, which is one read, and whether the workload has run at all.
 *   2. The sum of the processes' sizes, in which a page that several share counts several times.
 *   3. Each process's share of its pages, for which the kernel walks its page tables.
 */
#include <linux/kcmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "agent.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "spec/limits.h"
#include "usage.h"

/* How fast a workload is expected to take memory at most, as two processors do by filling sockets. */
#define BYTES_PER_MS (10 * SBX_MIB)
#define AMPLE_ROOM (512 * SBX_MIB)

enum { SOONEST_MS = 1, SOONEST_CALM_MS = 4, LATEST_MS = 1000, RELEASE_MS = 100, ROUTINE_FACTOR = 100 };
enum { LONGEST_ROUTINE_MS = 5000, CROWDED_ROUTINE_MS = 10000, IDLE_ROUTINES = 8, MANY_PIPES = 128 };

struct process {
	pid_t pid;	     /* of a thread that lives */
	int64_t own, mapped; /* its anonymous memory, and the shared memory that it has mapped */
	int64_t held;	     /* the memfds and pipes that it is the first to have open */
	int64_t weight;	     /* what killing it may free */
	bool busy;	     /* and not yet handed to the brake */
};

struct census {
	struct process *all;
	size_t count, pipes;
	void *held; /* the set of memfds and pipes */
	bool any;   /* there is a process, if only a dying one */
	bool crowded;
};

static int64_t used, due, routine, kills;
static int64_t kept; /* what outlives every process */
/* Until then, a workload that seems not to have run is not measured. A measurement can have failed. */
static int64_t trusted_until;

static bool
is_whole(void)
{
	return watcher.tally == -1;
}

/* The most that the workload is likely to have by now. */
static int64_t
estimate(void)
{
	return used + host_rises();
}

/* The watcher plans to have looked again before the workload has this much. */
static int64_t
latest_catch(void)
{
	return watcher.memory + watcher.memory / 4;
}

static bool
may_be_over(void)
{
	return estimate() > watcher.memory + watcher.memory / 16;
}

static bool
has_likely_grown_over(void)
{
	return used + host_net_growth() > watcher.memory;
}

/* Commands are in a nested pid namespace, whose first process is the agent's. */
static bool
is_workload(const char *status)
{
	const char *pids = proc_field(status, "NStgid");
	const char *inner = pids + strcspn(pids, "\t\n");

	return is_whole() || (inner[0] == '\t' && strtol(inner, NULL, 10) != 1);
}

static bool
has_memory(const char *status)
{
	return proc_field(status, "RssAnon")[0] != '\0';
}

/* Once its first thread has exited, a process's memory shows only through the others. */
static pid_t
find_living_thread(pid_t pid, struct sbx_buf *status)
{
	char path[32];

	if (has_memory(status->data))
		return pid;
	snprintf(path, sizeof(path), "%d/task", pid);

	SBX_AUTODIR DIR *threads = sbx_open_dir(watcher.proc, path);
	while ((pid = next_process(threads)) != 0)
		if (proc_read(pid, "status", status) && has_memory(status->data))
			break;
	return pid;
}

static int64_t
own_bytes(const char *status)
{
	return proc_bytes(status, "RssAnon") + proc_bytes(status, "VmSwap") + proc_bytes(status, "VmPTE");
}

static int64_t
total(const struct census *c)
{
	int64_t sum = kept;

	for (size_t i = 0; i < c->count; i++)
		sum += c->all[i].own + c->all[i].mapped + c->all[i].held;
	return sum;
}

/* For when the workload may be past the limit. Programs notice it, so the host's growth must be too. */
static void
brake(struct census *c)
{
	if (!brake_is_on() && !is_whole()) {
		host_look();
		if (has_likely_grown_over())
			brake_apply(c->crowded);
	}
	for (size_t i = 0; brake_is_on() && i < c->count; i++) {
		if (c->all[i].busy)
			brake_add(c->all[i].pid);
		c->all[i].busy = false;
	}
}

static void
list_processes(struct census *c)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(watcher.proc, ".");
	SBX_AUTOBUF struct sbx_buf status = { 0 };
	int64_t sum = kept;

	activity_forget();
	for (pid_t pid; (pid = next_process(proc)) != 0;) {
		int64_t ns = activity_cpu_ns(pid);

		if (pid == getpid() || !proc_read(pid, "status", &status) || !is_workload(status.data))
			continue;

		int64_t threads = strtol(proc_field(status.data, "Threads"), NULL, 10);
		activity_note(pid, ns, threads);
		c->any = true;
		if (proc_has_pending(status.data, "ShdPnd", SIGKILL) ||
		    (pid = find_living_thread(pid, &status)) == 0)
			continue;

		char state = proc_field(status.data, "State")[0];
		/* A kernel in user space maps only memfds that it keeps open. */
		struct process p = { .pid = pid,
			.own = own_bytes(status.data),
			.mapped = is_whole() ? 0 : proc_bytes(status.data, "RssShmem"),
			.busy = state == 'R' || state == 'D' || (state == 'S' && threads > 1) };

		c->all = sbx_must(reallocarray(c->all, c->count + 1, sizeof(p)));
		c->all[c->count++] = p;
		if ((sum += p.own + p.mapped) > watcher.memory)
			brake(c);
	}
	activity_publish();
}

static int64_t
file_system_bytes(int fd)
{
	struct statvfs fs;

	return fd != -1 && fstatvfs(fd, &fs) == 0 ? (int64_t)((fs.f_blocks - fs.f_bfree) * fs.f_frsize) : 0;
}

/* A process fills sockets faster than they are counted. */
static void
brake_for_sockets(void *census)
{
	brake(census);
}

static int64_t
kept_bytes(struct census *c)
{
	struct shm_info segments = { 0 };
	struct msginfo queues = { 0 };

	shmctl(0, SHM_INFO, (struct shmid_ds *)&segments);
	msgctl(0, MSG_INFO, (struct msqid_ds *)&queues);
	return file_system_bytes(watcher.shm) + file_system_bytes(watcher.tmpfs) + queues.msgtql +
	    sockets_in_sandbox(brake_for_sockets, c) +
	    (int64_t)(segments.shm_rss + segments.shm_swp) * sysconf(_SC_PAGESIZE);
}

struct holder {
	struct census *census;
	struct process *process;
};

static void
count_held(const struct descriptor *d, void *arg)
{
	struct holder *h = arg;
	bool is_pipe = S_ISFIFO(d->st.st_mode), is_memfd = is_nameless(d) && is_memory_device(d->st.st_dev);

	if ((!is_pipe && !is_memfd) || !file_set_add(&h->census->held, d->st.st_dev, d->st.st_ino))
		return;
	h->process->held += is_pipe ? pipe_bytes(d) : d->st.st_blocks * 512;
	/* A process fills pipes faster than they are counted. */
	if (is_pipe && ++h->census->pipes % MANY_PIPES == 0)
		brake(h->census);
}

/* Its share of the shared memory that is counted nowhere else: anonymous mappings, and closed memfds. */
static int64_t
share_of_mapped(const struct census *c, pid_t pid)
{
	SBX_AUTOBUF struct sbx_buf smaps = { 0 };
	bool counts = false;
	int64_t sum = 0;

	proc_read(pid, "smaps", &smaps);
	for (char *rest = smaps.data, *line; (line = strsep(&rest, "\n")) != NULL;) {
		const char *pss = sbx_after(line, "Pss:");

		if (pss != NULL && counts)
			sum += strtoll(pss, NULL, 10) * 1024;
		if (line[strcspn(line, "-:")] != '-')
			continue;

		/* ADDRESSES PERMISSIONS OFFSET MAJOR:MINOR INODE NAME */
		char *words[3];
		for (size_t i = 0; i < SBX_COUNT(words); i++)
			words[i] = strsep(&line, " ");
		if (line == NULL)
			continue;

		unsigned major = (unsigned)strtoul(line, &line, 16);
		dev_t device = makedev(major, (unsigned)strtoul(line + (line[0] == ':'), &line, 16));
		ino_t inode = strtoull(line, &line, 10);
		counts = strchr(words[1], 's') != NULL && is_memory_device(device) &&
		    sbx_after(line + strspn(line, " "), "/SYSV") == NULL &&
		    !file_set_has(&c->held, device, inode);
	}
	return sum;
}

/* An order in which processes with one address space, as after vfork(2), are neighbours. */
static int
compare_address_spaces(const void *a, const void *b)
{
	pid_t first = ((const struct process *)a)->pid, second = ((const struct process *)b)->pid;
	long order = syscall(SYS_kcmp, first, second, KCMP_VM, 0, 0);

	return order == 0 ? 0 : order == 1 || (order == -1 && first < second) ? -1 : 1;
}

/* A process that is past the limit on its own leaves no doubt. The others are measured once it is gone. */
static bool
blame_one(struct census *c)
{
	struct process *largest = &c->all[0];

	for (size_t i = 1; i < c->count; i++)
		if (c->all[i].own > largest->own)
			largest = &c->all[i];
	if (largest->own <= watcher.memory)
		return false;
	largest->weight = total(c);
	return true;
}

static void
take_shares(struct census *c)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	qsort(c->all, c->count, sizeof(*c->all), compare_address_spaces);
	for (size_t i = 0; i < c->count; i++) {
		struct process *p = &c->all[i];

		brake(c);
		if (i > 0 && compare_address_spaces(p - 1, p) == 0) {
			p->own = p->mapped = 0;
			continue;
		}
		/* What a process keeps the watcher from reading counts in full. */
		if (!proc_read(p->pid, "smaps_rollup", &text))
			continue;
		p->own = proc_bytes(text.data, "Pss_Anon") + proc_bytes(text.data, "SwapPss");
		p->weight = proc_bytes(text.data, "Pss_Shmem");
		p->mapped = p->mapped != 0 ? share_of_mapped(c, p->pid) : 0;
	}
	/* One that has let go of its pages since has added to the shares of those that were read later. */
	for (size_t i = 0; i < c->count; i++) {
		struct process *p = &c->all[i];

		proc_read(p->pid, "status", &text);
		if (p->own != 0)
			p->own += proc_bytes(text.data, "VmPTE");
		p->own = SBX_MIN(p->own, own_bytes(text.data));
		p->mapped = SBX_MIN(p->mapped, proc_bytes(text.data, "RssShmem"));
		p->weight += p->own + p->held;
	}
}

/* Each line keeps its length, as the agent may be reading. */
static void
publish(const struct census *c)
{
	static int64_t peak;
	int64_t own = 0;
	char text[160];

	for (size_t i = 0; i < c->count; i++)
		own += c->all[i].own;

	long long shared = total(c) - own;
	int len = snprintf(text, sizeof(text), "\noom_kill %20lld\nanon %20lld\nfile %20lld\nshmem %20lld\n",
	    (long long)kills, (long long)own, shared, shared);
	if (!is_whole() && pwrite(watcher.tally, text, (size_t)len, 0) == -1)
		watcher_end("memory");
	/* A keeper that does not read must not hold up the watcher. */
	len = snprintf(text, sizeof(text), SBX_NEW_PEAK "%lld", (long long)used);
	if (used > peak && send(watcher.line, text, (size_t)len, MSG_DONTWAIT | MSG_NOSIGNAL) == len)
		peak = used;
}

static int
heaviest_first(const void *a, const void *b)
{
	int64_t first = ((const struct process *)a)->weight, second = ((const struct process *)b)->weight;

	return (first < second) - (first > second);
}

/* A process needs the processor to free its memory, and the others must not outrun it. */
static void
await_release(struct census *c, size_t victims)
{
	SBX_AUTOBUF struct sbx_buf status = { 0 };
	int64_t deadline = sbx_now() + RELEASE_MS;

	for (size_t i = 0; i < victims && sbx_now() < deadline;) {
		if (!proc_read(c->all[i].pid, "status", &status) ||
		    proc_field(status.data, "State")[0] == 'Z') {
			i++;
			continue;
		}
		brake(c);
		usleep(1000);
	}
}

/*
 * Returns whether any process was left to kill. The count comes first, as a command's helper reads it as soon
 * as the command has died.
 */
static bool
kill_heaviest(struct census *c)
{
	size_t victims = 0;

	if (is_whole() || !c->any) {
		watcher_report("memory");
		watcher.memory = used + watcher_leeway(watcher.memory);
		return false;
	}
	if (c->count == 0)
		return false;
	qsort(c->all, c->count, sizeof(*c->all), heaviest_first);
	for (int64_t left = used; victims < c->count && left > watcher.memory; victims++)
		left -= c->all[victims].weight;
	kills += (int64_t)victims;
	publish(c);

	bool many = c->crowded && (int64_t)c->count > activity_crowd_size();
	for (size_t i = 0; i < victims; i++) {
		/* The rest of a crowd would each have a turn before the watcher had its next. */
		pid_t group = many ? getpgid(c->all[i].pid) : -1;

		kill(group > 1 ? -group : c->all[i].pid, SIGKILL);
	}
	await_release(c, victims);
	used = watcher.memory;
	routine = sbx_now();
	return true;
}

/* A slow measurement puts off the next, but not for long: a loaded host can make any of them seem slow. */
static void
plan_routine(int64_t began_cpu_us)
{
	int64_t now = sbx_now(), next = watcher_next_routine(began_cpu_us, ROUTINE_FACTOR);

	routine = SBX_MIN(next, now + LONGEST_ROUTINE_MS);
	trusted_until = routine + (routine - now) * IDLE_ROUTINES;
}

/* Returns whether the workload may have a process. */
static bool
measure(bool crowded)
{
	int64_t began = watcher_cpu_us();
	struct host_use before = host_latest();
	struct census c = { .crowded = crowded };

	/* This comes first, so that whatever the rest misses shows as activity afterwards. */
	list_processes(&c);
	kept = kept_bytes(&c);
	for (size_t i = 0; i < c.count; i++)
		proc_each_descriptor(c.all[i].pid, count_held, &(struct holder){ &c, &c.all[i] });
	if (c.count > 0 && total(&c) > watcher.memory && !blame_one(&c))
		take_shares(&c);
	if (total(&c) > SBX_MIN(watcher.memory, used + watcher.memory / 16))
		brake_distrust();
	used = total(&c);
	host_count_from(before);
	plan_routine(began);
	if (used <= watcher.memory)
		publish(&c);
	/* After a kill, the brake stays on until the next tick has measured whether that was enough. */
	if (used <= watcher.memory || !kill_heaviest(&c))
		brake_release();
	free(c.all);
	file_set_free(&c.held);
	return activity_is_possible();
}

/* A sentry may have no second look, so it does not wait for the limit unless a shell could notice. */
static void
post_sentries(int64_t wait_ms)
{
	int64_t room = watcher.memory - used;

	sentries_post(wait_ms, room > AMPLE_ROOM ? room / 2 : SBX_MIN(watcher.memory, AMPLE_ROOM) / 8,
	    room + watcher.memory / 16);
}

void
memory_wake(void)
{
	if (due != SBX_NEVER)
		return;
	due = routine = sbx_now();
	/* The command may be a crowd before the first measurement is over. */
	host_look();
	post_sentries(0);
}

void
memory_hurry(void)
{
	due = sbx_now();
}

/* Whether it is growing, and a crowd could be far past the limit before the watcher had another turn. */
static bool
may_outrun(void)
{
	return host_net_growth() > watcher.memory / 8 &&
	    used + host_net_growth() + activity_delay_ms() * BYTES_PER_MS > latest_catch();
}

/* Measures if there is reason to. Returns whether the workload may have a process. */
static bool
check(void)
{
	brake_take_over();
	host_look();
	if (brake_is_on())
		return measure(brake_has_crowd());

	bool urgent = may_outrun();
	if (!urgent && !may_be_over() && sbx_now() < routine)
		return true;

	bool is_job = false, crowded = brake_has_crowd() || (!is_whole() && activity_is_crowded(&is_job));
	/* A shell may take the brake for a stop of its job, which one that is under the limit is spared. */
	if (crowded && ((urgent && !is_job) || (may_be_over() && has_likely_grown_over())))
		brake_apply(true);
	/* In a crowd, a measurement without the brake leaves the watcher blind for a while. */
	if (!brake_is_on() && !may_be_over() && sbx_now() < routine + (crowded ? CROWDED_ROUTINE_MS : 0))
		return true;
	routine = sbx_now() + LATEST_MS;
	if (brake_is_on() || sbx_now() >= trusted_until || activity_has_run())
		return measure(crowded);
	host_count_from(host_latest());
	return true;
}

static int64_t
pause_ms(void)
{
	int64_t wait = (latest_catch() - estimate()) / BYTES_PER_MS;
	int64_t soonest = host_is_growing() ? SOONEST_MS : SOONEST_CALM_MS;

	if (brake_is_on() || brake_has_crowd())
		return SOONEST_MS;
	return wait < soonest ? soonest : SBX_MIN(wait, LATEST_MS);
}

int64_t
memory_tick(void)
{
	if (watcher.memory == 0)
		return SBX_NEVER;
	if (sbx_now() < due)
		return due;

	bool possible = check();
	int64_t wait = pause_ms();

	/* A crowd that is let go may take the processor at once. */
	if (possible)
		post_sentries(wait);
	brake_ease();
	if (possible || watcher.bell == -1 || brake_is_on() || brake_has_crowd())
		return due = sbx_now() + wait;
	sentries_dismiss();
	return due = SBX_NEVER;
}
