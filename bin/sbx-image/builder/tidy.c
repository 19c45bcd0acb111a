#include <limits.h>
#include <string.h>

#include "base/io.h"
#include "base/remove.h"
#include "base/sparse.h"
#include "sbx-image/builder/build.h"
#include "sbx-image/builder/origin.h"

/* See guest/claim.c, and the providers' mount points. */
static const char *const identity[] = { "hostname", "hosts", "machine-id" };
static const char *const directories[] = { "dev", "etc", "proc", "sys", "tmp" };

/* Returns -1 with errno set. */
static int
restore(const struct sbx_view_entry *old, int etc)
{
	int dir = old->view->dirs[old->layer];
	SBX_AUTOATTRS struct sbx_attrs attrs = { 0 };
	char target[PATH_MAX] = "";

	if (S_ISREG(old->st.st_mode)) {
		if (sbx_copy_at(dir, old->name, etc, old->name, 0600) == -1)
			return -1;
	} else if (!S_ISLNK(old->st.st_mode)) {
		return 0;
	} else if (readlinkat(dir, old->name, target, sizeof(target) - 1) == -1 ||
	    symlinkat(target, etc, old->name) == -1) {
		return -1;
	}
	return sbx_attrs_read(&attrs, &old->st, -1) == 0 ? sbx_attrs_apply(&attrs, etc, old->name) : -1;
}

static int
restore_identity(struct sbx_rootfs *r, const struct sbx_origin *before, struct sbx_error *e)
{
	SBX_AUTOPLACE struct sbx_place etc = { .fd = -1 };
	SBX_AUTOFOUND struct sbx_found was = { 0 };
	int found = sbx_rootfs_find(r, "/etc", false, &etc, e);
	int had = found == 1 ? sbx_origin_find(before, "/etc", &was, e) : found;

	for (size_t i = 0; found == 1 && had != -1 && i < SBX_COUNT(identity); i++) {
		const char *name = identity[i];
		struct sbx_view_entry old;
		int there = had == 1 && was.is_dir ? sbx_view_find(&was.dir, name, &old) : 0;

		if (there != -1 && sbx_remove_tree(etc.fd, name, 0, e) == -1)
			return -1;
		if (there == -1 || (there == 1 && restore(&old, etc.fd) == -1))
			return sbx_fail(e, errno, "restore /etc/%s", name);
	}
	return had == -1 ? -1 : 0;
}

int
sbx_build_tidy(struct sbx_rootfs *r, void *before, struct sbx_error *e)
{
	const struct sbx_origin *origin = before;
	struct sbx_view_entry old;

	if (restore_identity(r, origin, e) == -1)
		return -1;
	/* One that the command has put something in stays. */
	for (size_t i = 0; i < SBX_COUNT(directories); i++)
		if (sbx_view_find(&origin->top, directories[i], &old) == 0)
			unlinkat(r->root, directories[i], AT_REMOVEDIR);
	return 0;
}
