/* A sandbox's log, which is its part of the history that sbx-log prints. */
#include <string.h>

#include "base/units.h"
#include "state/history.h"
#include "upkeep.h"

enum { MAX_ENTRIES = 1000 };

static const char *const levels[] = { "debug", "info", "warn", "error" };

struct search {
	int64_t earliest, latest, limit;
	size_t level;
	const char *text; /* or NULL */
	bool backward;
	json_object *found; /* the latest first */
};

static size_t
level_of(json_object *event)
{
	return sbx_json_is(event, "event", "limit") || sbx_json_is(event, "event", "denied") ? 2 : 1;
}

/* The message is the event's name, and then each field as KEY=VALUE. */
static json_object *
describe(json_object *event)
{
	json_object *entry = sbx_json_object(), *fields = sbx_json_object();
	SBX_AUTOBUF struct sbx_buf message = { 0 };

	sbx_buf_puts(&message, sbx_json_str(event, "event") != NULL ? sbx_json_str(event, "event") : "");
	SBX_JSON_EACH(event, it) {
		if (it.val == NULL || strcmp(it.key, "time") == 0 || strcmp(it.key, "id") == 0)
			continue;

		const char *text = sbx_json_as_str(it.val) != NULL ? sbx_json_as_str(it.val) :
								     sbx_json_text(it.val, NULL);
		sbx_json_set_str(fields, it.key, text);
		if (strcmp(it.key, "event") != 0)
			sbx_buf_printf(&message, " %s=%s", it.key, text);
	}
	sbx_json_set_str(entry, "timestamp", sbx_json_str(event, "time"));
	sbx_json_set_str(entry, "level", levels[level_of(event)]);
	sbx_json_set_str(entry, "message", message.data);
	sbx_json_set(entry, "fields", fields);
	return entry;
}

/* Going forward, the entries that count are the last to be found. */
static bool
visit(json_object *event, void *arg)
{
	struct search *s = arg;
	const char *text = sbx_json_str(event, "time");
	struct sbx_error ignored;
	int64_t time;

	if (text == NULL || sbx_parse_time(text, &time, &ignored) == -1 || time < s->earliest ||
	    time > s->latest || level_of(event) < s->level)
		return false;

	SBX_AUTOPUT json_object *entry = describe(event);
	if (s->text == NULL || strstr(sbx_json_str(entry, "message"), s->text) != NULL)
		sbx_json_append(s->found, json_object_get(entry));
	if ((int64_t)sbx_json_length(s->found) <= s->limit)
		return false;
	json_object_array_del_idx(s->found, s->backward ? (size_t)s->limit : 0, 1);
	return s->backward;
}

static json_object *
find_entries(struct exchange *x, const char *cursor)
{
	SBX_AUTOPUT json_object *found = sbx_json_array();
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	struct search s = { .latest = INT64_MAX,
		.limit = MAX_ENTRIES,
		.text = sbx_json_str(x->query, "search"),
		.backward = sbx_json_is(x->query, "direction", "backward"),
		.found = found };

	while (s.level < SBX_COUNT(levels) && sbx_json_get(x->query, "level") != NULL &&
	    !sbx_json_is(x->query, "level", levels[s.level]))
		s.level++;
	if (s.level == SBX_COUNT(levels) ||
	    (!s.backward && sbx_json_get(x->query, "direction") != NULL &&
		!sbx_json_is(x->query, "direction", "forward"))) {
		sbx_error_set(&x->e, SBX_INVALID,
		    "\"level\" is debug, info, warn or error, and \"direction\" forward or backward");
		return NULL;
	}
	if (read_count(x, cursor, INT64_MAX >> 1, s.backward ? &s.latest : &s.earliest) == -1 ||
	    read_count(x, "limit", MAX_ENTRIES, &s.limit) == -1 ||
	    (x->record = sandbox_load(x->id, &x->e)) == NULL)
		return NULL;
	sbx_list_add(&ids, x->id);
	sbx_history_look_back(&ids, visit, &s);

	json_object *entries = sbx_json_array();
	for (size_t i = 0, count = sbx_json_length(found); i < count; i++)
		sbx_json_append(entries,
		    json_object_get(json_object_array_get_idx(found, s.backward ? i : count - 1 - i)));
	return entries;
}

int
get_logs_v2(struct exchange *x)
{
	json_object *entries = find_entries(x, "cursor");

	return entries != NULL ? reply_json(x, MHD_HTTP_OK, SBX_OBJECT({ "logs", entries })) : -1;
}

/* Each line is the entry once more, as a flat object in JSON. */
int
get_logs_v1(struct exchange *x)
{
	json_object *entries = find_entries(x, "start");

	if (entries == NULL)
		return -1;

	json_object *lines = sbx_json_array();
	for (size_t i = 0; i < sbx_json_length(entries); i++) {
		json_object *entry = json_object_array_get_idx(entries, i);
		SBX_AUTOPUT json_object *flat = sbx_json_object();

		sbx_json_merge(flat, sbx_json_get(entry, "fields"));
		sbx_json_merge(flat, entry);
		sbx_json_unset(flat, "fields");
		sbx_json_append(lines,
		    SBX_OBJECT(SBX_STR("timestamp", sbx_json_str(entry, "timestamp")),
			SBX_STR("line", sbx_json_text(flat, NULL))));
	}
	return reply_json(x, MHD_HTTP_OK, SBX_OBJECT({ "logs", lines }, { "logEntries", entries }));
}
