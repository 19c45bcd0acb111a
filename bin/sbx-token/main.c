/* sbx-token: per-sandbox credentials and signatures, and the seed behind them. */
#include <stdatomic.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/cli.h"
#include "cli/stage.h"
#include "client/connect.h"
#include "desktop/ticket.h"
#include "sbx-token/rotate.h"
#include "state/sandbox.h"
#include "token/seed.h"
#include "wire/message.h"

#define DEFAULT_GATEWAY "http://127.0.0.1:8080"

enum { DEFAULT_LINK_MS = 3600000 };

/* The letters have no short form. */
static const struct option long_options[] = {
	{ "share", no_argument, NULL, 'S' },
	{ "traffic", no_argument, NULL, 'R' },
	{ "path", required_argument, NULL, 'P' },
	{ "operation", required_argument, NULL, 'O' },
	{ "user", required_argument, NULL, 'u' },
	{ "ttl", required_argument, NULL, 'T' },
	{ "expiration", required_argument, NULL, 'X' },
	{ "signature", required_argument, NULL, 'G' },
	{ "view-only", no_argument, NULL, 'V' },
	{ "url", required_argument, NULL, 'U' },
	SBX_OPTIONS_STAGE,
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-token derive [--share] [--traffic] [ID...]\n"
    "       sbx-token hash [ID...]\n"
    "       sbx-token sign --path PATH [--operation read|write] [-u USER]\n"
    "                      [--ttl TIME | --expiration SECONDS] [ID...]\n"
    "       sbx-token verify [--signature SIGNATURE] [--path PATH] [--operation read|write]\n"
    "                      [-u USER] [--expiration SECONDS] [ID...]\n"
    "       sbx-token link [--view-only] [--ttl TIME] [--url ORIGIN] [ID...]\n"
    "       sbx-token seed init|fingerprint|rotate\n"
    "Add or check credentials on each record on stdin, or for the sandboxes named.\n\n"
    "      --share          also add an endpoint that other local users can reach\n"
    "      --traffic        also add the traffic token\n" SBX_HELP_STAGE;

struct options {
	struct sbx_cli cli;
	bool share, traffic, view_only;
	struct sbx_buf origin;
	json_object *given; /* options that stand for a record's fields, and beat them */
	int64_t ttl_ms;	    /* -1 unless given */
};

static int
own_token(json_object *record, struct sbx_seed *seed, char token[SBX_TOKEN_SIZE], struct sbx_error *e)
{
	char id[SBX_NAME_SIZE];

	if (sbx_sandbox_identify(record, id, e) == -1 || sbx_seed_load(seed, e) == -1)
		return -1;
	sbx_token_derive(seed->text, id, token);
	return 0;
}

static int
derive(json_object *record, void *arg, struct sbx_error *e)
{
	const struct options *o = arg;
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	char token[SBX_TOKEN_SIZE];

	if (own_token(record, &seed, token, e) == -1)
		return -1;
	sbx_json_set_str(record, "token", token);
	if (o->traffic) {
		sbx_traffic_token_derive(seed.text, sbx_json_str(record, "id"), token);
		sbx_json_set_str(record, "traffic_token", token);
	}
	if (!o->share)
		return 0;

	SBX_AUTOPUT json_object *request = sbx_request_new("share");
	SBX_AUTOPUT json_object *reply = sbx_ask_keeper(record, request, true, e);
	sbx_json_copy(record, reply, "endpoint");
	return reply != NULL ? 0 : -1;
}

/* With a token in hand, no id and no seed are needed. */
static int
usable_token(json_object *record, struct sbx_buf *token, struct sbx_error *e)
{
	char id[SBX_NAME_SIZE] = "";

	if (sbx_given_token(record) == NULL && sbx_sandbox_identify(record, id, e) == -1)
		return -1;
	return sbx_record_token(record, id, token, e);
}

static int
hash(json_object *record, void *arg, struct sbx_error *e)
{
	SBX_AUTOSECRET struct sbx_buf token = { 0 };
	char digest[SBX_HASH_SIZE];

	if (usable_token(record, &token, e) == -1)
		return -1;
	sbx_token_hash(token.data, digest);
	sbx_json_set_str(record, "token_hash", digest);
	return 0;
}

static int
text_field(json_object *record, const char *key, const char *otherwise, const char **out, struct sbx_error *e)
{
	*out = sbx_json_get(record, key) != NULL ? sbx_json_str(record, key) : otherwise;
	if (*out == NULL)
		return sbx_refuse(e, SBX_INVALID, "give --%s, or a record with a string \"%s\"", key, key);
	return 0;
}

/* The grant's fields are left in the record, so that "sign | verify" has all that it needs. */
static int
read_grant(json_object *record, const struct options *o, struct sbx_grant *g, struct sbx_error *e)
{
	json_object *given = NULL;

	json_object_deep_copy(o->given, &given, NULL);
	sbx_json_merge(record, sbx_must(given));
	json_object_put(given);
	g->expires = sbx_json_get(record, "signature_expiration") != NULL;
	g->expiration = sbx_json_int(record, "signature_expiration", -1);
	if (g->expires && g->expiration < 0)
		return sbx_refuse(e, SBX_INVALID, "\"signature_expiration\" must be seconds since 1970");
	if (text_field(record, "path", NULL, &g->path, e) == -1 ||
	    text_field(record, "operation", "read", &g->operation, e) == -1)
		return -1;
	return text_field(record, "user", "", &g->user, e);
}

static int
sign(json_object *record, void *arg, struct sbx_error *e)
{
	const struct options *o = arg;
	SBX_AUTOSECRET struct sbx_buf token = { 0 }, signature = { 0 };
	struct sbx_grant grant;

	if (o->ttl_ms != -1)
		sbx_json_set_int(record, "signature_expiration", (sbx_wall_clock() + o->ttl_ms) / 1000);
	if (read_grant(record, o, &grant, e) == -1 || usable_token(record, &token, e) == -1 ||
	    sbx_grant_sign(&grant, token.data, &signature, e) == -1)
		return -1;
	sbx_json_set_str(record, "signature", signature.data);
	return 0;
}

/* Always against the seed: a record's own token proves nothing about its own signature. */
static int
verify(json_object *record, void *arg, struct sbx_error *e)
{
	const struct options *o = arg;
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	char token[SBX_TOKEN_SIZE], digest[SBX_HASH_SIZE];
	const char *given = sbx_given_token(record), *signature;
	struct sbx_grant grant;

	if (own_token(record, &seed, token, e) == -1)
		return -1;
	sbx_token_hash(token, digest);
	if (given != NULL && !sbx_token_matches(given, digest))
		return sbx_refuse(e, SBX_UNAUTHENTICATED, "wrong token");

	/* Asking about a path is asking for a signature, which a token does not stand in for. */
	if (sbx_json_get(record, "signature") != NULL || json_object_object_length(o->given) > 0) {
		if (read_grant(record, o, &grant, e) == -1 ||
		    text_field(record, "signature", NULL, &signature, e) == -1 ||
		    sbx_grant_verify(&grant, token, signature, sbx_wall_clock() / 1000, e) == -1)
			return -1;
	} else if (given == NULL) {
		return sbx_refuse(e, SBX_UNAUTHENTICATED, "there is neither a token nor a signature");
	}
	sbx_json_set_bool(record, "verified", true);
	return 0;
}

/* The keeper checks the token, so that nobody is handed a link that cannot work. */
static int
make_link(json_object *record, void *arg, struct sbx_error *e)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;
	const struct options *o = arg;
	SBX_AUTOSECRET struct sbx_buf token = { 0 }, url = { 0 };
	SBX_AUTOCLOSE int agent = sbx_connect(record, e);
	struct sbx_ticket ticket = { .view_only = o->view_only,
		.expires = (sbx_wall_clock() + (o->ttl_ms != -1 ? o->ttl_ms : DEFAULT_LINK_MS) + 999) /
		    1000 };

	if (agent == -1 || sbx_sandbox_identify(record, ticket.id, e) == -1 ||
	    sbx_record_token(record, ticket.id, &token, e) == -1)
		return -1;
	if (o->origin.len > 0) {
		sbx_buf_puts(&url, o->origin.data);
	} else if (!sbx_gateway_find(&url)) {
		sbx_buf_puts(&url, DEFAULT_GATEWAY);
		if (!atomic_flag_test_and_set(&warned))
			sbx_warn("note: the link works once 'sbx-serve --desktop' runs");
	}
	sbx_buf_puts(&url, SBX_DESKTOP_PATH);
	sbx_ticket_write(&ticket, token.data, &url);
	sbx_buf_puts(&url, "/");
	sbx_json_set_str(record, "link", url.data);
	sbx_json_set_time(record, "link_expires", ticket.expires);
	return 0;
}

static int
manage_seed(const struct options *o, bool rotate)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	SBX_AUTOPUT json_object *record = sbx_json_object();
	char fingerprint[SBX_FINGERPRINT_SIZE];
	int64_t rekeyed = 0;
	struct sbx_error e;

	if ((rotate ? sbx_rotate(&seed, &rekeyed, &e) : sbx_seed_load(&seed, &e)) == -1) {
		sbx_record_fail(record, &e);
	} else {
		sbx_seed_fingerprint(seed.text, fingerprint);
		sbx_json_set_str(record, "fingerprint", fingerprint);
		sbx_json_set_str(record, "source", seed.source);
		if (rotate)
			sbx_json_set_int(record, "rekeyed", rekeyed);
	}
	if (sbx_record_print(record, o->cli.output, &e) == -1)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);
	return sbx_record_failed(record) ? SBX_EXIT_FAILED : SBX_EXIT_OK;
}

static int
take_option(struct options *o, int ch, const char *arg, struct sbx_error *e)
{
	const char *key = ch == 'P' ? "path" :
	    ch == 'O'		    ? "operation" :
	    ch == 'u'		    ? "user" :
	    ch == 'G'		    ? "signature" :
				      NULL;
	int64_t seconds;

	o->share |= ch == 'S';
	o->traffic |= ch == 'R';
	o->view_only |= ch == 'V';
	if (ch == 'U') {
		o->origin.len = 0;
		return sbx_origin_parse(arg, &o->origin, e);
	}
	if (ch == 'T')
		return sbx_parse_duration(arg, &o->ttl_ms, e);
	if (ch == 'X' && sbx_parse_int(arg, 0, INT64_MAX, &seconds, e) == -1)
		return -1;
	if (ch == 'X')
		sbx_json_set_int(o->given, "signature_expiration", seconds);
	if (key != NULL && !sbx_utf8_valid(arg, strlen(arg)))
		return sbx_refuse(e, SBX_INVALID, "it is not UTF-8");
	if (key != NULL)
		sbx_json_set_str(o->given, key, arg);
	return 0;
}

static const struct verb {
	const char *name, *options;
	int (*run)(json_object *, void *, struct sbx_error *);
	const char *results[4];
} verbs[] = {
	{ "derive", "SR", derive, { "token", "traffic_token", "endpoint" } },
	{ "hash", "", hash, { "token_hash" } },
	{ "sign", "POuTX", sign, { "signature" } },
	{ "verify", "POuXG", verify, { "verified" } },
	{ "link", "VTU", make_link, { "link", "link_expires" } },
	{ "seed", "", NULL, { NULL } },
};

int
main(int argc, char *argv[])
{
	SBX_AUTOPUT json_object *given = sbx_json_object();
	SBX_AUTOLIST struct sbx_list words = { 0 };
	static struct options o = { .cli = { help, ":s:o:j:u:", long_options, .reads_records = true },
		.ttl_ms = -1 };
	const struct verb *verb = verbs;
	struct sbx_error e;

	o.given = given;
	for (int ch; (ch = sbx_cli_next(&o.cli, argc, argv)) != -1;)
		sbx_cli_value(&o.cli, take_option(&o, ch, optarg, &e), &e);

	const char *name = optind < argc ? argv[optind++] : "";
	while (verb->run != NULL && strcmp(name, verb->name) != 0)
		verb++;
	while (optind < argc)
		sbx_list_add(&words, argv[optind++]);

	const char *what = words.len == 1 ? words.items[0] : "";
	if (strcmp(name, verb->name) != 0)
		sbx_cli_reject(&o.cli, "name one of derive, hash, sign, verify, link and seed");
	else if (verb->run == NULL && strcmp(what, "init") != 0 && strcmp(what, "fingerprint") != 0 &&
	    strcmp(what, "rotate") != 0)
		sbx_cli_reject(&o.cli, "seed takes one of init, fingerprint and rotate");
	if (words.len > 0 && o.cli.sandbox != NULL)
		sbx_cli_reject(&o.cli, "-s and further arguments exclude each other");
	if (o.ttl_ms != -1 && sbx_json_get(given, "signature_expiration") != NULL)
		sbx_cli_reject(&o.cli, "--ttl and --expiration exclude each other");
	sbx_cli_only(&o.cli, verb->name, "SRPOuTXGVU", verb->options);
	o.cli.reads_records &= words.len == 0 && strcmp(name, "seed") != 0;
	sbx_cli_check(&o.cli);

	if (verb->run == NULL)
		return manage_seed(&o, strcmp(what, "rotate") == 0);
	return sbx_stage_run(&o.cli,
	    &(struct sbx_stage){ verb->run, &o, verb->results, .ids = words.len > 0 ? &words : NULL });
}
