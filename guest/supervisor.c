/*
 * Until the supervisor has received a call, a signal can interrupt it. So its first thread never waits for
 * anything else, and does not even look at a rename. A second does, and passes renames of directories, and
 * allocations that must wait, to a third, which does one at a time. Those two live while they have work.
 */
#include "supervisor.h"

#include <bsd/string.h>
#include <linux/sched.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#include "agent.h"
#include "allocations.h"
#include "base/io.h"
#include "base/units.h"
#include "files.h"
#include "holders.h"
#include "inotify_account.h"
#include "jail/mount.h"
#include "renames.h"
#include "sysinfo.h"
#include "wire/message.h"
#include "wire/unix.h"

#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1UL
#endif

/* A lift is given up GRACE_MS after a hold, which is well within the time for which the keeper waits. */
enum { GRACE_MS = 3000, LOOK_US = 50000, TURN_US = 1000, MAX_JOBS = 4096 };
enum { LINGER_MS = 50, SHORTEST_SLICE_NS = 100000 };
enum { AGENT, SUPERVISOR };

/* What the agent and its helpers send, with a descriptor for the answer and those of the two places. */
struct request {
	enum { CALL, RENAME, HOLD, RELEASE } kind;
	struct place ends[2];
};

struct message {
	struct request request;
	char root[PATH_MAX]; /* the helper's */
};

struct job {
	STAILQ_ENTRY(job) next;
	struct request request;
	struct seccomp_notif call;
	int answer;
	bool late; /* it came during a hold */
};

static int intercepted, listener = -1, line[2] = { -1, -1 };
static struct lifter lifter = { .sees_workload = true };
static _Atomic int64_t held_since = SBX_NEVER;

/* The first job stays in the queue while it is being done. */
static STAILQ_HEAD(, job) queue = STAILQ_HEAD_INITIALIZER(queue);
static _Atomic size_t queued;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;

/* The way to the second thread. Every job takes it, so that a hold comes after the calls before it. */
static struct {
	int pipe[2];
	size_t jobs;
	bool is_read;
} intake;

void
supervisor_intercept(int calls)
{
	calls |= agent.paced_mib != 0 ? SBX_CALLS_ALLOCATE : 0;
	if (calls == 0 || (listener = sbx_filter_listen(calls)) == -1)
		return;
	intercepted = calls;
	if (calls & SBX_CALLS_RENAME)
		socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, line);
}

uint64_t
supervisor_caps(void)
{
	return (intercepted & SBX_CALLS_SYSINFO ? SYSINFO_CAPS : 0) |
	    (intercepted & SBX_CALLS_RENAME ? RENAMES_CAPS : 0);
}

static void
answer_call(const struct seccomp_notif *call, int why)
{
	struct seccomp_notif_resp reply = {
		.id = call->id, .error = -why, .flags = why == 0 ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0
	};

	ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
}

static void
finish(struct job *j, int why)
{
	if (j->request.kind == CALL) {
		answer_call(&j->call, why);
		return;
	}
	if (j->request.kind == RENAME)
		send(j->answer, &why, sizeof(why), MSG_NOSIGNAL | MSG_DONTWAIT);
	else
		sbx_reply(j->answer, NULL);
	sbx_closep(&j->answer);
	sbx_closep(&j->request.ends[0].dir);
	sbx_closep(&j->request.ends[1].dir);
}

static bool
is_overdue(void)
{
	return held_since < sbx_now() - GRACE_MS;
}

static int
await_allocation(const struct seccomp_notif *call)
{
	for (; !allocation_take_turn(call); usleep(TURN_US)) {
		if (allocation_claims_are_closed())
			return ENOSPC;
		if (is_overdue())
			return EINTR;
	}
	return 0;
}

static void
run(struct job *j)
{
	if (j->request.kind == CALL && j->call.data.nr == SYS_fallocate)
		finish(j, await_allocation(&j->call));
	else if (j->request.kind == CALL)
		finish(j, rename_prepare_call(&lifter, listener, &j->call));
	else
		finish(j, j->request.kind == RENAME ? rename_prepare(&lifter, j->request.ends) : 0);
	/* Only this thread can release them. One may be waiting for the next job, or be frozen in a hold. */
	do {
		if (holders_remain() && usleep(held_since == SBX_NEVER ? TURN_US : LOOK_US) == 0 &&
		    held_since == SBX_NEVER)
			holders_release(lifter.proc);
	} while (holders_remain() && queued == 1);
}

/* Returns the next job. */
static struct job *
retire(struct job *j)
{
	pthread_mutex_lock(&queue_lock);
	STAILQ_REMOVE_HEAD(&queue, next);
	queued--;

	struct job *following = STAILQ_FIRST(&queue);
	pthread_mutex_unlock(&queue_lock);
	free(j);
	return following;
}

static void *
work(void *first)
{
	for (struct job *j = first; j != NULL; j = retire(j)) {
		while (j->late && held_since != SBX_NEVER)
			usleep(LOOK_US);
		run(j);
	}
	return NULL;
}

static void
submit(struct job *job)
{
	struct job *j = sbx_must(malloc(sizeof(*j)));
	pthread_t thread;

	*j = *job;
	pthread_mutex_lock(&queue_lock);

	size_t ahead = queued;
	bool waits = j->request.kind == HOLD ? ahead > 0 : ahead < MAX_JOBS;
	if (waits) {
		STAILQ_INSERT_TAIL(&queue, j, next);
		queued++;
	}
	pthread_mutex_unlock(&queue_lock);
	if (!waits) {
		finish(j, j->call.data.nr == SYS_fallocate ? EINTR : 0);
		free(j);
	} else if (ahead == 0 && pthread_create(&thread, NULL, work, j) == 0) {
		pthread_detach(thread);
	} else if (ahead == 0) {
		/* The workload has taken all processes. This thread must not wait for a release that only it
		 * can hear. */
		if (held_since == SBX_NEVER)
			run(j);
		else
			finish(j, EAGAIN);
		retire(j);
	}
}

static void
sort_job(struct job *j)
{
	if (j->request.kind != CALL || j->call.data.nr == SYS_fallocate ||
	    (j->call.pid != 0 && rename_moves_directory(lifter.proc, &j->call)))
		submit(j);
	else
		answer_call(&j->call, 0);
}

static void *
sort_jobs(void *unused)
{
	for (bool more = true; more;) {
		bool any = poll(&(struct pollfd){ .fd = intake.pipe[0], .events = POLLIN }, 1, LINGER_MS) ==
		    1;
		struct job j;

		if (any && sbx_read_full(intake.pipe[0], &j, sizeof(j)) == sizeof(j))
			sort_job(&j);
		pthread_mutex_lock(&queue_lock);
		intake.jobs -= any;
		more = intake.is_read = any || intake.jobs > 0;
		pthread_mutex_unlock(&queue_lock);
	}
	return NULL;
}

static void
hand_on(struct job *j)
{
	pthread_t thread;

	pthread_mutex_lock(&queue_lock);
	if (!intake.is_read && intake.pipe[0] != -1 && pthread_create(&thread, NULL, sort_jobs, NULL) == 0) {
		pthread_detach(thread);
		intake.is_read = true;
	}

	bool is_read = intake.is_read;
	intake.jobs += is_read;
	pthread_mutex_unlock(&queue_lock);
	if (is_read)
		sbx_write_all(intake.pipe[1], j, sizeof(*j));
	else
		sort_job(j);
}

static void
take_call(void)
{
	struct seccomp_notif call = { 0 };

	if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == -1 || inotify_account_answer(listener, &call))
		return;

	int refusal = call.data.nr == SYS_fallocate ? allocation_refusal(&call, agent.paced_mib * SBX_MIB) :
						      0;
	if (call.data.nr == SYS_sysinfo)
		sysinfo_answer(listener, &call);
	else if (refusal != 0)
		answer_call(&call, refusal);
	else if (call.data.nr != SYS_fallocate || !allocation_take_turn(&call))
		hand_on(&(struct job){ .request.kind = CALL, .call = call });
	else
		answer_call(&call, 0);
}

/* A helper's root can be a copy of the mounts, in which no process is, and from which none can be moved. */
static int
in_own_tree(int dir, const char *root)
{
	SBX_AUTOBUF struct sbx_buf whole = { 0 };
	struct statx given, found;
	char path[PATH_MAX];

	if (!lift_path_of(lifter.proc, dir, path))
		return dir;
	sbx_buf_printf(&whole, "%s%s", root, path);

	SBX_AUTOCLOSE int own = lift_open_path(whole.data);
	if (!lift_stat(dir, "", &given) || !lift_stat(own, "", &found) || !lift_is_same(&given, &found))
		return dir;
	close(dir);
	return sbx_take_fd(&own);
}

static void
take_request(void)
{
	struct message m = { 0 };
	int fds[3];

	if (sbx_recv_fds(line[SUPERVISOR], &m, sizeof(m) - 1, fds, 3) <= 0) {
		sbx_closep(&line[SUPERVISOR]);
		return;
	}

	struct job j = { .request = m.request, .answer = fds[0] };
	for (size_t i = 0; i < SBX_COUNT(j.request.ends); i++)
		j.request.ends[i].dir = in_own_tree(fds[1 + i], m.root);
	if (j.request.kind == RENAME)
		j.late = held_since != SBX_NEVER;
	else
		held_since = j.request.kind == HOLD ? sbx_now() : SBX_NEVER;
	if (j.request.kind == RELEASE)
		finish(&j, 0);
	else
		hand_on(&j);
}

/* Since Linux 6.12, a thread that asks for short turns gets one sooner when it wakes. */
static void
ask_for_short_turns(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		uint32_t nice, priority;
		uint64_t runtime, deadline, period;
	} how = { 0 };

	if (syscall(SYS_sched_getattr, 0, &how, sizeof(how), 0) == -1 || how.policy != SCHED_OTHER)
		return;
	how.runtime = SHORTEST_SLICE_NS;
	how.flags = SCHED_FLAG_RESET_ON_FORK;
	syscall(SYS_sched_setattr, 0, &how, 0);
}

/* No freezer can stop a process whose call has been received, which is why none is during a hold. */
void
supervisor_serve(void)
{
	struct sbx_error ignored;

	sbx_caps_set(supervisor_caps(), false, &ignored);
	lifter.proc = open("/proc", SBX_O_PATH);
	lifter.must_stop = is_overdue;
	clock_gettime(CLOCK_REALTIME, &lifter.started);
	if (pipe2(intake.pipe, O_CLOEXEC) == -1)
		intake.pipe[0] = -1;
	ask_for_short_turns();
	/* Since Linux 6.6, the caller and the supervisor can take turns on one processor. */
	ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
	for (;;) {
		struct pollfd fds[] = { { .fd = held_since == SBX_NEVER ? listener : -1, .events = POLLIN },
			{ .fd = line[SUPERVISOR], .events = POLLIN } };

		poll(fds, SBX_COUNT(fds), -1);
		if (fds[0].revents != 0)
			take_call();
		if (fds[1].revents != 0)
			take_request();
	}
}

static int
have_mount_moved(int mount, int place)
{
	int pair[2], why = EIO;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == -1)
		return -1;
	sbx_send_fds(line[SUPERVISOR], "", 1, (int[]){ pair[1], mount, place }, 3);
	close(pair[1]);
	sbx_read_some(pair[0], &why, sizeof(why));
	close(pair[0]);
	errno = why;
	return why == 0 ? 0 : -1;
}

void
supervisor_move_mount(void)
{
	struct sbx_error e;
	int fds[3];
	char byte;

	if (sbx_recv_fds(line[AGENT], &byte, 1, fds, SBX_COUNT(fds)) <= 0)
		return;

	int why = sbx_mount_attach(fds[1], fds[2], "", &e) == 0 ? 0 : e.errnum;
	send(fds[0], &why, sizeof(why), MSG_NOSIGNAL | MSG_DONTWAIT);
	for (size_t i = 0; i < SBX_COUNT(fds); i++)
		sbx_closep(&fds[i]);
}

void
supervisor_take_over(void)
{
	if (line[SUPERVISOR] != -1)
		lifter.move_mount = have_mount_moved;
	sbx_close_others((int[]){ listener, line[SUPERVISOR] }, 2);
	supervisor_serve();
}

void
supervisor_main(void)
{
	listener = STDIN_FILENO;
	intercepted = SBX_CALLS_RENAME;
	lifter.sees_workload = false;
	prctl(PR_SET_DUMPABLE, 0L);
	prctl(PR_SET_NAME, "sbx-supervisor");
	sbx_allow_many_files();
	supervisor_take_over();
}

void
supervisor_leave(void)
{
	sbx_closep(&listener);
	sbx_closep(&line[SUPERVISOR]);
}

int
supervisor_line(void)
{
	return line[AGENT];
}

bool
supervisor_hold(bool held, int conn)
{
	struct request r = { .kind = held ? HOLD : RELEASE };

	return line[AGENT] != -1 && sbx_send_fds(line[AGENT], &r, sizeof(r), &conn, 1) != -1;
}

/* A name may end with a slash. */
static void
set_name(struct place *p, const char *name)
{
	strlcpy(p->name, name, sizeof(p->name));
	p->name[strcspn(p->name, "/")] = '\0';
}

int
supervised_rename(int from_dir, const char *from, int to_dir, const char *to)
{
	struct message m = { .request.kind = RENAME };
	int pair[2], why = 0;

	if (renameat(from_dir, from, to_dir, to) == 0)
		return 0;
	if (errno != EXDEV || line[AGENT] == -1 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == -1)
		return -1;
	set_name(&m.request.ends[0], from);
	set_name(&m.request.ends[1], to);
	strlcpy(m.root, helper_root, sizeof(m.root));
	sbx_send_fds(line[AGENT], &m, sizeof(m), (int[]){ pair[1], from_dir, to_dir }, 3);
	close(pair[1]);
	sbx_read_some(pair[0], &why, sizeof(why));
	close(pair[0]);
	errno = why;
	return why == 0 ? renameat(from_dir, from, to_dir, to) : -1;
}
