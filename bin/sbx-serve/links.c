/* Open connections. The library's one timeout starts anew with each byte, so their deadlines are kept here.
 */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "base/units.h"
#include "net/flow.h"
#include "serve.h"
#include "wire/message.h"

enum { SURPLUS_MS = 1000, GRACE_MS = 1000, TICK_MS = 500 };

struct link {
	LIST_ENTRY(link) others;
	int fd;
	int64_t opened;
	_Atomic bool surplus; /* it has none of the places */
	_Atomic bool known;   /* a request on it has shown a credential */
	_Atomic int64_t deadline;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, link) links;
static int64_t count;

struct link *
link_open(int fd)
{
	struct link *l = sbx_must(calloc(1, sizeof(*l)));

	sbx_socket_no_delay(fd);
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	pthread_mutex_lock(&lock);
	l->fd = fd;
	l->surplus = count >= config.max_connections;
	l->opened = sbx_now();
	l->deadline = l->opened + (l->surplus ? SURPLUS_MS : HEAD_MS);
	count += !l->surplus;
	LIST_INSERT_HEAD(&links, l, others);
	pthread_mutex_unlock(&lock);
	return l;
}

void
link_close(struct link *l)
{
	pthread_mutex_lock(&lock);
	count -= !l->surplus;
	LIST_REMOVE(l, others);
	pthread_mutex_unlock(&lock);
	free(l);
}

void
link_expire_at(struct link *l, int64_t deadline)
{
	if (!l->surplus)
		l->deadline = deadline;
}

void
link_expire_by(struct link *l, int64_t deadline)
{
	if (deadline < l->deadline)
		l->deadline = deadline;
}

/* A young one may be about to show its own credential. */
static void
displace_stranger(struct link *l)
{
	int64_t before = sbx_now() - GRACE_MS;
	struct link *oldest = NULL;

	pthread_mutex_lock(&lock);
	for (struct link *other = LIST_FIRST(&links); other != NULL; other = LIST_NEXT(other, others))
		if (!other->surplus && !other->known && other->opened <= before)
			oldest = other;
	if (oldest != NULL) {
		oldest->surplus = true;
		l->surplus = false;
		shutdown(oldest->fd, SHUT_RDWR);
	}
	pthread_mutex_unlock(&lock);
}

int
link_admit(struct exchange *x)
{
	if (x->known)
		x->link->known = true;
	if (x->known && x->link->surplus) {
		displace_stranger(x->link);
		link_expire_at(x->link, SBX_NEVER);
	}
	if (!x->link->surplus)
		return 0;
	return refuse(x, MHD_HTTP_SERVICE_UNAVAILABLE, "the limit of %lld connections is reached",
	    (long long)config.max_connections);
}

bool
link_is_surplus(const struct link *l)
{
	return l->surplus;
}

int
link_wait(struct exchange *x, int fd, short events, int64_t deadline)
{
	struct pollfd fds[] = { { fd, events, 0 }, { x->link->fd, POLLRDHUP, 0 } };

	while (poll(fds, 2, sbx_poll_timeout(deadline)) <= 0)
		if (sbx_now() >= deadline)
			return 0;
	return fds[0].revents != 0 ? 1 : sbx_refuse(&x->e, SBX_DISCONNECTED, "the client has left");
}

int
link_send(struct exchange *x, int fd, const char *data, size_t len)
{
	while (len > 0) {
		ssize_t n = send(fd, data, len, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (n == -1 && errno != EAGAIN)
			return sbx_wire_lost(&x->e, errno);

		int ready = n == -1 ? link_wait(x, fd, POLLOUT, sbx_now() + x->patience) : 1;
		if (ready != 1)
			return ready == 0 ? sbx_wire_lost(&x->e, ETIMEDOUT) : -1;
		data += n > 0 ? n : 0;
		len -= n > 0 ? (size_t)n : 0;
	}
	return 0;
}

void
links_watch(void)
{
	for (;;) {
		poll(NULL, 0, TICK_MS);
		pthread_mutex_lock(&lock);

		int64_t now = sbx_now();
		for (const struct link *l = LIST_FIRST(&links); l != NULL; l = LIST_NEXT(l, others))
			if (l->deadline <= now)
				shutdown(l->fd, SHUT_RDWR);
		pthread_mutex_unlock(&lock);
	}
}
