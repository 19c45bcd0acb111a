/* Makes --fs-root the root of a helper, in a way that holds while the workload moves directories about. */
#include <string.h>
#include <sys/mount.h>

#include "archive/draft.h"
#include "base/io.h"
#include "files.h"

const char *helper_root = "/";

/* No link is followed: the workload may have put one in place of any part. */
int
open_below_fs_root(const char *path, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf whole = { 0 };
	int dir = open("/", SBX_O_PATH);

	sbx_buf_puts(&whole, agent.fs_root);
	sbx_path_clean(path, &whole);
	sbx_buf_resize(&whole, whole.len - (whole.data[whole.len - 1] == '/'));

	SBX_AUTOFREE char *copy = sbx_must(strdup(whole.data + 1));
	for (char *rest = copy; dir != -1 && rest != NULL;) {
		SBX_AUTOCLOSE int above = dir;

		dir = openat(above, strsep(&rest, "/"), SBX_O_PATH | O_DIRECTORY | O_NOFOLLOW);
	}
	return dir != -1 ? dir :
			   sbx_fail(e, errno, "open %s as a part of --fs-root, through no link", whole.data);
}

/*
 * A plain chroot can be left through ".." of a directory that is moved out of it mid-lookup. In a bind mount
 * the kernel refuses that step. The mount lasts as long as its descriptor.
 */
int
pin_root_by_mount(int dir)
{
	return open_tree(dir, "", OPEN_TREE_CLONE | AT_EMPTY_PATH | AT_RECURSIVE);
}

int
confine_to_fs_root(struct sbx_error *e)
{
	if (strcmp(agent.fs_root, "/") == 0)
		return 0;

	SBX_AUTOCLOSE int dir = open_below_fs_root(".", e);
	if (dir == -1)
		return -1;

	int root = platform.pin_root(dir);
	if (root == -1 || fchdir(root) == -1 || chroot(".") == -1)
		return sbx_fail(e, errno, "enter --fs-root %s", agent.fs_root);
	helper_root = agent.fs_root;
	return 0;
}
