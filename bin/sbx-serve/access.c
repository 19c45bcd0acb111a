/* The three credentials, signed URLs, and waking a sandbox for whoever has shown the right one. */
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "desktop/devtools.h"
#include "desktop/rfb.h"
#include "sbx-serve/throttle.h"
#include "serve.h"
#include "token/seed.h"
#include "wire/message.h"

enum { LEAST_RENEWAL_MS = 300000 };

/* Each has its own rate, so that a page that polls a private port does not lock out its neighbours' keys. */
enum attempt { NO_SECRET, API_KEY, ENVD_TOKEN, TRAFFIC_TOKEN, SIGNATURE, TICKET, SEARCH };

static struct sbx_throttle rates[SEARCH + 1];

void
access_start(void)
{
	for (size_t i = 0; i < SBX_COUNT(rates); i++) {
		rates[i].burst = 100;
		rates[i].interval_ms = i == SEARCH ? 20 : 100;
		arc4random_buf(&rates[i].key, sizeof(rates[i].key));
	}
}

/* Past the limit no credential is looked at, or a guesser would still learn which one is right. */
static int
check_rate(struct exchange *x, enum attempt kind)
{
	if (sbx_throttle_allows(&rates[kind], &x->peer, sbx_now()))
		return 0;
	return refuse(x, MHD_HTTP_TOO_MANY_REQUESTS, "too many %s from this address",
	    kind != SEARCH ? "failed attempts to authenticate" : "signed URLs");
}

static int
turn_away(struct exchange *x, enum attempt kind, unsigned status, const char *why)
{
	sbx_throttle_charge(&rates[kind], &x->peer, sbx_now());
	return refuse(x, status, "%s", why);
}

static int
check_secret(struct exchange *x, enum attempt kind, const char *given, const char *hash, const char *why)
{
	unsigned status = kind == TRAFFIC_TOKEN ? MHD_HTTP_FORBIDDEN : MHD_HTTP_UNAUTHORIZED;

	kind = given != NULL ? kind : NO_SECRET;
	if (check_rate(x, kind) == -1)
		return -1;
	x->known = given != NULL && hash != NULL && sbx_token_matches(given, hash);
	return x->known ? 0 : turn_away(x, kind, status, why);
}

int
check_api_key(struct exchange *x)
{
	const char *key = header(x, "X-API-Key"), *bearer = header(x, "Authorization");

	/* That is how Prometheus sends a secret. */
	if (key == NULL && bearer != NULL && strcmp(x->path.data, "/metrics") == 0)
		key = sbx_after(bearer, "Bearer ");
	if (check_secret(x, API_KEY, key, config.key_hash, "the API key is missing or wrong") == -1)
		return -1;
	memcpy(x->team, SBX_FIRST_TEAM, sizeof(SBX_FIRST_TEAM));
	return connection_admit(x);
}

int
secrets_of(const char *id, struct secrets *s, struct sbx_error *e)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;

	if (sbx_seed_load(&seed, e) == -1)
		return sbx_refuse(e, SBX_INTERNAL, "the server cannot read its seed");
	sbx_token_derive(seed.text, id, s->token);
	sbx_traffic_token_derive(seed.text, id, s->traffic);
	return 0;
}

static const char *
query_or_empty(const struct exchange *x, const char *key)
{
	return sbx_json_str(x->query, key) != NULL ? sbx_json_str(x->query, key) : "";
}

static int
read_grant(struct exchange *x, struct sbx_grant *g)
{
	const char *expiration = sbx_json_str(x->query, "signature_expiration");

	*g = (struct sbx_grant){ .path = query_or_empty(x, "path"),
		.operation = strcmp(x->method, "GET") == 0 ? "read" : "write",
		.user = query_or_empty(x, "username"),
		.expires = expiration != NULL };
	if (sbx_json_str(x->query, "signature") == NULL)
		return check_secret(x, NO_SECRET, NULL, NULL,
		    "the request has neither X-Access-Token nor a signature");
	if (check_rate(x, SIGNATURE) == -1)
		return -1;
	if (expiration != NULL && sbx_parse_int(expiration, 0, INT64_MAX >> 1, &g->expiration, &x->e) == -1)
		return turn_away(x, SIGNATURE, MHD_HTTP_UNAUTHORIZED, "invalid signature");
	return 0;
}

/* A signed URL names no sandbox, so each one's signature is tried. enter_envd then judges the request. */
int
find_signer(struct exchange *x)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	char token[SBX_TOKEN_SIZE];
	struct sbx_grant g;

	x->route = "signed URL";
	if (read_grant(x, &g) == -1 || check_rate(x, SEARCH) == -1)
		return -1;
	sbx_throttle_charge(&rates[SEARCH], &x->peer, sbx_now());
	if (sbx_sandbox_list(&ids, false, &x->e) == -1 || sbx_seed_load(&seed, &x->e) == -1)
		return refuse(x, MHD_HTTP_INTERNAL_SERVER_ERROR, "the server cannot read its state");
	for (size_t i = 0; i < ids.len; i++) {
		sbx_token_derive(seed.text, ids.items[i], token);
		if (sbx_grant_verify(&g, token, sbx_json_str(x->query, "signature"), -1, &x->e) == 0) {
			memcpy(x->id, ids.items[i], SBX_ID_LENGTH + 1);
			return 0;
		}
	}
	return turn_away(x, SIGNATURE, MHD_HTTP_UNAUTHORIZED, "invalid signature");
}

static int
check_signature(struct exchange *x)
{
	struct sbx_error why;
	struct sbx_grant g;
	struct secrets s;

	if (read_grant(x, &g) == -1 || secrets_of(x->id, &s, &x->e) == -1)
		return -1;
	x->known = sbx_grant_verify(&g, s.token, sbx_json_str(x->query, "signature"), sbx_wall_clock() / 1000,
		       &why) == 0;
	return x->known ? 0 : turn_away(x, SIGNATURE, MHD_HTTP_UNAUTHORIZED, why.msg);
}

static int
check_token(struct exchange *x)
{
	const char *given = header(x, "X-Access-Token");

	if (given == NULL && x->port == ENVD_PORT && strcmp(x->path.data, "/files") == 0)
		return check_signature(x);

	SBX_AUTOCLOSE int dir = sbx_sandbox_open(x->id, &x->e);
	SBX_AUTOPUT json_object *stored = dir != -1 ? sbx_sandbox_load(dir, x->id, &x->e) : NULL;
	if (stored == NULL)
		return sandbox_lost(x);
	return check_secret(x, ENVD_TOKEN, given, sbx_json_str(stored, "token_hash"),
	    "X-Access-Token is missing or wrong");
}

int
wake(struct exchange *x)
{
	int64_t ms = sbx_json_int(settings_of(x->record), "timeout_ms", 0);

	if (!x->may_wake)
		return sandbox_lost(x);

	json_object *request = sbx_request_new("resume");
	sbx_json_set_int(request, "ms", ms > LEAST_RENEWAL_MS ? ms : LEAST_RENEWAL_MS);
	return ask_keeper(x->id, request, &x->e) != -1 ? 0 : sandbox_lost(x);
}

static int
admit(struct exchange *x)
{
	if (connection_admit(x) == -1)
		return -1;
	x->may_wake = sbx_json_bool(settings_of(x->record), "auto_resume");
	return sbx_json_is(x->record, "state", "paused") ? wake(x) : 0;
}

/* Anyone may ask whether a sandbox runs, and that wakes none. */
int
enter_envd(struct exchange *x)
{
	if ((x->record = sandbox_load(x->id, &x->e)) == NULL)
		return sandbox_lost(x);
	if (strcmp(x->path.data, "/health") == 0)
		return sbx_json_is(x->record, "state", "running") ? connection_admit(x) : sandbox_lost(x);
	if (check_token(x) == -1)
		return -1;
	x->known = true;
	return admit(x);
}

int
enter_port(struct exchange *x)
{
	char hash[SBX_HASH_SIZE];
	struct secrets s;

	if ((x->record = sandbox_load(x->id, &x->e)) == NULL)
		return sandbox_lost(x);
	if (x->port == SBX_VNC_PORT)
		return refuse(x, MHD_HTTP_FORBIDDEN,
		    "this port is the desktop's, which takes a link from sbx-desktop");
	/* DevTools can read and write the sandbox's files, so it is no more public than they are. */
	if (x->port == SBX_DEVTOOLS_PORT)
		return check_token(x) == 0 ? admit(x) : -1;
	if (has_public_ports(x->record))
		return admit(x);
	if (secrets_of(x->id, &s, &x->e) == -1)
		return -1;
	sbx_token_hash(s.traffic, hash);
	if (check_secret(x, TRAFFIC_TOKEN, header(x, "E2b-Traffic-Access-Token"), hash,
		"this sandbox's ports need its traffic token in e2b-traffic-access-token") == -1)
		return -1;
	return admit(x);
}

/* That a link has expired is said only of a genuine one. A link wakes no sandbox. */
int
check_ticket(struct exchange *x, const char *text, struct sbx_ticket *ticket)
{
	char when[SBX_TIME_SIZE];
	struct secrets s;

	if (check_rate(x, TICKET) == -1)
		return -1;

	bool readable = sbx_ticket_read(text, ticket);
	if (readable && secrets_of(ticket->id, &s, &x->e) == -1)
		return -1;
	if (!readable || !sbx_ticket_is_genuine(text, ticket, s.token))
		return turn_away(x, TICKET, MHD_HTTP_FORBIDDEN,
		    "This link is not valid. Check that all of it was copied.");
	memcpy(x->id, ticket->id, sizeof(x->id));
	sbx_format_time(when, ticket->expires);
	if (sbx_wall_clock() / 1000 >= ticket->expires)
		return refuse(x, MHD_HTTP_GONE, "This link expired at %s. Ask for a new one.", when);
	x->known = true;
	return connection_admit(x);
}
