#include "client/fs.h"

#include <string.h>

#include "archive/draft.h"
#include "base/text.h"
#include "base/units.h"
#include "client/connect.h"
#include "wire/frame.h"
#include "wire/message.h"

enum { PACE_MS = 60000, PACE_BYTES = 64 << 10, WORK_MS = 10 * 60000 };

json_object *
sbx_fs_request(const char *verb, const char *path, const char *user)
{
	json_object *request = sbx_request_new("fs");

	sbx_json_set_str(request, "verb", verb);
	sbx_json_set_str(request, "path", path);
	sbx_json_set_str(request, "user", user);
	sbx_json_set_int(request, "time_ms", sbx_wall_clock());
	return request;
}

/* Adds those of the request's paths that are absolute. */
static void
add_absolute(json_object *request, struct sbx_list *paths)
{
	static const char *const keys[] = { "path", "to" };
	struct sbx_error ignored;

	for (size_t i = 0; i < SBX_COUNT(keys); i++) {
		SBX_AUTOBUF struct sbx_buf path = { 0 };

		if (sbx_json_path(request, keys[i], &path, &ignored) == 0 && path.data[0] == '/')
			sbx_list_add(paths, path.data);
	}
}

static int
read_root(int conn, json_object *record, struct sbx_buf *root, struct sbx_error *e)
{
	struct sbx_patience pace;
	struct sbx_frame f;

	if (sbx_fs_pace_begin(&pace, SBX_PACE_READ, conn, record, e) == -1)
		return -1;

	SBX_AUTOPUT json_object *entry = sbx_frame_next(conn, &f, e) == 0 ?
	    sbx_frame_object(conn, &f, SBX_FRAME_ITEM, e) :
	    NULL;
	return sbx_fs_pace_end(&pace, entry != NULL ? sbx_json_path(entry, "path", root, e) : -1, e);
}

/*
 * A machine that is restored from a snapshot runs the agent that was saved with it. One whose reply lacks
 * "absolute" looks every path up below its root, which it names when it describes ".".
 */
static int
check_reach(json_object *record, const struct sbx_list *paths, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_fs_request("stat", ".", "root"), *reply = NULL;
	SBX_AUTOBUF struct sbx_buf root = { 0 };

	sbx_json_set_str(request, "detail", "-");

	SBX_AUTOCLOSE int conn = sbx_ask_agent(record, request, &reply, e);
	if (conn == -1 || sbx_json_bool(reply, "absolute"))
		return conn == -1 ? -1 : 0;
	if (read_root(conn, record, &root, e) == -1)
		return -1;
	for (size_t i = 0; i < paths->len && strcmp(root.data, "/") != 0; i++) {
		const char *below = sbx_after(paths->items[i], root.data);

		if (below == NULL || (below[0] != '/' && below[0] != '\0') || sbx_path_climbs_out(below))
			return sbx_refuse(e, SBX_UNSUPPORTED,
			    "%s is outside %s, which is all that the agent of an earlier sbx reaches: "
			    "start the sandbox or save its snapshot anew, or start the clone with --fs-root /",
			    paths->items[i], root.data);
	}
	return 0;
}

int
sbx_fs_check_reach(json_object *record, json_object *request, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list paths = { 0 };

	add_absolute(request, &paths);
	return paths.len > 0 ? check_reach(record, &paths, e) : 0;
}

int
sbx_fs_ask(json_object *record, json_object *request, json_object **reply, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list paths = { 0 };
	SBX_AUTOPUT json_object *answer = NULL;
	/* The other verbs change nothing until the client goes on, so their own reply comes in time. */
	bool at_once = sbx_json_is(request, "verb", "mkdir") || sbx_json_is(request, "verb", "rm") ||
	    sbx_json_is(request, "verb", "mv") || sbx_json_is(request, "op", "watcher");

	add_absolute(request, &paths);
	for (size_t i = 0; i < paths.len; i++)
		at_once |= strstr(paths.items[i], "..") != NULL;
	if (paths.len > 0 && at_once && check_reach(record, &paths, e) == -1)
		return -1;

	SBX_AUTOCLOSE int conn = sbx_ask_agent(record, request, &answer, e);
	if (conn == -1 ||
	    (paths.len > 0 && !at_once && !sbx_json_bool(answer, "absolute") &&
		check_reach(record, &paths, e) == -1))
		return -1;
	if (reply != NULL)
		*reply = json_object_get(answer);
	return sbx_take_fd(&conn);
}

int
sbx_fs_pace_begin(struct sbx_patience *p, enum sbx_pace pace, int conn, json_object *record,
    struct sbx_error *e)
{
	*p = (struct sbx_patience){ .conn = conn,
		.wait_ms = pace == SBX_PACE_WORK ? WORK_MS : PACE_MS,
		.renew_bytes = pace == SBX_PACE_WORK ? 0 : PACE_BYTES,
		.sending = pace == SBX_PACE_SEND };
	return sbx_patience_begin(p, record, e);
}

int
sbx_fs_pace_end(struct sbx_patience *p, int result, struct sbx_error *e)
{
	if (!sbx_patience_end(p) || result != -1)
		return result;
	if (p->renew_bytes == 0)
		return sbx_refuse(e, SBX_TIMEOUT, "the sandbox has not finished the change in ten minutes");
	return sbx_refuse(e, SBX_TIMEOUT, "the sandbox has all but stopped %s for a minute",
	    p->sending ? "reading" : "sending");
}
