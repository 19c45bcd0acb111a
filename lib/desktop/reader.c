#include "desktop/reader.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "client/decoder.h"
#include "desktop/devtools.h"
#include "jail/confine.h"
#include "net/http.h"
#include "json/check.h"

enum { STEP = 64 << 10 };

/* Takes over value. Without one it reports the failure. */
static void
report(struct sbx_devtools_reader *r, struct sbx_heard head, json_object *value, const struct sbx_error *why)
{
	size_t start = r->reports.len;

	sbx_buf_add(&r->reports, &head, sizeof(head));
	if (value != NULL)
		sbx_values_encode(value, &r->reports);
	else
		sbx_values_encode_failure(why, &r->reports);
	json_object_put(value);
	head.len = r->reports.len - start - sizeof(head);
	memcpy(r->reports.data + start, &head, sizeof(head));
}

static void
report_json(struct sbx_devtools_reader *r, struct sbx_heard head, struct sbx_buf *text, size_t len)
{
	struct sbx_json_source src = { .data = text->data, .len = len };
	json_object *value;
	struct sbx_error e;

	sbx_json_mend(text->data, len);
	if (sbx_json_read(&src, &value, &e) == 0) {
		report(r, head, SBX_OBJECT({ "value", value }), NULL);
		return;
	}
	sbx_error_set(&e, e.code == SBX_LIMIT ? SBX_LIMIT : SBX_CORRUPT,
	    "the browser's answer cannot be put in a record: %s", e.msg);
	report(r, head, NULL, &e);
}

/* An answer starts with its id, so even one that cannot be parsed reaches its caller. */
static void
take_message(void *reader, struct sbx_buf *text)
{
	struct sbx_heard head = { .kind = SBX_HEARD_EVENT };

	if (text->len == 0)
		return;

	const char *id = sbx_after(text->data, "{\"id\":");
	if (id != NULL)
		head = (struct sbx_heard){ .kind = SBX_HEARD_ANSWER, .number = strtoll(id, NULL, 10) };
	report_json(reader, head, text, text->len);
}

static int
lost(struct sbx_error *e)
{
	return sbx_refuse(e, SBX_DISCONNECTED, SBX_DEVTOOLS_LOST);
}

static int
read_frames(struct sbx_devtools_reader *r, struct sbx_error *e)
{
	if (sbx_websocket_read(&r->socket, e) == 0)
		return sbx_websocket_write(&r->socket, e) == 0 ? 0 : lost(e);
	if (e->code == SBX_LIMIT)
		return sbx_refuse(e, SBX_LIMIT, "the browser's answer is over 64 MiB");
	return e->code == SBX_DISCONNECTED ? lost(e) : -1;
}

/* Returns 1, or 0 if more must come, or -1. */
static int
take_head(struct sbx_devtools_reader *r, struct sbx_error *e)
{
	struct sbx_buf *in = &r->socket.in;
	size_t len = sbx_http_head_length(in->data, in->len, &r->searched);
	struct sbx_http_head head;

	if (len == 0 && in->len <= SBX_HTTP_MAX_HEAD)
		return 0;
	if (len == 0 || (r->status = sbx_http_parse_answer(in->data, len, &head)) == -1)
		return sbx_refuse(e, SBX_CORRUPT, "what listens on port %d of the sandbox is not Chromium",
		    SBX_DEVTOOLS_PORT);
	if (r->status != 101 && (head.length < 0 || head.length > (int64_t)SBX_JSON_MAX_BYTES))
		return sbx_refuse(e, SBX_LIMIT, "the browser's answer has no length, or is over 64 MiB");
	r->length = r->status != 101 ? (size_t)head.length : 0;
	r->searched = 0;
	sbx_buf_drop(in, len);
	return 1;
}

static void
take_body(struct sbx_devtools_reader *r)
{
	struct sbx_heard head = { .kind = SBX_HEARD_HTTP, .number = r->status };
	struct sbx_websocket *w = &r->socket;
	struct sbx_error e;

	if (r->status == 200) {
		report_json(r, head, &w->in, r->length);
	} else {
		sbx_error_set(&e, r->status == 404 ? SBX_NOT_FOUND : SBX_INTERNAL, "the browser says: %.*s",
		    (int)SBX_MIN(r->length, 200), w->in.data);
		report(r, head, NULL, &e);
	}
	sbx_buf_drop(&w->in, r->length);
	if (r->status == 101) {
		w->max_message = SBX_JSON_MAX_BYTES;
		w->take = take_message;
		w->arg = r;
		sbx_websocket_start(w, false);
	}
	r->status = 0;
}

static int
read_http(struct sbx_devtools_reader *r, struct sbx_error *e)
{
	struct sbx_buf *in = &r->socket.in;
	ssize_t n = read(r->socket.fd, sbx_buf_room(in, STEP), STEP);

	if (n <= 0)
		return n == -1 && (errno == EAGAIN || errno == EINTR) ? 0 : lost(e);
	sbx_buf_resize(in, in->len + (size_t)n);
	while (r->socket.framing == NULL) {
		int taken = r->status == 0 ? take_head(r, e) : 1;

		if (taken != 1 || in->len < r->length)
			return taken == -1 ? -1 : 0;
		take_body(r);
	}
	return in->len > 0 ? read_frames(r, e) : 0;
}

bool
sbx_devtools_reader_step(struct sbx_devtools_reader *r)
{
	struct sbx_error e = { 0 };

	if ((r->socket.framing != NULL ? read_frames : read_http)(r, &e) == 0)
		return true;
	report(r, (struct sbx_heard){ .kind = SBX_HEARD_END }, NULL, &e);
	return false;
}

/* Queues each line that is now whole. Returns false once the tool has gone. */
static bool
take_lines(struct sbx_websocket *w, struct sbx_buf *lines)
{
	size_t searched = lines->len;
	ssize_t n = sbx_read_some(STDOUT_FILENO, sbx_buf_room(lines, STEP), STEP);

	if (n <= 0)
		return false;
	sbx_buf_resize(lines, lines->len + (size_t)n);
	for (const char *end; (end = memchr(lines->data + searched, '\n', lines->len - searched)) != NULL;
	     searched = 0) {
		sbx_websocket_send(w, true, lines->data, (size_t)(end - lines->data));
		sbx_buf_drop(lines, (size_t)(end - lines->data) + 1);
	}
	return true;
}

void
sbx_devtools_reader_main(void)
{
	struct sbx_devtools_reader r = { .socket = { .fd = STDIN_FILENO } };
	struct sbx_buf lines = { 0 };
	struct sbx_error e = { 0 };
	bool open = sbx_confine_self(getppid(), (int[]){ STDIN_FILENO, STDOUT_FILENO }, 2, &e) == 0;

	if (!open)
		report(&r, (struct sbx_heard){ .kind = SBX_HEARD_END }, NULL, &e);
	while (sbx_write_all(STDOUT_FILENO, r.reports.data, r.reports.len) == 0 && open) {
		bool session = r.socket.framing != NULL;
		struct pollfd fds[] = {
			{ .fd = STDIN_FILENO,
			    .events = session && sbx_websocket_has_queued(&r.socket) ? POLLIN | POLLOUT :
										       POLLIN },
			{ .fd = STDOUT_FILENO, .events = session ? POLLIN : 0 },
		};

		sbx_buf_free(&r.reports);
		poll(fds, SBX_COUNT(fds), -1);
		open = (fds[1].revents == 0 || take_lines(&r.socket, &lines)) && sbx_devtools_reader_step(&r);
	}
	_exit(0);
}

int
sbx_devtools_reader_start(int connection, pid_t *pid, struct sbx_error *e)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == -1)
		return sbx_fail(e, errno, "start the reader of the browser's answers");

	SBX_AUTOCLOSE int ours = ends[0];
	SBX_AUTOCLOSE int theirs = ends[1];
	*pid = sbx_spawn(&(struct sbx_spawn){ .tool = "sbx-browser",
			     .argv = (char *[]){ "sbx-devtools-reader", SBX_READER_OPTION, NULL },
			     .env = (char *[]){ NULL },
			     .stdio = { connection, theirs, SBX_DEV_NULL } },
	    e);
	return *pid != -1 ? sbx_take_fd(&ours) : -1;
}
