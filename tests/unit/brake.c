/* The watcher's brake, on real processes. Each test is the first process of a pid namespace of its own. */
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "../../guest/tree.c"
#include "../../guest/usage_brake.c"
#include "../../guest/usage_proc.c"
#include "base/program.h"
#include "tap.h"

struct watcher watcher;
struct platform platform;

bool
host_is_growing(void)
{
	return false;
}

int64_t
activity_processors(void)
{
	return 1;
}

static void
in_own_namespace(void (*body)(void))
{
	pid_t outer = fork();

	if (outer != 0) {
		CHECK(sbx_wait(outer) == 0, NULL);
		return;
	}
	if (unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS) == -1) {
		puts("# skipped: no pid namespace");
		_exit(0);
	}

	pid_t first = fork();
	if (first != 0)
		_exit(sbx_wait(first) != 0);
	/* Anywhere else, the brake would stop all of this user's processes. */
	if (getpid() != 1 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == -1 ||
	    mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == -1) {
		puts("# skipped: /proc cannot be mounted");
		_exit(0);
	}
	watcher = (struct watcher){ .proc = open("/proc", SBX_O_PATH), .tally = memfd_create("tally", 0) };
	body();
	_exit(check_failures > 0);
}

static bool
comes_to(pid_t pid, const char *states)
{
	SBX_AUTOBUF struct sbx_buf status = { 0 };

	for (int64_t deadline = sbx_now() + 10000; sbx_now() < deadline; usleep(1000))
		if (proc_read(pid, "status", &status) && strchr(states, proc_field(status.data, "State")[0]))
			return true;
	return false;
}

static pid_t
start(void (*run)(void))
{
	pid_t pid = fork();

	if (pid == 0)
		for (;;)
			run();
	return pid;
}

static void
rest(void)
{
	pause();
}

static void
stop_as_user(pid_t pid)
{
	CHECK(kill(pid, SIGSTOP) == 0 && comes_to(pid, "T"), NULL);
}

static void
stop_and_measure(void)
{
	brake_apply(true);
	brake_release();
}

static void
finish(void)
{
	distrusted_until = 0;
	brake_ease();
	CHECK(!brake_has_crowd(), NULL);
}

/* It lets the latest process go, and no other. */
static void
ease_once(void)
{
	distrusted_until = SBX_NEVER;
	brake_ease();
	CHECK(brake_has_crowd(), NULL);
}

static void
continue_between_stops(void)
{
	pid_t continued = start(rest), kept = start(rest);

	stop_as_user(continued);
	stop_as_user(kept);
	stop_and_measure();
	kill(continued, SIGCONT);
	stop_and_measure();
	finish();
	CHECK(comes_to(continued, "S") && comes_to(kept, "T"), NULL);
}

static void
stop_after_going(void)
{
	for (int again = 0; again < 2; again++) {
		pid_t waiting = start(rest), going = start(rest);

		stop_and_measure();
		ease_once();
		CHECK(comes_to(going, "S") && comes_to(waiting, "T"), NULL);
		stop_as_user(going);
		if (again)
			stop_and_measure();
		finish();
		CHECK(comes_to(waiting, "S") && comes_to(going, "T"), again ? "two stops" : "one stop");
		kill(going, SIGKILL);
		sbx_wait(going);
	}
}

static void
fork_slowly(void)
{
	/* Neighbours that differ are not joined. */
	for (int i = 0; i < 5000; i++) {
		char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE | (i % 2 ? PROT_EXEC : 0),
		    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (page != MAP_FAILED)
			page[0] = 1;
	}
	for (pid_t child;; sbx_wait(child))
		if ((child = fork()) == 0)
			_exit(0);
}

static long
latest_pid(void)
{
	static struct proc_file loadavg = { .name = "loadavg" };

	return strtol(strrchr(proc_reread(&loadavg), ' '), NULL, 10);
}

static bool
forks_go_on(void)
{
	long goal = latest_pid() + 2;

	for (int64_t deadline = sbx_now() + 10000; latest_pid() < goal && sbx_now() < deadline;)
		usleep(100);
	return latest_pid() >= goal;
}

static void
stop_during_forks(void)
{
	pid_t kept = start(rest);

	stop_as_user(kept);

	pid_t forker = start(fork_slowly);
	for (int i = 0; i < 60 && CHECK(forks_go_on(), NULL); i++) {
		CHECK(comes_to(forker, "S") && comes_to(forker, "R"), NULL);
		usleep(200 * (unsigned)(i % 12));
		stop_and_measure();
		finish();
	}
	CHECK(comes_to(kept, "T"), NULL);
}

static int gate[2];

static void *
exit_when_told(void *unused)
{
	return read(gate[0], &(char){ 0 }, 1) == 1 ? NULL : unused;
}

static int
block(void *unused)
{
	return pause();
}

/* It takes no signal until its child has gone, as if it had had no turn. */
static void
lose_a_thread(void)
{
	static alignas(16) char stack[1 << 16];
	pthread_t thread;

	pthread_create(&thread, NULL, exit_when_told, NULL);
	clone(block, stack + sizeof(stack), CLONE_VFORK | SIGCHLD, NULL);
	pause();
}

/* A traced thread that has exited is counted until its tracer waits for it. */
static void
stop_during_exit(void)
{
	CHECK(pipe(gate) == 0, NULL);

	pid_t pid = start(lose_a_thread), thread = pid + 1, child = pid + 2;
	CHECK(comes_to(child, "S") && comes_to(pid, "D"), NULL);
	if (ptrace(PTRACE_SEIZE, thread, NULL, NULL) == -1) {
		puts("# skipped: no ptrace");
		return;
	}
	CHECK(write(gate[1], "", 1) == 1 && comes_to(thread, "Z"), NULL);
	brake_apply(true);
	CHECK(waitpid(thread, NULL, __WALL) == thread && kill(child, SIGKILL) == 0 && comes_to(pid, "T"),
	    NULL);
	brake_release();
	finish();
	CHECK(comes_to(pid, "SD"), NULL);
}

#define IN_NAMESPACE(body) \
	static void body##_test(void) \
	{ \
		in_own_namespace(body); \
	}
IN_NAMESPACE(continue_between_stops)
IN_NAMESPACE(stop_after_going)
IN_NAMESPACE(stop_during_forks)
IN_NAMESPACE(stop_during_exit)

TESTS({ "a process that its owner continues between two stops goes on", continue_between_stops_test },
    { "one that its owner stops while a crowd is let go stays stopped", stop_after_going_test },
    { "no child of a fork stays stopped beside a process that is spared", stop_during_forks_test },
    { "a process whose other thread ends during a stop goes on", stop_during_exit_test })
