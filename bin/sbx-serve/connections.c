/* The deadlines of open connections, as the library's one timeout starts anew with each byte. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "base/units.h"
#include "net/flow.h"
#include "serve.h"
#include "wire/message.h"

enum { SURPLUS_MS = 1000, GRACE_MS = 1000 };

struct connection {
	LIST_ENTRY(connection) others;
	int fd;
	int64_t opened;
	_Atomic bool surplus; /* it has none of the places */
	_Atomic bool known;   /* a request on it has shown a credential */
	_Atomic int64_t deadline;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, connection) connections;
static int64_t count;

struct connection *
connection_open(int fd)
{
	struct connection *c = sbx_must(calloc(1, sizeof(*c)));

	sbx_socket_no_delay(fd);
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	pthread_mutex_lock(&lock);
	c->fd = fd;
	c->surplus = count >= config.max_connections;
	c->opened = sbx_now();
	c->deadline = c->opened + (c->surplus ? SURPLUS_MS : HEAD_MS);
	count += !c->surplus;
	LIST_INSERT_HEAD(&connections, c, others);
	pthread_mutex_unlock(&lock);
	return c;
}

void
connection_close(struct connection *c)
{
	pthread_mutex_lock(&lock);
	count -= !c->surplus;
	LIST_REMOVE(c, others);
	pthread_mutex_unlock(&lock);
	free(c);
}

void
connection_expire_at(struct connection *c, int64_t deadline)
{
	if (!c->surplus)
		c->deadline = deadline;
}

void
connection_expire_by(struct connection *c, int64_t deadline)
{
	if (deadline < c->deadline)
		c->deadline = deadline;
}

/* A young one may be about to show its own credential. */
static void
displace_stranger(struct connection *c)
{
	int64_t before = sbx_now() - GRACE_MS;
	struct connection *oldest = NULL;

	pthread_mutex_lock(&lock);
	for (struct connection *other = LIST_FIRST(&connections); other != NULL;
	     other = LIST_NEXT(other, others))
		if (!other->surplus && !other->known && other->opened <= before)
			oldest = other;
	if (oldest != NULL) {
		oldest->surplus = true;
		c->surplus = false;
		shutdown(oldest->fd, SHUT_RDWR);
	}
	pthread_mutex_unlock(&lock);
}

int
connection_admit(struct exchange *x)
{
	if (x->known)
		x->connection->known = true;
	if (x->known && x->connection->surplus) {
		displace_stranger(x->connection);
		connection_expire_at(x->connection, SBX_NEVER);
	}
	if (!x->connection->surplus)
		return 0;
	return refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "the limit of %lld connections is reached",
	    (long long)config.max_connections);
}

bool
connection_is_surplus(const struct connection *c)
{
	return c->surplus;
}

int
connection_wait(struct exchange *x, int fd, short events, int64_t deadline)
{
	struct pollfd fds[] = { { fd, events, 0 }, { x->connection->fd, POLLRDHUP, 0 } };

	while (poll(fds, 2, sbx_poll_timeout(deadline)) <= 0)
		if (sbx_now() >= deadline)
			return 0;
	return fds[0].revents != 0 ? 1 : sbx_refuse(&x->e, SBX_DISCONNECTED, "the client has left");
}

int
connection_send(struct exchange *x, int fd, const char *data, size_t len)
{
	while (len > 0) {
		ssize_t n = send(fd, data, len, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (n == -1 && errno != EAGAIN)
			return sbx_wire_lost(&x->e, errno);

		int ready = n == -1 ? connection_wait(x, fd, POLLOUT, sbx_now() + x->patience) : 1;
		if (ready != 1)
			return ready == 0 ? sbx_wire_lost(&x->e, ETIMEDOUT) : -1;
		data += n > 0 ? n : 0;
		len -= n > 0 ? (size_t)n : 0;
	}
	return 0;
}

void
connections_sweep(void)
{
	pthread_mutex_lock(&lock);

	int64_t now = sbx_now();
	for (const struct connection *c = LIST_FIRST(&connections); c != NULL; c = LIST_NEXT(c, others))
		if (c->deadline <= now)
			shutdown(c->fd, SHUT_RDWR);
	pthread_mutex_unlock(&lock);
}
