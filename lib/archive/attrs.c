#include "archive/attrs.h"

#include <archive.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "archive/acl.h"
#include "base/io.h"
#include "base/text.h"
#include "jail/idmap.h"

bool
sbx_xattr_is_content(const char *name)
{
	return (sbx_after(name, "user.") != NULL && sbx_after(name, "user.overlay.") == NULL) ||
	    strcmp(name, SBX_ACL_ACCESS) == 0 || strcmp(name, SBX_ACL_DEFAULT) == 0 ||
	    strcmp(name, "security.capability") == 0;
}

/* The rest of overlayfs's own bookkeeping means nothing in a copy, and could mislead it. */
static bool
is_kept(const char *name)
{
	return sbx_xattr_is_content(name) || strcmp(name, SBX_OPAQUE) == 0 ||
	    sbx_after(name, "user.overlay.overlay.") != NULL;
}

bool
sbx_is_whiteout(const struct stat *st)
{
	return S_ISCHR(st->st_mode) && st->st_rdev == 0;
}

int
sbx_attrs_read(struct archive_entry *entry, const struct stat *st, int fd)
{
	ssize_t len = fd == -1 ? 0 : flistxattr(fd, NULL, 0);

	archive_entry_set_mode(entry, st->st_mode);
	archive_entry_set_uid(entry, st->st_uid);
	archive_entry_set_gid(entry, st->st_gid);
	archive_entry_set_mtime(entry, st->st_mtim.tv_sec, st->st_mtim.tv_nsec);
	archive_entry_xattr_clear(entry);
	if (len <= 0)
		return len == 0 || errno == ENOTSUP ? 0 : -1;

	SBX_AUTOFREE char *names = sbx_must(malloc(XATTR_LIST_MAX));
	SBX_AUTOFREE char *value = sbx_must(malloc(XATTR_SIZE_MAX));
	if ((len = flistxattr(fd, names, XATTR_LIST_MAX)) == -1)
		return -1;
	for (const char *name = names; name < names + len; name += strlen(name) + 1) {
		ssize_t size = is_kept(name) ? fgetxattr(fd, name, value, XATTR_SIZE_MAX) : -1;

		if (size != -1)
			archive_entry_xattr_add_entry(entry, name, value, (size_t)size);
		else if (is_kept(name) && errno != ENODATA)
			return -1;
	}
	return 0;
}

static int
apply_xattrs(struct archive_entry *entry, int dir, const char *name, bool one_id)
{
	SBX_AUTOCLOSE int fd = openat(dir, name, SBX_O_FILE);
	const void *value;
	const char *key;
	size_t size;

	/* Those that name ids cannot be kept where there is only one. */
	while (archive_entry_xattr_next(entry, &key, &value, &size) == ARCHIVE_OK)
		if (is_kept(key) && fsetxattr(fd, key, value, size, 0) == -1 &&
		    (!one_id || sbx_after(key, "user.") != NULL))
			return -1;
	return 0;
}

int
sbx_attrs_apply(struct archive_entry *entry, int dir, const char *name)
{
	struct timespec times[] = { { .tv_nsec = UTIME_OMIT },
		{ archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) } };
	la_int64_t uid = archive_entry_uid(entry), gid = archive_entry_gid(entry);
	mode_t type = archive_entry_filetype(entry);
	bool one_id = geteuid() != 0;

	if (uid < 0 || uid >= SBX_ID_COUNT || gid < 0 || gid >= SBX_ID_COUNT) {
		errno = EOVERFLOW;
		return -1;
	}
	/* A change of owner clears the set-id bits and capabilities, so it comes first. */
	if ((!one_id && fchownat(dir, name, (uid_t)uid, (gid_t)gid, AT_SYMLINK_NOFOLLOW) == -1) ||
	    ((type == AE_IFREG || type == AE_IFDIR) && archive_entry_xattr_reset(entry) > 0 &&
		apply_xattrs(entry, dir, name, one_id) == -1) ||
	    (type != AE_IFLNK && fchmodat(dir, name, archive_entry_perm(entry) & 07777, 0) == -1))
		return -1;
	utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW);
	return 0;
}
