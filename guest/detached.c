/* A detached command's log, and the clients that are attached to it. */
#include <string.h>

#include "base/io.h"
#include "command.h"
#include "wire/frame.h"
#include "wire/message.h"

enum { LOG_BYTES = 1 << 20, STEP = 65536, MAX_VIEWERS = 16 };
enum { OUTPUT = COMMAND_FDS, VIEWERS = OUTPUT + 2, FD_COUNT = VIEWERS + MAX_VIEWERS };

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
	bool last; /* pending holds the END frame */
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

/* Returns whether the viewer stays. One that reads slowly loses output, and holds nothing up. */
static bool
feed(const struct command *c, struct viewer *v)
{
	if (c->result != NULL && v->stop == -1)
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
admit(const struct command *c, struct viewer *viewers, int conn, int64_t offset)
{
	struct sbx_error e;

	sbx_error_set(&e, SBX_LIMIT, "%d clients are attached already", MAX_VIEWERS);
	if (offset < 0 || (offset > ring.end && c->result != NULL))
		sbx_error_set(&e, SBX_INVALID, "the offset is past the log's end, which is at %lld",
		    (long long)ring.end);
	for (size_t i = 0; i < MAX_VIEWERS && e.code == SBX_LIMIT; i++) {
		if (viewers[i].fd == -1) {
			viewers[i] = (struct viewer){ .fd = conn, .offset = offset, .stop = -1 };
			sbx_reply(conn, NULL);
			return;
		}
	}
	sbx_reply_error(conn, &e);
	close(conn);
}

static void
step(struct command *c, struct viewer *viewers)
{
	struct pollfd fds[FD_COUNT];
	int64_t offset;

	for (size_t i = 0; i < 2; i++)
		fds[OUTPUT + i] = (struct pollfd){ c->output[i], POLLIN, 0 };
	for (size_t i = 0; i < MAX_VIEWERS; i++)
		fds[VIEWERS + i] = (struct pollfd){ viewers[i].fd,
			(short)(POLLRDHUP | (viewers[i].pending.len > 0 ? POLLOUT : 0)), 0 };
	command_wait(c, fds, FD_COUNT);
	for (size_t i = 0; i < 2; i++) {
		if (fds[OUTPUT + i].revents != 0)
			record_output(c, i);
		while (c->owed[i] > 0)
			record_output(c, i);
	}

	int conn = command_serve(c, fds, &offset);
	if (conn != -1)
		admit(c, viewers, conn, offset);
	for (size_t i = 0; i < MAX_VIEWERS; i++) {
		struct viewer *v = &viewers[i];

		if (v->fd != -1 && ((fds[VIEWERS + i].revents & ~POLLOUT) || !feed(c, v))) {
			sbx_closep(&v->fd);
			sbx_buf_free(&v->pending);
		}
	}
	/* This process's time counts against no limit, so a flood is slowed. */
	if (fds[OUTPUT].revents != 0 || fds[OUTPUT + 1].revents != 0)
		usleep(1000);
}

/* Once the agent has dismissed it, the helper stays only for those who still read or write. */
static bool
needed(const struct command *c, const struct viewer *viewers)
{
	bool any = c->result == NULL || c->control != -1 || c->output[0] != -1 || c->output[1] != -1;

	for (size_t i = 0; i < MAX_VIEWERS; i++)
		any |= viewers[i].fd != -1;
	return any;
}

void
keep_detached(struct command *c)
{
	struct viewer viewers[MAX_VIEWERS];

	for (size_t i = 0; i < MAX_VIEWERS; i++)
		viewers[i] = (struct viewer){ .fd = -1 };
	while (needed(c, viewers))
		step(c, viewers);
}
