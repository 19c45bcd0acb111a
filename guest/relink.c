#include "relink.h"

#include <stdio.h>
#include <sys/stat.h>

#include "archive/archive.h"
#include "base/io.h"
#include "base/text.h"

struct walk {
	int top;
	dev_t device;
	struct sbx_buf path;
	json_object *first; /* from "device:inode" to the path of its first name */
};

static int
link_again(const struct walk *w, int dir, const char *name, const struct stat *st)
{
	char key[48], draft[] = ".sbx-link-0123456789";

	snprintf(key, sizeof(key), "%llx:%llx", (long long)st->st_dev, (long long)st->st_ino);

	const char *first = sbx_json_str(w->first, key);
	if (first == NULL) {
		sbx_json_set(w->first, key, sbx_must(json_object_new_string(w->path.data)));
		return 0;
	}
	sbx_random_name(draft + sizeof(draft) - 11, 10);
	if (linkat(w->top, first, dir, draft, 0) == -1)
		return errno == EROFS || errno == EXDEV ? 0 : -1;
	return renameat(dir, draft, dir, name) == 0 ? 1 : -1;
}

/* Returns -1 with errno set, and the path at the file that failed. A directory keeps its time. */
static int
walk(struct walk *w, int dir, const struct stat *own, int depth)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	struct sbx_error ignored;
	size_t len = w->path.len;
	bool changed = false;

	if (depth == SBX_TREE_MAX_DEPTH || sbx_list_dir(dir, ".", &names, &ignored) == -1)
		return 0;
	for (size_t i = 0; i < names.len; i++, sbx_buf_resize(&w->path, len)) {
		const char *name = names.items[i];
		struct stat st;
		int result = 0;

		sbx_buf_printf(&w->path, "/%s", name);
		if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == -1)
			continue;
		if (S_ISDIR(st.st_mode) && st.st_dev == w->device) {
			SBX_AUTOCLOSE int below = openat(dir, name, SBX_O_DIR | O_NOFOLLOW);

			result = walk(w, below, &st, depth + 1);
		} else if (S_ISREG(st.st_mode) && st.st_nlink > 1) {
			result = link_again(w, dir, name, &st);
		}
		if (result == -1)
			return -1;
		changed |= result == 1;
	}
	if (changed)
		futimens(dir, (struct timespec[]){ own->st_atim, own->st_mtim });
	return 0;
}

int
relink(const char *path, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *first = sbx_json_object();
	SBX_AUTOCLOSE int top = open(path, SBX_O_DIR);
	struct stat st;

	if (top == -1 || fstat(top, &st) == -1)
		return sbx_fail(e, errno, "open %s", path);

	struct walk w = { .top = top, .device = st.st_dev, .first = first };
	sbx_buf_puts(&w.path, ".");

	int result = walk(&w, top, &st, 0);
	if (result == -1)
		sbx_error_sys(e, errno, "restore the hard link %s%.200s", path, w.path.data + 1);
	sbx_buf_free(&w.path);
	return result;
}
