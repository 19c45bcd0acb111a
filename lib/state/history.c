#include "state/history.h"

#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/units.h"
#include "state/home.h"
#include "state/sandbox.h"

#define CURRENT "history.jsonl"
#define FORMER "history.old.jsonl"

enum { FILE_BYTES = 2 << 20, MAX_READ = 64 << 20, BACK_STEP = 16 << 10, MAX_LINE = 1 << 20, LOCK_TRIES = 3 };
/* A client may see its connection close before the keeper has seen the guest end. */
enum { LOOKS = 10, LOOK_US = 20000 };

static const char *
path_of(const char *name, struct sbx_buf *path)
{
	sbx_buf_printf(path, "%s/%s", sbx_home_path() != NULL ? sbx_home_path() : "/nonexistent", name);
	return path->data;
}

static bool
is_file_at(int fd, const char *path)
{
	struct stat ours, named;

	return fstat(fd, &ours) == 0 && lstat(path, &named) == 0 && ours.st_ino == named.st_ino;
}

static int
open_to_append(const char *path)
{
	return open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
}

/* Writers take no lock, as each line is one write. Of those who find the file full, one renames it. */
static void
append(const struct sbx_buf *line)
{
	SBX_AUTOBUF struct sbx_buf current = { 0 }, former = { 0 };
	SBX_AUTOCLOSE int fd = open_to_append(path_of(CURRENT, &current));
	off_t size = lseek(fd, 0, SEEK_END);
	struct rlimit limit;

	if (size >= FILE_BYTES && flock(fd, LOCK_EX | LOCK_NB) == 0) {
		if (is_file_at(fd, current.data) && rename(current.data, path_of(FORMER, &former)) == -1)
			return;
		close(fd);
		size = lseek(fd = open_to_append(current.data), 0, SEEK_END);
	}
	/* Under "ulimit -f" the write could kill the tool. */
	if (size == -1 || getrlimit(RLIMIT_FSIZE, &limit) == -1 || limit.rlim_cur < (rlim_t)2 * FILE_BYTES)
		return;

	/* On a full disk, part of a line would spoil the next. */
	ssize_t written = write(fd, line->data, line->len);
	if (written > 0 && (size_t)written < line->len)
		(void)!ftruncate(fd, lseek(fd, 0, SEEK_CUR) - written);
}

/* The file cannot be renamed while it is locked. */
int
sbx_history_lock(void)
{
	SBX_AUTOBUF struct sbx_buf current = { 0 };

	path_of(CURRENT, &current);
	for (int tries = 0; tries < LOCK_TRIES; tries++) {
		SBX_AUTOCLOSE int fd = open_to_append(current.data);

		if (fd == -1 || sbx_lock(fd, LOCK_EX, &(struct sbx_error){ 0 }) == -1)
			return -1;
		if (is_file_at(fd, current.data))
			return sbx_take_fd(&fd);
	}
	return -1;
}

void
sbx_history_add(const char *id, const char *event, json_object *fields)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	char team[SBX_NAME_SIZE];
	int saved = errno;
	/* To spell the time out, the C library would load the time zone. That is left to the readers. */
	SBX_AUTOPUT json_object *whole = SBX_OBJECT(SBX_INT("time", sbx_wall_clock()), SBX_STR("id", id),
	    SBX_STR("event", event));

	if (strcmp(sbx_sandbox_team(id, team), SBX_FIRST_TEAM) != 0)
		sbx_json_set_str(whole, "team", team);
	sbx_json_merge(whole, fields);
	sbx_json_putp(&fields);
	sbx_buf_printf(&line, "%s\n", sbx_json_text(whole, NULL));
	append(&line);
	errno = saved;
}

bool
sbx_history_covers(const char *id)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	if (id == NULL || !sbx_is_id(id))
		return false;
	path_of("sandboxes/", &path);
	sbx_buf_puts(&path, id);
	return access(path.data, F_OK) == 0;
}

void
sbx_history_close(struct sbx_history *h)
{
	sbx_closep(&h->file);
	sbx_buf_free(&h->text);
}

static int
open_to_read(const char *path, int *fd, struct sbx_error *e)
{
	*fd = open(path, SBX_O_FILE);
	return *fd != -1 || errno == ENOENT ? 0 : sbx_fail(e, errno, "open %s", path);
}

static int
read_rest(int fd, struct sbx_history *h, struct sbx_error *e)
{
	return fd != -1 ? sbx_read_fd(fd, "the history", MAX_READ, &h->text, e) : 0;
}

int
sbx_history_read(struct sbx_history *h, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf current = { 0 }, former = { 0 };
	SBX_AUTOCLOSE int newer = -1;
	SBX_AUTOCLOSE int older = -1;

	sbx_buf_puts(&h->text, "");
	sbx_buf_drop(&h->text, h->at);
	h->at = 0;
	if (is_file_at(h->file, path_of(CURRENT, &current)))
		return read_rest(h->file, h, e);
	if (open_to_read(current.data, &newer, e) == -1 ||
	    open_to_read(path_of(FORMER, &former), &older, e) == -1)
		return -1;
	if (is_file_at(h->file, former.data) || is_file_at(newer, former.data))
		sbx_closep(&older);
	if (read_rest(h->file, h, e) == -1 || read_rest(older, h, e) == -1 || read_rest(newer, h, e) == -1)
		return -1;
	/* Between a rename and the next event there is no current file. */
	if (newer != -1 || older != -1) {
		sbx_closep(&h->file);
		h->file = sbx_take_fd(newer != -1 ? &newer : &older);
	}
	return 0;
}

/* An event's line, whose own id and kind come before any other field of those names. */
struct line {
	const char *text;
	size_t len;
};

#define ID_KEY "\"id\":\""
#define EVENT_KEY "\"event\":\""

/* Stores the word that follows key, at a fraction of the cost of parsing. It is empty if there is none. */
static const char *
peek(struct line line, const char *key, char word[SBX_NAME_SIZE])
{
	const char *at = memmem(line.text, line.len, key, strlen(key));
	const char *start = at != NULL ? at + strlen(key) : NULL;
	const char *end = at != NULL ? memchr(start, '"', (size_t)(line.text + line.len - start)) : NULL;
	size_t len = end != NULL && end - start < SBX_NAME_SIZE ? (size_t)(end - start) : 0;

	if (len > 0)
		memcpy(word, start, len);
	word[len] = '\0';
	return word;
}

static bool
has(struct line line, const char *key, const char *wanted)
{
	char word[SBX_NAME_SIZE];

	return wanted == NULL || strcmp(peek(line, key, word), wanted) == 0;
}

/* NULL for a damaged line. */
static json_object *
parse(struct line line)
{
	struct sbx_error ignored;
	SBX_AUTOPUT json_object *event = sbx_json_parse(line.text, line.len, &ignored);
	int64_t ms = sbx_json_int(event, "time", -1);
	char time[SBX_TIME_SIZE];

	if (ms >= 0) {
		sbx_format_instant(time, ms / 1000, ms % 1000, 3);
		sbx_json_set_str(event, "time", time);
	}
	return sbx_json_str(event, "id") != NULL ? json_object_get(event) : NULL;
}

static bool
next_line(struct sbx_history *h, struct line *line)
{
	const char *end = h->at < h->text.len ? memchr(h->text.data + h->at, '\n', h->text.len - h->at) :
						NULL;

	if (end == NULL)
		return false;
	*line = (struct line){ h->text.data + h->at, (size_t)(end - h->text.data) - h->at };
	h->at += line->len + 1;
	return true;
}

json_object *
sbx_history_next(struct sbx_history *h, const char *id, const char *event)
{
	json_object *found = NULL;

	for (struct line line; found == NULL && next_line(h, &line);)
		if (has(line, ID_KEY, id) && has(line, EVENT_KEY, event))
			found = parse(line);
	return found;
}

struct search {
	json_object *open; /* has the ids whose events still count */
	sbx_history_visitor *visit;
	void *arg;
};

static void
offer(struct search *s, struct line line)
{
	char id[SBX_NAME_SIZE];
	SBX_AUTOPUT json_object *event = sbx_json_bool(s->open, peek(line, ID_KEY, id)) ? parse(line) : NULL;

	if (event != NULL && (s->visit(event, s->arg) || sbx_json_is(event, "event", "start")))
		json_object_object_del(s->open, id);
}

static void
search_back(int fd, struct search *s)
{
	/* The end of a line whose start is yet to be read. */
	SBX_AUTOBUF struct sbx_buf rest = { 0 };

	for (off_t unread = lseek(fd, 0, SEEK_END); unread > 0 && json_object_object_length(s->open) > 0;) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		size_t step = (size_t)SBX_MIN(unread, BACK_STEP);

		if (pread(fd, sbx_buf_room(&text, step), step, unread -= (off_t)step) != (ssize_t)step)
			return;
		sbx_buf_resize(&text, step);
		if (rest.len > 0 && rest.len < MAX_LINE)
			sbx_buf_add(&text, rest.data, rest.len);

		const char *end = text.data + text.len;
		for (const char *newline;
		     (newline = memrchr(text.data, '\n', (size_t)(end - text.data))) != NULL; end = newline)
			offer(s, (struct line){ newline + 1, (size_t)(end - newline - 1) });
		sbx_buf_resize(&rest, 0);
		sbx_buf_add(&rest, text.data, (size_t)(end - text.data));
		if (unread == 0)
			offer(s, (struct line){ rest.data, rest.len });
	}
}

void
sbx_history_look_back(const struct sbx_list *ids, sbx_history_visitor *visit, void *arg)
{
	SBX_AUTOBUF struct sbx_buf current = { 0 }, former = { 0 };
	SBX_AUTOCLOSE int newer = open(path_of(CURRENT, &current), SBX_O_FILE);
	SBX_AUTOCLOSE int older = open(path_of(FORMER, &former), SBX_O_FILE);
	SBX_AUTOPUT json_object *open = sbx_json_object();
	struct search s = { open, visit, arg };

	if (is_file_at(newer, former.data))
		sbx_closep(&older);
	for (size_t i = 0; i < ids->len; i++)
		sbx_json_set_bool(open, ids->items[i], true);
	search_back(newer, &s);
	search_back(older, &s);
}

bool
sbx_ends_include(struct sbx_ends *ends, const char *id)
{
	struct sbx_error ignored;
	char ended[SBX_NAME_SIZE];

	if (ends->ids == NULL)
		ends->ids = sbx_json_object();
	sbx_history_read(&ends->history, &ignored);
	for (struct line line; next_line(&ends->history, &line);)
		if (has(line, EVENT_KEY, "end"))
			sbx_json_set_bool(ends->ids, peek(line, ID_KEY, ended), true);
	return sbx_json_bool(ends->ids, id);
}

void
sbx_ends_close(struct sbx_ends *ends)
{
	sbx_history_close(&ends->history);
	sbx_json_putp(&ends->ids);
}

static json_object *
end_of(const char *id)
{
	SBX_AUTOHISTORY struct sbx_history h = SBX_NEW_HISTORY;
	struct sbx_error ignored;

	return sbx_history_read(&h, &ignored) == 0 ? sbx_history_next(&h, id, "end") : NULL;
}

static json_object *
find_end(const char *id, bool disconnected)
{
	for (int looks = 1;; looks++, usleep(LOOK_US)) {
		struct sbx_error ignored;
		SBX_AUTOPUT json_object *now = sbx_history_covers(id) ? sbx_sandbox_describe(id, &ignored) :
									NULL;
		bool runs = sbx_json_is(now, "state", "running");
		json_object *end = runs && !disconnected ? NULL : end_of(id);

		if (end == NULL && sbx_json_is(now, "state", "dead"))
			return SBX_OBJECT(SBX_STR("reason", "crash"),
			    SBX_STR("message", SBX_KEEPER_WAS_KILLED));
		if (end != NULL || !runs || !disconnected || looks == LOOKS)
			return end;
	}
}

void
sbx_history_explain(json_object *record, struct sbx_error *e)
{
	const char *id = sbx_json_str(record, "id");

	if ((e->code != SBX_NOT_FOUND && e->code != SBX_DISCONNECTED) || id == NULL || !sbx_is_id(id))
		return;

	SBX_AUTOPUT json_object *end = find_end(id, e->code == SBX_DISCONNECTED);
	const char *why = sbx_json_str(end, "message");
	if (why == NULL)
		return;
	sbx_json_set_str(record, "end_reason", sbx_json_str(end, "reason"));
	if (strstr(e->msg, why) == NULL)
		sbx_error_set(e, e->code, "%s: %s",
		    e->code == SBX_DISCONNECTED ? "the sandbox has ended" : e->msg, why);
}
