/* The verbs "diff" and "apply". */
#include <pthread.h>
#include <string.h>

#include "base/io.h"
#include "base/progress.h"
#include "base/text.h"
#include "change/applied.h"
#include "change/apply.h"
#include "change/patch.h"
#include "change/saved.h"
#include "cli/items.h"
#include "diff.h"
#include "sbx-fs/recorder.h"
#include "state/home.h"

static const struct sbx_column columns[] = {
	{ "CHANGE", "change", false },
	{ "BEFORE", "before", false },
	{ "AFTER", "after", false },
	{ "OUTCOME", "outcome", false },
	{ "PATH", "path", false },
	{ NULL, NULL, false },
};

struct report {
	const struct options *o;
	struct sbx_table table;
	struct sbx_collection items;
	int64_t count, warnings;
	int result;
	struct sbx_error why;
};

static void
describe_side(json_object *item, const char *key, const char *mode_key, uint32_t mode)
{
	char octal[8];

	if (mode == 0)
		return;
	snprintf(octal, sizeof(octal), "%04o", mode & 0777);
	sbx_json_set_str(item, key, sbx_type_name(mode));
	sbx_json_set_str(item, mode_key, octal);
}

static const char *
change_name(const struct sbx_change *c)
{
	if (c->before.mode == 0 || c->after.mode == 0)
		return c->before.mode == 0 ? "added" : "deleted";
	return c->same_bytes ? "mode" : "modified";
}

static void
add_item(struct report *r, const struct sbx_change *c, const char *outcome)
{
	r->count++;
	if (r->result == -1)
		return;

	SBX_AUTOPUT json_object *item = sbx_json_object();
	sbx_json_set_bytes(item, "path", c->path, strlen(c->path));
	sbx_json_set_str(item, "change", change_name(c));
	describe_side(item, "before", "old_mode", c->before.mode);
	describe_side(item, "after", "mode", c->after.mode);
	sbx_json_set_str(item, "outcome", outcome);
	r->result = direct(r->o) ? sbx_table_add(&r->table, item, &r->why) :
				   sbx_item_collect(item, &r->items, &r->why);
}

static struct report
begin_report(const struct options *o)
{
	sbx_progress_clear();
	return (struct report){
		.o = o, .table = { columns, .fields = o->cli.output }, .items.array = sbx_json_array()
	};
}

/* A record holds the first of very many changes, and their number. */
static int
end_report(struct report *r, json_object *record, struct sbx_error *e)
{
	sbx_json_set(record, "changes", r->items.array);
	if (!direct(r->o) && r->result == -1)
		sbx_json_set_int(record, "change_count", r->count);
	if (!direct(r->o) || sbx_table_end(&r->table, r->result, &r->why) == 0)
		return 0;
	*e = r->why;
	return -1;
}

static void
tell_of_skipped(const struct diff *d, json_object *record)
{
	if (d->skipped.len > 0)
		sbx_json_set(record, "skipped", sbx_json_array());
	for (size_t i = 0; i < d->skipped.len; i++) {
		char shown[512];

		sbx_escape(shown, sizeof(shown), d->skipped.items[i], strlen(d->skipped.items[i]));
		sbx_json_add_word(sbx_json_get(record, "skipped"), shown);
		if (i < MAX_WARNINGS)
			sbx_warn("skipped %s: a special file, or what git would take for a repository",
			    shown);
	}
	warn_of_more(record, MAX_WARNINGS);
}

static int
find_changes(struct diff *d, json_object *record, struct sbx_error *e)
{
	if ((d->o->from != NULL ? diff_load(d, d->o->from, e) : diff_take(d, record, e)) == -1)
		return -1;
	sbx_progress_clear();
	tell_of_skipped(d, record);
	return 0;
}

/* Keeps tabs and newlines, and a character's bytes together. */
static int
show_escaped(FILE *patch, struct sbx_error *e)
{
	SBX_AUTOFREE char *line = NULL;
	size_t room = 0;
	char shown[32];

	for (ssize_t len; (len = getline(&line, &room, patch)) != -1;)
		for (size_t at = 0, n; at < (size_t)len; at += n) {
			n = sbx_utf8_length(line + at, (size_t)len - at);
			n += n == 0;
			if (line[at] == '\n' || line[at] == '\t')
				putchar(line[at]);
			else
				fwrite(shown, 1, sbx_escape(shown, sizeof(shown), line + at, n), stdout);
		}
	return fflush(stdout) == 0 ? 0 : sbx_fail(e, errno, "write to stdout");
}

static int
give_patch(const struct diff *d, json_object *record, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	if (direct(d->o) && !isatty(STDOUT_FILENO))
		return sbx_patch_write(&d->changes, STDOUT_FILENO, NULL, e);

	SBX_AUTOCLOSE int fd = open_scratch(d, e);
	if (fd == -1 || sbx_patch_write(&d->changes, fd, NULL, e) == -1)
		return -1;
	if (!direct(d->o)) {
		if (lseek(fd, 0, SEEK_END) > RECORD_READ_MAX)
			return sbx_refuse(e, SBX_LIMIT, "a record holds a patch of at most 8 MiB; use -s");
		if (sbx_memory_file_read(fd, RECORD_READ_MAX, &text, e) == -1)
			return -1;
		sbx_json_set_bytes(record, "patch", text.len > 0 ? text.data : "", text.len);
		return 0;
	}

	FILE *patch = sbx_must(fdopen(sbx_take_fd(&fd), "r"));
	rewind(patch);

	int result = show_escaped(patch, e);
	fclose(patch);
	return result;
}

int
do_diff(json_object *record, const struct options *o, struct sbx_error *e)
{
	SBX_AUTO(diff_free) struct diff d = NO_DIFF;
	SBX_AUTOBUF struct sbx_buf file = { 0 }, earlier = { 0 };

	d.o = o;
	d.wants_bytes = o->patch || o->save != NULL || o->since != NULL;
	if ((o->save != NULL && host_path(record, o, o->save, &file, e) == -1) ||
	    (o->since != NULL && host_path(record, o, o->since, &earlier, e) == -1) ||
	    find_changes(&d, record, e) == -1 || (o->amend != NULL && diff_amend(&d, o->amend, e) == -1) ||
	    (o->since != NULL && diff_drop_earlier(&d, earlier.data, e) == -1) ||
	    (o->save != NULL && sbx_changes_save(&d.changes, file.data, e) == -1) ||
	    (o->patch && give_patch(&d, record, e) == -1))
		return -1;
	if (o->patch && direct(o))
		return 0;

	struct report r = begin_report(o);
	for (size_t i = 0; i < d.changes.count; i++)
		add_item(&r, &d.changes.all[i], NULL);
	return end_report(&r, record, e);
}

static void
on_outcome(void *arg, const struct sbx_change *c, enum sbx_outcome outcome)
{
	struct report *r = arg;
	const char *reason = sbx_outcome_reason(outcome);

	if (reason != NULL && r->warnings++ < MAX_WARNINGS)
		sbx_warn("skipped %s: %s", c->path, reason);
	add_item(r, c, sbx_outcome_name(outcome));
}

/*
 * Returns where earlier applies are noted, or -1. A path that is noted and not listed is taken back on the
 * host, which must not happen to one that is only left out now.
 */
static int
open_notes(struct diff *d, const char *dir)
{
	SBX_AUTO(sbx_applied_close) struct sbx_applied notes = { 0 };
	SBX_AUTOCLOSE int root = open(dir, SBX_O_PATH | O_DIRECTORY);
	char name[32] = ".";

	if (d->below.len > 0) {
		struct umac64_ctx hash;

		hash_begin(&hash, d->key);
		umac64_update(&hash, d->below.len, (const uint8_t *)d->below.data);
		snprintf(name, sizeof(name), "below-%llx", (long long)hash_end(&hash));
		mkdirat(d->baseline, name, 0700);
	}

	SBX_AUTOCLOSE int place = openat(d->baseline, name, SBX_O_DIR);
	for (sbx_applied_open(&notes, place, root); notes.more; sbx_applied_next(&notes))
		if (diff_hides(d, notes.path.data))
			return -1;
	return sbx_take_fd(&place);
}

int
do_apply(json_object *record, const struct options *o, struct sbx_error *e)
{
	static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
	SBX_AUTO(diff_free) struct diff d = NO_DIFF;
	SBX_AUTOBUF struct sbx_buf dir = { 0 };
	SBX_AUTOCLOSE int journals = -1;
	struct sbx_error later;

	d.o = o;
	d.wants_bytes = true;
	if (host_path(record, o, o->to, &dir, e) == -1 || (journals = sbx_home_open(SBX_JOURNALS, e)) == -1 ||
	    find_changes(&d, record, e) == -1)
		return -1;

	struct report r = begin_report(o);
	pthread_mutex_lock(&one_at_a_time);

	SBX_AUTOCLOSE int notes = open_notes(&d, dir.data);
	int result = sbx_apply(&d.changes,
	    &(struct sbx_apply){ .dir = dir.data,
		.dry_run = o->dry_run,
		.journals = journals,
		.baseline = notes,
		.report = on_outcome,
		.arg = &r },
	    e);
	pthread_mutex_unlock(&one_at_a_time);
	if (r.warnings > MAX_WARNINGS)
		sbx_warn("skipped %lld in all", (long long)r.warnings);
	/* A failure would say that nothing has changed. */
	if (end_report(&r, record, &later) == -1 && later.errnum != EPIPE)
		sbx_warn("%s", later.msg);
	return result;
}
