/* A viewer's WebSocket, joined to the VNC server in its sandbox. */
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/queue.h>

#include "base/units.h"
#include "desktop/rfb.h"
#include "net/flow.h"
#include "net/websocket.h"
#include "serve.h"
#include "wire/message.h"

enum { MAX_FRAME = 1 << 20 };

struct viewer {
	LIST_ENTRY(viewer) others;
	struct sbx_ticket ticket;
	struct sbx_websocket socket;
	struct sbx_rfb_filter filter;
	struct sbx_flow input; /* on its way to the sandbox */
	int64_t input_moved, pinged;
	bool strayed; /* from what one who may only look can say */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, viewer) viewers;

static void
release(void *state)
{
	struct viewer *v = state;

	pthread_mutex_lock(&lock);
	LIST_REMOVE(v, others);
	pthread_mutex_unlock(&lock);
	sbx_websocket_free(&v->socket);
	sbx_buf_free(&v->input.pending);
	free(v);
}

int
bridge_open(struct exchange *x, const struct sbx_ticket *ticket)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("port");
	struct viewer *v = x->state = sbx_must(calloc(1, sizeof(*v)));
	int64_t count = 0;

	sbx_json_set_int(request, "port", SBX_VNC_PORT);
	x->release = release;
	pthread_mutex_lock(&lock);
	for (const struct viewer *other = LIST_FIRST(&viewers); other != NULL;
	     other = LIST_NEXT(other, others))
		count += strcmp(other->ticket.id, ticket->id) == 0;
	if (count < config.max_viewers)
		v->ticket = *ticket;
	LIST_INSERT_HEAD(&viewers, v, others);
	pthread_mutex_unlock(&lock);
	if (count >= config.max_viewers)
		return refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "This desktop already has its %lld viewers.",
		    (long long)config.max_viewers);
	if (agent_call(x, request, NULL) == 0)
		return 0;
	if (x->status != 0)
		return refuse(x, MHD_HTTP_BAD_GATEWAY, "The sandbox has ended, or is paused.");
	return refuse(x, MHD_HTTP_BAD_GATEWAY, "The sandbox has no desktop: start one with sbx-desktop.");
}

static void
take(void *viewer, struct sbx_buf *message)
{
	struct viewer *v = viewer;

	if (!v->ticket.view_only)
		sbx_buf_add(&v->input.pending, message->data, message->len);
	else if (!v->strayed)
		v->strayed = !sbx_rfb_filter(&v->filter, message->data, message->len, &v->input.pending);
}

static bool
dismiss(struct viewer *v, int status, const char *reason)
{
	sbx_websocket_close(&v->socket, status, reason);
	return false;
}

/* Returns whether the viewer may stay, and stores when to ask again. */
static bool
keep_time(struct viewer *v, int64_t *next)
{
	int64_t now = sbx_now(), patience = config.viewer_ms,
		left = v->ticket.expires * 1000 - sbx_wall_clock();
	bool stalled = v->input.pending.len > 0;

	if (left <= 0)
		return dismiss(v, SBX_WEBSOCKET_REFUSED, "the link has expired");
	if (stalled && now >= v->input_moved + patience)
		return dismiss(v, SBX_WEBSOCKET_GONE, "the desktop takes no input");
	if ((!stalled && now >= v->socket.heard + patience) ||
	    (sbx_websocket_has_queued(&v->socket) && now >= v->socket.wrote + patience))
		return dismiss(v, SBX_WEBSOCKET_GONE, "the viewer does not answer");
	if (now >= v->pinged + patience / 3) {
		sbx_websocket_ping(&v->socket);
		v->pinged = now;
	}
	*next = now + SBX_MIN(left, SBX_MIN(patience / 6 + 1, 1000));
	return true;
}

/* Neither side is read while the other has yet to take what it last said, so nothing piles up. */
static bool
step(struct viewer *v, int desktop, int64_t until)
{
	struct sbx_websocket *w = &v->socket;
	bool showing = sbx_websocket_has_queued(w), feeding = v->input.pending.len > 0;
	struct pollfd fds[] = {
		{ w->fd, (short)(POLLRDHUP | (feeding ? 0 : POLLIN) | (showing ? POLLOUT : 0)), 0 },
		{ showing && !feeding ? -1 : desktop,
		    (short)((showing ? 0 : POLLIN) | (feeding ? POLLOUT : 0)), 0 },
	};
	char picture[SBX_FLOW_CHUNK];
	struct sbx_error e;

	poll(fds, 2, w->in.len > 0 ? 0 : sbx_poll_timeout(until));
	if (feeding && (fds[0].revents & (POLLRDHUP | POLLHUP | POLLERR)) != 0)
		return false;

	int heard = feeding ? 0 : sbx_websocket_read(w, &e);
	int64_t before = v->input.bytes;
	if (sbx_flow_flush(&v->input, desktop) || v->input.bytes > before || !feeding)
		v->input_moved = sbx_now();
	if (feeding)
		w->heard = sbx_now();
	if (heard == -1)
		return false;
	if (v->strayed)
		return dismiss(v, SBX_WEBSOCKET_REFUSED,
		    "the link is view-only, and that message is unknown");

	ssize_t n = showing ? -1 : read(desktop, picture, sizeof(picture));
	if (v->input.deaf || n == 0 || (n == -1 && !showing && errno != EAGAIN))
		return dismiss(v, SBX_WEBSOCKET_GONE, "the desktop has closed");
	if (n > 0)
		sbx_websocket_send(w, false, picture, (size_t)n);
	return sbx_websocket_write(w, &e) == 0;
}

void
bridge_carry(struct upgrade *u)
{
	struct viewer *v = u->state;
	struct sbx_error e;
	int64_t until = 0;

	v->socket =
	    (struct sbx_websocket){ .fd = u->client, .max_message = MAX_FRAME, .take = take, .arg = v };
	sbx_buf_add(&v->socket.in, u->heard.data, u->heard.len);
	sbx_websocket_start(&v->socket, true);
	v->pinged = sbx_now();
	while (keep_time(v, &until) && step(v, u->agent, until))
		continue;
	sbx_websocket_write(&v->socket, &e);
}
