/*
 * The agent's request handlers. The fuzzer is the agent: PID 1 of a pid namespace, and during a run confined
 * to a root on its tmpfs, which has no /proc to lead out of it. Each part of an input is a connection: the
 * role, the request's line, and then frames as agent_speech takes them. One that starts with 'w' waits for
 * output.
 */
#include <sanitizer/asan_interface.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

/* A helper that ends by itself borrows our memory, which is cheaper than a copy and counts its coverage. */
static pid_t copy_process(void);
static pid_t limit_time(pid_t pid);
static int stays; /* the call may leave a helper that waits for later calls */
#define fork() (stays ? copy_process() : limit_time(vfork()))
#include "../../guest/dispatch.c"
#undef fork

#include "base/program.h"
#include "base/remove.h"
#include "fuzz.h"
#include "jail/jail.h"
#include "wire/frame.h"

enum { MAX_CALLS = 12, TICK_MS = 250, MAX_TICKS = 120, QUIET_MS = 50 };

struct agent agent = { .channel = -1, .cgroup = -1, .oom = -1, .init = -1 };
struct platform platform;
extern const char *helper_root;

void __sanitizer_cov_8bit_counters_init(unsigned char *start, unsigned char *end);
DOUBLE(__sanitizer_cov_8bit_counters_init);
DOUBLE(_exit);
DOUBLE(execve);
DOUBLE(fork);
DOUBLE(kill);
DOUBLE(poll);
DOUBLE(sbx_close_others);
void __ubsan_on_report(void);

/* What helpers that are copies have to tell. */
static struct {
	pid_t crashed;
	unsigned char counters[];
} * shared;

static int host_root = -1, box, conn, server;
static int first_run_fd; /* those below it are the fuzzer's, and helpers keep them */
static bool is_copy;
static bool is_open_ended; /* the call would end if its client did */
static int64_t latest_pid, latest_watcher;

static unsigned char *counters; /* of the edges that this process has taken */
static size_t counter_count;

void
__wrap___sanitizer_cov_8bit_counters_init(unsigned char *start, unsigned char *end)
{
	counters = start;
	counter_count = (size_t)(end - start);
	__real___sanitizer_cov_8bit_counters_init(start, end);
}

static __attribute__((no_sanitize("address", "undefined", "coverage"))) void
merge_counters(unsigned char *to, const unsigned char *from)
{
	for (size_t i = 0; i < counter_count; i++)
		if (from[i] > to[i])
			to[i] = from[i];
}

static void
publish_coverage(void)
{
	if (is_copy)
		merge_counters(shared->counters, counters);
}

static pid_t
copy_process(void)
{
	pid_t pid = __real_fork();

	is_copy |= pid == 0;
	return pid;
}

/* We cannot read while a helper has our memory, so its client leaves instead. */
static void
on_tick(int sig)
{
	static int ticks;

	ticks = sig != 0 ? ticks + 1 : 0;
	REQUIRE(ticks < MAX_TICKS);
	if (sig != 0)
		shutdown(conn, SHUT_RDWR);
}

static pid_t
limit_time(pid_t pid)
{
	const struct timeval tick = { .tv_usec = TICK_MS * 1000 };

	if (pid == 0) {
		on_tick(0);
		signal(SIGALRM, on_tick);
		setitimer(ITIMER_REAL, &(struct itimerval){ .it_interval = tick, .it_value = tick }, NULL);
	}
	return pid;
}

static bool
change_root(int dir)
{
	return fchdir(dir) == 0 && chroot(".") == 0;
}

/* A report needs the symbolizer, and a place for the input. */
void
__asan_on_error(void)
{
	if (host_root == -1)
		return;
	shared->crashed = getpid();
	__sanitizer_set_report_fd((void *)(intptr_t)report_fd);
	change_root(host_root);
}

void
__ubsan_on_report(void)
{
	__asan_on_error();
}

void
__wrap__exit(int status)
{
	publish_coverage();
	__real__exit(status);
}

/* A helper may be killed while it waits. */
int
__wrap_poll(struct pollfd *fds, nfds_t count, int timeout)
{
	publish_coverage();
	return __real_poll(fds, count, timeout);
}

/* There is no nested namespace, so "suspend" would stop its own helper. */
int
__wrap_kill(pid_t pid, int sig)
{
	return pid == -1 ? 0 : __real_kill(pid, sig);
}

void
__wrap_sbx_close_others(const int *keep, size_t count)
{
	int all[64];
	size_t n = 0;

	for (int fd = 3; fd < first_run_fd; fd++)
		all[n++] = fd;
	for (size_t i = 0; i < count; i++)
		all[n++] = keep[i];
	__real_sbx_close_others(all, n);
}

/* Nothing is ever run. Any file is no program, but for /bin/cat [STATUS [LEAVE-A-CHILD]], which is acted. */
int
__wrap_execve(const char *path, char *const argv[], char *const env[])
{
	char bytes[4096];

	if (strcmp(path, "/bin/cat") != 0) {
		if (access(path, X_OK) == 0 || errno == EACCES)
			errno = below(2) == 0 ? ENOEXEC : EACCES;
		return -1;
	}
	for (int sig = 1; sig < NSIG; sig++)
		syscall(SYS_rt_sigaction, sig, &(struct sigaction){ 0 }, NULL, NSIG / 8);
	closefrom(3);
	for (ssize_t n; (n = read(0, bytes, sizeof(bytes))) > 0;)
		sbx_write_all(1, bytes, (size_t)n);
	if (argv[1] != NULL && argv[2] != NULL && sbx_clone(0, -1, NULL) == 0)
		pause();
	_exit(argv[1] != NULL ? (int)strtol(argv[1], NULL, 10) : 0);
}

/* The fuzzer has one id, and no /proc in which to find a command's descendants. */
static int
stay_root(const struct account *a, struct sbx_error *error)
{
	return 0;
}

static int
leave_untagged(const struct command *c, int *cgroup_ns, struct sbx_error *error)
{
	return 0;
}

static void
choose_platform(const struct platform *model)
{
	platform = *model;
	platform.become = platform.restrict_self = stay_root;
	platform.tag_self = leave_untagged;
	platform.make_pipe = NULL;
}

static int
reach_server(void)
{
	return server;
}

static void
add_frames(struct sbx_buf *out, json_object *request, struct bytes lines)
{
	bool is_archive = sbx_json_is(request, "verb", "put");
	struct bytes body = is_archive ? archive_of(lines) : agent_speech(lines);
	SBX_AUTOPUT json_object *end = sbx_json_object();
	unsigned char header[SBX_FRAME_HEADER];

	sbx_frame_encode(header, SBX_FRAME_DATA, body.len);
	sbx_buf_add(out, header, is_archive ? sizeof(header) : 0);
	sbx_buf_add(out, body.data, body.len);
	if (is_archive)
		sbx_frame_add_json(out, SBX_FRAME_END, end);
}

/* No input can know these numbers, so 1 stands for the latest. */
static void
fill_in(json_object *request, const char *key, int64_t latest, struct sbx_buf *line)
{
	if (sbx_json_int(request, key, 0) != 1)
		return;
	sbx_json_set_int(request, key, latest);
	sbx_buf_resize(line, 1);
	sbx_buf_puts(line, sbx_json_text(request, NULL));
}

/* Returns the client's end of the connection. */
static int
send_request(struct bytes part)
{
	struct bytes text = cut(&part, '\n');
	SBX_AUTOBUF struct sbx_buf line = { 0 }, frames = { 0 };
	SBX_AUTOPUT json_object *request = sbx_json_parse(text.data + (text.len > 0),
	    text.len - (text.len > 0), &e);
	int pair[2];

	sbx_buf_add(&line, text.data, text.len > 0 ? text.len : 1);
	fill_in(request, "pid", latest_pid, &line);
	fill_in(request, "watcher", latest_watcher, &line);
	add_frames(&frames, request, part);
	is_open_ended = sbx_json_is(request, "op", "exec") || sbx_json_is(request, "verb", "watch");
	stays = is_open_ended || sbx_json_bool(request, "expect_command");
	REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
	feed(pair[1], frames.data, frames.len);
	if (!is_open_ended)
		shutdown(pair[1], SHUT_WR);
	dispatch(conn = pair[0], &line);
	close(conn);
	helper_root = "/";
	return pair[1];
}

/* Whatever answers is one line of JSON, though a helper that has ended may not answer. */
static bool
take_reply(int client)
{
	SBX_AUTOPUT json_object *reply = sbx_message_read(client, sbx_now() + SBX_REPLY_MS, NULL, &e);

	latest_pid = sbx_json_int(reply, "pid", latest_pid);
	if (is_open_ended && sbx_json_bool(reply, "absolute") &&
	    sbx_wait_fd(client, POLLIN, sbx_now() + SBX_REPLY_MS) == 0) {
		SBX_AUTOPUT json_object *end = sbx_frame_end(client, &e);

		latest_watcher = sbx_json_int(end, "watcher", latest_watcher);
	}
	return reply != NULL || e.code == SBX_DISCONNECTED;
}

static void
drain(int client)
{
	char bytes[65536];

	while (sbx_wait_fd(client, POLLIN, sbx_now() + QUIET_MS) == 0 &&
	    read(client, bytes, sizeof(bytes)) > 0)
		continue;
}

/* Returns whether each had either ended well or was still at work. */
static bool
end_helpers(void)
{
	bool well = true;
	int status;

	if (shared->crashed != 0) {
		sbx_wait_fd((int)syscall(SYS_pidfd_open, shared->crashed, 0), POLLIN, SBX_NEVER);
		_exit(1);
	}
	network_stop();
	__real_kill(-1, SIGKILL);
	/* libFuzzer's timer interrupts a wait. */
	while (helper_count > 0) {
		pid_t pid = helpers[--helper_count];

		REQUIRE(TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid);
		well &= status == 0 || status == SIGKILL;
	}
	while (wait(NULL) != -1 || errno == EINTR)
		continue;
	jobs_update();
	idle_helper_adopt(0, -1);
	return well && shared->crashed == 0;
}

/* Leaves the same files and settings for each run. */
static void
furnish(void)
{
	static char claim[] =
	    "K{\"v\":1,\"op\":\"claim\",\"hostname\":\"h\",\"machine_id\":\"0\",\"fs_root\":\"/workspace\"}";
	SBX_AUTOLIST struct sbx_list names = { 0 };

	REQUIRE(OK(sbx_list_dir(box, ".", &names, &e)));
	for (size_t i = 0; i < names.len; i++)
		REQUIRE(strcmp(names.items[i], "dev") == 0 ||
		    OK(sbx_remove_tree(box, names.items[i], SBX_REMOVE_FORCE, &e)));
	REQUIRE(OK(sbx_make_dirs(box, "workspace/d", 0755, &e)) && OK(sbx_make_dirs(box, "etc", 0755, &e)) &&
	    OK(sbx_create_file(box, "workspace/d/f", 0644, "text", &e)) &&
	    OK(sbx_create_file(box, "etc/passwd", 0644, "root:x:0:0::/root:/bin/sh\n", &e)) &&
	    OK(sbx_create_file(box, "etc/group", 0644, "wheel:x:10:root,user\n", &e)) &&
	    OK(sbx_create_file(box, "secret", 0600, "kept", &e)) &&
	    symlinkat("/secret", box, "workspace/out") == 0 && symlinkat("..", box, "workspace/up") == 0 &&
	    symlinkat("d/new", box, "workspace/none") == 0 &&
	    OK(sbx_create_file(box, "workspace/one", 0644, "linked", &e)) &&
	    linkat(box, "workspace/one", box, "workspace/two", 0) == 0 && mkdirat(box, "proc", 0755) == 0);
	REQUIRE(change_root(box));
	dispatch(-1, &(struct sbx_buf){ .data = claim, .len = sizeof(claim) - 1 });
	REQUIRE(change_root(host_root) && agent.fs_root != NULL && strcmp(agent.fs_root, "/workspace") == 0);
}

static bool
is_secret_kept(void)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct stat st;

	return fstatat(box, "secret", &st, AT_SYMLINK_NOFOLLOW) == 0 && st.st_mode == (S_IFREG | 0600) &&
	    st.st_nlink == 1 && OK(sbx_read_file(box, "secret", 16, &text, &e)) && text.len == 4 &&
	    strcmp(text.data, "kept") == 0;
}

static void
converse(struct bytes in)
{
	int clients[MAX_CALLS];
	size_t count = 0;
	bool answered = true, confined = true;

	on_fork = copy_process;
	on_connect = reach_server;
	first_run_fd = as_stream(in);
	REQUIRE(dup2(first_run_fd, server) == server && change_root(box));
	for (int parts = 0; answered && in.len > 0 && parts < MAX_CALLS; parts++) {
		struct bytes part = PART(in);

		if (part.data[0] == 'w' && count > 0)
			drain(clients[count - 1]);
		else
			answered = take_reply(clients[count++] = send_request(part));
		confined &= agent.fs_root_given && strcmp(agent.fs_root, "/workspace") == 0;
	}
	REQUIRE(change_root(host_root));
	REQUIRE(end_helpers());
	REQUIRE(answered);
	REQUIRE(!confined || is_secret_kept());
	while (count > 0)
		close(clients[--count]);
	merge_counters(counters, shared->counters);
	memset(shared->counters, 0, counter_count);
	furnish();
}

static void
in_namespaces(struct bytes in)
{
	choose_platform(&ns_platform);
	converse(in);
}

static void
in_container(struct bytes in)
{
	choose_platform(&container_platform);
	converse(in);
}

/* The process that libFuzzer started in only passes on the status of the one that goes on. */
static void
become_init(void)
{
	REQUIRE(unshare(CLONE_NEWPID | CLONE_NEWUTS | CLONE_NEWIPC) == 0);

	pid_t pid = __real_fork();
	if (pid > 0)
		_exit(sbx_wait(pid) != 0);
	REQUIRE(getpid() == 1 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && setsid() == 1);
	REQUIRE(mount("proc", "/proc", "proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0);
}

static void
prepare(void)
{
	become_init();
	shared = mmap(NULL, sizeof(*shared) + counter_count, PROT_READ | PROT_WRITE,
	    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	REQUIRE(shared != MAP_FAILED && getrlimit(RLIMIT_NOFILE, &agent.files) == 0 &&
	    OK(sbx_jail_loopback(&e)));
	/* The top of a devpts has a ptmx, which is all of /dev that is needed. */
	REQUIRE(mkdir("dev", 0755) == 0 && mount("devpts", "dev", "devpts", 0, "ptmxmode=666") == 0);
	REQUIRE((box = open(".", SBX_O_DIR)) != -1 && (host_root = open("/", SBX_O_DIR)) != -1 &&
	    (server = dup(box)) != -1);
	choose_platform(&ns_platform);
	furnish();
}

TARGET("agent", prepare, { 'n', in_namespaces }, { 'c', in_container })
