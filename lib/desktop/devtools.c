#include "desktop/devtools.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "client/decoder.h"
#include "desktop/reader.h"

enum { STEP = 256 << 10, MAX_ID = 63 };

#define PLAIN_CHARACTERS "0123456789ABCDEFabcdef-"

void
sbx_devtools_open(struct sbx_devtools *d, int fd)
{
	sbx_devtools_close(d);
	sbx_set_nonblocking(d->fd = fd);
}

static void
stop_reader(struct sbx_devtools *d)
{
	if (d->reader > 0) {
		kill(d->reader, SIGKILL);
		sbx_wait(d->reader);
	}
	d->reader = 0;
	sbx_closep(&d->channel);
	sbx_buf_free(&d->reports);
	sbx_buf_free(&d->unsent);
	d->taken = 0;
}

void
sbx_devtools_close(struct sbx_devtools *d)
{
	stop_reader(d);
	sbx_closep(&d->fd);
	sbx_json_putp(&d->answer);
	d->attached = d->interrupted = false;
}

bool
sbx_devtools_is_id(const char *text)
{
	return text != NULL && text[0] != '\0' && strlen(text) <= MAX_ID &&
	    text[strspn(text, PLAIN_CHARACTERS)] == '\0';
}

static int
late(struct sbx_error *e)
{
	return sbx_refuse(e, SBX_TIMEOUT, "the browser did not answer in time");
}

static int
lost(struct sbx_error *e)
{
	return sbx_refuse(e, SBX_DISCONNECTED, SBX_DEVTOOLS_LOST);
}

static int
reader_failed(struct sbx_error *e)
{
	return sbx_refuse(e, SBX_CORRUPT, "the reader of the browser's answers has failed");
}

/* Passes on what is unsent, and waits until that time for more of the reports. */
static int
exchange(struct sbx_devtools *d, int64_t until, struct sbx_error *e)
{
	if (sbx_now() >= d->deadline)
		return late(e);
	if (d->channel == -1 && (d->channel = sbx_devtools_reader_start(d->fd, &d->reader, e)) == -1)
		return -1;

	ssize_t n = d->unsent.len > 0 ?
	    send(d->channel, d->unsent.data, d->unsent.len, MSG_DONTWAIT | MSG_NOSIGNAL) :
	    0;
	if (n > 0)
		sbx_buf_drop(&d->unsent, (size_t)n);
	if (d->taken > 0)
		sbx_buf_drop(&d->reports, d->taken);
	d->taken = 0;
	sbx_wait_fd(d->channel, d->unsent.len > 0 ? POLLIN | POLLOUT : POLLIN, SBX_MIN(until, d->deadline));
	n = recv(d->channel, sbx_buf_room(&d->reports, STEP), STEP, MSG_DONTWAIT);
	if (n <= 0)
		return n == -1 && (errno == EAGAIN || errno == EINTR) ? 0 : reader_failed(e);
	sbx_buf_resize(&d->reports, d->reports.len + (size_t)n);
	return 0;
}

/* Whether the next report has come whole. One that is too long counts as an end with no reason. */
static bool
peek(const struct sbx_devtools *d, struct sbx_heard *head)
{
	size_t left = d->reports.len - d->taken;

	if (left < sizeof(*head))
		return false;
	memcpy(head, d->reports.data + d->taken, sizeof(*head));
	if (head->len > SBX_VALUES_MAX_BYTES)
		*head = (struct sbx_heard){ .kind = SBX_HEARD_END };
	return head->len <= left - sizeof(*head);
}

/* Moves past that report, and stores its value unless value is NULL. The end stays, and always fails. */
static int
take(struct sbx_devtools *d, const struct sbx_heard *head, json_object **value, struct sbx_error *e)
{
	const struct sbx_buf body = { .data = d->reports.data + d->taken + sizeof(*head), .len = head->len };
	bool end = head->kind == SBX_HEARD_END;

	if (!end)
		d->taken += sizeof(*head) + head->len;
	if (!end && value == NULL)
		return 0;

	SBX_AUTOPUT json_object *wrapped = sbx_values_decode(&body, e);
	if (wrapped == NULL)
		return -1;
	if (end)
		return reader_failed(e);
	*value = json_object_get(sbx_json_get(wrapped, "value"));
	return 0;
}

static int
await_http(struct sbx_devtools *d, struct sbx_heard *head, struct sbx_error *e)
{
	while (!peek(d, head))
		if (exchange(d, SBX_NEVER, e) == -1)
			return -1;
	if (head->kind == SBX_HEARD_END)
		return take(d, head, NULL, e);
	return head->kind == SBX_HEARD_HTTP ? 0 : reader_failed(e);
}

void
sbx_devtools_leave(struct sbx_devtools *d)
{
	char dropped[4096];

	stop_reader(d);
	shutdown(d->fd, SHUT_WR);
	while (sbx_now() < d->deadline && sbx_wait_fd(d->fd, POLLIN, d->deadline) == 0 &&
	    read(d->fd, dropped, sizeof(dropped)) > 0)
		continue;
}

static int
send_head(struct sbx_devtools *d, const struct sbx_buf *head, struct sbx_error *e)
{
	return send(d->fd, head->data, head->len, MSG_NOSIGNAL) == (ssize_t)head->len ? 0 : lost(e);
}

int
sbx_devtools_ask(struct sbx_devtools *d, const char *verb, const char *target, json_object **answer,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf request = { 0 };
	SBX_AUTOPUT json_object *unwanted = NULL;
	struct sbx_heard head;

	sbx_buf_printf(&request, "PUT /json/%s%s HTTP/1.1\r\nHost: " SBX_DEVTOOLS_HOST "\r\n\r\n", verb,
	    target);
	if (send_head(d, &request, e) == -1 || await_http(d, &head, e) == -1)
		return -1;
	/* Any other status comes with a failure. */
	return take(d, &head, head.number == 200 ? answer : &unwanted, e);
}

/* Writes the request for a session with a tab, or with NULL the whole browser. */
static int
session_request(struct sbx_devtools *d, const char *tab, const char *key, struct sbx_buf *request,
    struct sbx_error *e)
{
	SBX_AUTOPUT json_object *version = NULL;
	const char *kind = tab != NULL ? "page" : "browser";

	if (tab == NULL && sbx_devtools_ask(d, "version", "", &version, e) == -1)
		return -1;

	const char *url = sbx_json_str(version, "webSocketDebuggerUrl");
	if (url != NULL)
		tab = sbx_after(url, "ws://" SBX_DEVTOOLS_HOST "/devtools/browser/");
	if (!sbx_devtools_is_id(tab))
		return sbx_refuse(e, SBX_CORRUPT, "the browser names no endpoint");
	sbx_buf_printf(request,
	    "GET /devtools/%s/%s HTTP/1.1\r\nHost: " SBX_DEVTOOLS_HOST
	    "\r\nConnection: Upgrade\r\n"
	    "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n\r\n",
	    kind, tab, key);
	return 0;
}

int
sbx_devtools_hand_over(struct sbx_devtools *d, const char *key, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf request = { 0 };

	if (session_request(d, NULL, key, &request, e) == -1)
		return -1;
	stop_reader(d);
	return send_head(d, &request, e) == 0 ? sbx_take_fd(&d->fd) : -1;
}

static void
interrupt(struct sbx_devtools *d, const struct sbx_error *why)
{
	if (!d->interrupted)
		d->interruption = *why;
	d->interrupted = true;
}

static void
take_message(struct sbx_devtools *d, const struct sbx_heard *head)
{
	bool awaited = head->kind == SBX_HEARD_ANSWER && d->awaited != 0 && head->number == d->awaited;
	SBX_AUTOPUT json_object *message = NULL;
	struct sbx_error e;

	if (take(d, head, awaited || head->kind == SBX_HEARD_EVENT ? &message : NULL, &e) == -1) {
		if (awaited)
			interrupt(d, &e);
	} else if (awaited) {
		d->answer = json_object_get(message);
		d->awaited = 0;
	} else if (d->listen != NULL && sbx_json_str(message, "method") != NULL &&
	    d->listen(d->arg, sbx_json_str(message, "method"), sbx_json_get(message, "params"), &e) == -1) {
		interrupt(d, &e);
	}
}

int
sbx_devtools_attach(struct sbx_devtools *d, const char *tab, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf key = { 0 }, request = { 0 };
	struct sbx_heard head;
	char nonce[16];

	arc4random_buf(nonce, sizeof(nonce));
	sbx_base64_encode(&key, nonce, sizeof(nonce));
	if (session_request(d, tab, key.data, &request, e) == -1 || send_head(d, &request, e) == -1 ||
	    await_http(d, &head, e) == -1 || take(d, &head, NULL, e) == -1)
		return -1;
	d->attached = head.number == 101;
	return d->attached ? 0 : lost(e);
}

void
sbx_devtools_send(struct sbx_devtools *d, const char *method, json_object *params)
{
	SBX_AUTOPUT json_object *message = SBX_OBJECT(SBX_INT("id", ++d->last_id), SBX_STR("method", method),
	    { "params", params });

	sbx_buf_puts(&d->unsent, sbx_json_text(message, NULL));
	sbx_buf_puts(&d->unsent, "\n");
}

int
sbx_devtools_attend(struct sbx_devtools *d, int64_t until, struct sbx_error *e)
{
	struct sbx_heard head;

	d->declined = false;
	if (sbx_now() >= d->deadline)
		return late(e);
	if (!peek(d, &head) && exchange(d, until, e) == -1)
		return -1;
	/* The caller gets to act on what came before the end. */
	if (peek(d, &head) && head.kind == SBX_HEARD_END)
		return take(d, &head, NULL, e);
	while (peek(d, &head) && head.kind != SBX_HEARD_END)
		take_message(d, &head);
	if (!d->interrupted)
		return 0;
	d->interrupted = false;
	*e = d->interruption;
	return -1;
}

json_object *
sbx_devtools_call(struct sbx_devtools *d, const char *method, json_object *params, struct sbx_error *e)
{
	sbx_json_putp(&d->answer);
	sbx_devtools_send(d, method, params);
	for (d->awaited = d->last_id; d->awaited != 0;) {
		if (sbx_devtools_attend(d, SBX_NEVER, e) == -1) {
			d->awaited = 0;
			return NULL;
		}
	}

	SBX_AUTOPUT json_object *answer = d->answer;
	const char *why = sbx_json_str(sbx_json_get(answer, "error"), "message");
	d->answer = NULL;
	if (sbx_json_get(answer, "result") != NULL)
		return json_object_get(sbx_json_get(answer, "result"));
	d->declined = true;
	sbx_error_set(e, SBX_INVALID, "the browser says: %.200s", why != NULL ? why : "");
	return NULL;
}

int
sbx_devtools_do(struct sbx_devtools *d, const char *method, json_object *params, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *result = sbx_devtools_call(d, method, params, e);

	return result != NULL ? 0 : -1;
}
