/* upper is a sandbox's own, so nothing in it is followed, and it may change under us. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#include "archive/archive.h"
#include "archive/attrs.h"
#include "base/io.h"
#include "base/sparse.h"
#include "snapshot/tree.h"

struct merger {
	int top;
	struct sbx_buf path; /* of the current file, from top */
	json_object *links;  /* from "device:inode" to the first path with several links */
	int64_t entries;
	struct sbx_error *e;
};

static int merge_entry(struct merger *m, const struct sbx_layers *in, int dir, const char *name, int depth);

static int
fail_at(const struct merger *m)
{
	return sbx_fail(m->e, errno, "save %s", m->path.data);
}

static int
give_attrs(const struct merger *m, const struct stat *st, int source, int dir, const char *name)
{
	SBX_AUTOATTRS struct sbx_attrs attrs = { 0 };

	return sbx_attrs_read(&attrs, st, source) == 0 && sbx_attrs_apply(&attrs, dir, name) == 0 ?
	    0 :
	    fail_at(m);
}

/*
 * Returns 1 if the file is now a link to an earlier copy, and 0 if there is none. A second copy is no way out
 * of a failure: a sandbox could fill the host's disk with those.
 */
static int
link_to_earlier(struct merger *m, const struct stat *st, int dir, const char *name)
{
	char key[48];

	if (st->st_nlink < 2)
		return 0;
	snprintf(key, sizeof(key), "%llx:%llx", (long long)st->st_dev, (long long)st->st_ino);

	const char *first = sbx_json_str(m->links, key);
	if (first != NULL)
		return linkat(m->top, first, dir, name, 0) == 0 ? 1 : fail_at(m);
	if (m->path.len >= PATH_MAX)
		return sbx_refuse(m->e, SBX_LIMIT,
		    "a file with hard links needs a path of less than %d bytes: %.200s", PATH_MAX,
		    m->path.data);
	sbx_json_set(m->links, key, sbx_must(json_object_new_string(m->path.data)));
	return 0;
}

static int
copy_file(struct merger *m, int from, int dir, const char *name)
{
	SBX_AUTOCLOSE int source = openat(from, name, SBX_O_FILE);
	SBX_AUTOCLOSE int copy = -1;
	struct stat st;

	if (source == -1 || fstat(source, &st) == -1)
		return fail_at(m);

	int done = S_ISREG(st.st_mode) ? link_to_earlier(m, &st, dir, name) : 1;
	if (done != 0)
		return done == 1 ? 0 : -1;
	if ((copy = sbx_new_file(dir, name, 0600)) == -1 || sbx_copy_sparse(source, copy) == -1)
		return fail_at(m);
	return give_attrs(m, &st, source, dir, name);
}

static int
copy_link(int from, int dir, const char *name)
{
	char target[PATH_MAX] = "";

	return readlinkat(from, name, target, sizeof(target) - 1) == -1 ? -1 : symlinkat(target, dir, name);
}

/* These two return 1 or 0, or -1 with errno set. */
static int
has(int dir, const char *name)
{
	if (dir != -1 && faccessat(dir, name, F_OK, AT_SYMLINK_NOFOLLOW | AT_EACCESS) == 0)
		return 1;
	return dir == -1 || errno == ENOENT ? 0 : -1;
}

static int
is_opaque(int dir)
{
	char value;
	ssize_t n = fgetxattr(dir, SBX_OPAQUE, &value, 1);

	if (n == -1 && errno != ENODATA && errno != ERANGE && errno != EOPNOTSUPP)
		return -1;
	return n == 1 && value == 'y';
}

/* Takes the names in layer, except those that above has too. */
static int
merge_names(struct merger *m, int layer, int above, const struct sbx_layers *in, int dir, int depth)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(layer, ".");
	size_t len = m->path.len;

	for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;
	     sbx_buf_resize(&m->path, len)) {
		sbx_buf_printf(&m->path, "/%s", entry->d_name);

		int hidden = has(above, entry->d_name);
		if (hidden == -1)
			return fail_at(m);
		if (hidden == 0 && merge_entry(m, in, dir, entry->d_name, depth) == -1)
			return -1;
	}
	return errno == 0 ? 0 : fail_at(m);
}

static int
fill_directory(struct merger *m, const struct sbx_layers *in, bool opaque, int dir, const char *name,
    int depth)
{
	SBX_AUTOCLOSE int copy = -1;
	struct stat st;

	if (depth == SBX_TREE_MAX_DEPTH - 1)
		return sbx_refuse(m->e, SBX_LIMIT, "a snapshot is at most %d directories deep: %.200s",
		    depth - 1, m->path.data);
	if (fstat(in->upper, &st) == -1 || mkdirat(dir, name, 0700) == -1 ||
	    (copy = openat(dir, name, SBX_O_DIR | O_NOFOLLOW)) == -1)
		return fail_at(m);
	if (merge_names(m, in->upper, -1, in, copy, depth + 1) == -1 ||
	    (in->lower != -1 &&
		merge_names(m, in->lower, in->upper,
		    &(struct sbx_layers){ .upper = in->lower, .lower = -1, .base = in->base }, copy,
		    depth + 1) == -1) ||
	    give_attrs(m, &st, in->upper, dir, name) == -1)
		return -1;
	if (opaque)
		return fsetxattr(copy, SBX_OPAQUE, "y", 1, 0) == 0 ? 0 : fail_at(m);
	return is_opaque(copy) == 0 || fremovexattr(copy, SBX_OPAQUE) == 0 ? 0 : fail_at(m);
}

static int
merge_directory(struct merger *m, const struct sbx_layers *in, int dir, const char *name, int depth)
{
	SBX_AUTOCLOSE int upper = openat(in->upper, name, SBX_O_DIR | O_NOFOLLOW);
	SBX_AUTOCLOSE int lower = -1;
	SBX_AUTOCLOSE int base = -1;
	int hides = upper != -1 ? is_opaque(upper) : -1;

	if (hides == 0 && has(in->lower, name) != 0) {
		lower = openat(in->lower, name, SBX_O_DIR | O_NOFOLLOW);
		if (lower != -1)
			hides = is_opaque(lower);
		else
			hides = errno == ENOTDIR ? 1 : -1;
	}
	if (hides == -1)
		return fail_at(m);
	if (hides == 0 && in->base != -1 &&
	    (base = openat(in->base, name, SBX_O_PATH | O_DIRECTORY | O_NOFOLLOW)) == -1 && errno != ENOENT &&
	    errno != ENOTDIR && errno != EACCES)
		return fail_at(m);
	return fill_directory(m, &(struct sbx_layers){ .upper = upper, .lower = lower, .base = base },
	    hides == 1 && has(in->base, name) != 0, dir, name, depth);
}

static int
merge_entry(struct merger *m, const struct sbx_layers *in, int dir, const char *name, int depth)
{
	struct stat st;

	if (++m->entries >= SBX_TREE_MAX_ENTRIES / 2)
		return sbx_refuse(m->e, SBX_LIMIT, "a snapshot holds at most %d files",
		    SBX_TREE_MAX_ENTRIES / 2);
	if (fstatat(in->upper, name, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return errno == ENOENT ? 0 : fail_at(m);
	if (S_ISDIR(st.st_mode))
		return merge_directory(m, in, dir, name, depth);
	if (S_ISREG(st.st_mode))
		return copy_file(m, in->upper, dir, name);
	if (!S_ISLNK(st.st_mode) && !S_ISFIFO(st.st_mode) &&
	    !(sbx_is_whiteout(&st) && has(in->base, name) != 0))
		return 0;

	int done = S_ISLNK(st.st_mode) ? link_to_earlier(m, &st, dir, name) : 0;
	if (done != 0)
		return done == 1 ? 0 : -1;
	if ((S_ISLNK(st.st_mode) ? copy_link(in->upper, dir, name) :
				   mknodat(dir, name, st.st_mode & S_IFMT, 0)) == -1)
		return fail_at(m);
	return give_attrs(m, &st, -1, dir, name);
}

int
sbx_tree_merge(const struct sbx_layers *layers, int dir, const char *name, struct sbx_error *e)
{
	struct merger m = { .top = dir, .links = sbx_json_object(), .e = e };

	sbx_allow_many_files();
	sbx_buf_puts(&m.path, name);

	int result = fill_directory(&m, layers, false, dir, name, 0);
	sbx_json_putp(&m.links);
	sbx_buf_free(&m.path);
	return result;
}
