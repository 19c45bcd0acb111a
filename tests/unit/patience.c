/* The host's deadlines, against a keeper and an agent that this program plays. Its clock runs fast. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#include "archive/draft.h"
#include "base/io.h"
#include "base/remove.h"
#include "base/units.h"
#include "client/connect.h"
#include "client/exec.h"
#include "client/fs.h"
#include "state/home.h"
#include "state/sandbox.h"
#include "tap.h"
#include "wire/frame.h"
#include "wire/message.h"
#include "wire/unix.h"

#define SUCCESS "{\"reason\":\"exit\",\"exit_code\":0}"

enum { SPEED = 100, BILLION = 1000000000 };

int
clock_gettime(clockid_t clock, struct timespec *t)
{
	int result = (int)syscall(SYS_clock_gettime, clock, t);

	if (clock == CLOCK_MONOTONIC)
		*t = (struct timespec){ t->tv_sec * SPEED + t->tv_nsec * SPEED / BILLION,
			t->tv_nsec * SPEED % BILLION };
	return result;
}

int
poll(struct pollfd *fds, nfds_t count, int ms)
{
	int64_t ns = (int64_t)ms * 1000000 / SPEED;
	struct timespec wait = { ns / BILLION, ns % BILLION };

	return (int)syscall(SYS_ppoll, fds, count, ms < 0 ? NULL : &wait, NULL, 0);
}

static void
rest(int ms)
{
	poll(NULL, 0, ms);
}

/* A sandbox's directory with no socket in it, and a connection whose far end is played by a thread. */
static struct scene {
	char home[PATH_MAX];
	json_object *record;
	int dir, near, far, other;
	pthread_t player;
} scene;

static void
set_scene(void)
{
	struct sbx_error e;
	char id[SBX_NAME_SIZE], token[65];
	int pair[2];

	if (scene.home[0] == '\0')
		snprintf(scene.home, sizeof(scene.home), "%s/sbx-patience-%d", sbx_temp_dir(), getpid());
	setenv("SBX_HOME", scene.home, 1);
	if ((scene.dir = sbx_sandbox_create(id, &e)) == -1 || socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == -1)
		abort();
	snprintf(token, sizeof(token), "%064d", 0);
	scene.record = SBX_OBJECT(SBX_STR("id", id), SBX_STR("token", token));
	scene.near = pair[0];
	scene.far = pair[1];
	scene.other = -1;
}

static void
play(void *(*part)(void *))
{
	if (pthread_create(&scene.player, NULL, part, NULL) != 0)
		abort();
}

static void
clear_scene(void)
{
	struct sbx_error e;

	sbx_closep(&scene.near);
	pthread_join(scene.player, NULL);
	sbx_closep(&scene.far);
	sbx_closep(&scene.other);
	sbx_closep(&scene.dir);
	sbx_json_putp(&scene.record);
	sbx_remove_tree(AT_FDCWD, scene.home, 0, &e);
}

static int
follow(int out, struct sbx_error *e)
{
	struct sbx_command command = { .conn = scene.near, .pid = 2, .timeout_ms = 1000 };

	return sbx_exec_follow(&command, &(struct sbx_sink){ { out, out }, .capture = out == -1 },
	    scene.record, e);
}

static void
succeed(void)
{
	struct sbx_error e;

	sbx_frame_send(scene.far, SBX_FRAME_END, SUCCESS, strlen(SUCCESS), &e);
}

/* These two go on for an hour, unless they are cut off. */
static void *
dribble_frames(void *arg)
{
	struct sbx_error e;

	for (int i = 0; i < 1200 && sbx_frame_send(scene.far, SBX_FRAME_STDOUT, "x", 1, &e) == 0; i++)
		rest(3000);
	succeed();
	return NULL;
}

static void *
dribble_one_frame(void *arg)
{
	unsigned char header[SBX_FRAME_HEADER];

	sbx_frame_encode(header, SBX_FRAME_STDOUT, 12000);
	sbx_write_all(scene.far, header, sizeof(header));
	for (int i = 0; i < 12000 && write(scene.far, "x", 1) == 1; i++)
		rest(300);
	succeed();
	return NULL;
}

static void
a_dribbling_agent_is_cut_off(void)
{
	for (int i = 0; i < 2; i++) {
		struct sbx_error e;

		set_scene();
		play(i == 0 ? dribble_frames : dribble_one_frame);
		CHECK(follow(-1, &e) == -1 && e.code == SBX_TIMEOUT, NULL);
		CHECK(sbx_json_get(scene.record, "exit_code") == NULL, NULL);
		clear_scene();
	}
}

static void *
read_late(void *arg)
{
	static char bytes[4096];

	rest(20000);
	while (read(scene.other, bytes, sizeof(bytes)) > 0)
		continue;
	return NULL;
}

static void
a_slow_reader_is_waited_for(void)
{
	static const char bytes[4096];
	struct sbx_error e;
	int out[2];

	set_scene();
	if (pipe2(out, O_NONBLOCK) == -1)
		abort();
	while (write(out[1], bytes, sizeof(bytes)) > 0)
		continue;
	fcntl(scene.other = out[0], F_SETFL, 0);
	sbx_frame_send(scene.far, SBX_FRAME_STDOUT, bytes, sizeof(bytes), &e);
	succeed();
	play(read_late);
	CHECK(follow(out[1], &e) == 0 && sbx_json_int(scene.record, "exit_code", -1) == 0, NULL);
	CHECK(send(scene.far, "", 1, 0) == 1, "the connection was shut down");
	close(out[1]);
	clear_scene();
}

/* One comes each second. Parts that go by them keep step with the deadline, however busy the host is. */
static bool
answer_probe(bool paused)
{
	struct pollfd fds[] = { { scene.other, POLLIN, 0 }, { scene.far, POLLRDHUP, 0 } };
	struct sbx_error e;

	if (poll(fds, 2, -1) == -1 || fds[1].revents != 0)
		return false;

	SBX_AUTOCLOSE int client = accept(scene.other, NULL, NULL);
	json_object_put(sbx_message_read(client, SBX_NEVER, NULL, &e));
	sbx_error_set(&e, SBX_DENIED, SBX_IS_PAUSED);
	if (paused)
		sbx_reply_error(client, &e);
	else
		sbx_reply(client, NULL);
	return true;
}

/* For twice as long as the timeout and its grace. */
static void *
say_paused(void *arg)
{
	for (int i = 0; i < 22 && answer_probe(true); i++)
		continue;
	succeed();
	sbx_closep(&scene.other);
	return NULL;
}

static void
a_pause_does_not_count(void)
{
	struct sbx_error e;

	set_scene();
	scene.other = sbx_unix_listen(scene.dir, SBX_SOCKET_FILE);
	play(say_paused);
	CHECK(follow(-1, &e) == 0 && sbx_json_int(scene.record, "exit_code", -1) == 0, NULL);
	clear_scene();
}

/* Returns how many frames came before the end, or -1. */
static int
download(struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf bytes = { 0 };
	struct sbx_patience pace;
	struct sbx_frame f = { 0 };
	int result = sbx_fs_pace_begin(&pace, scene.near, scene.record, e), count = 0;

	while (result == 0 && (result = sbx_frame_next(scene.near, &f, e)) == 0 && f.type != SBX_FRAME_END) {
		result = sbx_frame_read(scene.near, &f, &bytes, e);
		count++;
	}
	return sbx_fs_pace_end(&pace, result, e) == 0 ? count : -1;
}

static void *
send_steadily(void *arg)
{
	static const char bytes[64 << 10];
	struct sbx_error e;

	for (int i = 0; i < 80 && answer_probe(false); i++)
		if (i % 2 == 0)
			sbx_frame_send(scene.far, SBX_FRAME_DATA, bytes, sizeof(bytes), &e);
	succeed();
	sbx_closep(&scene.other);
	return NULL;
}

static void
a_transfer_must_keep_pace(void)
{
	struct sbx_error e;

	set_scene();
	play(dribble_frames);
	CHECK(download(&e) == -1 && e.code == SBX_TIMEOUT, NULL);
	clear_scene();
	set_scene();
	scene.other = sbx_unix_listen(scene.dir, SBX_SOCKET_FILE);
	play(send_steadily);
	CHECK(download(&e) == 40, NULL);
	clear_scene();
}

static void *
remove_slowly(void *arg)
{
	struct sbx_error e;

	json_object_put(sbx_message_read(scene.far, SBX_NEVER, NULL, &e));
	rest(SBX_REPLY_MS + 10000);
	sbx_reply(scene.far, NULL);
	return NULL;
}

/* The keeper's answer is the only way to succeed, as its directory stays locked. */
static void
a_slow_removal_is_no_failure(void)
{
	struct sbx_error e;

	set_scene();
	play(remove_slowly);

	struct sbx_held held = { .keeper = sbx_take_fd(&scene.near), .agent = -1 };
	CHECK(sbx_stop_held(scene.record, &held, &e) == 0, NULL);
	clear_scene();
}

TESTS({ "an agent that dribbles past a timeout is cut off, with no status", a_dribbling_agent_is_cut_off },
    { "a slow reader is not held against the agent", a_slow_reader_is_waited_for },
    { "nor is a pause", a_pause_does_not_count },
    { "a transfer may take long, but not dribble", a_transfer_must_keep_pace },
    { "a stop waits for as long as the removal takes", a_slow_removal_is_no_failure })
