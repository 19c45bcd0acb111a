/* A detached command's log, and the clients that are attached to it. */
#include <string.h>

#include "base/io.h"
#include "base/units.h"
#include "command.h"
#include "wire/frame.h"
#include "wire/message.h"

enum { LOG_BYTES = 1 << 20, STEP = 65536, MAX_VIEWERS = 16 };
enum { OUTPUT = COMMAND_FDS, VIEWERS = OUTPUT + 2, FEED = VIEWERS + MAX_VIEWERS, FD_COUNT = FEED + FEED_FDS };

/* The last LOG_BYTES of both streams as they came. Offsets count from the command's first byte. */
static struct {
	char bytes[LOG_BYTES];
	char stream[LOG_BYTES]; /* each byte's frame type */
	int64_t end;
} ring;

struct viewer {
	int fd;
	int64_t offset;
	int64_t stop; /* where its view ends, or -1 while the command runs */
	struct sbx_buf pending;
	bool last;    /* pending holds the END frame */
	bool follows; /* it loses nothing more, as the command waits for it */
};

static void
record_output(struct command *c, size_t i)
{
	size_t at = (size_t)(ring.end % LOG_BYTES);
	ssize_t n = read(c->output[i], ring.bytes + at, SBX_MIN(LOG_BYTES - at, STEP));

	command_note_read(c, i, n);
	if (n > 0) {
		memset(ring.stream + at, i == 0 ? SBX_FRAME_STDOUT : SBX_FRAME_STDERR, (size_t)n);
		ring.end += n;
	}
}

static void
record_remark(struct command *c)
{
	for (const char *at = c->remark; *at != '\0'; at++, ring.end++) {
		ring.bytes[ring.end % LOG_BYTES] = *at;
		ring.stream[ring.end % LOG_BYTES] = command_remark_frame(c);
	}
	c->remark[0] = '\0';
}

static void
queue_next(const struct command *c, struct viewer *v)
{
	SBX_AUTOPUT json_object *note = NULL;
	unsigned char header[SBX_FRAME_HEADER];
	int64_t end = v->stop != -1 ? v->stop : ring.end;
	int64_t oldest = SBX_MIN(ring.end - LOG_BYTES, end);

	if (v->offset < oldest) {
		note = sbx_json_object();
		sbx_json_set_int(note, "lost", oldest - v->offset);
		sbx_frame_add_json(&v->pending, SBX_FRAME_ITEM, note);
		v->offset = oldest;
	} else if (v->offset < end) {
		size_t at = (size_t)(v->offset % LOG_BYTES), len = 1;
		size_t most = SBX_MIN(SBX_MIN(LOG_BYTES - at, STEP), (size_t)(end - v->offset));

		while (len < most && ring.stream[at + len] == ring.stream[at])
			len++;
		sbx_frame_encode(header, ring.stream[at], len);
		sbx_buf_add(&v->pending, header, sizeof(header));
		sbx_buf_add(&v->pending, ring.bytes + at, len);
		v->offset += (int64_t)len;
	} else if (v->stop != -1) {
		sbx_frame_add_json(&v->pending, SBX_FRAME_END, c->result);
		v->last = true;
	}
}

/* A follower also gets what the command's children write after its exit, unless it was told to end. */
static bool
is_over(const struct command *c, const struct viewer *v)
{
	bool open = c->output[0] != -1 || c->output[1] != -1;

	return c->settled && c->owed[0] + c->owed[1] == 0 && c->remark[0] == '\0' &&
	    (!v->follows || !open || c->signalled || c->timed_out || c->terminal != -1);
}

/* Returns whether the viewer stays. */
static bool
feed(const struct command *c, struct viewer *v)
{
	if (v->stop == -1 && is_over(c, v))
		v->stop = ring.end;
	for (;;) {
		if (v->pending.len == 0 && !v->last)
			queue_next(c, v);
		if (v->pending.len == 0)
			return !v->last;

		ssize_t n = write(v->fd, v->pending.data, v->pending.len);
		if (n == -1)
			return errno == EAGAIN;
		sbx_buf_drop(&v->pending, (size_t)n);
	}
}

static void
admit(const struct command *c, struct viewer *viewers, int conn, json_object *request)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	bool follows = sbx_json_bool(request, "follow");
	int64_t offset = sbx_json_int(request, "offset", 0);
	struct sbx_error e;

	sbx_error_set(&e, SBX_LIMIT, "%d clients are attached already", MAX_VIEWERS);
	if (offset < 0 || (offset > ring.end && c->settled))
		sbx_error_set(&e, SBX_INVALID, "the offset is past the log's end, which is at %lld",
		    (long long)ring.end);
	for (size_t i = 0; i < MAX_VIEWERS && e.code == SBX_LIMIT; i++) {
		if (viewers[i].fd == -1) {
			viewers[i] =
			    (struct viewer){ .fd = conn, .offset = offset, .stop = -1, .follows = follows };
			sbx_json_set_bool(reply, "tty", c->terminal != -1);
			sbx_reply(conn, reply);
			return;
		}
	}
	sbx_reply_error(conn, &e);
	close(conn);
}

static void
take_request(struct command *c, struct viewer *viewers)
{
	SBX_AUTOPUT json_object *request = NULL;
	SBX_AUTOCLOSE int conn = jobs_receive(&c->control, &request);

	if (sbx_json_is(request, "op", "attach"))
		admit(c, viewers, sbx_take_fd(&conn), request);
	else if (sbx_json_is(request, "op", "input"))
		feed_admit(c, sbx_take_fd(&conn), request);
	else if (conn != -1)
		command_answer(c, conn, request);
}

/* How far the slowest follower is behind, or -1 if there is none. */
static int64_t
lag(const struct viewer *viewers)
{
	int64_t most = -1;

	for (size_t i = 0; i < MAX_VIEWERS; i++)
		if (viewers[i].fd != -1 && viewers[i].follows && ring.end - viewers[i].offset > most)
			most = ring.end - viewers[i].offset;
	return most;
}

static bool
has_room(const struct viewer *viewers)
{
	return lag(viewers) <= LOG_BYTES - STEP;
}

static void
step(struct command *c, struct viewer *viewers)
{
	struct pollfd fds[FD_COUNT];

	for (size_t i = 0; i < 2; i++)
		fds[OUTPUT + i] = (struct pollfd){ has_room(viewers) ? c->output[i] : -1, POLLIN, 0 };
	for (size_t i = 0; i < MAX_VIEWERS; i++)
		fds[VIEWERS + i] = (struct pollfd){ viewers[i].fd,
			(short)(POLLRDHUP | (viewers[i].pending.len > 0 ? POLLOUT : 0)), 0 };
	feed_watch(c, fds + FEED);
	c->held_up = !has_room(viewers);
	c->alarm = (c->owed[0] + c->owed[1] > 0 || c->remark[0] != '\0') && !c->held_up ? 0 : SBX_NEVER;
	command_wait(c, fds, FD_COUNT);
	for (size_t i = 0; i < 2; i++) {
		if (fds[OUTPUT + i].revents != 0 && has_room(viewers))
			record_output(c, i);
		while (c->owed[i] > 0 && has_room(viewers))
			record_output(c, i);
	}
	if (c->owed[0] + c->owed[1] == 0 && has_room(viewers))
		record_remark(c);
	if (fds[1].revents != 0)
		take_request(c, viewers);
	feed_step(c);

	/* This process's time counts against no limit, so a flood that nobody takes is slowed. */
	bool floods = (fds[OUTPUT].revents != 0 || fds[OUTPUT + 1].revents != 0) && lag(viewers) == -1;
	for (size_t i = 0; i < MAX_VIEWERS; i++) {
		struct viewer *v = &viewers[i];

		if (v->fd != -1 && ((fds[VIEWERS + i].revents & ~POLLOUT) || !feed(c, v))) {
			sbx_closep(&v->fd);
			sbx_buf_free(&v->pending);
		}
	}
	if (floods)
		usleep(1000);
}

/* Once the agent has dismissed it, the helper stays only for those who still read or write. */
static bool
needed(const struct command *c, const struct viewer *viewers)
{
	bool any = !c->settled || c->control != -1 || c->output[0] != -1 || c->output[1] != -1;

	for (size_t i = 0; i < MAX_VIEWERS; i++)
		any |= viewers[i].fd != -1;
	return any;
}

void
keep_detached(struct command *c, int follower)
{
	struct viewer viewers[MAX_VIEWERS];

	for (size_t i = 0; i < MAX_VIEWERS; i++)
		viewers[i] = (struct viewer){ .fd = -1 };
	viewers[0] = (struct viewer){ .fd = follower, .stop = -1, .follows = true };
	sbx_set_nonblocking(follower);
	while (needed(c, viewers))
		step(c, viewers);
}
