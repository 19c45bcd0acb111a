/* Properties of the multiplexer: both ends for real, and the host's end against a guest that lies. */
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "../unit/tap.h"
#include "base/io.h"
#include "base/units.h"
#include "mux/mux.h"
#include "wire/unix.h"

struct end {
	struct sbx_mux mux;
	pthread_t thread;
	int channel;
	atomic_int result, parks;
	struct sbx_error error;
};

static void *
run_end(void *arg)
{
	struct end *end = arg;

	/* A host that has parked greets the guest again at once, as after a snapshot. */
	for (;;) {
		end->result = sbx_mux_run(&end->mux, &end->error);
		if (end->result != SBX_MUX_PARKED)
			break;
		end->parks++;
		if (end->mux.host)
			sbx_mux_rejoin(end->mux.input, true, &end->error);
	}
	close(end->mux.input);
	close(end->mux.channel);
	return NULL;
}

static void
start_end(struct end *end, int transport, bool host, int patience_ms)
{
	int pair[2];

	socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair);
	*end = (struct end){
		.mux = { .input = transport, .channel = pair[1], .host = host, .patience_ms = patience_ms },
		.channel = pair[0]
	};
	pthread_create(&end->thread, NULL, run_end, end);
}

/* Waits for it to stop by itself, unless told to stop it. */
static void
finish_end(struct end *end, bool stop)
{
	if (stop)
		sbx_closep(&end->channel);
	pthread_join(end->thread, NULL);
	sbx_closep(&end->channel);
}

static void
start_both(struct end *host, struct end *guest)
{
	int pair[2];

	socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
	/* Frames then arrive in pieces. */
	setsockopt(pair[0], SOL_SOCKET, SO_SNDBUF, &(int){ (int)below(100000) }, sizeof(int));
	start_end(host, pair[0], true, 0);
	start_end(guest, pair[1], false, 0);
}

static void
open_stream(const struct end *host, const struct end *guest, int fds[2])
{
	struct sbx_error e;
	char byte;

	fds[0] = sbx_channel_dial(host->channel, &e);
	sbx_recv_fds(guest->channel, &byte, 1, &fds[1], 1);
	sbx_set_nonblocking(fds[0]);
	sbx_set_nonblocking(fds[1]);
}

struct flow {
	int from, to;
	struct sbx_buf sent, got;
	size_t at;
	bool over;
};

static void
advance(struct flow *f)
{
	size_t piece = 1 + below(2U << below(18));
	ssize_t n = write(f->from, f->sent.data + f->at, SBX_MIN(piece, f->sent.len - f->at));

	f->at += n > 0 ? (size_t)n : 0;
	if (f->at == f->sent.len)
		shutdown(f->from, SHUT_WR);
	if ((n = read(f->to, sbx_buf_room(&f->got, piece), piece)) > 0)
		sbx_buf_resize(&f->got, f->got.len + (size_t)n);
	f->over = n == 0 || (n == -1 && errno != EAGAIN);
}

/* Returns how much went in before it was full. */
static size_t
fill(int fd)
{
	static const char zeros[65536];
	size_t total = 0;

	for (ssize_t n; total < 64 << 20 && sbx_wait_fd(fd, POLLOUT, sbx_now() + 100) == 0;
	     total += (size_t)n)
		if ((n = write(fd, zeros, sizeof(zeros))) == -1)
			break;
	return total;
}

static void
streams_are_exact_beside_a_stalled_one(void)
{
	for (int round = 0; round < 4; round++) {
		struct flow flows[12] = { 0 };
		struct end host, guest;
		int stalled[2], fds[2], parks = 0;
		struct sbx_error e;

		start_both(&host, &guest);
		open_stream(&host, &guest, stalled);
		CHECK(fill(stalled[round % 2]) < 4 * SBX_MUX_WINDOW, "the stalled stream is not bounded");
		for (size_t i = 0; i < SBX_COUNT(flows); i++) {
			if (i % 2 == 0)
				open_stream(&host, &guest, fds);
			flows[i] = (struct flow){ .from = fds[i % 2], .to = fds[1 - i % 2] };
			add_random_bytes(&flows[i].sent, below(2U << (12 + below(9))));
		}
		for (size_t left = SBX_COUNT(flows), i; left > 0;) {
			if (!flows[i = below(SBX_COUNT(flows))].over) {
				advance(&flows[i]);
				left -= flows[i].over;
			}
			if (round >= 2 && (parks == 0 || below(200) == 0) && host.parks == parks &&
			    parks++ < 20)
				CHECK(sbx_mux_park(host.channel, &e) == 0, e.msg);
		}
		for (size_t i = 0; i < SBX_COUNT(flows); i++) {
			CHECK(flows[i].got.len == flows[i].sent.len &&
				memcmp(flows[i].got.data, flows[i].sent.data, flows[i].got.len) == 0,
			    NULL);
			close(flows[i].from);
			sbx_buf_free(&flows[i].sent);
			sbx_buf_free(&flows[i].got);
		}
		while (host.parks < SBX_MIN(parks, 20) && host.result >= 0)
			poll(NULL, 0, 1);
		close(stalled[0]);
		close(stalled[1]);
		finish_end(&host, true);
		finish_end(&guest, false);
		CHECK(round < 2 || (host.parks > 0 && guest.parks > 0), NULL);
		CHECK(host.result == 0 && guest.error.code == SBX_DISCONNECTED, host.error.msg);
	}
}

static void
a_full_backlog_makes_a_connection_wait(void)
{
	struct end host, guest;
	struct sbx_error e;
	int fd, arrived = -1;
	char byte = 0;

	start_both(&host, &guest);
	sbx_set_nonblocking(guest.mux.channel);
	while (write(guest.mux.channel, "", 1) == 1)
		continue;
	fd = sbx_channel_dial(host.channel, &e);
	CHECK(write(fd, "x", 1) == 1, NULL);
	CHECK(sbx_wait_fd(fd, POLLIN, sbx_now() + 100) == -1, "it was answered or closed");
	while (arrived == -1 && sbx_wait_fd(guest.channel, POLLIN, sbx_now() + 10000) == 0)
		sbx_recv_fds(guest.channel, &byte, 1, &arrived, 1);
	CHECK(sbx_read_some(arrived, &byte, 1) == 1 && byte == 'x', NULL);
	close(arrived);
	close(fd);
	finish_end(&host, true);
	finish_end(&guest, false);
}

static void
add_frame(struct sbx_buf *out, int type, uint32_t id, uint32_t len)
{
	uint32_t words[] = { htonl(id), htonl(len) };

	sbx_buf_add(out, &(char){ (char)type }, 1);
	sbx_buf_add(out, words, sizeof(words));
	if (type == SBX_MUX_DATA && len <= SBX_MUX_MAX_DATA) {
		memset(sbx_buf_room(out, len), 'x', len);
		sbx_buf_resize(out, out->len + len);
	}
}

/* Plays bytes to a host that has stream 1 open, with a client that does not read. */
static enum sbx_code
play(const struct sbx_buf *bytes)
{
	char open[SBX_MUX_HEADER];
	struct sbx_error e;
	struct end host;
	int pair[2];

	socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
	start_end(&host, pair[0], true, 0);

	SBX_AUTOCLOSE int client = sbx_channel_dial(host.channel, &e);
	sbx_read_full(pair[1], open, sizeof(open));
	sbx_write_all(pair[1], bytes->data, bytes->len);
	shutdown(pair[1], SHUT_WR);
	finish_end(&host, false);
	close(pair[1]);
	CHECK(host.result == -1, NULL);
	/* Its client is let go. */
	CHECK(sbx_wait_fd(client, POLLRDHUP, 0) == 0, NULL);
	return host.error.code;
}

static void
breaches_end_the_link(void)
{
	static const uint32_t cases[][3] = { { SBX_MUX_OPEN, 0, 1 }, { '?', 0, 1 }, { SBX_MUX_PARK, 0, 1 },
		{ SBX_MUX_REJOIN, 0, 1 }, { SBX_MUX_CREDIT, 1, 1 }, { SBX_MUX_DATA, SBX_MUX_MAX_DATA + 1, 1 },
		{ SBX_MUX_DATA, SBX_MUX_MAX_DATA, 64 } };

	for (size_t i = 0; i < SBX_COUNT(cases); i++) {
		SBX_AUTOBUF struct sbx_buf bytes = { 0 };

		for (uint32_t n = 0; n < cases[i][2]; n++)
			add_frame(&bytes, (int)cases[i][0], 1, cases[i][1]);
		CHECK(play(&bytes) == SBX_CORRUPT, NULL);
	}
}

static void
any_bytes_end_in_an_error(void)
{
	for (int i = 0; i < 1500; i++) {
		SBX_AUTOBUF struct sbx_buf bytes = { 0 };

		for (size_t n = 1 + below(12); n > 0; n--)
			add_frame(&bytes, "DDDWSCPQR"[below(9)], (uint32_t)below(3),
			    (uint32_t)below(1 << below(10)));
		mangle(&bytes, below(3));

		enum sbx_code code = play(&bytes);
		CHECK(code == SBX_CORRUPT || code == SBX_DISCONNECTED, sbx_code_name(code));
	}
}

static void
a_silent_guest_times_out(void)
{
	struct end host;
	int pair[2];

	socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
	start_end(&host, pair[0], true, 40);
	finish_end(&host, false);
	close(pair[1]);
	CHECK(host.result == -1 && host.error.code == SBX_TIMEOUT, host.error.msg);
}

TESTS({ "streams are exact both ways, across parking and beside one that is stalled",
	  streams_are_exact_beside_a_stalled_one },
    { "a connection that the agent has no room for waits", a_full_backlog_makes_a_connection_wait },
    { "a guest that opens, overruns or oversizes loses its transport", breaches_end_the_link },
    { "any bytes from a guest end in an error", any_bytes_end_in_an_error },
    { "a silent guest times out", a_silent_guest_times_out })
