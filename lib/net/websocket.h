/* WebSocket messages on a non-blocking socket. wslay does the framing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

#define SBX_WEBSOCKET_KEY_SIZE 32

/* The status codes with which we close. */
enum { SBX_WEBSOCKET_GONE = 1001, SBX_WEBSOCKET_REFUSED = 1008 };

/* Must not move once it is started. */
struct sbx_websocket {
	int fd; /* borrowed */
	size_t max_message;
	/* Gets each whole message, which it may change. */
	void (*take)(void *arg, struct sbx_buf *message);
	void *arg;
	struct sbx_buf in; /* arrived, and not looked at yet */

	int64_t heard, wrote; /* when bytes last came, and last went */
	struct wslay_event_context *framing;
	struct sbx_buf message;
	size_t fed;
	bool in_control_frame, too_large;
};

/* The fields down to "in" must be set. */
void sbx_websocket_start(struct sbx_websocket *w, bool server);
void sbx_websocket_free(struct sbx_websocket *w);

/* These only queue. */
void sbx_websocket_send(struct sbx_websocket *w, bool text, const char *data, size_t len);
void sbx_websocket_ping(struct sbx_websocket *w);
void sbx_websocket_close(struct sbx_websocket *w, int status, const char *reason);
bool sbx_websocket_has_queued(const struct sbx_websocket *w);

/* Neither blocks. Each returns -1 once the connection is over. One read takes at most 64 KiB. */
int sbx_websocket_read(struct sbx_websocket *w, struct sbx_error *e);
int sbx_websocket_write(struct sbx_websocket *w, struct sbx_error *e);

/* Gives Sec-WebSocket-Accept for a Sec-WebSocket-Key, unless that is malformed. */
bool sbx_websocket_accept(const char *key, char accept[SBX_WEBSOCKET_KEY_SIZE]);
