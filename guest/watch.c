/* Changes to files, from inotify. */
#include <poll.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>

#include "archive/draft.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "files.h"
#include "wire/frame.h"
#include "wire/message.h"

enum { MAX_DIRECTORIES = 8192, MAX_KEPT = 4 << 20 };

#define EVENTS (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF)

struct watched {
	int wd;
	char *prefix; /* its path below the top, with a final slash; "" for the top */
};

struct watcher {
	struct call *call;
	const struct account *account;
	int inotify;
	const char *top;
	bool recursive, detailed;
	bool keeps;	     /* events wait for a client to ask for them */
	struct sbx_buf kept; /* as frames */
	uint32_t draft;	     /* the cookie of the latest draft to be renamed */
	bool replacing;
	struct watched directories[MAX_DIRECTORIES];
	size_t count;
	struct sbx_error *e;
};

static int
report(struct watcher *w, const char *event, const char *name)
{
	SBX_AUTOPUT json_object *item = sbx_json_object();

	sbx_json_set_str(item, "event", event);
	sbx_json_set_str(item, "name", name);
	if (sbx_json_bool(w->call->request, "entries") && strcmp(event, "remove") != 0 &&
	    strcmp(event, "rename") != 0) {
		SBX_AUTOBUF struct sbx_buf path = { 0 };

		sbx_buf_printf(&path, "%s/%s", w->top, name);
		sbx_json_set(item, "entry", entry_of(w->call->request, w->account, path.data, w->e));
	}
	if (!w->keeps)
		return sbx_frame_send_json(w->call->conn, SBX_FRAME_ITEM, item, w->e);
	sbx_frame_add_json(&w->kept, SBX_FRAME_ITEM, item);
	return w->kept.len <= MAX_KEPT ?
	    0 :
	    sbx_refuse(w->e, SBX_LIMIT, "over 4 MiB of events were not asked for in time");
}

static const char *
prefix_of(const struct watcher *w, int wd)
{
	for (size_t i = 0; i < w->count; i++)
		if (w->directories[i].wd == wd)
			return w->directories[i].prefix;
	return NULL;
}

/* With announce, what is in the directory already is reported, as it came before the watch. */
static int
add_directory(struct watcher *w, const char *prefix, bool announce)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	SBX_AUTOLIST struct sbx_list names = { 0 };
	bool top = prefix[0] == '\0';

	sbx_buf_printf(&path, "%s%s%s", w->top, top ? "" : "/", prefix);
	sbx_buf_resize(&path, path.len - !top);

	int wd = inotify_add_watch(w->inotify, path.data, EVENTS | (top ? 0 : IN_ONLYDIR | IN_DONT_FOLLOW));
	if (wd == -1)
		return top || errno == ENOSPC ? sbx_fail(w->e, errno, "watch %s", path.data) : 0;
	if (prefix_of(w, wd) != NULL)
		return 0;
	if (w->count == MAX_DIRECTORIES)
		return sbx_refuse(w->e, SBX_LIMIT, "%s has more than %d directories", w->top,
		    MAX_DIRECTORIES);
	w->directories[w->count++] = (struct watched){ .wd = wd, .prefix = sbx_must(strdup(prefix)) };
	if (!w->recursive || sbx_list_dir(AT_FDCWD, path.data, &names, w->e) == -1)
		return 0;

	for (size_t i = 0; i < names.len; i++) {
		SBX_AUTOBUF struct sbx_buf child = { 0 };

		sbx_buf_printf(&child, "%s%s", prefix, names.items[i]);
		if (announce && report(w, "create", child.data) == -1)
			return -1;
		sbx_buf_puts(&child, "/");
		if (add_directory(w, child.data, announce) == -1)
			return -1;
	}
	return 0;
}

/* A directory that has been moved away may now be outside --fs-root. */
static void
drop_directories(struct watcher *w, const char *prefix)
{
	for (size_t i = w->count; i-- > 1;) {
		if (sbx_after(w->directories[i].prefix, prefix) != NULL) {
			inotify_rm_watch(w->inotify, w->directories[i].wd);
			free(w->directories[i].prefix);
			w->directories[i] = w->directories[--w->count];
		}
	}
}

static const char *
event_name(uint32_t mask)
{
	if (mask & (IN_CREATE | IN_MOVED_TO))
		return "create";
	if (mask & (IN_DELETE | IN_DELETE_SELF))
		return "remove";
	if (mask & (IN_MOVED_FROM | IN_MOVE_SELF))
		return "rename";
	if (mask & IN_MODIFY)
		return "write";
	return mask & IN_ATTRIB ? "chmod" : NULL;
}

/* Returns 1 once the top itself is gone. */
static int
handle(struct watcher *w, const struct inotify_event *event)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 };
	const char *prefix = prefix_of(w, event->wd), *what = event_name(event->mask);

	if (event->mask & IN_Q_OVERFLOW)
		return sbx_refuse(w->e, SBX_LIMIT,
		    "events came faster than they were read, and some are lost");
	if (prefix == NULL || what == NULL)
		return 0;
	if (event->len == 0) {
		if (prefix[0] != '\0')
			return 0;
		return report(w, what, ".") == -1 ? -1 : (event->mask & (IN_DELETE_SELF | IN_MOVE_SELF)) != 0;
	}
	if (sbx_after(event->name, SBX_DRAFT_PREFIX) != NULL) {
		if (event->mask & IN_MOVED_FROM) {
			w->draft = event->cookie;
			w->replacing = event->name[strlen(event->name) - 1] == REPLACING;
		}
		return 0;
	}

	/* In detail, a file that a draft became is reported as if it had been written in place. */
	bool written = w->detailed && (event->mask & IN_MOVED_TO) && event->cookie == w->draft;
	sbx_buf_printf(&name, "%s%s", prefix, event->name);
	if (!(written && w->replacing) &&
	    (report(w, what, name.data) == -1 || (written && report(w, "chmod", name.data) == -1)))
		return -1;
	if (written && report(w, "write", name.data) == -1)
		return -1;
	if (!w->recursive || !(event->mask & IN_ISDIR))
		return 0;
	sbx_buf_puts(&name, "/");
	if (event->mask & (IN_DELETE | IN_MOVED_FROM))
		drop_directories(w, name.data);
	return event->mask & (IN_CREATE | IN_MOVED_TO) ? add_directory(w, name.data, true) : 0;
}

/* Handles what has happened so far. Returns as handle does. */
static int
catch_up(struct watcher *w)
{
	static _Alignas(struct inotify_event) char events[16384];
	ssize_t n = read(w->inotify, events, sizeof(events));
	int done = 0;

	for (ssize_t at = 0; done == 0 && at < n;) {
		const struct inotify_event *event = (void *)(events + at);

		done = handle(w, event);
		at += (ssize_t)(sizeof(*event) + event->len);
	}
	return done;
}

/* A failure is told after the events that came before it, and is the watcher's end. */
static bool
hand_over(struct watcher *w, int outcome)
{
	SBX_AUTOPUT json_object *request = NULL, *nothing = sbx_json_object();
	SBX_AUTOCLOSE int conn = jobs_receive(&w->call->control, &request);
	bool fails = outcome == -1 && w->kept.len == 0, removed = sbx_json_bool(request, "remove");

	if (conn == -1)
		return w->call->control != -1;
	if (fails || removed)
		jobs_announce(w->call->control, nothing);
	sbx_reply(conn, NULL);
	if (!removed && sbx_write_all(conn, w->kept.data, w->kept.len) == 0)
		sbx_buf_free(&w->kept);
	sbx_frame_send_end(conn, NULL, fails && !removed ? w->e : NULL);
	return !fails && !removed;
}

static void
keep_events(struct watcher *w)
{
	SBX_AUTOPUT json_object *info = sbx_json_object();
	struct pollfd fds[] = { { w->inotify, POLLIN, 0 }, { w->call->control, POLLIN, 0 } };

	w->keeps = true;
	sbx_json_set_int(info, "watcher", w->call->number);
	jobs_announce(w->call->control, info);
	sbx_frame_send_end(w->call->conn, info, NULL);
	sbx_closep(&w->call->conn);
	for (int outcome = 0; poll(fds, 2, -1) != -1 || errno == EINTR;) {
		if (fds[0].revents != 0 && (outcome = catch_up(w)) != 0)
			fds[0].fd = -1;
		if (fds[1].revents != 0 && !hand_over(w, outcome))
			return;
	}
}

int
do_watch(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	static struct watcher w;
	struct stat st;
	int done = 0;

	w.call = call;
	w.account = t->account;
	w.top = t->path;
	w.recursive = sbx_json_bool(call->request, "recursive");
	w.detailed = sbx_json_get(call->request, "detail") != NULL;
	w.e = e;
	if (w.detailed && stat(w.top, &st) == 0 && !S_ISDIR(st.st_mode))
		return sbx_refuse(e, SBX_INVALID, "%s is not a directory", w.top);
	if ((w.inotify = inotify_init1(IN_CLOEXEC)) == -1)
		return sbx_fail(e, errno, "watch %s", w.top);
	if (add_directory(&w, "", false) == -1)
		return -1;
	if (call->control != -1) {
		keep_events(&w);
		return 0;
	}
	if (report(&w, "ready", ".") == -1)
		return -1;

	struct pollfd fds[] = { { w.inotify, POLLIN, 0 }, { call->conn, POLLRDHUP, 0 } };
	while (done == 0 && platform.poll(fds, 2, SBX_NEVER) != -1 && fds[1].revents == 0)
		done = fds[0].revents != 0 ? catch_up(&w) : 0;
	return done == -1 ? -1 : 0;
}
