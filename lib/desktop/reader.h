/*
 * The confined program that reads a DevTools connection: HTTP answers, then WebSocket frames, and the JSON in
 * both. Its stdin is the connection. Its stdout is the channel, a socket on which it sends reports, and from
 * which it takes the messages for the browser, one on each line.
 */
#pragma once

#include <sys/types.h>

#include "net/websocket.h"

/* The only argument of sbx-browser in that role. */
#define SBX_READER_OPTION "--read-devtools"

#define SBX_DEVTOOLS_LOST "the tab, the browser or the sandbox has closed"

enum { SBX_HEARD_HTTP, SBX_HEARD_ANSWER, SBX_HEARD_EVENT, SBX_HEARD_END };

/* The head of a report. What follows is a failure or {"value":...}, in the form of client/decoder.h. */
struct sbx_heard {
	int64_t kind;
	int64_t number; /* the HTTP status, or the id of the call that is answered */
	uint64_t len;
};

/* Returns the channel. */
int sbx_devtools_reader_start(int connection, pid_t *pid, struct sbx_error *e);
_Noreturn void sbx_devtools_reader_main(void);

struct sbx_devtools_reader {
	struct sbx_websocket socket;
	size_t searched; /* for the end of an HTTP head */
	int status;	 /* of the HTTP answer whose body is due, or 0 */
	size_t length;	 /* of that body */
	struct sbx_buf reports;
};

/* Reads the connection once, and adds to the reports. Returns false once it has added the last. */
bool sbx_devtools_reader_step(struct sbx_devtools_reader *r);
