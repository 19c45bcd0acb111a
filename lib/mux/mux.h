/*
 * Many connections over one byte stream, each with flow control of its own, so that one whose reader
 * has stalled holds up no other. Only the host opens connections. See sbx-protocol(7).
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/error.h"

#define SBX_MUX_HEADER 9
#define SBX_MUX_WINDOW (512 << 10)
#define SBX_MUX_MAX_DATA (128 << 10)
#define SBX_MUX_MAX_STREAMS 1024

enum sbx_mux_type {
	SBX_MUX_OPEN = 'O',
	SBX_MUX_DATA = 'D',
	SBX_MUX_CREDIT = 'W', /* its length is how much more may be sent; no bytes follow */
	SBX_MUX_SHUT = 'S',
	SBX_MUX_CLOSE = 'C',
	SBX_MUX_PING = 'P', /* the guest sends it back, and sends one unasked when it starts */
	SBX_MUX_PARK =
	    'Q', /* the host's last frame on a transport; the guest sends it back as its own last */
	SBX_MUX_REJOIN =
	    'R', /* the host's first after that: a length of 1 keeps the streams, and 0 drops them */
};

struct sbx_mux {
	int input; /* the transport: the one byte stream */
	/* The host receives each new connection's descriptor here, and the guest sends one. */
	int channel;
	bool host;

	/* For the host: further connections wait in the channel. 0 means SBX_MUX_MAX_STREAMS. */
	size_t max_streams;
	/* For the host: how long the guest may be silent, or 0. */
	int patience_ms;
	/* Called with the reason, before the connections are closed. May be NULL. */
	void (*on_failure)(const struct sbx_error *e);

	int output; /* where to write if that is not input, else 0 */
	/* Takes the place of read(2) on input. May be NULL. */
	ssize_t (*read)(int fd, void *data, size_t len);
	/* If not NULL, this is called whenever side is readable. A result of -1 is a failure of the whole. */
	int (*on_side)(struct sbx_error *e);
	int side;

	struct sbx_mux_state *parked; /* the streams, between two transports */
};

#define SBX_MUX_PARKED 2

/*
 * Returns 0 once the channel closes, or -1 if the transport fails or the peer breaks the protocol. After
 * SBX_MUX_PARKED no byte is on its way in either direction, and it can be run again, on another transport
 * too.
 */
int sbx_mux_run(struct sbx_mux *mux, struct sbx_error *e);
/* Asks the host's end, through its channel, to park. */
int sbx_mux_park(int channel, struct sbx_error *e);
/* Asks it likewise to close the connections that it has, and from then on to bear any silence. */
int sbx_mux_abandon(int channel, struct sbx_error *e);
/* For the host: greets a guest that is parked, which then answers with a ping. */
int sbx_mux_rejoin(int transport, bool keep_streams, struct sbx_error *e);
/* Sends one end of a new socket pair down a channel, and returns the other. */
int sbx_channel_dial(int channel, struct sbx_error *e);
