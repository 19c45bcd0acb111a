/* The agent's event loop: it takes connections and reads one request from each, never blocking. */
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include "agent.h"
#include "base/io.h"
#include "base/units.h"
#include "procfiles.h"
#include "wire/message.h"
#include "wire/unix.h"

/* At most SLOTS times SBX_MAX_REQUEST bytes are ever held. */
enum { SLOTS = 16, PATIENCE_MS = 10000 };
enum { CHANNEL, INIT, CHILDREN, CLIENTS };

struct client {
	int fd;
	int64_t deadline;
	struct sbx_buf line; /* the role, then the request */
};

static void
hear(struct client *c)
{
	struct sbx_error e;
	int whole = sbx_line_poll(c->fd, &c->line, SBX_MAX_REQUEST, NULL, &e);

	if (whole == 0 && sbx_now() < c->deadline)
		return;
	if (whole == 1)
		dispatch(c->fd, &c->line);
	else if (whole == -1)
		sbx_reply_error(c->fd, &e);
	sbx_closep(&c->fd);

	bool large = c->line.len > IDLE_HELPER_MAX_REQUEST;
	sbx_buf_free(&c->line);
	if (large)
		malloc_trim(0);
}

/* Fills fds and returns a free slot. While there is none, connections wait in the channel. */
static struct client *
watch(struct client *clients, struct pollfd *fds, int64_t *deadline)
{
	struct client *spare = NULL;

	*deadline = platform.tick != NULL ? platform.tick() : SBX_NEVER;
	for (size_t i = 0; i < SLOTS; i++) {
		fds[CLIENTS + i] = (struct pollfd){ .fd = clients[i].fd, .events = POLLIN };
		if (clients[i].fd == -1)
			spare = &clients[i];
		else
			*deadline = SBX_MIN(*deadline, clients[i].deadline);
	}
	fds[CHANNEL] = (struct pollfd){ .fd = agent.channel, .events = spare != NULL ? POLLIN : 0 };
	return spare;
}

static void
admit(struct client *c)
{
	char byte;

	if (sbx_recv_fds(agent.channel, &byte, 1, &c->fd, 1) != 1 || c->fd == -1)
		return;
	procfiles_refresh();
	sbx_set_nonblocking(c->fd);
	c->deadline = sbx_now() + PATIENCE_MS;
}

int
serve(struct sbx_error *e)
{
	struct pollfd fds[CLIENTS + SLOTS] = { [INIT] = { .fd = agent.init, .events = POLLIN } };
	struct client clients[SLOTS];
	struct signalfd_siginfo info;
	int64_t deadline;

	fds[CHILDREN] = (struct pollfd){ .fd = child_signals(), .events = POLLIN };
	if (fds[CHILDREN].fd == -1)
		return sbx_fail(e, errno, "signalfd");
	for (size_t i = 0; i < SLOTS; i++)
		clients[i] = (struct client){ .fd = -1 };

	for (;;) {
		struct client *spare = watch(clients, fds, &deadline);

		if (poll(fds, SBX_COUNT(fds), sbx_poll_timeout(deadline)) == -1)
			continue;
		if ((fds[CHANNEL].revents & POLLHUP) || fds[INIT].revents != 0)
			return 0;
		if (fds[CHILDREN].revents != 0 && read(fds[CHILDREN].fd, &info, sizeof(info)) > 0)
			reap_helpers();
		if ((fds[CHANNEL].revents & POLLIN) && spare != NULL)
			admit(spare);
		for (size_t i = 0; i < SLOTS; i++)
			if (clients[i].fd != -1)
				hear(&clients[i]);
	}
}

int
child_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
}
