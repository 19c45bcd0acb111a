/* The table of commands and watchers, through which a request about one finds the helper that runs it. */
#include <string.h>
#include <sys/socket.h>

#include "agent.h"
#include "base/io.h"
#include "command.h"
#include "wire/frame.h"
#include "wire/message.h"
#include "wire/unix.h"

/* How many finished detached commands keep their status and log. */
enum { MAX_FINISHED = 64 };

struct job {
	int control;	   /* closing it dismisses the helper of a finished command */
	json_object *info; /* as last announced */
	uint64_t finished; /* the order in which it did, or 0 */
};

static struct job *jobs;
static size_t count;

int
jobs_add(struct sbx_error *e)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "socketpair");
	jobs = sbx_must(reallocarray(jobs, count + 1, sizeof(*jobs)));
	jobs[count++] = (struct job){ .control = pair[0] };
	return pair[1];
}

static void
forget(size_t i)
{
	close(jobs[i].control);
	json_object_put(jobs[i].info);
	memmove(jobs + i, jobs + i + 1, (--count - i) * sizeof(*jobs));
}

/* Returns whether the helper is still there. */
static bool
hear(struct job *job)
{
	static char text[MAX_ANNOUNCEMENT];
	static uint64_t finishes;
	struct sbx_error e;
	ssize_t n;

	while ((n = read(job->control, text, sizeof(text))) > 0) {
		json_object_put(job->info);
		job->info = sbx_json_parse(text, (size_t)n, &e);
		if (sbx_json_is(job->info, "state", "exited")) {
			job->finished = ++finishes;
			agent.finished_cpu_ms += sbx_json_int(job->info, "cpu_ms", 0);
		}
	}
	return n == -1 && errno == EAGAIN;
}

void
jobs_update(void)
{
	for (size_t i = 0; i < count;) {
		if (hear(&jobs[i]))
			i++;
		else
			forget(i);
	}
	for (;;) {
		size_t finished = 0, oldest = 0;

		for (size_t i = 0; i < count; i++)
			if (jobs[i].finished != 0 &&
			    (finished++ == 0 || jobs[i].finished < jobs[oldest].finished))
				oldest = i;
		if (finished <= MAX_FINISHED)
			return;
		forget(oldest);
	}
}

bool
jobs_running(void)
{
	jobs_update();
	for (size_t i = 0; i < count; i++)
		if (jobs[i].finished == 0)
			return true;
	return false;
}

int
op_list(struct call *call, struct sbx_error *e)
{
	sbx_reply(call->conn, NULL);
	for (size_t i = 0; i < count; i++)
		if (sbx_json_get(jobs[i].info, "pid") != NULL)
			sbx_frame_send_json(call->conn, SBX_FRAME_ITEM, jobs[i].info, e);
	sbx_frame_send_end(call->conn, NULL, NULL);
	return 0;
}

int
op_forward(struct call *call, struct sbx_error *e)
{
	bool watcher = sbx_json_is(call->request, "op", "events");
	const char *key = watcher ? "watcher" : "pid";
	int64_t number = sbx_json_int(call->request, key, 0);
	size_t len;
	const char *text = sbx_json_text(call->request, &len);

	if (len > MAX_FORWARDED)
		return sbx_refuse(e, SBX_LIMIT, "the request is too long");
	jobs_update();
	/* If a pid has come round again, the latest command has it. */
	for (size_t i = count; i-- > 0;) {
		if (sbx_json_int(jobs[i].info, key, -1) != number || number <= 0)
			continue;
		if (sbx_send_fds(jobs[i].control, text, len, &call->conn, 1) == -1)
			return sbx_fail(e, errno, "reach %s %lld", watcher ? key : "command",
			    (long long)number);
		return 0;
	}
	return sbx_refuse(e, SBX_NOT_FOUND, "%s %lld", watcher ? "there is no watcher" : "no command has pid",
	    (long long)number);
}

void
jobs_announce(int control, json_object *info)
{
	size_t len;
	const char *text = sbx_json_text(info, &len);

	sbx_send_fds(control, text, len, NULL, 0);
}

int
jobs_receive(int *control, json_object **request)
{
	SBX_AUTOCLOSE int conn = -1;
	char text[MAX_FORWARDED];
	struct sbx_error e;
	ssize_t n = sbx_recv_fds(*control, text, sizeof(text), &conn, 1);

	if (n == 0 || (n == -1 && errno != EAGAIN))
		sbx_closep(control);
	if (n <= 0 || conn == -1 || (*request = sbx_json_parse(text, (size_t)n, &e)) == NULL)
		return -1;
	return sbx_take_fd(&conn);
}
