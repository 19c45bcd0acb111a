/* sbx-ls: list sandboxes, as records, a table or Prometheus metrics. */
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/units.h"
#include "cli/cli.h"
#include "cli/table.h"
#include "client/connect.h"
#include "client/decoder.h"
#include "record/record.h"
#include "sbx-ls/metrics.h"
#include "sbx-ls/past.h"
#include "spec/labels.h"
#include "state/sandbox.h"
#include "wire/message.h"

enum { OPT_ALL = SBX_OPT_TOOL, OPT_LABEL, OPT_STATE, OPT_TEAM, OPT_STATS, OPT_PROMETHEUS };

static const struct option long_options[] = {
	{ "all", no_argument, NULL, OPT_ALL },
	{ "label", required_argument, NULL, OPT_LABEL },
	{ "state", required_argument, NULL, OPT_STATE },
	{ "team", required_argument, NULL, OPT_TEAM },
	{ "stats", no_argument, NULL, OPT_STATS },
	{ "prometheus", no_argument, NULL, OPT_PROMETHEUS },
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-ls [options] [ID...]\n"
    "Print a record for each sandbox, oldest first, or on a terminal a table.\n\n"
    "      --all            also those that have ended, with the reason\n"
    "      --label K[=V]    only those with this label\n"
    "      --state STATE    only those that are running, paused, dead, pooled or ended\n"
    "      --team NAME      only those of this team of sbx-key\n"
    "      --stats          add what each is using\n"
    "      --prometheus     print metrics, not records\n"
    "  -o, --output FIELDS  print one field as plain bytes, or several as CSV\n";

static const struct sbx_column columns[] = {
	{ "ID", "id", false },
	{ "NAME", "name", false },
	{ "TEAM", "team", false },
	{ "STATE", "state", false },
	{ "REASON", "reason", false },
	{ "PROVIDER", "provider", false },
	{ "IMAGE", "image", false },
	{ "AGE", "age", false },
	{ "COMMAND", "command", false },
	{ "ENDED", "ended", false },
	{ "PEAK", "peak.memory_bytes", true },
	{ "EXPIRES", "expires", false },
	{ "PROCESSES", "stats.processes", false },
	{ "MEMORY", "stats.memory_bytes", true },
	{ "CPU_MS", "stats.cpu_ms", false },
	{ "ERROR", "error.code", false },
	{ "LABELS", "labels", false },
	{ NULL, NULL, false },
};

struct options {
	struct sbx_cli cli;
	json_object *labels;
	const char *state, *team;
	bool all, stats, prometheus;
};

static int
take_option(struct options *o, int ch, const char *arg, struct sbx_error *e)
{
	o->all |= ch == OPT_ALL;
	o->stats |= ch == OPT_STATS;
	o->prometheus |= ch == OPT_PROMETHEUS;
	if (ch == OPT_LABEL)
		return sbx_label_option(o->labels, arg, true, e);
	if (ch == OPT_TEAM)
		return sbx_name_check(o->team = arg, e);
	if (ch != OPT_STATE)
		return 0;
	o->state = arg;
	if (strcmp(arg, "ended") == 0) {
		o->all = true;
		return 0;
	}
	for (const char *const *state = sbx_states; *state != NULL; state++)
		if (strcmp(arg, *state) == 0)
			return 0;
	return sbx_refuse(e, SBX_INVALID, "\"%s\" is not running, paused, dead, pooled or ended", arg);
}

static bool
matches(const struct options *o, json_object *record)
{
	SBX_JSON_EACH(o->labels, wanted) {
		json_object *value = sbx_json_get(sbx_json_get(record, "labels"), wanted.key);

		if (value == NULL || (wanted.val != NULL && !json_object_equal(value, wanted.val)))
			return false;
	}
	return (o->state == NULL || sbx_json_is(record, "state", o->state)) &&
	    (o->team == NULL || strcmp(sbx_team_of(record), o->team) == 0);
}

static int
add_stats(json_object *record, struct sbx_error *e)
{
	static const char *const figures[] = { "processes", "memory_bytes", "cpu_ms" };
	SBX_AUTOPUT json_object *request = sbx_request_new("stats");
	SBX_AUTOPUT json_object *reply = NULL;
	SBX_AUTOCLOSE int conn = sbx_ask_agent(record, request, &reply, e);

	if (conn == -1 && e->code == SBX_DENIED && strcmp(e->msg, SBX_IS_PAUSED) == 0) {
		sbx_json_set_str(record, "state", "paused");
		sbx_json_set(record, "expires", NULL);
		return 0;
	}
	if (conn == -1)
		return -1;
	sbx_json_set(record, "stats", sbx_json_object());
	for (size_t i = 0; i < SBX_COUNT(figures); i++)
		if (sbx_json_int(reply, figures[i], -1) >= 0)
			sbx_json_copy(sbx_json_get(record, "stats"), reply, figures[i]);
	return 0;
}

/* The latest sandbox that has ended with this id or name, or NULL. */
static json_object *
find_ended(json_object *past, const char *name)
{
	json_object *found = NULL;

	SBX_JSON_EACH(past, one)
		if (sbx_json_is(one.val, "state", "ended") &&
		    (strcmp(one.key, name) == 0 || sbx_json_is(one.val, "name", name)))
			found = one.val;
	return found;
}

/* Returns NULL for a sandbox that is filtered out, or that was not named and has just ended. */
static json_object *
look_up(const struct options *o, json_object *past, const char *name, bool named)
{
	SBX_AUTOPUT json_object *asked = sbx_record_new(name);
	SBX_AUTOPUT json_object *record = NULL;
	char id[SBX_NAME_SIZE];
	struct sbx_error e;

	if (sbx_sandbox_identify(asked, id, &e) == 0 && (record = sbx_sandbox_describe(id, &e)) != NULL) {
		sbx_json_copy(record, sbx_json_get(past, id), "command");
		if (!matches(o, record) ||
		    (!named && !o->prometheus && o->state == NULL && sbx_json_is(record, "state", "pooled")))
			return NULL;
		if (!o->stats || !sbx_json_is(record, "state", "running") || add_stats(record, &e) == 0)
			return json_object_get(record);
	}
	if (!named && (e.code == SBX_NOT_FOUND || e.code == SBX_DISCONNECTED))
		return NULL;
	if (record == NULL && e.code == SBX_NOT_FOUND && find_ended(past, name) != NULL)
		return matches(o, find_ended(past, name)) ? json_object_get(find_ended(past, name)) : NULL;
	sbx_record_fail(record != NULL ? record : asked, &e);
	return json_object_get(record != NULL ? record : asked);
}

static int
by_age(const void *a, const void *b)
{
	static const char *const keys[] = { "created", "id" };
	int order = 0;

	for (size_t i = 0; i < SBX_COUNT(keys) && order == 0; i++) {
		const char *x = sbx_json_str(*(json_object *const *)a, keys[i]);
		const char *y = sbx_json_str(*(json_object *const *)b, keys[i]);

		order = strcmp(x != NULL ? x : "", y != NULL ? y : "");
	}
	return order;
}

/* In the largest unit that fits. Only the table has it, as it changes while all else stays the same. */
static void
add_age(json_object *record)
{
	static const struct {
		int64_t seconds;
		char letter;
	} units[] = { { 86400, 'd' }, { 3600, 'h' }, { 60, 'm' }, { 1, 's' } };
	int64_t now = sbx_wall_clock(), seconds = (now - sbx_json_int(record, "created_ms", now)) / 1000;
	size_t unit = 0;
	char text[24];

	while (unit < SBX_COUNT(units) - 1 && seconds < 2 * units[unit].seconds)
		unit++;
	snprintf(text, sizeof(text), "%lld%c", (long long)(seconds / units[unit].seconds),
	    units[unit].letter);
	if (sbx_json_get(record, "created_ms") != NULL)
		sbx_json_set_str(record, "age", text);
}

static void
add_ended(const struct options *o, json_object *past, json_object *records)
{
	for (size_t i = 0; i < sbx_json_length(records); i++)
		sbx_json_unset(past, sbx_json_str(json_object_array_get_idx(records, i), "id"));
	SBX_JSON_EACH(past, one)
		if (sbx_json_is(one.val, "state", "ended") && matches(o, one.val))
			sbx_json_append(records, json_object_get(one.val));
}

static bool
prints_commands(const struct options *o)
{
	SBX_AUTOBUF struct sbx_buf fields = { 0 };

	if (o->cli.output == NULL)
		return !o->prometheus;
	sbx_buf_printf(&fields, ",%s,", o->cli.output);
	return strstr(fields.data, ",command,") != NULL;
}

static int
print(const struct options *o, json_object *records)
{
	struct sbx_table table = { .columns = columns, .fields = o->cli.output };
	SBX_AUTOBUF struct sbx_buf metrics = { 0 };
	int status = SBX_EXIT_OK;
	struct sbx_error e;

	for (size_t i = 0; i < sbx_json_length(records); i++) {
		json_object *record = json_object_array_get_idx(records, i);

		if (o->cli.output == NULL && sbx_record_to_terminal())
			add_age(record);
		if (!o->prometheus && sbx_table_add(&table, record, &e) == -1)
			return sbx_cli_fail_output(&e);
		if (sbx_record_failed(record))
			status = SBX_EXIT_FAILED;
	}
	if (!o->prometheus)
		return sbx_table_end(&table, 0, &e) == 0 ? status : sbx_cli_fail_output(&e);
	if (sbx_metrics_format(records, o->team, &metrics, &e) == -1)
		status = sbx_cli_fail(&e, SBX_EXIT_FAILED);
	if (sbx_write_all(STDOUT_FILENO, metrics.data, metrics.len) == 0)
		return status;
	sbx_error_sys(&e, errno, "write to stdout");
	return sbx_cli_fail_output(&e);
}

int
main(int argc, char *argv[])
{
	SBX_AUTOPUT json_object *labels = sbx_json_object();
	SBX_AUTOPUT json_object *records = sbx_json_array();
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	struct options o = { .cli = { help, ":o:", long_options }, .labels = labels };
	struct sbx_error e;

	sbx_distrust_agents();
	for (int ch; (ch = sbx_cli_next(&o.cli, argc, argv)) != -1;)
		sbx_cli_value(&o.cli, take_option(&o, ch, optarg, &e), &e);
	if (o.prometheus && o.cli.output != NULL)
		sbx_cli_reject(&o.cli, "--prometheus and -o exclude each other");
	if (o.prometheus && o.all)
		sbx_cli_reject(&o.cli, "--prometheus has no metrics of ended sandboxes");
	sbx_cli_check(&o.cli);

	/* A token is for one sandbox. The owner's listing derives each one's own. */
	unsetenv("SBX_TOKEN");
	o.stats |= o.prometheus;

	bool named = optind < argc;
	for (int i = optind; i < argc; i++)
		sbx_list_add(&ids, argv[i]);
	if (!named && sbx_sandbox_list(&ids, true, &e) == -1)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);

	SBX_AUTOPUT json_object *past = o.all ? sbx_past_records(&e) : NULL;
	if (o.all && past == NULL)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);
	for (size_t i = 0; i < ids.len; i++) {
		json_object *record = look_up(&o, past, ids.items[i], named);

		if (record != NULL)
			sbx_json_append(records, record);
	}
	if (!o.all && prints_commands(&o))
		sbx_past_add_commands(records);
	if (!named && o.all)
		add_ended(&o, past, records);
	if (!named)
		json_object_array_sort(records, by_age);
	return print(&o, records);
}
