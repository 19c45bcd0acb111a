#include "diff.h"

#include <string.h>

#include "archive/draft.h"
#include "archive/git.h"
#include "base/io.h"
#include "base/room.h"
#include "change/saved.h"
#include "filter/filter.h"
#include "state/sandbox.h"

enum { ATTEMPTS = 4, LITTLE_ROOM = 64 << 20 };

uint32_t
marks_of(struct diff *d, const char *path, size_t len)
{
	return sbx_map_get(&d->marks, sbx_map_key(&d->marks, path, len));
}

void
mark(struct diff *d, const char *path, size_t len, uint32_t bits)
{
	if (bits != 0)
		sbx_map_set(&d->marks, sbx_map_key(&d->marks, path, len), marks_of(d, path, len) | bits);
}

size_t
parent_length(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash != NULL ? (size_t)(slash - path) : 0;
}

static int
by_path(const void *path, const void *change)
{
	return sbx_path_order(path, ((const struct sbx_change *)change)->path);
}

const struct sbx_change *
find_change(const struct sbx_changes *changes, const char *path)
{
	return changes->count > 0 ?
	    bsearch(path, changes->all, changes->count, sizeof(*changes->all), by_path) :
	    NULL;
}

void
note_unsteady(struct diff *d, const char *path)
{
	if (d->unsteady.len == 0)
		sbx_buf_puts(&d->unsteady, path);
}

bool
diff_hides(struct diff *d, const char *path)
{
	for (const char *end = path + strlen(path); end != NULL;
	     end = memrchr(path, '/', (size_t)(end - path)))
		if (marks_of(d, path, (size_t)(end - path)) & MARK_HIDDEN)
			return true;
	return false;
}

static void
see(void *arg, const struct sbx_survey *at)
{
	struct diff *d = arg;

	mark(d, at->path.data, parent_length(at->path.data), sbx_git_part(at->name));
	if (S_ISDIR(at->seen.mode) && (at->seen.flags & SBX_SEEN_UNTOUCHED) && !d->whole)
		mark(d, at->path.data, at->path.len, MARK_PRUNED);
	if (S_ISREG(at->seen.mode) && strcmp(at->name, ".gitignore") == 0)
		mark(d, at->path.data, at->path.len, MARK_GITIGNORE);
}

/* With --salvage, the disk that holds SBX_HOME is likely to be full. */
int
open_scratch(const struct diff *d, struct sbx_error *e)
{
	SBX_AUTOCLOSE int temp = open(sbx_temp_dir(), SBX_O_DIR);
	SBX_AUTOCLOSE int memory = open("/dev/shm", SBX_O_DIR);
	const int dirs[] = { d->sandbox, temp, memory, d->sandbox };

	for (size_t i = 0; i < SBX_COUNT(dirs); i++) {
		bool last = i + 1 == SBX_COUNT(dirs);
		int fd = dirs[i] != -1 && (last || sbx_free_space(dirs[i]) > LITTLE_ROOM) ?
		    sbx_open_nameless(dirs[i]) :
		    -1;

		if (fd != -1)
			return fd;
	}
	return sbx_fail(e, errno, "make a temporary file in SBX_HOME or %s", sbx_temp_dir());
}

static void
forget_attempt(struct diff *d)
{
	sbx_buf_free(&d->unsteady);
	sbx_map_free(&d->marks);
	sbx_buf_free(&d->entries);
	sbx_buf_free(&d->found);
	sbx_list_free(&d->added);
	sbx_list_free(&d->skipped);
	sbx_closep(&d->changes.fetched);
	free(d->order);
	d->order = NULL;
	d->changes.all = NULL;
	d->changes.count = d->count = 0;
	d->fetched_bytes = 0;
}

static int
attempt(struct diff *d, struct sbx_error *e)
{
	int fd = open_scratch(d, e);

	if (fd == -1)
		return -1;
	for (size_t i = 0; i < d->mounts.len; i++)
		mark(d, d->mounts.items[i], strlen(d->mounts.items[i]), MARK_HIDDEN);

	FILE *listing = sbx_must(fdopen(fd, "w+"));
	bool failed = survey_list(&d->survey, d->whole ? SBX_SURVEY_ALL : SBX_SURVEY_TOUCHED, listing, see, d,
			  e) == -1 ||
	    base_load(d, e) == -1 || (rewind(listing), compare(d, listing, e)) == -1;
	fclose(listing);
	if (failed || (d->wants_bytes && (d->changes.fetched = open_scratch(d, e)) == -1))
		return -1;
	return settle_contents(d, e);
}

int
diff_over(struct diff *d, struct sbx_error *e)
{
	if (base_choose(d, e) == -1)
		return -1;
	for (int i = 0; i < ATTEMPTS; i++) {
		forget_attempt(d);
		if (attempt(d, e) == -1)
			return -1;
		if (d->unsteady.len == 0)
			return 0;
	}
	return sbx_refuse(e, SBX_CORRUPT, "%s keeps changing: end what writes it, or use --exclude",
	    d->unsteady.data);
}

int
diff_take(struct diff *d, json_object *record, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_fs_request("survey", d->o->path,
	    d->o->user != NULL ? d->o->user : SURVEYING_USER);
	int conn = sbx_fs_ask(record, request, NULL, e);

	if (conn == -1)
		return blame_old_agent("list changes", e);
	if (survey_begin(&d->survey, conn, record, e) == -1)
		return e->code != SBX_INVALID ?
		    -1 :
		    sbx_refuse(e, SBX_INVALID, "%s; name a directory that was put or mounted", e->msg);
	if ((d->sandbox = sbx_sandbox_open(sbx_json_str(record, "id"), e)) == -1)
		return e->code != SBX_NOT_FOUND ?
		    -1 :
		    sbx_refuse(e, SBX_NOT_FOUND,
			"baselines are in the SBX_HOME of the sandbox's owner, not in this one");

	int result = diff_over(d, e);
	survey_end(&d->survey);
	return result;
}

static int
is_excluded(struct sbx_filter *filter, const struct sbx_change *c, struct sbx_error *e)
{
	SBX_AUTOFREE char *path = sbx_must(strdup(c->path));
	int out = sbx_filter_leaves_out(filter, path, S_ISDIR(c->before.mode) || S_ISDIR(c->after.mode), e);

	for (char *slash; out == 0 && (slash = strrchr(path, '/')) != NULL;) {
		*slash = '\0';
		out = sbx_filter_leaves_out(filter, path, true, e);
	}
	return out;
}

int
diff_load(struct diff *d, const char *path, struct sbx_error *e)
{
	SBX_AUTOFILTER struct sbx_filter *filter = sbx_filter_new("/", &d->o->exclude, false, e);
	size_t kept = 0;

	if (filter == NULL || sbx_changes_load(path, &d->changes, &d->found, &d->added, e) == -1)
		return -1;
	for (size_t i = 0; i < d->changes.count; i++)
		if (d->o->exclude.len == 0 || is_excluded(filter, &d->changes.all[i], e) == 0)
			d->changes.all[kept++] = d->changes.all[i];
	d->changes.count = kept;
	return 0;
}

void
diff_free(struct diff *d)
{
	forget_attempt(d);
	survey_end(&d->survey);
	sbx_closep(&d->sandbox);
	sbx_closep(&d->baseline);
	sbx_closep(&d->changes.kept);
	sbx_closep(&d->changes.source);
	sbx_json_putp(&d->about);
	sbx_buf_free(&d->below);
	sbx_list_free(&d->mounts);
}
