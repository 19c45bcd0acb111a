#include "mux/mux.h"

#include <arpa/inet.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/units.h"
#include "wire/message.h"
#include "wire/unix.h"

enum { INPUT, OUTPUT, CHANNEL, SIDE, STREAMS };
/* A guest that sends without reading can make the host owe it a bounded number of small frames. */
enum { READ_SIZE = 256 << 10, BUSY = 256 << 10, MAX_UNSENT = 8 << 20, PING_MS = 5000 };
/* The host's end works outside the guest's limits, so it takes only so many frames in each slice of time. */
enum { SLICE_MS = 100, SLICE_FRAMES = 2000 };

struct stream {
	uint32_t id;
	int fd;	 /* -1 once it is over */
	int far; /* in the guest, its other end until the channel has room for it, and else -1 */
	struct sbx_buf arrived; /* for fd */
	size_t credit;		/* how much the peer will still take */
	size_t granted;		/* how much the peer may still send */
	bool read_all, shut, peer_shut, peer_closed;
	bool deaf; /* fd takes no more, so what arrives is dropped */
};

struct sbx_mux_state {
	struct sbx_mux *mux;
	struct sbx_buf in, out;
	struct stream *streams;
	struct pollfd *fds;
	size_t count, turn;
	uint32_t last_id;
	bool parking, parked;
	size_t last_bytes; /* while parking, how much of out is for this transport */
	int64_t ping_due, silence, slice_end, slice_frames;
	struct sbx_error *e;
};

int
sbx_channel_dial(int channel, struct sbx_error *e)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "socketpair");

	SBX_AUTOCLOSE int near = pair[0];
	SBX_AUTOCLOSE int far = pair[1];
	if (sbx_send_fds(channel, "", 1, &far, 1) == 1)
		return sbx_take_fd(&near);
	if (errno == EAGAIN)
		return sbx_refuse(e, SBX_LIMIT, "too many connections are waiting for the sandbox");
	return sbx_wire_lost(e, errno);
}

static bool
would_block(void)
{
	return errno == EAGAIN || errno == EINTR;
}

static void
encode(char *header, int type, uint32_t id, size_t len)
{
	uint32_t words[] = { htonl(id), htonl((uint32_t)len) };

	header[0] = (char)type;
	memcpy(header + 1, words, sizeof(words));
}

static void
tell(struct sbx_mux_state *m, int type, uint32_t id, size_t len)
{
	char header[SBX_MUX_HEADER];

	encode(header, type, id, len);
	sbx_buf_add(&m->out, header, sizeof(header));
}

static void
start_parking(struct sbx_mux_state *m)
{
	tell(m, SBX_MUX_PARK, 0, 0);
	m->parking = true;
	m->last_bytes = m->out.len;
}

static int
output(const struct sbx_mux *mux)
{
	return mux->output != 0 ? mux->output : mux->input;
}

static size_t
sendable(const struct sbx_mux_state *m)
{
	return m->parking ? m->last_bytes : m->out.len;
}

static int
ask(int channel, char type, struct sbx_error *e)
{
	return sbx_write_all(channel, &type, 1) == 0 ? 0 : sbx_wire_lost(e, errno);
}

int
sbx_mux_park(int channel, struct sbx_error *e)
{
	return ask(channel, SBX_MUX_PARK, e);
}

int
sbx_mux_abandon(int channel, struct sbx_error *e)
{
	return ask(channel, SBX_MUX_CLOSE, e);
}

int
sbx_mux_rejoin(int transport, bool keep_streams, struct sbx_error *e)
{
	char header[SBX_MUX_HEADER];

	encode(header, SBX_MUX_REJOIN, 0, keep_streams);
	return sbx_write_all(transport, header, sizeof(header)) == 0 ? 0 : sbx_wire_lost(e, errno);
}

static void
add_stream(struct sbx_mux_state *m, uint32_t id, int fd, int far)
{
	m->streams = sbx_must(reallocarray(m->streams, m->count + 1, sizeof(*m->streams)));
	m->streams[m->count++] = (struct stream){
		.id = id, .fd = fd, .far = far, .credit = SBX_MUX_WINDOW, .granted = SBX_MUX_WINDOW
	};
	sbx_set_nonblocking(fd);
}

static void
end_stream(struct sbx_mux_state *m, struct stream *s)
{
	if (!s->peer_closed)
		tell(m, SBX_MUX_CLOSE, s->id, 0);
	sbx_closep(&s->fd);
	sbx_closep(&s->far);
	sbx_buf_free(&s->arrived);
}

/* Returns how much of it is off our hands. */
static size_t
pass_on(struct stream *s, const char *data, size_t len)
{
	ssize_t n = s->deaf ? (ssize_t)len : send(s->fd, data, len, MSG_NOSIGNAL);

	s->deaf |= n == -1 && !would_block();
	if (s->deaf)
		return len;
	return n > 0 ? (size_t)n : 0;
}

/* Credit goes back in large steps, and only for what has left our buffer. */
static void
settle(struct sbx_mux_state *m, struct stream *s)
{
	size_t freed = SBX_MUX_WINDOW - s->granted - s->arrived.len;

	if (freed >= SBX_MUX_WINDOW / 4 && !s->deaf && !s->peer_closed) {
		tell(m, SBX_MUX_CREDIT, s->id, freed);
		s->granted += freed;
	}
	/* Not every guest's kernel reports a hang-up. */
	if ((s->arrived.len == 0 && s->peer_closed) || (!m->mux->host && s->deaf && s->read_all))
		end_stream(m, s);
	else if (s->arrived.len == 0 && s->peer_shut && !s->shut)
		s->shut = shutdown(s->fd, SHUT_WR) == 0;
}

static int
broken(const struct sbx_mux_state *m, const char *why)
{
	return sbx_refuse(m->e, SBX_CORRUPT, "the guest broke the protocol: %s", why);
}

static int
on_stream_frame(struct sbx_mux_state *m, struct stream *s, int type, const char *data, size_t len)
{
	if (type == SBX_MUX_DATA) {
		if (len > s->granted)
			return broken(m, "it sent more than it had credit for");

		size_t done = s->arrived.len == 0 ? pass_on(s, data, len) : 0;
		if (done < len)
			sbx_buf_add(&s->arrived, data + done, len - done);
		s->granted -= len;
	} else if (type == SBX_MUX_CREDIT) {
		if (len > SBX_MUX_WINDOW - s->credit)
			return broken(m, "it gave more credit than a window");
		s->credit += len;
	}
	s->peer_shut |= type == SBX_MUX_SHUT;
	s->peer_closed |= type == SBX_MUX_CLOSE;
	/* A client that leaves before the answer's end wants no more done, and its command must hear at once.
	 */
	if (s->peer_closed && !m->mux->host && !s->read_all)
		s->arrived.len = 0;
	settle(m, s);
	return 0;
}

/* The agent cannot be reached, so the client hears why from us. */
static void
refuse_stream(struct sbx_mux_state *m, uint32_t id, int why)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	size_t len;

	sbx_error_sys(m->e, why, "socketpair");
	sbx_json_set_error(reply, m->e);

	const char *text = sbx_json_text(reply, &len);
	tell(m, SBX_MUX_DATA, id, len + 1);
	sbx_buf_printf(&m->out, "%s\n", text);
	tell(m, SBX_MUX_CLOSE, id, 0);
}

static int
on_frame(struct sbx_mux_state *m, int type, uint32_t id, const char *data, size_t len)
{
	if (type == SBX_MUX_PING) {
		if (!m->mux->host)
			tell(m, SBX_MUX_PING, 0, 0);
		return 0;
	}
	if (type == SBX_MUX_PARK && (!m->mux->host || (m->parking && m->last_bytes == 0))) {
		if (!m->mux->host)
			start_parking(m);
		m->parked = true;
		return 0;
	}
	if (type == SBX_MUX_OPEN && !m->mux->host) {
		int pair[2];

		if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0)
			add_stream(m, id, pair[0], pair[1]);
		else
			refuse_stream(m, id, errno);
		return 0;
	}
	if (type != SBX_MUX_DATA && type != SBX_MUX_CREDIT && type != SBX_MUX_SHUT && type != SBX_MUX_CLOSE)
		return broken(m, "it sent a frame of no known type");
	for (size_t i = 0; i < m->count; i++)
		if (m->streams[i].id == id && m->streams[i].fd != -1)
			return on_stream_frame(m, &m->streams[i], type, data, len);
	/* It was on its way when the stream was closed. */
	return 0;
}

static void
pace(struct sbx_mux_state *m)
{
	if (!m->mux->host || ++m->slice_frames < SLICE_FRAMES)
		return;
	poll(NULL, 0, sbx_poll_timeout(m->slice_end));
	m->slice_end = sbx_now() + SLICE_MS;
	m->slice_frames = 0;
}

static int
read_transport(struct sbx_mux_state *m)
{
	char *room = sbx_buf_room(&m->in, READ_SIZE);
	ssize_t n = (m->mux->read != NULL ? m->mux->read : read)(m->mux->input, room, READ_SIZE);
	size_t at = 0;

	if (n <= 0)
		return n == -1 && would_block() ? 0 : sbx_wire_lost(m->e, n == 0 ? 0 : errno);
	sbx_buf_resize(&m->in, m->in.len + (size_t)n);
	m->silence = m->parking ? m->silence : 0;
	while (m->in.len - at >= SBX_MUX_HEADER) {
		const char *header = m->in.data + at;
		uint32_t words[2];

		memcpy(words, header + 1, sizeof(words));

		size_t len = ntohl(words[1]), payload = header[0] == SBX_MUX_DATA ? len : 0;
		if (payload > SBX_MUX_MAX_DATA)
			return broken(m, "it sent a frame over the size limit");
		if (m->in.len - at - SBX_MUX_HEADER < payload)
			break;
		if (on_frame(m, header[0], ntohl(words[0]), header + SBX_MUX_HEADER, len) == -1)
			return -1;
		at += SBX_MUX_HEADER + payload;
		pace(m);
	}
	sbx_buf_drop(&m->in, at);
	return 0;
}

static int
write_transport(struct sbx_mux_state *m)
{
	size_t done = 0;

	for (ssize_t n; done < sendable(m); done += (size_t)n) {
		if ((n = write(output(m->mux), m->out.data + done, sendable(m) - done)) > 0)
			continue;
		if (n == -1 && !would_block())
			return sbx_wire_lost(m->e, errno);
		break;
	}
	sbx_buf_drop(&m->out, done);
	m->last_bytes -= m->parking ? done : 0;
	return m->out.len > MAX_UNSENT ? broken(m, "it sends, but does not read") : 0;
}

static bool
can_read(const struct sbx_mux_state *m, const struct stream *s)
{
	return !s->read_all && !s->peer_closed && s->credit > 0 && m->out.len < BUSY;
}

static void
read_stream(struct sbx_mux_state *m, struct stream *s)
{
	size_t most = SBX_MIN(s->credit, SBX_MUX_MAX_DATA);
	char *header = sbx_buf_room(&m->out, SBX_MUX_HEADER + most);
	ssize_t n = read(s->fd, header + SBX_MUX_HEADER, most);

	if (n > 0) {
		encode(header, SBX_MUX_DATA, s->id, (size_t)n);
		sbx_buf_resize(&m->out, m->out.len + SBX_MUX_HEADER + (size_t)n);
		s->credit -= (size_t)n;
	} else if (n == 0 || !would_block()) {
		s->read_all = true;
		tell(m, SBX_MUX_SHUT, s->id, 0);
	}
}

/* In the guest, what a helper wrote before it closed is still owed to the client. */
static void
serve_stream(struct sbx_mux_state *m, struct stream *s, short revents)
{
	bool gone = revents & (POLLHUP | POLLERR);

	if (gone && (m->mux->host ? !s->shut || s->read_all : s->read_all)) {
		end_stream(m, s);
		return;
	}
	if ((revents & (POLLIN | POLLHUP)) && can_read(m, s))
		read_stream(m, s);
	if (s->arrived.len > 0 && (gone || (revents & POLLOUT)))
		sbx_buf_drop(&s->arrived, pass_on(s, s->arrived.data, s->arrived.len));
	settle(m, s);
}

/* Gives the agent the new streams, the oldest first. Returns whether the channel had room for all. */
static bool
pass_streams(struct sbx_mux_state *m)
{
	for (size_t i = 0; i < m->count; i++) {
		int *far = &m->streams[i].far;

		if (*far != -1 && sbx_send_fds(m->mux->channel, "", 1, far, 1) == -1 && errno == EAGAIN)
			return false;
		sbx_closep(far);
	}
	return true;
}

/* Drops the streams that are over, and fills fds. */
static void
watch(struct sbx_mux_state *m)
{
	size_t kept = 0, most = m->mux->max_streams != 0 ? m->mux->max_streams : SBX_MUX_MAX_STREAMS;

	for (size_t i = 0; i < m->count; i++)
		if (m->streams[i].fd != -1)
			m->streams[kept++] = m->streams[i];
	m->count = kept;
	m->fds = sbx_must(reallocarray(m->fds, STREAMS + kept, sizeof(*m->fds)));
	m->fds[INPUT] = (struct pollfd){ .fd = m->mux->input, .events = POLLIN };
	m->fds[OUTPUT] = (struct pollfd){ .fd = sendable(m) > 0 ? output(m->mux) : -1, .events = POLLOUT };
	m->fds[CHANNEL] = (struct pollfd){ .fd = m->mux->channel, .events = kept < most ? POLLIN : 0 };
	if (!pass_streams(m))
		m->fds[CHANNEL].events |= POLLOUT;
	m->fds[SIDE] = (struct pollfd){ .fd = m->mux->on_side != NULL ? m->mux->side : -1, .events = POLLIN };
	for (size_t i = 0; i < kept; i++) {
		const struct stream *s = &m->streams[i];
		int events = (can_read(m, s) ? POLLIN : 0) | (s->arrived.len > 0 ? POLLOUT : 0);
		/* A hang-up that cannot be acted on yet would wake us without end. */
		bool minds_hangup = s->read_all || (m->mux->host && !s->shut);

		m->fds[STREAMS + i] = (struct pollfd){ .fd = events != 0 || minds_hangup ? s->fd : -1,
			.events = (short)events };
	}
}

/* Silence is counted in pings, so that time for which the host itself was held up does not count. */
static int
check_pulse(struct sbx_mux_state *m)
{
	int patience = m->mux->patience_ms, every = patience != 0 ? SBX_MIN(patience / 2, PING_MS) : PING_MS;

	if (!m->mux->host || sbx_now() < m->ping_due)
		return 0;
	if (patience != 0 && m->silence >= patience)
		return sbx_refuse(m->e, SBX_TIMEOUT, "the guest stopped answering");
	m->ping_due = sbx_now() + every;
	m->silence = patience != 0 ? m->silence + every : 0;
	if (patience != 0)
		tell(m, SBX_MUX_PING, 0, 0);
	return 0;
}

static void
end_streams(struct sbx_mux_state *m)
{
	for (size_t i = 0; i < m->count; i++)
		if (m->streams[i].fd != -1)
			end_stream(m, &m->streams[i]);
}

static void
read_channel(struct sbx_mux_state *m)
{
	char byte;
	int fd;

	if (sbx_recv_fds(m->mux->channel, &byte, 1, &fd, 1) != 1)
		return;
	if (byte == SBX_MUX_PARK) {
		start_parking(m);
	} else if (byte == SBX_MUX_CLOSE) {
		end_streams(m);
		m->mux->patience_ms = 0;
	} else if (fd != -1) {
		add_stream(m, ++m->last_id, fd, -1);
		tell(m, SBX_MUX_OPEN, m->last_id, 0);
	}
}

static int
finish_parking(struct sbx_mux_state *m)
{
	if (sbx_write_all(output(m->mux), m->out.data, m->last_bytes) == -1)
		return sbx_wire_lost(m->e, errno);
	sbx_buf_drop(&m->out, m->last_bytes);
	m->parking = m->parked = false;
	m->silence = 0;
	return SBX_MUX_PARKED;
}

/* Returns 1 to go on. */
static int
step(struct sbx_mux_state *m)
{
	if (m->parked)
		return finish_parking(m);
	if (check_pulse(m) == -1 || write_transport(m) == -1)
		return -1;
	watch(m);

	size_t watched = m->count;
	if (poll(m->fds, STREAMS + watched, m->mux->host ? sbx_poll_timeout(m->ping_due) : -1) == -1)
		return 1;
	if (m->fds[CHANNEL].revents & POLLHUP)
		return 0;
	if (m->fds[CHANNEL].revents & POLLIN)
		read_channel(m);
	if (m->fds[SIDE].revents != 0 && m->mux->on_side(m->e) == -1)
		return -1;
	m->turn++;
	for (size_t n = 0; n < watched; n++) {
		size_t i = (m->turn + n) % watched;

		if (m->fds[STREAMS + i].revents != 0 && m->streams[i].fd != -1)
			serve_stream(m, &m->streams[i], m->fds[STREAMS + i].revents);
	}
	return m->fds[INPUT].revents != 0 && read_transport(m) == -1 ? -1 : 1;
}

static void
drop_streams(struct sbx_mux_state *m)
{
	end_streams(m);
	sbx_buf_free(&m->out);
}

/* In a clone, the connections were its parent's. */
static int
await_rejoin(struct sbx_mux_state *m)
{
	char header[SBX_MUX_HEADER];

	if (sbx_read_full(m->mux->input, header, sizeof(header)) != sizeof(header) ||
	    header[0] != SBX_MUX_REJOIN)
		return sbx_wire_lost(m->e, 0);
	if (header[SBX_MUX_HEADER - 1] == 0)
		drop_streams(m);
	return 1;
}

int
sbx_mux_run(struct sbx_mux *mux, struct sbx_error *e)
{
	struct sbx_mux_state *m = mux->parked != NULL ? mux->parked : sbx_must(calloc(1, sizeof(*m)));

	m->mux = mux;
	m->e = e;
	sbx_set_nonblocking(mux->input);
	sbx_set_nonblocking(output(mux));

	int result = !mux->host && mux->parked != NULL ? await_rejoin(m) : 1;
	if (!mux->host)
		tell(m, SBX_MUX_PING, 0, 0);
	while (result == 1)
		result = step(m);
	if ((mux->parked = result == SBX_MUX_PARKED ? m : NULL) != NULL)
		return result;
	if (result == -1 && mux->on_failure != NULL)
		mux->on_failure(e);
	drop_streams(m);
	free(m->streams);
	free(m->fds);
	sbx_buf_free(&m->in);
	free(m);
	return result;
}
