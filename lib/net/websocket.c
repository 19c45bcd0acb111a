#include "net/websocket.h"

#include <bsd/string.h>
#include <nettle/sha1.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <wslay/wslay.h>

#include "base/text.h"
#include "base/units.h"

/* Each ping queues a pong, which a peer that does not read could pile up. */
enum { STEP = 64 << 10, MAX_QUEUED = 1024, KEY_BYTES = 16 };

static ssize_t
on_want_bytes(wslay_event_context_ptr framing, uint8_t *out, size_t len, int flags, void *arg)
{
	struct sbx_websocket *w = arg;
	size_t n = SBX_MIN(len, w->in.len - w->fed);

	if (n == 0) {
		wslay_event_set_error(framing, WSLAY_ERR_WOULDBLOCK);
		return -1;
	}
	memcpy(out, w->in.data + w->fed, n);
	w->fed += n;
	return (ssize_t)n;
}

static ssize_t
on_bytes(wslay_event_context_ptr framing, const uint8_t *data, size_t len, int flags, void *arg)
{
	struct sbx_websocket *w = arg;
	ssize_t n = send(w->fd, data, len,
	    MSG_DONTWAIT | MSG_NOSIGNAL | (flags & WSLAY_MSG_MORE ? MSG_MORE : 0));

	if (n == -1)
		wslay_event_set_error(framing,
		    errno == EAGAIN || errno == EINTR ? WSLAY_ERR_WOULDBLOCK : WSLAY_ERR_CALLBACK_FAILURE);
	else
		w->wrote = sbx_now();
	return n;
}

static int
on_want_mask(wslay_event_context_ptr framing, uint8_t *mask, size_t len, void *arg)
{
	arc4random_buf(mask, len);
	return 0;
}

static void
on_frame(wslay_event_context_ptr framing, const struct wslay_event_on_frame_recv_start_arg *frame, void *arg)
{
	struct sbx_websocket *w = arg;

	w->in_control_frame = wslay_is_ctrl_frame(frame->opcode);
	w->too_large |= !w->in_control_frame && frame->payload_length > w->max_message - w->message.len;
}

static void
on_chunk(wslay_event_context_ptr framing, const struct wslay_event_on_frame_recv_chunk_arg *chunk, void *arg)
{
	struct sbx_websocket *w = arg;

	if (!w->in_control_frame && !w->too_large)
		sbx_buf_add(&w->message, chunk->data, chunk->data_length);
}

static void
on_message(wslay_event_context_ptr framing, const struct wslay_event_on_msg_recv_arg *message, void *arg)
{
	struct sbx_websocket *w = arg;

	if (wslay_is_ctrl_frame(message->opcode) || w->too_large)
		return;
	w->take(w->arg, &w->message);
	sbx_buf_free(&w->message);
}

void
sbx_websocket_start(struct sbx_websocket *w, bool server)
{
	static const struct wslay_event_callbacks callbacks = { .recv_callback = on_want_bytes,
		.send_callback = on_bytes,
		.genmask_callback = on_want_mask,
		.on_frame_recv_start_callback = on_frame,
		.on_frame_recv_chunk_callback = on_chunk,
		.on_msg_recv_callback = on_message };

	if ((server ? wslay_event_context_server_init : wslay_event_context_client_init)(&w->framing,
		&callbacks, w) != 0)
		sbx_must(NULL);
	/* The library would keep a block for each fragment, however small. */
	wslay_event_config_set_no_buffering(w->framing, 1);
	wslay_event_config_set_max_recv_msg_length(w->framing, UINT64_MAX);
	w->heard = w->wrote = sbx_now();
}

void
sbx_websocket_free(struct sbx_websocket *w)
{
	wslay_event_context_free(w->framing);
	sbx_buf_free(&w->in);
	sbx_buf_free(&w->message);
	*w = (struct sbx_websocket){ .fd = -1 };
}

static void
queue(struct sbx_websocket *w, uint8_t opcode, const char *data, size_t len)
{
	if (!sbx_websocket_has_queued(w))
		w->wrote = sbx_now();
	if (wslay_event_queue_msg(w->framing,
		&(struct wslay_event_msg){
		    .opcode = opcode, .msg = (const uint8_t *)data, .msg_length = len }) == WSLAY_ERR_NOMEM)
		sbx_must(NULL);
}

void
sbx_websocket_send(struct sbx_websocket *w, bool text, const char *data, size_t len)
{
	queue(w, text ? WSLAY_TEXT_FRAME : WSLAY_BINARY_FRAME, data, len);
}

void
sbx_websocket_ping(struct sbx_websocket *w)
{
	queue(w, WSLAY_PING, "", 0);
}

void
sbx_websocket_close(struct sbx_websocket *w, int status, const char *reason)
{
	wslay_event_queue_close(w->framing, (uint16_t)status, (const uint8_t *)reason, strlen(reason));
}

bool
sbx_websocket_has_queued(const struct sbx_websocket *w)
{
	return wslay_event_want_write(w->framing) != 0;
}

int
sbx_websocket_read(struct sbx_websocket *w, struct sbx_error *e)
{
	if (w->in.len == 0) {
		ssize_t n = recv(w->fd, sbx_buf_room(&w->in, STEP), STEP, MSG_DONTWAIT);

		if (n == -1 && (errno == EAGAIN || errno == EINTR))
			return 0;
		if (n <= 0)
			return sbx_refuse(e, SBX_DISCONNECTED, "the connection has closed");
		sbx_buf_resize(&w->in, (size_t)n);
	}
	w->heard = sbx_now();

	int result = wslay_event_recv(w->framing);
	w->in.len = w->fed = 0;
	if (w->too_large) {
		sbx_websocket_close(w, WSLAY_CODE_MESSAGE_TOO_BIG, "the message is too large");
		return sbx_refuse(e, SBX_LIMIT, "a message is over the limit of %zu MiB",
		    w->max_message >> 20);
	}
	if (wslay_event_get_close_received(w->framing))
		return sbx_refuse(e, SBX_DISCONNECTED, "the connection has closed");
	if (result != 0 || !wslay_event_want_read(w->framing))
		return sbx_refuse(e, SBX_CORRUPT, "a WebSocket frame is malformed");
	return 0;
}

int
sbx_websocket_write(struct sbx_websocket *w, struct sbx_error *e)
{
	if (wslay_event_send(w->framing) != 0)
		return sbx_refuse(e, SBX_DISCONNECTED, "the connection has closed");
	if (wslay_event_get_queued_msg_count(w->framing) > MAX_QUEUED)
		return sbx_refuse(e, SBX_LIMIT, "the peer does not read its messages");
	return 0;
}

bool
sbx_websocket_accept(const char *key, char accept[SBX_WEBSOCKET_KEY_SIZE])
{
	static const char suffix[] = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
	SBX_AUTOBUF struct sbx_buf nonce = { 0 }, text = { 0 };
	unsigned char digest[SHA1_DIGEST_SIZE];
	struct sha1_ctx ctx;

	if (key == NULL || !sbx_base64_decode(&nonce, key, strlen(key)) || nonce.len != KEY_BYTES)
		return false;
	sha1_init(&ctx);
	sha1_update(&ctx, strlen(key), (const uint8_t *)key);
	sha1_update(&ctx, strlen(suffix), (const uint8_t *)suffix);
	sha1_digest(&ctx, sizeof(digest), digest);
	sbx_base64_encode(&text, digest, sizeof(digest));
	strlcpy(accept, text.data, SBX_WEBSOCKET_KEY_SIZE);
	return true;
}
