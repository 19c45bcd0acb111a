#include "net/flow.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/io.h"

/* Returns how much of it is off our hands. */
static size_t
pass_on(struct sbx_flow *f, int to, const char *data, size_t len)
{
	ssize_t n = f->deaf ? 0 : send(to, data, len, MSG_NOSIGNAL);

	f->deaf |= n == -1 && errno != EAGAIN && errno != EINTR;
	f->bytes += n > 0 ? n : 0;
	if (f->deaf)
		return len;
	return n > 0 ? (size_t)n : 0;
}

bool
sbx_flow_flush(struct sbx_flow *f, int to)
{
	if (f->pending.len > 0)
		sbx_buf_drop(&f->pending, pass_on(f, to, f->pending.data, f->pending.len));
	if (f->pending.len > 0)
		return false;
	sbx_buf_free(&f->pending);
	if (f->ended && !f->shut)
		shutdown(to, SHUT_WR);
	f->shut = f->ended;
	return true;
}

ssize_t
sbx_flow_move(struct sbx_flow *f, int from, int to)
{
	char chunk[SBX_FLOW_CHUNK];
	ssize_t n = read(from, chunk, sizeof(chunk));
	size_t done = n > 0 ? pass_on(f, to, chunk, (size_t)n) : 0;

	if (n > 0 && done < (size_t)n)
		sbx_buf_add(&f->pending, chunk + done, (size_t)n - done);
	f->ended = n == 0;
	return n;
}

void
sbx_socket_abort(int *fd)
{
	if (*fd != -1)
		setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		    sizeof(struct linger));
	sbx_closep(fd);
}

void
sbx_socket_no_delay(int fd)
{
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
}

static bool
is_over(const struct sbx_flow *f)
{
	return f->deaf || (f->ended && f->pending.len == 0);
}

void
sbx_pair_watch(const struct sbx_pair *p, struct pollfd fds[2])
{
	for (size_t i = 0; i < 2; i++) {
		const struct sbx_flow *from = &p->flows[i], *to = &p->flows[1 - i];
		int events = (!is_over(from) && from->pending.len == 0 ? POLLIN : 0) |
		    (!is_over(to) && to->pending.len > 0 ? POLLOUT : 0);

		/* A hang-up that changes nothing would wake us without end. */
		fds[i] = (struct pollfd){ .fd = events != 0 || !is_over(to) ? p->fds[i] : -1,
			.events = (short)events };
	}
}

bool
sbx_pair_step(struct sbx_pair *p, const struct pollfd fds[2])
{
	for (size_t i = 0; i < 2; i++)
		if ((fds[i].revents & (POLLHUP | POLLERR)) && !is_over(&p->flows[1 - i]))
			p->broken = p->flows[1 - i].deaf = true;
	for (size_t i = 0; i < 2; i++) {
		struct sbx_flow *f = &p->flows[i];

		if (!is_over(f) && f->pending.len == 0 && (fds[i].revents & ~POLLOUT) &&
		    sbx_flow_move(f, p->fds[i], p->fds[1 - i]) == -1 && errno != EAGAIN && errno != EINTR)
			p->broken = f->ended = p->flows[1 - i].deaf = true;
		f->shut |= p->broken && f->ended;
		if (f->ended || (fds[1 - i].revents & POLLOUT))
			sbx_flow_flush(f, p->fds[1 - i]);
	}
	if (!is_over(&p->flows[0]) || !is_over(&p->flows[1]))
		return true;
	for (size_t i = 0; i < 2; i++) {
		(p->broken ? sbx_socket_abort : sbx_closep)(&p->fds[i]);
		sbx_buf_free(&p->flows[i].pending);
	}
	return false;
}

void
sbx_pair_run(int a, int b)
{
	struct sbx_pair pair = { .fds = { a, b } };
	struct pollfd fds[2];

	sbx_set_nonblocking(a);
	sbx_set_nonblocking(b);
	do {
		sbx_pair_watch(&pair, fds);
		poll(fds, 2, -1);
	} while (sbx_pair_step(&pair, fds));
}
