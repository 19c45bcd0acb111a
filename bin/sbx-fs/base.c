/* Choosing a tree's baseline, and reading its entries. */
#include <string.h>

#include "archive/git.h"
#include "base/io.h"
#include "diff.h"
#include "filter/repository.h"

typedef void entry_taker(struct diff *d, struct sbx_base_entry *entry, const char *path, void *arg);

/* A mount's last entry may be only half written. */
static int
each_entry(struct diff *d, int dir, entry_taker *take, void *arg, struct sbx_error *e)
{
	SBX_AUTOFREE char *path = sbx_must(malloc(UINT16_MAX + 1));
	int fd = openat(dir, "entries", SBX_O_FILE);
	struct sbx_base_entry entry;

	if (fd == -1)
		return sbx_fail(e, errno, "read the baseline");

	FILE *file = sbx_must(fdopen(fd, "r"));
	while (fread_unlocked(&entry, sizeof(entry), 1, file) == 1 &&
	    fread_unlocked(path, 1, entry.path_len, file) == entry.path_len) {
		path[entry.path_len] = '\0';
		take(d, &entry, path, arg);
	}

	int result = ferror(file) ? sbx_fail(e, errno, "read the baseline") : 0;
	fclose(file);
	return result;
}

/* Both are absolute. The way from a directory to itself is empty. */
static const char *
way_down(const char *dir, const char *path)
{
	return strcmp(dir, path) == 0 ? "" : sbx_path_below(path + 1, dir + 1);
}

static const char *
way_to_top(const struct diff *d, const char *dir)
{
	const char *way = way_down(dir, d->survey.top.real);

	return way != NULL ? way : way_down(dir, d->survey.top.given);
}

struct search {
	const char *way;
	bool found;
};

static void
look_for_directory(struct diff *d, struct sbx_base_entry *entry, const char *path, void *arg)
{
	struct search *s = arg;

	s->found |= S_ISDIR(entry->mode) && strcmp(path, s->way) == 0;
}

/*
 * The newest that brought the directory counts. If none did, the nearest does, in which it is then new.
 * Returns 1 if this one brought it.
 */
static int
consider(struct diff *d, const char *name, json_object *about, const char *way, struct sbx_error *e)
{
	SBX_AUTOCLOSE int all = openat(d->sandbox, SBX_BASELINES, SBX_O_DIR);
	SBX_AUTOCLOSE int dir = openat(all, name, SBX_O_DIR);
	struct search s = { way, way[0] == '\0' };

	if (dir == -1)
		return sbx_fail(e, errno, "open the baseline");
	if (!s.found && each_entry(d, dir, look_for_directory, &s, e) == -1)
		return -1;
	if (s.found || d->about == NULL || strlen(way) < d->below.len) {
		sbx_closep(&d->baseline);
		sbx_json_putp(&d->about);
		d->baseline = sbx_take_fd(&dir);
		d->about = json_object_get(about);
		sbx_buf_resize(&d->below, 0);
		sbx_buf_puts(&d->below, way);
	}
	return s.found;
}

static int
open_parts(struct diff *d, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf source = { 0 }, key = { 0 };
	const char *missing = sbx_json_str(d->about, "missing");

	if (missing != NULL)
		return sbx_refuse(e, SBX_NOT_FOUND, "no baseline was kept of %s: %s", d->o->path, missing);
	if (sbx_git_is_named(d->below.data))
		return sbx_refuse(e, SBX_DENIED, "%s is git's own, and git's own files are no changes",
		    d->o->path);
	if (sbx_json_bytes(d->about, "key", &key, e) == 1 && key.len == sizeof(d->key))
		memcpy(d->key, key.data, key.len);
	if (sbx_json_bytes(d->about, "source", &source, e) == 1) {
		sbx_buf_printf(&source, "/%s", d->below.data);
		d->changes.source = open(source.data, SBX_O_PATH | O_DIRECTORY);
		d->changes.sha256 = sbx_repository_has_sha256(source.data);
	}
	d->changes.kept = openat(d->baseline, "contents", SBX_O_FILE);
	return d->changes.kept != -1 ? 0 : sbx_fail(e, errno, "read the baseline");
}

int
base_choose(struct diff *d, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	SBX_AUTOBUF struct sbx_buf others = { 0 };
	int brought = 0;

	if (sbx_list_dir(d->sandbox, SBX_BASELINES, &names, e) == -1 && e->errnum != ENOENT)
		return -1;
	for (size_t i = names.len; i-- > 0;) {
		SBX_AUTOBUF struct sbx_buf path = { 0 };
		SBX_AUTOPUT json_object *about = sbx_baseline_about(d->sandbox, names.items[i], &path, e);

		if (about == NULL && e->code == SBX_NOT_FOUND)
			continue;
		if (about == NULL)
			return -1;

		const char *way = way_to_top(d, path.data), *inner = way_down(d->survey.top.real, path.data);
		if (way != NULL && brought == 0 &&
		    (brought = consider(d, names.items[i], about, way, e)) == -1)
			return -1;
		/* A mount that was copied or forked is no mount point, and is as little a part of the tree
		 * around it. */
		if (way == NULL && inner != NULL &&
		    (sbx_json_bool(about, "mount") || sbx_json_bool(about, "lazy")))
			sbx_list_add(&d->mounts, inner);
		if (others.len < 200)
			sbx_buf_printf(&others, "%s%s", others.len == 0 ? "; there is one of " : ", ",
			    path.data);
	}
	if (d->about == NULL)
		return sbx_refuse(e, SBX_NOT_FOUND,
		    "%s has no baseline, as it was not put or mounted here as a directory%s",
		    d->survey.top.given, others.len > 0 ? others.data : "");
	return open_parts(d, e);
}

/* Entries come in runs from one directory. */
struct latest {
	struct sbx_buf dir;
	bool pruned;
};

static void
load_entry(struct diff *d, struct sbx_base_entry *entry, const char *path, void *arg)
{
	struct latest *l = arg;

	if ((path = sbx_path_below(path, d->below.data)) == NULL || path[0] == '\0')
		return;

	size_t len = strlen(path), parent = parent_length(path);
	if (parent != l->dir.len || memcmp(path, l->dir.data, parent) != 0) {
		sbx_buf_resize(&l->dir, 0);
		sbx_buf_add(&l->dir, path, parent);
		l->pruned = marks_of(d, path, parent) & MARK_PRUNED;
	}
	if (l->pruned) {
		if (S_ISDIR(entry->mode))
			mark(d, path, len, MARK_PRUNED);
		return;
	}
	mark(d, path, parent, sbx_git_part(basename(path)) << MARK_OLD_PARTS_SHIFT);
	entry->path_len = (uint16_t)len;
	sbx_buf_add(&d->entries, entry, sizeof(*entry));
	sbx_buf_add(&d->entries, path, len);
	sbx_buf_add(&d->entries, "\0\0\0\0\0\0\0", 8 - len % 8);
	d->count++;
}

const char *
base_path(const struct sbx_base_entry *entry)
{
	return (const char *)(entry + 1);
}

static const struct sbx_base_entry *
entry_from(const struct diff *d, size_t place)
{
	return (const struct sbx_base_entry *)(d->entries.data + place);
}

const struct sbx_base_entry *
base_at(const struct diff *d, size_t i)
{
	return i < d->count ? entry_from(d, d->order[i]) : NULL;
}

/* Of two for one path, the later comes first. */
static int
compare_places(const void *a, const void *b, void *d)
{
	size_t x = *(const size_t *)a, y = *(const size_t *)b;
	int order = sbx_path_order(base_path(entry_from(d, x)), base_path(entry_from(d, y)));

	return order != 0 ? order : (x < y) - (x > y);
}

int
base_load(struct diff *d, struct sbx_error *e)
{
	struct latest latest = { 0 };
	size_t kept = 0;

	sbx_buf_puts(&latest.dir, "");

	int result = each_entry(d, d->baseline, load_entry, &latest, e);
	sbx_buf_free(&latest.dir);
	d->order = sbx_must(calloc(d->count + 1, sizeof(*d->order)));
	for (size_t i = 1; i < d->count; i++)
		d->order[i] = d->order[i - 1] + sizeof(struct sbx_base_entry) +
		    ((size_t)base_at(d, i - 1)->path_len / 8 + 1) * 8;
	qsort_r(d->order, d->count, sizeof(*d->order), compare_places, d);
	for (size_t i = 0; i < d->count; i++)
		if (kept == 0 || strcmp(base_path(base_at(d, i)), base_path(base_at(d, kept - 1))) != 0)
			d->order[kept++] = d->order[i];
	d->count = kept;
	return result;
}

const struct sbx_base_entry *
base_find(const struct diff *d, const char *path)
{
	for (size_t low = 0, high = d->count; low < high;) {
		size_t middle = low + (high - low) / 2;
		int order = sbx_path_order(path, base_path(base_at(d, middle)));

		if (order == 0)
			return base_at(d, middle);
		if (order < 0)
			high = middle;
		else
			low = middle + 1;
	}
	return NULL;
}
