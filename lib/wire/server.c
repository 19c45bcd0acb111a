#include "wire/server.h"

#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/units.h"
#include "wire/message.h"
#include "wire/unix.h"

enum { PATIENCE_MS = 10000, REST_MS = 100 };

static void
enter_stage(struct sbx_client *c, enum sbx_client_stage stage, int64_t deadline)
{
	sbx_closep(&c->passed);
	sbx_buf_free(&c->line);
	sbx_json_putp(&c->request);
	c->written = 0;
	c->stage = stage;
	c->deadline = deadline;
}

void
sbx_client_close(struct sbx_client *c)
{
	enter_stage(c, SBX_CLIENT_CLOSED, SBX_NEVER);
	sbx_closep(&c->fd);
}

static void
lose(struct sbx_client *c)
{
	if (c->stays)
		enter_stage(c, SBX_CLIENT_WAITING, SBX_NEVER);
	else
		sbx_client_close(c);
}

static void
write_more(struct sbx_client *c)
{
	ssize_t n = sbx_send_fds(c->fd, c->line.data + c->written, c->line.len - c->written, &c->passed,
	    c->passed != -1);

	if (n > 0) {
		sbx_closep(&c->passed);
		c->written += (size_t)n;
	}
	if (c->written == c->line.len && c->stays)
		enter_stage(c, SBX_CLIENT_READING, SBX_NEVER);
	else if (c->written == c->line.len || (n == -1 && errno != EAGAIN) || sbx_now() >= c->deadline)
		lose(c);
}

void
sbx_client_reply(struct sbx_client *c, json_object *reply, int passed)
{
	enter_stage(c, SBX_CLIENT_WRITING, c->stays ? SBX_NEVER : sbx_now() + SBX_REPLY_MS);
	c->passed = passed;
	sbx_buf_puts(&c->line, sbx_json_text(reply, NULL));
	sbx_buf_puts(&c->line, "\n");
	write_more(c);
}

void
sbx_client_fail(struct sbx_client *c, const struct sbx_error *failure)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();

	sbx_json_set_error(reply, failure);
	sbx_client_reply(c, reply, -1);
}

static void
read_more(struct sbx_client *c)
{
	struct sbx_error e;
	int whole = sbx_line_poll(c->fd, &c->line, c->source->max_line,
	    c->source->takes_fds ? &c->passed : NULL, &e);

	if (whole == 1) {
		c->stage = SBX_CLIENT_WAITING;
		c->deadline = SBX_NEVER;
	} else if (whole == -1 || sbx_now() >= c->deadline) {
		if (whole == -1 && !c->stays)
			sbx_reply_error(c->fd, &e);
		lose(c);
	}
}

static struct sbx_client *
add(struct sbx_server *s, const struct sbx_server_socket *source, int fd)
{
	struct sbx_client **end = &s->clients;

	while (*end != NULL)
		end = &(*end)->next;
	*end = sbx_must(malloc(sizeof(**end)));
	**end = (struct sbx_client){
		.fd = fd, .passed = -1, .source = source, .deadline = sbx_now() + PATIENCE_MS
	};
	return *end;
}

struct sbx_client *
sbx_server_add(struct sbx_server *s, int fd)
{
	sbx_set_nonblocking(fd);
	return add(s, &s->sockets[0], fd);
}

static void
admit(struct sbx_server *s, const struct sbx_server_socket *source)
{
	char byte;
	int fd = -1;

	if (!source->is_channel)
		fd = accept4(source->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	else if (sbx_recv_fds(source->fd, &byte, 1, &fd, 1) == 1 && fd != -1)
		sbx_set_nonblocking(fd);
	/* With no descriptor free, the listener stays readable. */
	if (fd == -1)
		s->rest_until = sbx_now() + REST_MS;
	else
		read_more(add(s, source, fd));
}

static bool
has_room(const struct sbx_server *s, const struct sbx_server_socket *source)
{
	size_t clients = 0, reading = 0;

	for (const struct sbx_client *c = s->clients; c != NULL; c = c->next) {
		clients += c->source == source;
		reading += c->source == source && c->stage == SBX_CLIENT_READING;
	}
	return clients < source->max_clients && reading < source->max_reading;
}

/* Returns how many are left. */
static size_t
free_closed(struct sbx_server *s)
{
	size_t left = 0;

	for (struct sbx_client **at = &s->clients, *c; (c = *at) != NULL;) {
		if (c->stage == SBX_CLIENT_CLOSED) {
			*at = c->next;
			free(c);
		} else {
			at = &c->next;
			left++;
		}
	}
	return left;
}

void
sbx_server_poll(struct sbx_server *s, struct pollfd *own, size_t count, int64_t deadline)
{
	static const short events[SBX_CLIENT_CLOSED] = {
		[SBX_CLIENT_READING] = POLLIN, [SBX_CLIENT_WRITING] = POLLOUT
	};
	size_t total = count + SBX_COUNT(s->sockets) + free_closed(s);
	SBX_AUTOFREE struct pollfd *fds = sbx_must(calloc(total, sizeof(*fds)));
	struct pollfd *sockets = fds + count, *clients = sockets + SBX_COUNT(s->sockets), *p = clients;
	bool resting = sbx_now() < s->rest_until;

	for (size_t i = 0; i < count; i++)
		fds[i] = (struct pollfd){ .fd = own[i].fd, .events = own[i].events };
	for (size_t i = 0; i < SBX_COUNT(s->sockets); i++)
		sockets[i] = (struct pollfd){ .fd = s->sockets[i].fd,
			.events = !resting && has_room(s, &s->sockets[i]) ? POLLIN : 0 };
	for (struct sbx_client *c = s->clients; c != NULL; c = c->next) {
		*p++ = (struct pollfd){ .fd = c->stage != SBX_CLIENT_TAKEN ? c->fd : -1,
			.events = events[c->stage] };
		deadline = SBX_MIN(deadline, c->deadline);
	}
	if (resting)
		deadline = SBX_MIN(deadline, s->rest_until);
	/* It fails at once, and again, if the limit on descriptors has been lowered below their number. */
	if (poll(fds, total, sbx_poll_timeout(deadline)) == -1 && errno != EINTR)
		poll(NULL, 0, REST_MS);
	memcpy(own, fds, count * sizeof(*own));

	int64_t now = sbx_now();
	p = clients;
	for (struct sbx_client *c = s->clients; c != NULL; c = c->next) {
		if (p++->revents == 0 && now < c->deadline)
			continue;
		if (c->stage == SBX_CLIENT_READING)
			read_more(c);
		else if (c->stage == SBX_CLIENT_WRITING)
			write_more(c);
		else
			lose(c);
	}
	for (size_t i = 0; i < SBX_COUNT(s->sockets); i++) {
		if (sockets[i].revents & POLLHUP)
			s->sockets[i].hung_up = true;
		else if (sockets[i].revents & POLLIN)
			admit(s, &s->sockets[i]);
	}
}
