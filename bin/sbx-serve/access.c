/* The three credentials, signed URLs, and waking a sandbox for whoever has shown the right one. */
#include <pthread.h>
#include <string.h>

#include "admission.h"
#include "base/text.h"
#include "base/units.h"
#include "desktop/devtools.h"
#include "desktop/rfb.h"
#include "sbx-serve/interpreter.h"
#include "sbx-serve/throttle.h"
#include "token/seed.h"
#include "wire/message.h"

enum { LEAST_RENEWAL_MS = 300000 };

/*
 * Each secret has at least 128 random bits, so a right one always gets in, whatever else has come from its
 * address. The rate only tells a peer that keeps failing to slow down.
 */
static struct sbx_throttle failures;

void
access_start(void)
{
	/* With an initializer, its whole table would be in the program's file. */
	failures.burst = 100;
	failures.interval_ms = 100;
	arc4random_buf(&failures.key, sizeof(failures.key));
}

static bool
keeps_failing(const struct exchange *x)
{
	return !sbx_throttle_allows(&failures, &x->peer, sbx_now());
}

static int
turn_away(struct exchange *x, unsigned status, const char *why)
{
	if (keeps_failing(x))
		return refuse(x, MHD_HTTP_TOO_MANY_REQUESTS,
		    "too many failed attempts to authenticate from this address: %s", why);
	sbx_throttle_charge(&failures, &x->peer, sbx_now());
	return refuse(x, status, "%s", why);
}

static int
check_secret(struct exchange *x, const char *given, const char *hash, unsigned status, const char *why)
{
	x->known = given != NULL && hash != NULL && sbx_token_matches(given, hash);
	return x->known ? 0 : turn_away(x, status, why);
}

int
check_api_key(struct exchange *x)
{
	const char *key = header(x, "X-API-Key"), *bearer = header(x, "Authorization");
	int stored = 0;

	/* That is how Prometheus sends a secret. */
	if (key == NULL && bearer != NULL && strcmp(x->path.data, "/metrics") == 0)
		key = sbx_after(bearer, "Bearer ");
	if (key != NULL && (stored = sbx_key_team(key, x->team, &x->e)) == -1)
		return refuse(x, MHD_HTTP_INTERNAL_SERVER_ERROR, "the server cannot read its keys");
	if (stored == 0) {
		if (check_secret(x, key, config.key_hash, MHD_HTTP_UNAUTHORIZED,
			"the API key is missing or wrong") == -1)
			return -1;
		memcpy(x->team, SBX_FIRST_TEAM, sizeof(SBX_FIRST_TEAM));
	}
	sbx_key_id(key, x->key_id);
	x->known = true;
	return connection_admit(x);
}

int
check_bearer(struct exchange *x, const char *token)
{
	const char *given = header(x, "Authorization");
	char hash[SBX_HASH_SIZE];

	sbx_token_hash(token, hash);
	if (check_secret(x, given != NULL ? sbx_after(given, "Bearer ") : NULL, hash, MHD_HTTP_UNAUTHORIZED,
		"the bearer token is missing or wrong") == -1)
		return -1;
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
		.operation = strcmp(x->method, "POST") == 0 ? "write" : "read",
		.user = query_or_empty(x, "username"),
		.expires = expiration != NULL };
	if (sbx_json_str(x->query, "signature") == NULL)
		return turn_away(x, MHD_HTTP_UNAUTHORIZED,
		    "the request has neither X-Access-Token nor a signature");
	if (expiration != NULL && sbx_parse_int(expiration, 0, INT64_MAX >> 1, &g->expiration, &x->e) == -1)
		return turn_away(x, MHD_HTTP_UNAUTHORIZED, "invalid signature");
	return 0;
}

static int
search_signer(struct exchange *x, const struct sbx_grant *g)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	char token[SBX_TOKEN_SIZE];

	if (sbx_sandbox_list(&ids, false, &x->e) == -1 || sbx_seed_load(&seed, &x->e) == -1)
		return refuse(x, MHD_HTTP_INTERNAL_SERVER_ERROR, "the server cannot read its state");
	for (size_t i = 0; i < ids.len; i++) {
		sbx_token_derive(seed.text, ids.items[i], token);
		if (sbx_grant_verify(g, token, sbx_json_str(x->query, "signature"), -1, &x->e) == 0) {
			memcpy(x->id, ids.items[i], SBX_ID_LENGTH + 1);
			return 0;
		}
	}
	return turn_away(x, MHD_HTTP_UNAUTHORIZED, "invalid signature");
}

/*
 * A signed URL names no sandbox, so each one's signature is tried. enter_envd then judges the request.
 * Peers that keep failing take turns, so that all of them together use at most one processor.
 */
int
find_signer(struct exchange *x)
{
	static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
	struct sbx_grant g;

	x->route = "signed URL";
	if (read_grant(x, &g) == -1)
		return -1;
	if (!keeps_failing(x))
		return search_signer(x, &g);
	pthread_mutex_lock(&turn);

	int result = search_signer(x, &g);
	pthread_mutex_unlock(&turn);
	return result;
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
	return x->known ? 0 : turn_away(x, MHD_HTTP_UNAUTHORIZED, why.msg);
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
	return check_secret(x, given, sbx_json_str(stored, "token_hash"), MHD_HTTP_UNAUTHORIZED,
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
	if (ask_keeper(x->id, request, &x->e) != -1)
		return 0;
	x->status = 0;
	return is_crowded(&x->e) || x->e.code == SBX_INVALID ? -1 : sandbox_lost(x);
}

static int
admit(struct exchange *x)
{
	if (connection_admit(x) == -1)
		return -1;
	x->may_wake = sbx_json_bool(settings_of(x->record), "auto_resume") &&
	    !sbx_json_bool(x->record, "files_only");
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
	if (x->port == SBX_DEVTOOLS_PORT ||
	    (x->port == INTERPRETER_PORT && !interpreter_takes_traffic_token(x)))
		return check_token(x) == 0 ? admit(x) : -1;
	if (has_public_ports(x->record) && x->port != INTERPRETER_PORT)
		return admit(x);
	if (secrets_of(x->id, &s, &x->e) == -1)
		return -1;
	sbx_token_hash(s.traffic, hash);
	if (check_secret(x, header(x, "E2b-Traffic-Access-Token"), hash, MHD_HTTP_FORBIDDEN,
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

	bool readable = sbx_ticket_read(text, ticket);
	if (readable && secrets_of(ticket->id, &s, &x->e) == -1)
		return -1;
	if (!readable || !sbx_ticket_is_genuine(text, ticket, s.token))
		return turn_away(x, MHD_HTTP_FORBIDDEN,
		    "This link is not valid. Check that all of it was copied.");
	memcpy(x->id, ticket->id, sizeof(x->id));
	sbx_format_time(when, ticket->expires);
	if (sbx_wall_clock() / 1000 >= ticket->expires)
		return refuse(x, MHD_HTTP_GONE, "This link expired at %s. Ask for a new one.", when);
	x->known = true;
	return connection_admit(x);
}
