/* With -s: what can be done in one sandbox. */
#include "cli/items.h"
#include "client/connect.h"
#include "client/events.h"
#include "exec.h"
#include "record/record.h"
#include "wire/message.h"

static const struct sbx_column columns[] = {
	{ "PID", "pid", false },
	{ "USER", "user", false },
	{ "STATE", "state", false },
	{ "STATUS", "exit_code", false },
	{ "STARTED", "started", false },
	{ "COMMAND", "argv", false },
	{ NULL, NULL, false },
};

/* The agent keeps far fewer. */
enum { MAX_RESULTS = 10000 };

struct listing {
	struct sbx_table table;
	json_object *results;
};

static int
take_command(json_object *item, void *listing, struct sbx_error *e)
{
	struct listing *l = listing;

	if (sbx_json_bool(item, "detached") && json_object_object_length(l->results) < MAX_RESULTS)
		sbx_events_collect(l->results, sbx_json_int(item, "pid", 0), item);
	return sbx_table_add(&l->table, item, e);
}

static int
list(const struct options *o, json_object *record, struct sbx_error *e)
{
	static const char *const fields[] = { "pid", "argv", "user", "started", "detached", "state", "reason",
		"exit_code", "signal", "wall_ms", "cpu_ms", "max_rss_kb", NULL };
	SBX_AUTOPUT json_object *request = sbx_request_new("list");
	SBX_AUTOCLOSE int conn = sbx_ask_agent(record, request, NULL, e);
	SBX_AUTOPUT json_object *results = sbx_json_object();
	struct listing l = { { columns, .fields = o->cli.output }, results };

	if (conn == -1)
		return -1;

	int result = sbx_items_list(conn, record, fields, take_command, &l, e);
	sbx_events_late_exits(sbx_json_str(record, "id"), results);
	return sbx_table_end(&l.table, result, e);
}

static int
act(struct options *o, json_object *record, struct sbx_error *e)
{
	switch (o->mode) {
	case LIST:
		return list(o, record, e);
	case ATTACH:
		return sbx_direct_attach(&o->command, record, o->pid, o->offset, e);
	case SIGNAL:
		return sbx_exec_signal(record, o->pid, o->signal, e);
	default:
		return sbx_direct_run(&o->command, record, -1, e);
	}
}

int
run_direct(struct options *o)
{
	SBX_AUTOPUT json_object *record = sbx_record_new(o->cli.sandbox);
	struct sbx_command_options *c = &o->command;
	struct sbx_error e;

	c->json = (c->json || c->exec.detach || o->cli.output != NULL) && o->mode != LIST;

	int status = sbx_direct_conclude(c, record, o->cli.output, act(o, record, &e) == -1 ? &e : NULL);
	if (o->stop && sbx_stop(record, true, &e) == -1)
		return sbx_cli_fail(&e, status != 0 ? status : SBX_EXIT_OWN_FAILURE);
	return status;
}
