/* sbx-log: print the history of sandboxes, or follow it. */
#include <poll.h>
#include <signal.h>
#include <string.h>

#include "cli/cli.h"
#include "spec/name.h"
#include "state/history.h"
#include "state/sandbox.h"

enum { LOOK_MS = 100 };

static const struct option long_options[] = {
	{ "follow", no_argument, NULL, 'f' },
	{ "team", required_argument, NULL, 'T' },
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-log [-f] [--team NAME] [-o FIELDS] [ID...]\n"
    "Print the events of all sandboxes, or of those named, oldest first and one on each line.\n\n"
    "  -f, --follow         wait for more, until the sandboxes named have ended\n"
    "      --team NAME      only the events of this team's sandboxes\n"
    "  -o, --output FIELDS  print one field as plain bytes, or several as CSV\n";

struct choice {
	json_object *asked; /* for each id or name, whether it has been found. NULL is every sandbox. */
	json_object *open;  /* has the ids of the chosen sandboxes that have not ended */
	json_object *teams; /* of the sandboxes that are not the first team's */
	const char *team;   /* or NULL for any */
};

/* An event has no team if that is the first, or if it came while its sandbox was being removed. */
static void
add_team(struct choice *c, json_object *event)
{
	const char *id = sbx_json_str(event, "id"), *earlier = sbx_json_str(c->teams, id);

	if (sbx_json_str(event, "team") != NULL)
		sbx_json_set_str(c->teams, id, sbx_json_str(event, "team"));
	else
		sbx_json_set_str(event, "team", earlier != NULL ? earlier : SBX_FIRST_TEAM);
}

static bool
is_asked(struct choice *c, const char *word)
{
	if (word == NULL || sbx_json_get(c->asked, word) == NULL)
		return false;
	sbx_json_set_bool(c->asked, word, true);
	return true;
}

/* A name stands for each sandbox that has had it. */
static bool
is_chosen(struct choice *c, json_object *event)
{
	const char *id = sbx_json_str(event, "id");

	if (c->asked == NULL)
		return true;

	bool by_name = sbx_json_is(event, "event", "start") && is_asked(c, sbx_json_str(event, "name"));
	if (!is_asked(c, id) && !by_name && sbx_json_get(c->open, id) == NULL)
		return false;
	if (sbx_json_get(c->open, id) == NULL || sbx_json_is(event, "event", "end"))
		sbx_json_set_bool(c->open, id, !sbx_json_is(event, "event", "end"));
	return true;
}

static bool
awaits_more(const struct choice *c)
{
	SBX_JSON_EACH(c->open, sandbox)
		if (sbx_json_bool(c->open, sandbox.key))
			return true;
	return c->asked == NULL;
}

/* A sandbox that exists may have no event left. */
static int
check_found(struct choice *c, char *words[])
{
	int status = SBX_EXIT_OK;

	for (; *words != NULL; words++) {
		SBX_AUTOPUT json_object *asked = sbx_record_new(*words), *record = NULL;
		char id[SBX_NAME_SIZE];
		struct sbx_error e;

		if (sbx_json_bool(c->asked, *words))
			continue;
		if (sbx_sandbox_identify(asked, id, &e) == 0 &&
		    (record = sbx_sandbox_describe(id, &e)) != NULL)
			sbx_json_set_bool(c->open, id, true);
		else
			status = sbx_cli_fail(&e, SBX_EXIT_FAILED);
	}
	return status;
}

static int
print_new(struct sbx_history *h, struct choice *c, const char *fields)
{
	struct sbx_error e;

	if (sbx_history_read(h, &e) == -1)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);
	for (;;) {
		SBX_AUTOPUT json_object *event = sbx_history_next(h, NULL, NULL);

		if (event == NULL)
			return SBX_EXIT_OK;
		add_team(c, event);
		if (is_chosen(c, event) && (c->team == NULL || sbx_json_is(event, "team", c->team)) &&
		    sbx_record_print(event, fields, &e) == -1)
			return sbx_cli_fail_output(&e);
	}
}

int
main(int argc, char *argv[])
{
	SBX_AUTOHISTORY struct sbx_history h = SBX_NEW_HISTORY;
	SBX_AUTOPUT json_object *asked = sbx_json_object(), *open = sbx_json_object(),
				*teams = sbx_json_object();
	struct sbx_cli cli = { .help = help, .short_options = ":o:f", .long_options = long_options };
	struct sbx_error e;
	const char *team = NULL;
	bool follow = false;

	for (int ch; (ch = sbx_cli_next(&cli, argc, argv)) != -1;) {
		follow |= ch == 'f';
		if (ch == 'T')
			sbx_cli_value(&cli, sbx_name_check(team = optarg, &e), &e);
	}
	for (int i = optind; i < argc; i++) {
		if (sbx_name_check(argv[i], &e) == -1)
			sbx_cli_reject(&cli, "%s", e.msg);
		else
			sbx_json_set_bool(asked, argv[i], false);
	}
	sbx_cli_check(&cli);

	struct choice c = {
		.asked = optind < argc ? asked : NULL, .open = open, .teams = teams, .team = team
	};
	if (print_new(&h, &c, cli.output) != SBX_EXIT_OK)
		return SBX_EXIT_FAILED;

	int status = check_found(&c, argv + optind);
	/* The wait also ends once nobody reads any more. */
	while (follow && awaits_more(&c) && poll(&(struct pollfd){ .fd = STDOUT_FILENO }, 1, LOOK_MS) != 1)
		if (print_new(&h, &c, cli.output) != SBX_EXIT_OK)
			return SBX_EXIT_FAILED;
	return status;
}
