/* sbx-key: the gateway's teams, their API keys and their quotas. */
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/named.h"
#include "team/key.h"
#include "team/quota.h"

static const char help[] =
    "usage: sbx-key create TEAM [quotas]\n"
    "       sbx-key list [ID...]\n"
    "       sbx-key revoke ID...\n"
    "       sbx-key quota [TEAM...] [quotas]\n"
    "Make API keys for the teams that share sbx-serve. A key is shown once, and works at once.\n\n"
    "  -o, --output FIELDS      print one field as plain bytes, or several as CSV\n"
    "Quotas are the team's, for all of its keys. The value 'unlimited' lifts one:\n"
    "      --sandboxes N        that run at once\n"
    "      --paused N           that are paused\n"
    "      --memory SIZE        the sum of the running sandboxes' limits\n"
    "      --disk SIZE          the sum of the sandboxes' limits, and of what the team has stored\n"
    "      --lifetime TIME      how long a sandbox may run after it was started or resumed\n";

/* The letters are in the order of enum sbx_resource. */
#define QUOTA_LETTERS "SPMDL"
static const struct option options[] = { { "sandboxes", required_argument, NULL, 'S' },
	{ "paused", required_argument, NULL, 'P' }, { "memory", required_argument, NULL, 'M' },
	{ "disk", required_argument, NULL, 'D' }, { "lifetime", required_argument, NULL, 'L' },
	SBX_OPTIONS_END };

static const struct sbx_column columns[] = {
	{ "ID", "id", false },
	{ "TEAM", "team", false },
	{ "CREATED", "created", false },
	{ NULL, NULL, false },
};

struct request {
	struct sbx_amounts changes;
	bool has_changes;
};

static int
parse_quota(enum sbx_resource resource, const char *word, int64_t *value, struct sbx_error *e)
{
	*value = SBX_NO_QUOTA;
	if (strcmp(word, "unlimited") == 0)
		return 0;
	if (resource == SBX_MEMORY || resource == SBX_DISK)
		return sbx_parse_size(word, value, e);
	if (resource != SBX_LIFETIME)
		return sbx_parse_int(word, 0, 1000000, value, e);
	if (sbx_parse_duration(word, value, e) == -1)
		return -1;
	return *value >= 1000 ? 0 : sbx_refuse(e, SBX_INVALID, "the least is 1s");
}

static json_object *
quota(const char *team, void *arg, struct sbx_error *e)
{
	const struct request *r = arg;
	struct sbx_amounts most;

	if ((r->has_changes && sbx_quota_change(team, &r->changes, e) == -1) ||
	    sbx_quota_load(team, &most, e) == -1)
		return NULL;
	return SBX_OBJECT(SBX_STR("team", team), { "quota", sbx_amounts_describe(&most) });
}

/* The quotas come first, so that the key never works without them. */
static json_object *
create(const char *team, void *arg, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *limits = quota(team, arg, e);
	json_object *record = limits != NULL ? sbx_key_create(team, e) : NULL;

	if (record != NULL)
		sbx_json_merge(record, limits);
	return record;
}

static json_object *
describe(const char *id, void *unused, struct sbx_error *e)
{
	return sbx_key_describe(id, e);
}

static json_object *
revoke_one(const char *id, void *unused, struct sbx_error *e)
{
	if (sbx_key_revoke(id, e) == -1)
		return NULL;
	return SBX_OBJECT(SBX_STR("id", id), SBX_STR("state", "revoked"));
}

static sbx_named_action *
find_action(const char *verb)
{
	if (strcmp(verb, "create") == 0)
		return create;
	if (strcmp(verb, "list") == 0)
		return describe;
	if (strcmp(verb, "quota") == 0)
		return quota;
	return strcmp(verb, "revoke") == 0 ? revoke_one : NULL;
}

/* Whoever has found a key where it should not be may not know its id. */
static void
replace_keys_by_ids(char *words[])
{
	char id[SBX_KEY_ID_SIZE];

	for (; *words != NULL; words++) {
		if (sbx_after(*words, SBX_KEY_PREFIX) != NULL && strlen(*words) >= sizeof(id)) {
			sbx_key_id(*words, id);
			strncpy(*words, id, strlen(*words));
		}
	}
}

int
main(int argc, char *argv[])
{
	struct sbx_cli cli = { .help = help, .short_options = ":o:", .long_options = options };
	struct request r = { 0 };
	struct sbx_error e;

	memset(&r.changes, -1, sizeof(r.changes));
	for (int ch; (ch = sbx_cli_next(&cli, argc, argv)) != -1; r.has_changes = true) {
		enum sbx_resource resource = (enum sbx_resource)strcspn(QUOTA_LETTERS,
		    (char[]){ (char)ch, 0 });

		sbx_cli_value(&cli, parse_quota(resource, optarg, &r.changes.of[resource], &e), &e);
	}

	const char *verb = optind < argc ? argv[optind++] : "";
	sbx_named_action *action = find_action(verb);
	bool of_teams = action == create || action == quota;
	if (action == NULL)
		sbx_cli_reject(&cli, "start with one of create, list, revoke and quota");
	else if (optind == argc && (action == create || action == revoke_one || (of_teams && r.has_changes)))
		sbx_cli_reject(&cli, of_teams ? "a TEAM is missing" : "an ID is missing");
	else if (action == create && optind + 1 < argc)
		sbx_cli_reject(&cli, "unexpected argument \"%s\"", argv[optind + 1]);
	sbx_cli_only(&cli, verb, QUOTA_LETTERS, of_teams ? QUOTA_LETTERS : "");
	sbx_cli_check(&cli);
	if (of_teams)
		return sbx_named_run(&cli, argv + optind, "teams", action, &r);
	replace_keys_by_ids(argv + optind);
	cli.columns = action == describe ? columns : NULL;
	return sbx_named_run(&cli, argv + optind, SBX_KEY_STORE, action, NULL);
}
