#include "sbx-image/owners.h"

#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "archive/acl.h"
#include "archive/attrs.h"
#include "base/io.h"
#include "base/text.h"

enum { NOBODY = 65534, MAX_NOTE_BYTES = 8 << 20, NOTE_OVERHEAD = 192, MAX_VALUE_BYTES = 4000 };

/* In place of a number: the file has all that it should, whatever an earlier layer has noted for its path. */
#define EXACT UINT32_MAX

/* Returns whether the file now has the very owner. */
static int
give_owner(int dir, const char *name, uint32_t uid, uint32_t gid)
{
	uid_t near_uid = uid < SBX_ID_COUNT ? uid : NOBODY;
	gid_t near_gid = gid < SBX_ID_COUNT ? gid : NOBODY;

	if (fchownat(dir, name, near_uid, near_gid, AT_SYMLINK_NOFOLLOW) == 0)
		return near_uid == uid && near_gid == gid;
	return errno == EINVAL ? 0 : -1;
}

static int
clear_xattrs(int fd)
{
	SBX_AUTOFREE char *names = sbx_must(malloc(XATTR_LIST_MAX));
	ssize_t len = flistxattr(fd, names, XATTR_LIST_MAX);

	for (ssize_t at = 0; at < len; at += (ssize_t)strlen(names + at) + 1)
		if (sbx_xattr_is_content(names + at) && fremovexattr(fd, names + at) == -1)
			return -1;
	return 0;
}

/* Those that name ids may be left in kept instead. A default ACL always is, or later files would inherit it.
 */
static int
give_xattrs(const struct sbx_attrs *attrs, int dir, const char *name, bool fresh, json_object **kept)
{
	SBX_AUTOCLOSE int fd = openat(dir, name, SBX_O_FILE);

	if (fd == -1 || (!fresh && clear_xattrs(fd) == -1))
		return -1;
	for (struct sbx_xattr x = { 0 }; sbx_xattr_next(attrs, &x);) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		bool later = strcmp(x.name, SBX_ACL_DEFAULT) == 0;

		if (!sbx_xattr_is_content(x.name) ||
		    (!later && fsetxattr(fd, x.name, x.value, x.size, 0) == 0))
			continue;
		if (!later && (sbx_after(x.name, "user.") != NULL || (errno != EINVAL && errno != ENOTSUP)))
			return -1;
		if (x.size == 0 || x.size > MAX_VALUE_BYTES || x.size % 4 != 0) {
			errno = EINVAL;
			return -1;
		}
		sbx_base64_encode(&text, x.value, x.size);
		*kept = *kept != NULL ? *kept : sbx_json_object();
		sbx_json_set_str(*kept, x.name, text.data);
	}
	return 0;
}

/* Many files have the same note. Returns its number, or 0 if there is no room for it. */
static uint32_t
number_note(struct sbx_notes *n, const struct sbx_attrs *attrs, json_object *xattrs)
{
	SBX_AUTOPUT json_object *note = sbx_json_object();
	size_t len;

	sbx_json_set_int(note, "uid", attrs->uid);
	sbx_json_set_int(note, "gid", attrs->gid);
	if (xattrs != NULL)
		sbx_json_set(note, "xattrs", json_object_get(xattrs));

	const char *text = sbx_json_text(note, &len);
	if (sbx_json_get(n->by_text, text) == NULL && (n->bytes += len + NOTE_OVERHEAD) <= MAX_NOTE_BYTES) {
		n->by_text = n->by_text != NULL ? n->by_text : sbx_json_object();
		sbx_list_add(&n->texts, text);
		sbx_json_set_int(n->by_text, text, (int64_t)n->texts.len);
	}
	return (uint32_t)sbx_json_int(n->by_text, text, 0);
}

int
sbx_notes_apply(struct sbx_notes *n, const struct sbx_attrs *attrs, int dir, const char *name, bool fresh,
    struct sbx_error *e)
{
	int64_t uid = attrs->uid, gid = attrs->gid;
	SBX_AUTOPUT json_object *xattrs = NULL;
	uint32_t number = 0;
	struct stat st;

	if (uid < 0 || uid >= UINT32_MAX || gid < 0 || gid >= UINT32_MAX)
		return sbx_refuse(e, SBX_CORRUPT, "its owner is out of range");

	/* A change of owner clears the set-id bits and capabilities, so it comes first. */
	int exact = give_owner(dir, name, (uint32_t)uid, (uint32_t)gid);
	if (exact == -1)
		return sbx_fail(e, errno, "set its owner");
	if ((S_ISREG(attrs->mode) || S_ISDIR(attrs->mode)) && (attrs->xattrs.len > 0 || !fresh) &&
	    give_xattrs(attrs, dir, name, fresh, &xattrs) == -1)
		return sbx_fail(e, errno, "set its extended attributes");
	if (!S_ISLNK(attrs->mode) && fchmodat(dir, name, attrs->mode & ALLPERMS, 0) == -1)
		return sbx_fail(e, errno, "set its mode");
	sbx_set_mtime(dir, name, attrs->mtime);

	if ((!exact || xattrs != NULL) && (number = number_note(n, attrs, xattrs)) == 0)
		return sbx_refuse(e, SBX_LIMIT, "the image has too many different owners and ACLs");
	if (number == 0 && n->earlier != NULL && json_object_object_length(n->earlier) > 0)
		number = EXACT;
	if (n->texts.len == 0 && number == 0)
		return 0;
	/* The inode may be that of a file that was noted and then deleted. */
	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return sbx_fail(e, errno, "stat");
	sbx_map_set(&n->by_inode, st.st_ino, number);
	return 0;
}

int
sbx_notes_write(const struct sbx_notes *n, int root, const struct sbx_visit *file, FILE *out,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf acl = { 0 };
	struct stat st;

	/* Through an overlay, a directory has the inode of its lowest layer. */
	if (fstatat(root, file->path + 1, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return errno == ENOENT ? 0 : sbx_fail(e, errno, "stat %s", file->path);

	uint32_t number = sbx_map_get(&n->by_inode, st.st_ino);
	if (number == 0 || (number == EXACT && sbx_json_get(n->earlier, file->path) == NULL))
		return 0;

	const char *text = number != EXACT ? n->texts.items[number - 1] : NULL;
	SBX_AUTOPUT json_object *note = text != NULL ?
	    sbx_json_parse(text, strlen(text), e) :
	    SBX_OBJECT(SBX_INT("uid", st.st_uid), SBX_INT("gid", st.st_gid));
	if (note == NULL)
		return -1;
	if (S_ISDIR(file->st.st_mode) &&
	    sbx_json_as_base64(sbx_json_get(sbx_json_get(note, "xattrs"), SBX_ACL_DEFAULT), &acl)) {
		SBX_AUTOCLOSE int fd = openat(file->dir, file->name, SBX_O_FILE);

		if (fsetxattr(fd, SBX_ACL_DEFAULT, acl.data, acl.len, 0) == -1 && errno != EINVAL &&
		    errno != ENOTSUP)
			return sbx_fail(e, errno, "set the ACL of %s", file->path);
	}
	sbx_json_set_bytes(note, "path", file->path, strlen(file->path));
	return sbx_note_write(out, note, e);
}

void
sbx_notes_free(struct sbx_notes *n)
{
	sbx_map_free(&n->by_inode);
	sbx_list_free(&n->texts);
	sbx_json_putp(&n->by_text);
	sbx_json_putp(&n->earlier);
	*n = (struct sbx_notes){ 0 };
}

void
sbx_note_restore(const char *text, struct sbx_attrs *attrs)
{
	struct sbx_error e;
	SBX_AUTOPUT json_object *note = text != NULL ? sbx_json_parse(text, strlen(text), &e) : NULL;

	if (note == NULL)
		return;
	attrs->uid = sbx_json_int(note, "uid", 0);
	attrs->gid = sbx_json_int(note, "gid", 0);
	SBX_JSON_EACH(sbx_json_get(note, "xattrs"), it) {
		SBX_AUTOBUF struct sbx_buf value = { 0 };

		if (sbx_json_as_base64(it.val, &value))
			sbx_xattr_add(attrs, it.key, value.data, value.len);
	}
}
