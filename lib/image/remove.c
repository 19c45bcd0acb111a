#include <stdio.h>
#include <sys/file.h>

#include "base/io.h"
#include "image/builtin.h"
#include "state/home.h"
#include "state/pools.h"

enum { MAX_TREES = 64 };

struct locks {
	int fds[MAX_TREES];
	size_t count;
};

static void
release(struct locks *l)
{
	while (l->count > 0)
		sbx_closep(&l->fds[--l->count]);
}

int
sbx_builtin_remove(const char *name, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list all = { 0 }, trees = { 0 };
	SBX_AUTO(release) struct locks locks = { 0 };
	SBX_AUTOCLOSE int images = sbx_home_open("images", e);
	SBX_AUTOCLOSE int dir = images == -1 ? -1 : sbx_private_dir(images, name, 0, e);

	if (dir == -1 || sbx_lock(dir, LOCK_EX, e) == -1 || sbx_idmap_remove(dir, ".new", -1, 0, e) == -1 ||
	    sbx_list_dir(dir, ".", &all, e) == -1)
		return -1;
	for (size_t i = 0; i < all.len; i++)
		if (all.items[i][0] != '.')
			sbx_list_add(&trees, all.items[i]);
	for (size_t i = 0; i < trees.len && i < MAX_TREES; i++) {
		int tree = openat(dir, trees.items[i], SBX_O_DIR);

		if (tree == -1 && errno != ENOENT)
			return sbx_fail(e, errno, "open images/%s/%s", name, trees.items[i]);
		if ((locks.fds[locks.count++] = tree) != -1 && flock(tree, LOCK_EX | LOCK_NB) == -1)
			return sbx_refuse(e, SBX_DENIED, "image %s is in use: sandboxes run from it", name);
	}
	if (sbx_pool_check_unused("image", name, e) == -1)
		return -1;
	unlinkat(dir, SBX_VERSION_LINK, 0);
	/* Under that name, what a crash leaves is never taken for an image. */
	for (size_t i = 0; i < locks.count; i++) {
		if (renameat(dir, trees.items[i], dir, ".new") == -1)
			return sbx_fail(e, errno, "remove image %s", name);
		if (sbx_idmap_remove(dir, ".new", -1, 0, e) == -1)
			return -1;
	}
	return 0;
}
