/*
 * A foreground command's streams. Each direction holds one step at most and reads no more until
 * that has gone on, which is all the back-pressure there is. Nothing blocks, so a timeout always
 * fires.
 */
#include <string.h>
#include <termios.h>

#include "base/io.h"
#include "base/units.h"
#include "command.h"
#include "wire/spool.h"

enum { CONN = COMMAND_FDS, INPUT, OUTPUT, FD_COUNT = OUTPUT + 2 };
enum { REPEAT_MS = 100 };

struct flow {
	unsigned char header[SBX_FRAME_HEADER];
	size_t header_left; /* still to be read or written */
	struct sbx_spool spool;
	bool widened;
};

struct relay {
	struct command *c;
	int conn;
	struct flow in, out;
	size_t payload_left; /* of the incoming frame */
	bool mid_line;	     /* a terminal's input so far does not end in a newline */
	bool ended_line;     /* the last end of input was typed in canonical mode */
	size_t turn;	     /* which output is looked at first */
};

static bool
lost(ssize_t n)
{
	return n == 0 || (n == -1 && errno != EAGAIN && errno != EINTR);
}

static void
widen_once(struct flow *f, int fd)
{
	if (f->spool.bulk && !f->widened) {
		sbx_pipe_widen(fd);
		f->widened = true;
	}
}

/*
 * A terminal has no end of input but the character for it, and that is read only once. So it is typed
 * whenever all else has been read, and twice after a partial line, which the first only flushes. One that
 * is still unread when a line editor takes over turns into a NUL on its line, which must be erased first.
 */
static void
end_input(struct relay *r)
{
	struct command *c = r->c;
	struct termios modes;

	if (c->terminal == -1 || tcgetattr(c->terminal, &modes) == -1) {
		sbx_closep(&c->input);
		return;
	}

	SBX_AUTOCLOSE int slave = open_slave(c, O_RDONLY);
	bool first = c->alarm == SBX_NEVER;
	c->alarm = sbx_now() + REPEAT_MS;
	if (first || c->input == -1 || r->in.spool.len > 0 ||
	    poll(&(struct pollfd){ slave, POLLIN, 0 }, 1, 0) != 0)
		return;

	bool by_line = modes.c_lflag & ICANON, stray = r->ended_line && !by_line;
	cc_t keys[] = { modes.c_cc[stray ? VKILL : VEOF], modes.c_cc[VEOF] };

	sbx_spool_hold(&r->in.spool, keys, r->mid_line || stray ? 2 : 1);
	r->ended_line = by_line;
	r->mid_line = false;
}

/* These return false once the client is gone, or has broken the protocol. */
static bool
read_header(struct relay *r)
{
	struct flow *in = &r->in;
	struct sbx_frame frame;
	struct sbx_error e;
	ssize_t n = read(r->conn, in->header + SBX_FRAME_HEADER - in->header_left, in->header_left);

	if (n <= 0 || (in->header_left -= (size_t)n) > 0)
		return !lost(n);
	if (sbx_frame_decode(in->header, &frame, &e) == -1 || frame.type != SBX_FRAME_STDIN)
		return false;
	in->header_left = SBX_FRAME_HEADER;
	if ((r->payload_left = frame.len) == 0)
		end_input(r);
	return true;
}

static bool
move_input(struct relay *r)
{
	struct sbx_spool *spool = &r->in.spool;

	if (spool->len == 0 && r->payload_left == 0 && !read_header(r))
		return false;
	if (spool->len == 0 && r->payload_left > 0) {
		ssize_t n = sbx_spool_fill(spool, r->conn, r->payload_left);

		if (n <= 0)
			return !lost(n);
		r->payload_left -= (size_t)n;
		r->mid_line = r->c->terminal != -1 && spool->buffer[n - 1] != '\n';
		if (r->c->terminal != -1)
			spool->len = take_signal_keys(r->c, spool->buffer, spool->len);
		widen_once(&r->in, r->c->input);
	}
	if (spool->len > 0 && lost(sbx_spool_drain(spool, r->c->input)))
		sbx_closep(&r->c->input);
	return true;
}

static bool
sending(const struct relay *r)
{
	return r->out.spool.len > 0;
}

static void
take_output(struct relay *r, const struct pollfd *fds)
{
	struct command *c = r->c;
	bool ready[2];

	for (size_t i = 0; i < 2; i++)
		ready[i] = c->settled ? c->owed[i] > 0 : fds != NULL && fds[i].revents != 0;

	for (size_t tries = 0; tries < 2 && !sending(r); tries++) {
		size_t i = r->turn ^= 1;

		if (c->output[i] == -1 || !ready[i])
			continue;

		ssize_t n = sbx_spool_fill(&r->out.spool, c->output[i], SBX_SPOOL_BULK);
		command_note_read(c, i, n);
		if (n > 0) {
			sbx_frame_encode(r->out.header, i == 0 ? SBX_FRAME_STDOUT : SBX_FRAME_STDERR,
			    (size_t)n);
			r->out.header_left = SBX_FRAME_HEADER;
			widen_once(&r->out, c->output[i]);
		}
	}
}

static bool
send_output(struct relay *r)
{
	struct flow *out = &r->out;

	if (out->header_left > 0) {
		ssize_t n = write(r->conn, out->header + SBX_FRAME_HEADER - out->header_left,
		    out->header_left);

		if (n <= 0 || (out->header_left -= (size_t)n) > 0)
			return !lost(n);
	}
	return !lost(sbx_spool_drain(&out->spool, r->conn));
}

/* Once the command is settled, output is taken without waiting for it. */
static bool
flush_owed(struct relay *r)
{
	while (!sending(r) && r->c->owed[0] + r->c->owed[1] > 0) {
		take_output(r, NULL);
		if (sending(r) && !send_output(r))
			return false;
	}
	return true;
}

static void
take_request(struct command *c)
{
	SBX_AUTOPUT json_object *request = NULL;
	SBX_AUTOCLOSE int conn = jobs_receive(&c->control, &request);

	if (conn != -1)
		command_answer(c, conn, request);
}

static bool
step(struct relay *r)
{
	struct command *c = r->c;
	bool feeding = c->input != -1, holding = r->in.spool.len > 0;
	struct pollfd fds[FD_COUNT] = {
		[CONN] = { r->conn,
		    (short)(POLLRDHUP | (feeding && !holding ? POLLIN : 0) | (sending(r) ? POLLOUT : 0)), 0 },
		[INPUT] = { holding ? c->input : -1, POLLOUT, 0 },
		[OUTPUT] = { sending(r) ? -1 : c->output[0], POLLIN, 0 },
		[OUTPUT + 1] = { sending(r) ? -1 : c->output[1], POLLIN, 0 },
	};

	c->held_up = sending(r);
	command_wait(c, fds, FD_COUNT);
	if (fds[1].revents != 0)
		take_request(c);
	if (c->alarm != SBX_NEVER && sbx_now() >= c->alarm)
		end_input(r);
	if (fds[CONN].revents & (POLLRDHUP | POLLHUP | POLLERR))
		return false;
	if (fds[INPUT].revents & (POLLHUP | POLLERR))
		sbx_closep(&c->input);
	if (c->input != -1 && ((fds[CONN].revents & POLLIN) || fds[INPUT].revents != 0) && !move_input(r))
		return false;
	take_output(r, fds + OUTPUT);
	return (!sending(r) || send_output(r)) && flush_owed(r);
}

/* Background processes would die of SIGPIPE at their next message if the pipes were closed. */
static void
outlast_stragglers(struct command *c)
{
	static char sink[65536];

	while (c->terminal == -1 && (c->output[0] != -1 || c->output[1] != -1)) {
		struct pollfd fds[] = { { c->output[0], POLLIN, 0 }, { c->output[1], POLLIN, 0 } };

		poll(fds, 2, -1);
		for (size_t i = 0; i < 2; i++) {
			ssize_t n = fds[i].revents != 0 ? read(c->output[i], sink, sizeof(sink)) : 1;

			command_note_read(c, i, n);
			/* This process's time counts against no limit, so a flood is slowed. */
			if (n > 1)
				usleep(1000);
		}
	}
}

void
relay_foreground(struct command *c, int conn)
{
	struct relay r = { .c = c,
		.conn = conn,
		.in = { .header_left = SBX_FRAME_HEADER, .spool = sbx_spool_new(false) },
		.out = { .spool = sbx_spool_new(false) } };
	bool connected = true;
	struct sbx_error ignored;

	r.in.spool.copies = r.out.spool.copies = c->terminal != -1;
	fcntl(conn, F_SETFL, O_NONBLOCK);
	while (connected && (!c->settled || sending(&r)))
		connected = step(&r);
	if (c->result == NULL) {
		kill_tree(c);
		return;
	}

	close(c->control);
	fcntl(conn, F_SETFL, 0);
	if (connected && c->remark[0] != '\0')
		sbx_frame_send(conn, command_remark_frame(c), c->remark, strlen(c->remark), &ignored);
	if (connected)
		sbx_frame_send_end(conn, c->result, NULL);
	close(conn);
	sbx_spool_free(&r.in.spool);
	sbx_spool_free(&r.out.spool);
	outlast_stragglers(c);
}
