#include "image/tree.h"

#include <sched.h>
#include <stdio.h>

#include "base/io.h"

struct call {
	sbx_task *first, *fn;
	void *arg;
};

static int
call_as_root(void *arg, struct sbx_error *e)
{
	const struct call *c = arg;

	if (geteuid() != 0 &&
	    (unshare(CLONE_NEWUSER) == -1 ||
		sbx_write_control(AT_FDCWD, "/proc/self/uid_map", e, "0 %d 1", SBX_USER_ID) == -1 ||
		sbx_write_control(AT_FDCWD, "/proc/self/gid_map", e, "0 %d 1", SBX_USER_ID) == -1))
		return sbx_userns_blocked("map an id", errno, e);
	return c->first == NULL || c->first(c->arg, e) == 0 ? c->fn(c->arg, e) : -1;
}

int
sbx_image_enter(const struct sbx_idmap *ids, sbx_task *fn, void *arg, struct sbx_error *e)
{
	return sbx_idmap_enter(ids, -1, call_as_root, &(struct call){ .fn = fn, .arg = arg }, e);
}

/* A lone id stays the caller's, and what it mounts must belong to the inner namespace. */
int
sbx_image_enter_after(const struct sbx_idmap *ids, sbx_task *first, sbx_task *fn, void *arg,
    struct sbx_error *e)
{
	return ids->several ? sbx_idmap_enter_after(ids, first, fn, arg, e) :
			      sbx_idmap_enter(ids, -1, call_as_root, &(struct call){ first, fn, arg }, e);
}

int
sbx_variant_begin(int parent, struct sbx_error *e)
{
	SBX_AUTOCLOSE int draft = -1;

	if (sbx_idmap_remove(parent, SBX_VARIANT_DRAFT, -1, 0, e) == -1)
		return -1;
	/* The parent keeps other users out. */
	if (mkdirat(parent, SBX_VARIANT_DRAFT, 0700) == -1 ||
	    (draft = openat(parent, SBX_VARIANT_DRAFT, SBX_O_DIR)) == -1 || fchmod(draft, 0777) == -1)
		return sbx_fail(e, errno, "make an image");
	return sbx_take_fd(&draft);
}

int
sbx_variant_commit(int parent, int draft, const char *name, struct sbx_error *e)
{
	if (fchmod(draft, 0755) == -1 || renameat(parent, SBX_VARIANT_DRAFT, parent, name) == -1)
		return sbx_fail(e, errno, "publish an image");
	return 0;
}

static int
walk(int dir, struct sbx_buf *path, sbx_visitor *fn, void *arg, struct sbx_error *e)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(dir, ".");
	size_t len = path->len;

	for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;
	     sbx_buf_resize(path, len)) {
		SBX_AUTOCLOSE int below = -1;

		sbx_buf_puts(path, "/");
		sbx_buf_puts(path, entry->d_name);

		struct sbx_visit file = { .dir = dir, .name = entry->d_name, .path = path->data };
		if (fstatat(dir, file.name, &file.st, AT_SYMLINK_NOFOLLOW) == -1 ||
		    (S_ISDIR(file.st.st_mode) &&
			(below = openat(dir, file.name, SBX_O_DIR | O_NOFOLLOW)) == -1))
			break;
		if (fn(arg, &file, e) == -1 || (below != -1 && walk(below, path, fn, arg, e) == -1))
			return -1;
	}
	return errno == 0 ? 0 : sbx_fail(e, errno, "read the image's %s", path->data);
}

int
sbx_tree_walk(int root, sbx_visitor *fn, void *arg, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	sbx_buf_puts(&path, "");
	return walk(root, &path, fn, arg, e);
}
