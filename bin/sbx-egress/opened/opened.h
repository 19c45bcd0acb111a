/*
 * A connection whose requests the proxy reads and writes anew, and whose TLS it ends if there is any. Both
 * sides speak the same version of HTTP, and each has one peer, so nothing of one client's reaches another's
 * server.
 */
#pragma once

#include "sbx-egress/connection.h"
#include "sbx-egress/opened/exchange.h"
#include "sbx-egress/opened/link.h"

enum { SBX_HANDSHAKE_MS = 30000 };

/* What is spoken once the handshakes are over. Each step returns whether it got further. */
struct sbx_protocol {
	void (*start)(struct sbx_opened *o);
	bool (*step)(struct sbx_opened *o);
	/* Whether the policy still allows all that is under way. */
	bool (*is_allowed)(struct sbx_opened *o);
	void (*stop)(struct sbx_opened *o);
};

extern const struct sbx_protocol sbx_http1, sbx_http2, sbx_tunnel;

struct sbx_opened {
	struct sbx_connection *connection;
	struct sbx_link client, server;
	enum {
		SBX_AWAITS_HELLO,
		SBX_AWAITS_SERVER,
		SBX_AWAITS_CLIENT,
		SBX_AWAITS_BYTES,
		SBX_SPEAKS,
		SBX_PARKED,
		SBX_REDIALS,
	} phase;
	const struct sbx_protocol *protocol;
	void *state; /* the protocol's */

	struct sbx_buf offer;	 /* the client's protocols, as ALPN writes them */
	bool named;		 /* the client's hello names the host */
	bool verified;		 /* and so does the server's certificate */
	enum sbx_reason failure; /* unless it is OK, there is no server, and each request is told why */
	char why[160];
	int64_t met_at, meeting_ms;	/* the start and the length of the handshake with the server */
	int64_t release_at;		/* when the ends of answers are no longer held back, or 0 */
	bool over;			/* all has been written for the client */
	bool keeps_server;		/* it is never to be parked */
	struct sbx_opened **idle_place; /* while it may be */
};

/* opened.c */

/* Starts the wait for the rest of a word that is held back. */
void sbx_opened_hold(struct sbx_opened *o);
/* Whether the server is silent, and has been for so long that what is held back must go. */
bool sbx_opened_releases(struct sbx_opened *o);
/* Stops the protocol, and goes on with another. */
void sbx_opened_speak(struct sbx_opened *o, const struct sbx_protocol *protocol);
/* Ends the connection once the client has all that was written. Without orderly, TLS shows it as cut short.
 */
void sbx_opened_finish(struct sbx_opened *o, bool orderly);
/* Gives a proxy's client back to the inspector, since its next request may be for another host. */
void sbx_opened_hand_back(struct sbx_opened *o);

/* handshake.c */

void sbx_handshake_start(struct sbx_opened *o);
bool sbx_handshake_step(struct sbx_opened *o);
/* For one that was parked. Returns whether the handshake with its new server is over. */
bool sbx_handshake_meet_again(struct sbx_opened *o);
/* The protocol that the client has been promised, which may be none. */
struct sbx_span sbx_handshake_protocol(const struct sbx_opened *o);

/* park.c */

/* Sees the head of each message of HTTP/1. */
void sbx_park_note_fields(struct sbx_opened *o, const struct sbx_list *fields);
/* It may lose its server from the first call until the second. */
void sbx_park_offer(struct sbx_opened *o);
void sbx_park_withdraw(struct sbx_opened *o);
bool sbx_park_step(struct sbx_opened *o);

/* tunnel.c */

/* Takes the exchange that has upgraded the connection, if one has. */
bool sbx_tunnel_step(struct sbx_opened *o, struct sbx_exchange *upgraded);
