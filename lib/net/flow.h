/* Bytes between non-blocking sockets. Each direction ends by itself, and an abort is passed on as one. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

/* The most that one step reads, and so that a flow holds. */
#define SBX_FLOW_CHUNK (64 << 10)

struct sbx_flow {
	struct sbx_buf pending;
	int64_t bytes; /* that have gone out */
	bool ended;    /* nothing more is to be read */
	bool shut;     /* and the receiver has been told */
	bool deaf;     /* the receiver takes no more, so bytes are dropped */
};

/* Sends what it can of the pending bytes, and then the end. Returns whether none are left. */
bool sbx_flow_flush(struct sbx_flow *f, int to);
/* For a flow with nothing pending. Returns as read(2) does. */
ssize_t sbx_flow_move(struct sbx_flow *f, int from, int to);

/* Closes a socket so that its peer sees an error, and no orderly end. */
void sbx_socket_abort(int *fd);
void sbx_socket_no_delay(int fd);

/* flows[i] is what comes from fds[i]. */
struct sbx_pair {
	int fds[2];
	struct sbx_flow flows[2];
	bool broken;
};

void sbx_pair_watch(const struct sbx_pair *p, struct pollfd fds[2]);
/* Takes what poll(2) made of those. Returns false once it is over, with both sockets closed. */
bool sbx_pair_step(struct sbx_pair *p, const struct pollfd fds[2]);
/* Takes over both sockets, and returns when it is over. */
void sbx_pair_run(int a, int b);
