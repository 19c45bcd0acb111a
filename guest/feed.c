/* Input for a detached command. Each client's bytes go in whole, in the order in which the clients came. */
#include <string.h>

#include "command.h"
#include "wire/frame.h"
#include "wire/message.h"

enum { MAX_FEEDERS = 64 };

static struct feeder {
	int fd;
	int64_t left;
	bool closes;
} feeders[MAX_FEEDERS];
static size_t count;
/* Read from the first of them, and yet to be written. */
static struct sbx_buf held;

void
feed_admit(struct command *c, int conn, json_object *request)
{
	int64_t bytes = sbx_json_int(request, "bytes", 0);
	bool closes = sbx_json_bool(request, "close");
	struct sbx_error e;

	if (c->result != NULL) {
		sbx_error_set(&e, SBX_NOT_FOUND, "command %d has exited", c->inner_pid);
	} else if (bytes < 0 || (c->input == -1 && bytes > 0)) {
		sbx_error_set(&e, SBX_INVALID, "the stdin of command %d is not open", c->inner_pid);
	} else if (closes && c->terminal != -1) {
		sbx_error_set(&e, SBX_INVALID, "a terminal's input cannot be closed: send Ctrl-D");
	} else if (count == MAX_FEEDERS) {
		sbx_error_set(&e, SBX_LIMIT, "%d clients are waiting to give input", MAX_FEEDERS);
	} else {
		feeders[count++] = (struct feeder){ .fd = conn, .left = bytes, .closes = closes };
		sbx_reply(conn, NULL);
		return;
	}
	sbx_reply_error(conn, &e);
	close(conn);
}

void
feed_watch(const struct command *c, struct pollfd fds[FEED_FDS])
{
	fds[0] = (struct pollfd){ count > 0 && held.len == 0 ? feeders[0].fd : -1, POLLIN, 0 };
	fds[1] = (struct pollfd){ held.len > 0 ? c->input : -1, POLLOUT, 0 };
}

/* Returns whether the first client is done with. */
static bool
serve_first(struct command *c)
{
	struct feeder *f = &feeders[0];
	struct sbx_error e;

	if (held.len == 0 && f->left > 0) {
		size_t most = (size_t)SBX_MIN(f->left, 65536);
		ssize_t n = read(f->fd, sbx_buf_room(&held, most), most);

		if (n <= 0)
			return n == 0 || errno != EAGAIN;
		f->left -= n;
		sbx_buf_resize(&held,
		    c->terminal != -1 ? take_signal_keys(c, held.data, (size_t)n) : (size_t)n);
	}

	ssize_t n = held.len > 0 ? write(c->input, held.data, held.len) : 0;
	if (n == -1 && errno != EAGAIN) {
		sbx_closep(&c->input);
		sbx_error_set(&e, SBX_INVALID, "command %d takes no more input", c->inner_pid);
		sbx_frame_send_end(f->fd, NULL, &e);
		return true;
	}
	if (n > 0)
		sbx_buf_drop(&held, (size_t)n);
	if (held.len > 0 || f->left > 0)
		return false;
	if (f->closes)
		sbx_closep(&c->input);
	sbx_frame_send_end(f->fd, NULL, NULL);
	return true;
}

void
feed_step(struct command *c)
{
	while (count > 0 && serve_first(c)) {
		close(feeders[0].fd);
		sbx_buf_free(&held);
		memmove(feeders, feeders + 1, --count * sizeof(*feeders));
	}
}
