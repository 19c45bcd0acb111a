/* The keeper's event loop. Only its owner can make it wait, by having it save the sandbox. */
#include <poll.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/units.h"
#include "sbx-boot/keeper/internal.h"
#include "wire/message.h"

/* Other users get slots of their own, so that they cannot lock the owner out. */
enum { SLOTS = 32, PATIENCE_MS = 10000 };
/* The owner's requests can carry labels. */
enum { MAX_LINE = 4096, MAX_OWNERS_LINE = 2 << 20 };
enum { GUEST, OWNER, TIMER, SIGNALS, LAUNCHER, PROXY, LISTENERS, CLIENTS = LISTENERS + 2 };

struct client {
	int fd, passed;
	bool local; /* it came by the socket that only the owner can reach */
	int64_t deadline;
	struct sbx_buf line;
};

static void
drop(struct client *c)
{
	sbx_closep(&c->fd);
	sbx_closep(&c->passed);
	sbx_buf_free(&c->line);
}

static void
hear(struct sbx_keeper *k, struct client *c)
{
	struct sbx_error e;
	int whole = sbx_line_poll(c->fd, &c->line, c->local ? MAX_OWNERS_LINE : MAX_LINE,
	    c->local ? &c->passed : NULL, &e);

	if (whole == 0 && sbx_now() < c->deadline)
		return;

	struct sbx_visit v = { sbx_take_fd(&c->fd), sbx_take_fd(&c->passed), NULL };
	if (whole == 1)
		sbx_keeper_answer(k, &v, &c->line);
	else if (whole == -1)
		sbx_reply_error(v.client, &e);
	sbx_closep(&v.client);
	sbx_closep(&v.passed);
	drop(c);
}

static struct client *
free_slot(struct client *slots)
{
	for (size_t i = 0; i < SLOTS; i++)
		if (slots[i].fd == -1)
			return &slots[i];
	return NULL;
}

static void
admit(struct sbx_keeper *k, int listener, struct client *slots)
{
	struct client *c = free_slot(slots);

	if (c == NULL || (c->fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) == -1)
		return;
	c->local = listener == k->listener;
	c->deadline = sbx_now() + PATIENCE_MS;
	hear(k, c);
}

/* Fills fds, and returns the earliest deadline. While slots are full, callers wait in the backlog. */
static int64_t
watch(const struct sbx_keeper *k, struct client *clients, struct pollfd *fds)
{
	int64_t deadline = SBX_NEVER;

	fds[GUEST].fd = k->machine.ended;
	fds[OWNER].fd = k->owner;
	fds[TIMER].fd = k->timer;
	fds[SIGNALS].fd = k->signals;
	fds[LAUNCHER].fd = k->launcher;
	fds[PROXY].fd = k->proxy.dials;
	fds[LISTENERS].fd = free_slot(clients) != NULL ? k->listener : -1;
	fds[LISTENERS + 1].fd = free_slot(clients + SLOTS) != NULL ? k->shared_listener : -1;
	for (size_t i = 0; i < 2 * (size_t)SLOTS; i++)
		if ((fds[CLIENTS + i].fd = clients[i].fd) != -1)
			deadline = SBX_MIN(deadline, clients[i].deadline);
	return deadline;
}

/* Returns whether the launcher handed the record on. If it has a request instead, it becomes a client. */
static bool
kept(struct sbx_keeper *k, struct client *spare)
{
	char byte;

	if (recv(k->launcher, &byte, 1, MSG_PEEK) != 1)
		return false;
	if (byte != '\n' && spare != NULL) {
		spare->fd = sbx_take_fd(&k->launcher);
		spare->local = true;
		spare->deadline = sbx_now() + PATIENCE_MS;
	}
	sbx_closep(&k->launcher);
	return true;
}

static bool
stays(const struct sbx_keeper *k)
{
	return k->stopper == -1 && !k->leaving;
}

void
sbx_keeper_serve(struct sbx_keeper *k)
{
	struct client clients[2 * SLOTS];
	struct pollfd fds[CLIENTS + SBX_COUNT(clients)];

	for (size_t i = 0; i < SBX_COUNT(clients); i++)
		clients[i] = (struct client){ .fd = -1, .passed = -1 };
	for (size_t i = 0; i < SBX_COUNT(fds); i++)
		fds[i] = (struct pollfd){ .events = POLLIN };

	/* Whoever woke a dormant sandbox's keeper may never come. */
	for (int64_t unasked = sbx_now() + PATIENCE_MS; stays(k) && !(k->dormant && sbx_now() >= unasked);) {
		int64_t deadline = watch(k, clients, fds);

		if (poll(fds, SBX_COUNT(fds),
			sbx_poll_timeout(k->dormant ? SBX_MIN(deadline, unasked) : deadline)) == -1)
			continue;
		if (fds[GUEST].revents | fds[OWNER].revents | fds[SIGNALS].revents)
			break;
		if (fds[TIMER].revents != 0 && !sbx_keeper_auto_pause(k))
			break;
		if (fds[LAUNCHER].revents != 0 && !kept(k, free_slot(clients)))
			break;
		if (fds[PROXY].revents != 0)
			sbx_keeper_attend_proxy(k);
		for (size_t i = 0; i < SBX_COUNT(clients) && stays(k); i++)
			if (clients[i].fd != -1)
				hear(k, &clients[i]);
		for (size_t i = 0; i < 2 && stays(k); i++)
			if (fds[LISTENERS + i].revents != 0)
				admit(k, fds[LISTENERS + i].fd, clients + i * SLOTS);
	}
	for (size_t i = 0; i < SBX_COUNT(clients); i++)
		drop(&clients[i]);
}
