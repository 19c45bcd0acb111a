/* The table of verbs, and the small ones. Each serves a record and direct mode. */
#include <string.h>

#include "base/io.h"
#include "cli/items.h"
#include "client/capture.h"
#include "client/connect.h"
#include "fs.h"
#include "sbx-fs/stream.h"
#include "state/sandbox.h"
#include "wire/message.h"

enum { WATCH_GRACE_MS = 1000 };

bool
direct(const struct options *o)
{
	return (o->cli.sandbox != NULL || o->from != NULL) && !o->json;
}

/* {id} must be the id even where the record came with a name. */
int
host_path(json_object *record, const struct options *o, const char *pattern, struct sbx_buf *out,
    struct sbx_error *e)
{
	char id[SBX_NAME_SIZE];

	if (o->from != NULL) {
		sbx_buf_puts(out, pattern);
		return 0;
	}
	if (sbx_sandbox_identify(record, id, e) == -1)
		return -1;
	return sbx_record_expand(record, pattern, o->cli.sandbox == NULL, out, e);
}

int64_t
most_to_fetch(const struct options *o)
{
	return o->max_size != -1 ? o->max_size : 10 * SBX_GIB;
}

int
blame_old_agent(const char *task, struct sbx_error *e)
{
	if (e->code == SBX_UNSUPPORTED && strstr(e->msg, "no such file operation") != NULL)
		sbx_error_set(e, SBX_UNSUPPORTED,
		    "the sandbox runs the agent of an earlier sbx, which cannot %s: start it or save its snapshot anew",
		    task);
	return -1;
}

int64_t
count_skipped(json_object *record)
{
	return sbx_json_int(record, "skipped_count",
	    (int64_t)sbx_json_length(sbx_json_get(record, "skipped")));
}

void
warn_of_more(json_object *record, size_t named)
{
	int64_t count = count_skipped(record);

	if (count > (int64_t)named)
		sbx_warn("skipped %lld in all", (long long)count);
}

static int
do_read(json_object *record, const struct options *o, struct sbx_error *e)
{
	if (o->from != NULL)
		return read_stored(o, e);

	SBX_AUTOPUT json_object *request = sbx_fs_request("read", o->path, o->user);
	SBX_AUTOBUF struct sbx_buf content = { 0 };
	int64_t max = o->max_size;

	if (max == -1)
		max = direct(o) ? 0 : (int64_t)SBX_CAPTURE_MAX;
	if (!direct(o) && (max == 0 || max > RECORD_READ_MAX))
		max = RECORD_READ_MAX;
	sbx_json_set_int(request, "max_bytes", max);

	SBX_AUTOCLOSE int conn = sbx_fs_ask(record, request, NULL, e);
	struct sbx_patience pace;
	if (conn == -1 || sbx_fs_pace_begin(&pace, SBX_PACE_READ, conn, record, e) == -1)
		return -1;

	int result = sbx_fs_read(conn, direct(o) ? STDOUT_FILENO : -1, &content, max, e);
	if (sbx_fs_pace_end(&pace, result, e) == -1)
		return -1;
	sbx_json_set_bytes(record, "content", content.data, content.len);
	return 0;
}

static int
do_write(json_object *record, const struct options *o, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_fs_request("write", o->path, o->user);
	SBX_AUTOBUF struct sbx_buf content = { 0 };
	int input = o->cli.sandbox != NULL ? STDIN_FILENO : -1;
	int found = input != -1 ? 1 : sbx_json_bytes(record, "content", &content, e);

	if (found == 0)
		return sbx_refuse(e, SBX_INVALID, "the record has no \"content\"; with -s, stdin is written");
	sbx_json_set_int(request, "mode", o->mode);

	SBX_AUTOCLOSE int conn = found == -1 ? -1 : sbx_fs_ask(record, request, NULL, e);
	return conn == -1 || sbx_fs_write(conn, input, &content, record, e) == -1 ? -1 : sbx_sync(record, e);
}

static const struct sbx_column columns[] = {
	{ "TYPE", "type", false },
	{ "MODE", "mode", false },
	{ "UID", "uid", false },
	{ "GID", "gid", false },
	{ "SIZE", "size", true },
	{ "MODIFIED", "modified", false },
	{ "NAME", "name", false },
	{ "TARGET", "target", false },
	{ NULL, NULL, false },
};

static int
do_list(json_object *record, const struct options *o, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_fs_request(o->verb->name, o->path, o->user);
	SBX_AUTOPUT json_object *entries = sbx_json_array();
	SBX_AUTOCLOSE int conn = sbx_fs_ask(record, request, NULL, e);
	struct sbx_table table = { columns, .fields = o->cli.output };

	if (conn == -1)
		return -1;
	if (direct(o))
		return sbx_table_end(&table,
		    sbx_items_list(conn, record, sbx_entry_fields, sbx_item_print, &table, e), e);
	if (sbx_items_list(conn, record, sbx_entry_fields, sbx_item_collect,
		&(struct sbx_collection){ entries, 0 }, e) == -1)
		return -1;
	sbx_json_set(record, "entries", json_object_get(entries));
	return 0;
}

static int
do_change(json_object *record, const struct options *o, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_fs_request(o->verb->name, o->path, o->user);

	sbx_json_set_str(request, "to", o->to);

	SBX_AUTOCLOSE int conn = sbx_fs_ask(record, request, NULL, e);
	return conn == -1 ? -1 : sbx_fs_finish(conn, record, e);
}

struct watching {
	const struct options *o;
	struct sbx_collection events;
	int64_t left;
	bool ready;
};

static int
on_event(json_object *event, void *arg, struct sbx_error *e)
{
	struct watching *w = arg;
	const struct options *o = w->o;

	/* The first item says that the watch is in place. */
	if (!w->ready) {
		w->ready = true;
		if (o->ready_fd != -1 &&
		    (sbx_write_all((int)o->ready_fd, "\n", 1) == -1 || close((int)o->ready_fd) == -1))
			return sbx_fail(e, errno, "write to --ready-fd");
		return 0;
	}
	if ((direct(o) ? sbx_record_print(event, o->cli.output, e) :
			 sbx_item_collect(event, &w->events, e)) == -1)
		return -1;
	return w->left > 0 && --w->left == 0;
}

/* A record must move on, so without --count or --timeout it waits for one event. */
static int
do_watch(json_object *record, const struct options *o, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_fs_request("watch", o->path, o->user);
	SBX_AUTOPUT json_object *events = sbx_json_array();
	struct watching w = { o, { events, 0 }, o->count, false };
	int64_t deadline = o->timeout_ms > 0 ? sbx_now() + o->timeout_ms : SBX_NEVER;

	if (!direct(o) && o->count == -1 && deadline == SBX_NEVER)
		w.left = 1;
	sbx_json_set_bool(request, "recursive", o->recursive);

	SBX_AUTOCLOSE int conn = sbx_fs_ask(record, request, NULL, e);
	if (conn == -1)
		return -1;

	/* The reader looks at the deadline only between frames. */
	struct sbx_patience patience = { .conn = conn, .free_ms = o->timeout_ms, .wait_ms = WATCH_GRACE_MS };
	if (deadline != SBX_NEVER && sbx_patience_begin(&patience, record, e) == -1)
		return -1;

	int result = sbx_items_read(conn, sbx_event_fields, deadline, on_event, &w, e);
	if (sbx_patience_end(&patience) && result == -1)
		sbx_wire_lost(e, ETIMEDOUT);
	sbx_json_set(record, "events", json_object_get(events));
	if (result == 0 || e->code != SBX_TIMEOUT)
		return result;
	return w.left > 0 ? sbx_refuse(e, SBX_TIMEOUT, "fewer than %lld events came", (long long)o->count) :
			    0;
}

static const char *const copied[] = { "files", "bytes", "skipped", "skipped_count", NULL };
static const char *const changed[] = { "changes", "change_count", "patch", "skipped", NULL };

const struct verb verbs[] = {
	{ "put", 2, "XINQ", do_put, false, copied },
	{ "get", 2, "MGFKS", do_get, false, copied },
	{ "diff", 1, "XIMSPVOEA", do_diff, true, changed },
	{ "apply", 2, "XIMSDO", do_apply, true, changed },
	{ "mv", 2, "", do_change, false, NULL },
	{ "read", 1, "MO", do_read, true, (const char *const[]){ "content", NULL } },
	{ "write", 1, "m", do_write, false, (const char *const[]){ "bytes", NULL } },
	{ "ls", 1, "", do_list, true, (const char *const[]){ "entries", NULL } },
	{ "stat", 1, "", do_list, true, (const char *const[]){ "entries", NULL } },
	{ "mkdir", 1, "p", do_change, false, NULL },
	{ "rm", 1, "r", do_change, false, NULL },
	{ "watch", 1, "rCTR", do_watch, true, (const char *const[]){ "events", NULL } },
	{ NULL, 0, NULL, NULL, false, NULL },
};
