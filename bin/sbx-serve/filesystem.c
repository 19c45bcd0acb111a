/* envd's filesystem service. A polled watcher is the agent's, so it outlasts this process. */
#include <stdio.h>

#include "base/units.h"
#include "serve.h"
#include "wire/message.h"

enum { MAX_LISTED_BYTES = 64 << 20 };

static const struct sbx_field fields[] = { { "path", SBX_FIELD_TEXT }, { "source", SBX_FIELD_TEXT },
	{ "destination", SBX_FIELD_TEXT }, { "depth", SBX_FIELD_COUNT }, { "recursive", SBX_FIELD_BOOL },
	{ "includeEntry", SBX_FIELD_BOOL }, { "watcherId", SBX_FIELD_TEXT }, { 0 } };

static json_object *
read_request(struct exchange *x, const char *op, const char *verb, const char *key)
{
	return rpc_read(x, fields) == 0 ? file_request(x, op, verb, sbx_json_str(x->json, key)) : NULL;
}

/* The entry is an item of its own, or part of the end. */
static int
reply_entry(struct exchange *x, json_object *request)
{
	SBX_AUTOPUT json_object *answer = NULL;
	int item = agent_call(x, request, NULL) == 0 ? agent_next(x, &answer) : -1;

	if (item == -1)
		return -1;

	json_object *reply = sbx_json_object();
	sbx_json_set(reply, "entry", entry_info(item ? answer : sbx_json_get(answer, "entry")));
	return reply_json(x, MHD_HTTP_OK, reply);
}

static int
reply_series(struct exchange *x, json_object *request, const char *key,
    json_object *(*convert)(json_object *))
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	SBX_AUTOPUT json_object *item = NULL;
	int more = agent_call(x, request, NULL) == 0 ? 1 : -1;

	sbx_buf_printf(&text, "{\"%s\":[", key);
	for (const char *comma = ""; more == 1 && (more = agent_next(x, &item)) == 1; comma = ",") {
		SBX_AUTOPUT json_object *info = convert(item);

		sbx_buf_puts(&text, comma);
		sbx_buf_puts(&text, sbx_json_text(info, NULL));
		if (text.len > MAX_LISTED_BYTES)
			return sbx_refuse(&x->e, SBX_LIMIT, "the %s take more than 64 MiB", key);
	}
	sbx_buf_puts(&text, "]}");
	return more == 0 ? reply_bytes(x, MHD_HTTP_OK, "application/json", text.data, text.len) : -1;
}

static int
stat_path(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = read_request(x, "fs", "stat", "path");

	return reply_entry(x, request);
}

static int
make_dir(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = read_request(x, "fs", "mkdir", "path");

	return reply_entry(x, request);
}

/* An empty path would be the account's home. */
static int
need_path(struct exchange *x, const char *key)
{
	const char *path = sbx_json_str(x->json, key);

	return path != NULL && path[0] != '\0' ? 0 : sbx_refuse(&x->e, SBX_INVALID, "\"%s\" is missing", key);
}

static int
move(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = read_request(x, "fs", "mv", "source");

	if (request == NULL || need_path(x, "source") == -1 || need_path(x, "destination") == -1)
		return -1;
	sbx_json_set_str(request, "to", sbx_json_str(x->json, "destination"));
	return reply_entry(x, request);
}

static int
remove_path(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = read_request(x, "fs", "rm", "path"), *end = NULL;

	if (request == NULL || need_path(x, "path") == -1 || agent_call(x, request, NULL) == -1 ||
	    (agent_next(x, &end) == -1 && x->e.code != SBX_NOT_FOUND))
		return -1;
	return reply_json(x, MHD_HTTP_OK, sbx_json_object());
}

static int
list_dir(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = read_request(x, "fs", "ls", "path");
	int64_t depth = sbx_json_int(x->json, "depth", 0);

	if (request == NULL)
		return -1;
	sbx_json_set_int(request, "depth", depth > 0 ? depth : 1);
	return reply_series(x, request, "entries", entry_info);
}

/* Stores the agent's first word, which comes once it watches. */
static int
start_watching(struct exchange *x, const char *op, json_object **first)
{
	SBX_AUTOPUT json_object *request = read_request(x, op, "watch", "path");

	if (request == NULL)
		return -1;
	sbx_json_set_bool(request, "recursive", sbx_json_bool(x->json, "recursive"));
	sbx_json_set_bool(request, "entries", sbx_json_bool(x->json, "includeEntry"));
	return agent_call(x, request, NULL) == 0 ? agent_next(x, first) : -1;
}

static int
add_event(struct exchange *x, const struct sbx_frame *f, struct sbx_buf *text)
{
	SBX_AUTOPUT json_object *event = agent_object(x, f);

	if (event == NULL || f->type == SBX_FRAME_END)
		return event != NULL ? 0 : -1;

	SBX_AUTOPUT json_object *info = event_info(event);
	sbx_buf_printf(text, "{\"filesystem\":%s}", sbx_json_text(info, NULL));
	return 1;
}

static int
watch_dir(struct exchange *x)
{
	SBX_AUTOPUT json_object *ready = NULL;

	if (start_watching(x, "fs", &ready) == -1)
		return -1;
	return rpc_stream(x, "{\"start\":{}}", add_event, "{\"keepalive\":{}}");
}

static int
create_watcher(struct exchange *x)
{
	SBX_AUTOPUT json_object *end = NULL;
	char id[24];

	if (start_watching(x, "watcher", &end) == -1)
		return -1;

	json_object *reply = sbx_json_object();
	snprintf(id, sizeof(id), "%lld", (long long)sbx_json_int(end, "watcher", 0));
	sbx_json_set_str(reply, "watcherId", id);
	return reply_json(x, MHD_HTTP_OK, reply);
}

static json_object *
watcher_request(struct exchange *x, bool removes)
{
	int64_t number;

	if (rpc_read(x, fields) == -1)
		return NULL;

	const char *id = sbx_json_str(x->json, "watcherId");
	json_object *request = sbx_request_new("events");
	sbx_json_set_int(request, "watcher",
	    id != NULL && sbx_parse_int(id, 1, INT64_MAX >> 1, &number, &x->e) == 0 ? number : 0);
	sbx_json_set_bool(request, "remove", removes);
	return request;
}

static int
get_events(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = watcher_request(x, false);

	return reply_series(x, request, "events", event_info);
}

static int
remove_watcher(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = watcher_request(x, true);

	return agent_call(x, request, NULL) == 0 ? reply_json(x, MHD_HTTP_OK, sbx_json_object()) : -1;
}

const struct route filesystem_routes[] = {
	{ "POST /filesystem.Filesystem/Stat", stat_path, 0 },
	{ "POST /filesystem.Filesystem/MakeDir", make_dir, 0 },
	{ "POST /filesystem.Filesystem/Move", move, 0 },
	{ "POST /filesystem.Filesystem/Remove", remove_path, 0 },
	{ "POST /filesystem.Filesystem/ListDir", list_dir, 0 },
	{ "POST /filesystem.Filesystem/WatchDir", watch_dir, STREAM },
	{ "POST /filesystem.Filesystem/CreateWatcher", create_watcher, 0 },
	{ "POST /filesystem.Filesystem/GetWatcherEvents", get_events, 0 },
	{ "POST /filesystem.Filesystem/RemoveWatcher", remove_watcher, 0 },
	{ NULL, NULL, 0 },
};
