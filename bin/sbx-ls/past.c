#include "sbx-ls/past.h"

#include "base/units.h"
#include "record/record.h"
#include "state/history.h"

static void
take_start(json_object *record, json_object *event)
{
	const char *time = sbx_json_str(event, "time");
	struct sbx_error ignored;
	int64_t ms;

	sbx_json_merge(record, event);
	sbx_json_unset(record, "time");
	sbx_json_unset(record, "event");
	if (time != NULL && sbx_parse_time(time, &ms, &ignored) == 0) {
		sbx_json_set_time(record, "created", ms / 1000);
		sbx_json_set_int(record, "created_ms", ms);
	}
}

static void
raise_peak(json_object *record, const char *key, int64_t value)
{
	if (value <= sbx_json_int(sbx_json_get(record, "peak"), key, 0))
		return;
	if (sbx_json_get(record, "peak") == NULL)
		sbx_json_set(record, "peak", sbx_json_object());
	sbx_json_set_int(sbx_json_get(record, "peak"), key, value);
}

/* The guest reports these, so they are kept within what can be added up. */
static void
take_exit(json_object *record, json_object *event)
{
	int64_t kib = sbx_json_int(event, "max_rss_kb", 0), ms = sbx_json_int(event, "cpu_ms", 0);

	if (kib > 0 && kib < SBX_GIB * 1024)
		raise_peak(record, "memory_bytes", kib * 1024);
	if (ms >= 0 && ms < SBX_DURATION_MAX)
		sbx_json_set_int(record, "cpu_ms", sbx_json_int(record, "cpu_ms", 0) + ms);
}

static void
take_end(json_object *record, json_object *event)
{
	const char *time = sbx_json_str(event, "time");
	struct sbx_error ignored;
	int64_t ms;

	sbx_json_set_str(record, "state", "ended");
	sbx_json_copy(record, event, "reason");
	sbx_json_copy(record, event, "message");
	if (time != NULL && sbx_parse_time(time, &ms, &ignored) == 0) {
		sbx_json_set_time(record, "ended", ms / 1000);
		sbx_json_set_int(record, "ended_ms", ms);
	}
	SBX_JSON_EACH(sbx_json_get(event, "peak"), figure)
		raise_peak(record, figure.key, sbx_json_int(sbx_json_get(event, "peak"), figure.key, 0));
}

json_object *
sbx_past_records(struct sbx_error *e)
{
	SBX_AUTOHISTORY struct sbx_history h = SBX_NEW_HISTORY;

	if (sbx_history_read(&h, e) == -1)
		return NULL;
	for (json_object *records = sbx_json_object();;) {
		SBX_AUTOPUT json_object *event = sbx_history_next(&h, NULL, NULL);
		const char *id = sbx_json_str(event, "id");

		if (event == NULL)
			return records;
		if (sbx_json_get(records, id) == NULL)
			sbx_json_set(records, id, sbx_record_new(id));

		json_object *record = sbx_json_get(records, id);
		if (sbx_json_is(event, "event", "start"))
			take_start(record, event);
		else if (sbx_json_is(event, "event", "command"))
			sbx_json_copy(record, event, "command");
		else if (sbx_json_is(event, "event", "exit"))
			take_exit(record, event);
		else if (sbx_json_is(event, "event", "end"))
			take_end(record, event);
	}
}

static bool
take_command(json_object *event, void *commands)
{
	if (!sbx_json_is(event, "event", "command"))
		return false;
	sbx_json_set(commands, sbx_json_str(event, "id"), json_object_get(event));
	return true;
}

void
sbx_past_add_commands(json_object *records)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	SBX_AUTOPUT json_object *commands = sbx_json_object();

	for (size_t i = 0; i < sbx_json_length(records); i++) {
		json_object *record = json_object_array_get_idx(records, i);

		/* An unknown sandbox or a pool's member has no start event to end the search. */
		if (sbx_json_str(record, "state") != NULL && !sbx_json_is(record, "state", "pooled"))
			sbx_list_add(&ids, sbx_json_str(record, "id"));
	}
	sbx_history_look_back(&ids, take_command, commands);
	for (size_t i = 0; i < sbx_json_length(records); i++) {
		json_object *record = json_object_array_get_idx(records, i);

		sbx_json_copy(record, sbx_json_get(commands, sbx_json_str(record, "id")), "command");
	}
}
