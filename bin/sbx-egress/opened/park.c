/*
 * The server's side of an opened connection takes half of its memory. So among many connections, one that has
 * been idle in HTTP/1 for long gives that side up, and dials anew at its next request, with every check of a
 * first dial. That happens only once, so that a client which does use all of them pays little.
 */
#include <stdio.h>
#include <string.h>

#include "sbx-egress/opened/opened.h"

enum { MANY = 128, KEPT = 64 };

/* Those of the latest exchanges that are still idle. */
static struct sbx_opened *idle[KEPT];
static size_t next;

/* These schemes log in the connection and not the request. */
void
sbx_park_note_fields(struct sbx_opened *o, const struct sbx_list *fields)
{
	static const char *const schemes[] = { "ntlm", "nego", "kerberos" };

	SBX_EACH_PAIR(fields, pair) {
		if (strcasestr(pair[0], "authorization") == NULL &&
		    strcasestr(pair[0], "authenticate") == NULL)
			continue;
		for (size_t i = 0; i < SBX_COUNT(schemes); i++)
			o->keeps_server |= strcasestr(pair[1], schemes[i]) != NULL;
	}
}

void
sbx_park_withdraw(struct sbx_opened *o)
{
	if (o->idle_place != NULL)
		*o->idle_place = NULL;
	o->idle_place = NULL;
}

static void
park(struct sbx_opened *o)
{
	struct sbx_connection *c = o->connection;

	if (c->proxy->count <= MANY || c->stage != SBX_OPENED || o->over || c->up.pending.len > 0)
		return;
	sbx_link_finish(&o->server, true);
	sbx_link_flush(&o->server);
	sbx_link_free(&o->server);
	sbx_answer_settle(c, true);
	c->up.ended = o->verified = false;
	o->server = (struct sbx_link){ .side = &c->server, .out = &c->up };
	o->met_at = o->release_at = 0;
	o->keeps_server = true;
	o->phase = SBX_PARKED;
}

void
sbx_park_offer(struct sbx_opened *o)
{
	if (o->keeps_server || !o->verified || o->server.tls == NULL)
		return;

	struct sbx_opened **place = &idle[next++ % KEPT], *oldest = *place;
	if (oldest != NULL) {
		sbx_park_withdraw(oldest);
		park(oldest);
	}
	*(o->idle_place = place) = o;
}

static bool
await_request(struct sbx_opened *o)
{
	struct sbx_connection *c = o->connection;
	struct sbx_host host = c->host;
	bool moved = sbx_link_read_ahead(&o->client);

	if (o->client.unread.len > 0) {
		o->phase = SBX_REDIALS;
		sbx_dial_start(c, &host, c->port);
	} else if (o->client.input != SBX_LINK_OPEN) {
		sbx_opened_finish(o, true);
	} else {
		return moved;
	}
	return true;
}

bool
sbx_park_step(struct sbx_opened *o)
{
	if (o->phase == SBX_PARKED)
		return await_request(o);
	if (!sbx_handshake_meet_again(o))
		return false;
	o->phase = SBX_SPEAKS;
	return true;
}

/* The request is still unread, and is told of a failure as after a first handshake. */
void
sbx_opened_redialled(struct sbx_connection *c)
{
	struct sbx_opened *o = c->opened;
	SBX_AUTOBUF struct sbx_buf why = { 0 };

	if ((o->failure = c->verdict.reason) != SBX_REASON_OK) {
		sbx_answer_tell_cause(&(struct sbx_decision){ &c->host, o->failure, c->verdict.rule,
					  c->detail },
		    &why);
		snprintf(o->why, sizeof(o->why), "%s", why.data);
		o->phase = SBX_SPEAKS;
	}
	c->stage = SBX_OPENED;
	c->all_read = true;
	c->deadline = c->proxy->now + SBX_MIN(SBX_HANDSHAKE_MS, c->proxy->policy.idle_ms);
}
