#include "base/remove.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"

enum { MAX_DEPTH = 48, MAX_HELD = 48, MAX_PASSES = 8 };

struct removal {
	int top; /* the tree's first directory */
	int flags;
	unsigned held;
	bool hoisted;
	struct sbx_error *e;
};

static int remove_entry(struct removal *r, int dir, const char *name, int depth);

/* Moves a deep directory to the top, so that depth costs neither stack nor descriptors. */
static int
hoist(struct removal *r, int dir, const char *name)
{
	char fresh[17];

	sbx_random_name(fresh, sizeof(fresh) - 1);
	if (renameat(dir, name, r->top, fresh) == -1)
		return sbx_fail(r->e, errno, "remove %s", name);
	r->hoisted = true;
	return 0;
}

static int
remove_children(struct removal *r, int fd, const char *name, int depth)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(fd, ".");

	if (d == NULL)
		return sbx_fail(r->e, errno, "remove %s", name);
	for (struct dirent *entry; (entry = sbx_next_entry(d)) != NULL;)
		if (remove_entry(r, fd, entry->d_name, depth + 1) == -1)
			return -1;
	return 0;
}

static int
remove_entry(struct removal *r, int dir, const char *name, int depth)
{
	SBX_AUTOCLOSE int fd = -1;
	struct stat st;

	if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
		return 0;

	int why = errno;
	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == -1 || !S_ISDIR(st.st_mode))
		return sbx_fail(r->e, why, "remove %s", name);
	if ((r->flags & SBX_REMOVE_FORCE) && (st.st_mode & 0700) != 0700 &&
	    fchmodat(dir, name, 0700, 0) == -1 && errno != EPERM)
		return sbx_fail(r->e, errno, "remove %s", name);
	if (depth == MAX_DEPTH)
		return hoist(r, dir, name);
	if ((fd = openat(dir, name, SBX_O_DIR | O_NOFOLLOW)) == -1)
		return sbx_fail(r->e, errno, "remove %s", name);
	if (depth == 0)
		r->top = fd;

	for (int pass = 1;; pass++) {
		if (remove_children(r, fd, name, depth) == -1)
			return -1;
		if (unlinkat(dir, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
			break;
		if (depth == 0 && r->hoisted) {
			r->hoisted = false;
			pass = 0;
		}
		if (errno != ENOTEMPTY || pass == MAX_PASSES)
			return sbx_fail(r->e, errno, "remove %s", name);
	}
	if ((r->flags & SBX_REMOVE_LAZY) && r->held++ < MAX_HELD)
		sbx_take_fd(&fd);
	return 0;
}

int
sbx_remove_tree(int dir, const char *name, int flags, struct sbx_error *e)
{
	struct removal r = { .top = -1, .flags = flags, .e = e };

	return remove_entry(&r, dir, name, 0);
}
