#include "desktop/devtools.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "net/http.h"
#include "json/check.h"

enum { STEP = 64 << 10, MAX_ID = 63 };

#define PLAIN_CHARACTERS "0123456789ABCDEFabcdef-"

void
sbx_devtools_open(struct sbx_devtools *d, int fd)
{
	sbx_devtools_close(d);
	sbx_set_nonblocking(d->socket.fd = fd);
}

void
sbx_devtools_close(struct sbx_devtools *d)
{
	sbx_closep(&d->socket.fd);
	sbx_websocket_free(&d->socket);
	sbx_json_putp(&d->answer);
	d->interrupted = false;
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
	return sbx_refuse(e, SBX_DISCONNECTED, "the tab, the browser or the sandbox has closed");
}

static int
fill(struct sbx_devtools *d, struct sbx_error *e)
{
	struct sbx_buf *in = &d->socket.in;

	if (sbx_now() >= d->deadline || sbx_wait_fd(d->socket.fd, POLLIN, d->deadline) == -1)
		return late(e);

	ssize_t n = read(d->socket.fd, sbx_buf_room(in, STEP), STEP);
	sbx_buf_resize(in, in->len + (n > 0 ? (size_t)n : 0));
	return n > 0 || (n == -1 && errno == EAGAIN) ? 0 : lost(e);
}

void
sbx_devtools_leave(struct sbx_devtools *d)
{
	struct sbx_error over;

	shutdown(d->socket.fd, SHUT_WR);
	while (fill(d, &over) == 0)
		d->socket.in.len = 0;
}

static int
send_head(struct sbx_devtools *d, const struct sbx_buf *head, struct sbx_error *e)
{
	return send(d->socket.fd, head->data, head->len, MSG_NOSIGNAL) == (ssize_t)head->len ? 0 : lost(e);
}

/* Returns the status, and leaves what follows the head in the socket's buffer. */
static int
read_head(struct sbx_devtools *d, int64_t *length, struct sbx_error *e)
{
	struct sbx_buf *in = &d->socket.in;
	struct sbx_http_head head;
	size_t len, searched = 0;

	while ((len = sbx_http_head_length(in->data, in->len, &searched)) == 0 &&
	    in->len <= SBX_HTTP_MAX_HEAD)
		if (fill(d, e) == -1)
			return -1;

	int status = len != 0 ? sbx_http_parse_answer(in->data, len, &head) : -1;
	if (status == -1)
		return sbx_refuse(e, SBX_CORRUPT, "what listens on port %d of the sandbox is not Chromium",
		    SBX_DEVTOOLS_PORT);
	*length = head.length;
	sbx_buf_drop(in, len);
	return status;
}

static int
parse(struct sbx_buf *text, size_t len, json_object **value, struct sbx_error *e)
{
	struct sbx_json_source src = { .data = text->data, .len = len };

	sbx_json_mend(text->data, len);
	if (sbx_json_read(&src, value, e) == 0)
		return 0;
	return sbx_refuse(e, e->code == SBX_LIMIT ? SBX_LIMIT : SBX_CORRUPT,
	    "the browser's answer cannot be put in a record: %s", e->msg);
}

int
sbx_devtools_ask(struct sbx_devtools *d, const char *verb, const char *target, json_object **answer,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf head = { 0 };
	struct sbx_buf *in = &d->socket.in;
	int64_t length = 0;

	sbx_buf_printf(&head, "PUT /json/%s%s HTTP/1.1\r\nHost: " SBX_DEVTOOLS_HOST "\r\n\r\n", verb, target);

	int status = send_head(d, &head, e) == 0 ? read_head(d, &length, e) : -1;
	if (status == -1)
		return -1;
	if (length < 0 || length > (int64_t)SBX_JSON_MAX_BYTES)
		return sbx_refuse(e, SBX_LIMIT, "the browser's answer has no length, or is over 64 MiB");
	while (in->len < (size_t)length)
		if (fill(d, e) == -1)
			return -1;

	int result = 0;
	if (status != 200)
		result = sbx_refuse(e, status == 404 ? SBX_NOT_FOUND : SBX_INTERNAL, "the browser says: %.*s",
		    (int)SBX_MIN(length, 200), in->data);
	else if (answer != NULL)
		result = parse(in, (size_t)length, answer, e);
	sbx_buf_drop(in, (size_t)length);
	return result;
}

int
sbx_devtools_knock(struct sbx_devtools *d, const char *tab, const char *key, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *version = NULL;
	SBX_AUTOBUF struct sbx_buf head = { 0 };
	const char *kind = tab != NULL ? "page" : "browser";

	if (tab == NULL && sbx_devtools_ask(d, "version", "", &version, e) == -1)
		return -1;

	const char *url = sbx_json_str(version, "webSocketDebuggerUrl");
	if (url != NULL)
		tab = sbx_after(url, "ws://" SBX_DEVTOOLS_HOST "/devtools/browser/");
	if (!sbx_devtools_is_id(tab))
		return sbx_refuse(e, SBX_CORRUPT, "the browser names no endpoint");
	sbx_buf_printf(&head,
	    "GET /devtools/%s/%s HTTP/1.1\r\nHost: " SBX_DEVTOOLS_HOST
	    "\r\nConnection: Upgrade\r\n"
	    "Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: %s\r\n\r\n",
	    kind, tab, key);
	return send_head(d, &head, e);
}

static void
interrupt(struct sbx_devtools *d, const struct sbx_error *why)
{
	if (!d->interrupted)
		d->interruption = *why;
	d->interrupted = true;
}

/* An answer starts with its id, so one that is not wanted, or not usable, is known without a parse. */
static void
take_message(void *arg, struct sbx_buf *text)
{
	struct sbx_devtools *d = arg;
	const char *id = text->len > 0 ? sbx_after(text->data, "{\"id\":") : NULL;
	SBX_AUTOPUT json_object *message = NULL;
	struct sbx_error e;

	if (text->len == 0 || (id != NULL && (d->awaited == 0 || strtoll(id, NULL, 10) != d->awaited)))
		return;
	if (parse(text, text->len, &message, &e) == -1) {
		if (id != NULL)
			interrupt(d, &e);
	} else if (id != NULL) {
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
	SBX_AUTOBUF struct sbx_buf key = { 0 };
	char nonce[16];
	int64_t length;

	arc4random_buf(nonce, sizeof(nonce));
	sbx_base64_encode(&key, nonce, sizeof(nonce));

	int status = sbx_devtools_knock(d, tab, key.data, e) == 0 ? read_head(d, &length, e) : -1;
	if (status != 101)
		return status == -1 ? -1 : lost(e);
	d->socket.max_message = SBX_JSON_MAX_BYTES;
	d->socket.take = take_message;
	d->socket.arg = d;
	sbx_websocket_start(&d->socket, false);
	return 0;
}

void
sbx_devtools_send(struct sbx_devtools *d, const char *method, json_object *params)
{
	SBX_AUTOPUT json_object *message = SBX_OBJECT(SBX_INT("id", ++d->last_id), SBX_STR("method", method),
	    { "params", params });
	size_t len;
	const char *text = sbx_json_text(message, &len);

	sbx_websocket_send(&d->socket, true, text, len);
}

int
sbx_devtools_attend(struct sbx_devtools *d, int64_t until, struct sbx_error *e)
{
	struct sbx_websocket *w = &d->socket;

	d->declined = false;
	if (sbx_now() >= d->deadline)
		return late(e);
	if (sbx_websocket_write(w, e) == -1)
		return lost(e);
	if (w->in.len == 0)
		sbx_wait_fd(w->fd, sbx_websocket_has_queued(w) ? POLLIN | POLLOUT : POLLIN,
		    SBX_MIN(until, d->deadline));

	int result = sbx_websocket_read(w, e);
	if (d->interrupted) {
		d->interrupted = false;
		*e = d->interruption;
		return -1;
	}
	if (result == -1 && e->code == SBX_LIMIT)
		return sbx_refuse(e, SBX_LIMIT, "the browser's answer is over 64 MiB");
	return result == -1 && e->code == SBX_DISCONNECTED ? lost(e) : result;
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
