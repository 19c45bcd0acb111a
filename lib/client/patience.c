#include "client/patience.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/units.h"
#include "client/connect.h"
#include "wire/frame.h"

/* A step that takes far longer than it should has seen this process stopped, or the sandbox being saved. */
enum { STEP_MS = 1000, LONGEST_STEP_MS = 2 * STEP_MS };

/* If not, the caller is the slow one, or whoever reads its output or writes its input. */
static bool
is_held_up(const struct sbx_patience *p)
{
	return sbx_wait_fd(p->conn, p->sending ? POLLOUT : POLLIN, 0) == -1;
}

/* Pauses are sampled, so a step counts only if the sandbox ran at both its ends. */
static void *
keep_time(void *arg)
{
	struct sbx_patience *p = arg;
	int64_t ran = 0, waited = 0, renewed_at = *p->moved;
	bool was_paused = false;

	for (int64_t began = sbx_now(); sbx_wait_fd(p->recall, POLLIN, began + STEP_MS) == -1;) {
		bool paused = sbx_is_paused(p->sandbox);
		int64_t now = sbx_now(), moved = *p->moved;
		int64_t step = paused || was_paused ? 0 : SBX_MIN(now - began, LONGEST_STEP_MS);

		began = now;
		was_paused = paused;
		ran += step;
		p->overdue = ran >= p->free_ms + p->wait_ms;
		if (p->renew_bytes != 0 && moved - renewed_at >= p->renew_bytes) {
			renewed_at = moved;
			waited = 0;
		} else if (ran > p->free_ms && is_held_up(p)) {
			waited += SBX_MIN(step, ran - p->free_ms);
		}
		if (waited >= p->wait_ms) {
			p->ran_out = true;
			shutdown(p->conn, SHUT_RDWR);
			break;
		}
	}
	return NULL;
}

/* json-c's objects are not for sharing between threads. */
static json_object *
copy_identity(json_object *record)
{
	return SBX_OBJECT(SBX_STR("id", sbx_json_str(record, "id")),
	    SBX_STR("token", sbx_json_str(record, "token")),
	    SBX_STR("endpoint", sbx_json_str(record, "endpoint")));
}

int
sbx_patience_begin(struct sbx_patience *p, json_object *record, struct sbx_error *e)
{
	sigset_t all, former;

	if ((p->recall = eventfd(0, EFD_CLOEXEC)) == -1)
		return sbx_fail(e, errno, "keep a deadline");
	p->sandbox = copy_identity(record);
	p->moved = &sbx_frame_bytes;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &former);

	int why = pthread_create(&p->thread, NULL, keep_time, p);
	pthread_sigmask(SIG_SETMASK, &former, NULL);
	if (why == 0)
		return 0;
	sbx_closep(&p->recall);
	sbx_json_putp(&p->sandbox);
	return sbx_fail(e, why, "start a thread");
}

bool
sbx_patience_end(struct sbx_patience *p)
{
	if (p->sandbox == NULL)
		return false;
	eventfd_write(p->recall, 1);
	pthread_join(p->thread, NULL);
	sbx_closep(&p->recall);
	sbx_json_putp(&p->sandbox);
	return p->ran_out;
}
