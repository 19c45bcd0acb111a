#include "wire/message.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/units.h"
#include "wire/unix.h"

int
sbx_wire_lost(struct sbx_error *e, int errnum)
{
	if (errnum == ETIMEDOUT)
		return sbx_refuse(e, SBX_TIMEOUT, "the sandbox did not answer in time");
	if (errnum == 0 || errnum == EPIPE || errnum == ECONNRESET)
		return sbx_refuse(e, SBX_DISCONNECTED, "the connection to the sandbox was lost");
	return sbx_fail(e, errnum, "talk to the sandbox");
}

int
sbx_line_poll(int fd, struct sbx_buf *line, size_t max, int *passed, struct sbx_error *e)
{
	for (;;) {
		size_t step = line->len + 1024;
		char *end = sbx_buf_room(line, step);
		ssize_t n = recv(fd, end, step, MSG_PEEK | MSG_DONTWAIT);

		if (n == -1 && (errno == EAGAIN || errno == EINTR))
			return 0;
		if (n <= 0)
			return sbx_wire_lost(e, n == 0 ? 0 : errno);

		const char *newline = memchr(end, '\n', (size_t)n);
		size_t wanted = newline != NULL ? (size_t)(newline + 1 - end) : (size_t)n;
		n = sbx_recv_fds(fd, end, wanted, passed, passed != NULL && *passed == -1);
		if (n <= 0)
			return sbx_wire_lost(e, n == 0 ? 0 : errno);
		sbx_buf_resize(line, line->len + (size_t)n);
		if (line->len > max)
			return sbx_refuse(e, SBX_LIMIT, "a message is longer than %zu bytes", max);
		if (line->data[line->len - 1] == '\n')
			return 1;
	}
}

json_object *
sbx_request_new(const char *op)
{
	json_object *request = sbx_json_object();

	sbx_json_set_int(request, "v", SBX_PROTOCOL);
	sbx_json_set_str(request, "op", op);
	return request;
}

json_object *
sbx_request_parse(const char *text, size_t len, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_json_parse(text, len, e);

	if (request == NULL)
		return NULL;
	if (sbx_json_int(request, "v", 0) != SBX_PROTOCOL)
		sbx_error_set(e, SBX_UNSUPPORTED, "this sandbox speaks protocol version %d only",
		    SBX_PROTOCOL);
	else if (sbx_json_str(request, "op") == NULL)
		sbx_error_set(e, SBX_INVALID, "the request has no \"op\"");
	else
		return json_object_get(request);
	return NULL;
}

static int
make_line(json_object *message, struct sbx_buf *line, struct sbx_error *e)
{
	sbx_buf_puts(line, sbx_json_text(message, NULL));
	sbx_buf_puts(line, "\n");
	return line->len < SBX_MAX_REQUEST ? 0 : sbx_refuse(e, SBX_LIMIT, "the request is larger than 8 MiB");
}

int
sbx_message_send(int fd, json_object *message, int passed, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	if (make_line(message, &line, e) == -1)
		return -1;
	for (size_t done = 0; done < line.len;) {
		ssize_t n = sbx_send_fds(fd, line.data + done, line.len - done, &passed,
		    passed != -1 && done == 0);

		if (n == -1)
			return sbx_wire_lost(e, errno);
		done += (size_t)n;
	}
	return 0;
}

int
sbx_request_send(int fd, json_object *request, int64_t deadline, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	if (make_line(request, &line, e) == -1)
		return -1;
	for (size_t done = 0; done < line.len;) {
		ssize_t n = send(fd, line.data + done, line.len - done, MSG_NOSIGNAL | MSG_DONTWAIT);

		/* A peer that refuses early closes first; its reason is still there to be read. */
		if (n >= 0)
			done += (size_t)n;
		else if (errno != EAGAIN || sbx_wait_fd(fd, POLLOUT, deadline) == -1)
			return errno == EPIPE || errno == ECONNRESET ? 0 : sbx_wire_lost(e, errno);
	}
	return 0;
}

int
sbx_line_read(int fd, struct sbx_buf *line, size_t max, int64_t deadline, int *passed, struct sbx_error *e)
{
	for (;;) {
		if (sbx_wait_fd(fd, POLLIN, deadline) == -1)
			return sbx_wire_lost(e, errno);

		int whole = sbx_line_poll(fd, line, max, passed, e);
		if (whole != 0)
			return whole == 1 ? 0 : -1;
	}
}

__typeof__(sbx_agent_parser) sbx_agent_parser = sbx_json_parse;

static json_object *
read_with(__typeof__(sbx_agent_parser) parse, int fd, int64_t deadline, int *passed, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	if (sbx_line_read(fd, &line, SBX_MAX_REPLY, deadline, passed, e) == -1)
		return NULL;

	json_object *message = parse(line.data, line.len, e);
	if (message == NULL)
		sbx_error_set(e, SBX_CORRUPT, "bad reply from the sandbox: %s", e->msg);
	return message;
}

json_object *
sbx_message_read(int fd, int64_t deadline, int *passed, struct sbx_error *e)
{
	return read_with(sbx_json_parse, fd, deadline, passed, e);
}

json_object *
sbx_reply_read(int fd, int64_t deadline, int *passed, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = sbx_message_read(fd, deadline, passed, e);

	return reply != NULL && sbx_json_error(reply, e) == 0 ? json_object_get(reply) : NULL;
}

json_object *
sbx_agent_reply_read(int fd, int64_t deadline, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = read_with(sbx_agent_parser, fd, deadline, NULL, e);

	return reply != NULL && sbx_json_error(reply, e) == 0 ? json_object_get(reply) : NULL;
}

json_object *
sbx_call(int fd, json_object *request, int64_t queue_ms, struct sbx_error *e)
{
	int64_t deadline = sbx_now() + SBX_REPLY_MS + queue_ms;

	if (sbx_request_send(fd, request, deadline, e) == -1)
		return NULL;
	return sbx_agent_reply_read(fd, deadline, e);
}

void
sbx_reply(int fd, json_object *fields)
{
	SBX_AUTOPUT json_object *reply = fields != NULL ? json_object_get(fields) : sbx_json_object();
	struct sbx_error ignored;

	sbx_message_send(fd, reply, -1, &ignored);
}

void
sbx_reply_error(int fd, const struct sbx_error *failure)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();

	sbx_json_set_error(reply, failure);
	sbx_reply(fd, reply);
}
