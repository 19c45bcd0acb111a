/* Making the entries that are no directories. */
#include <limits.h>
#include <string.h>

#include "archive/git.h"
#include "archive/unpacker.h"
#include "base/io.h"
#include "base/sparse.h"
#include "base/text.h"

/* With an fd of -1 they are only read. */
static int
write_contents(struct unpacker *u, int fd)
{
	int64_t size = u->entry->size, end = 0;
	int more;

	if (__builtin_add_overflow(u->bytes, u->plan->plain ? 0 : size, &u->bytes))
		return sbx_tar_refuse(&u->reader, "a size is out of range", u->e);
	if (unpacker_check_size(u) == -1)
		return -1;
	for (struct sbx_block b; (more = sbx_tar_data(&u->reader, &b, u->e)) == 1;) {
		/* A byte between two holes takes a block. */
		if (u->plan->plain)
			u->bytes += (int64_t)b.len + (b.offset != end ? ENTRY_BYTES : 0);
		if (unpacker_check_size(u) == -1)
			return -1;
		if (fd != -1 &&
		    ((b.offset != end && lseek(fd, b.offset, SEEK_SET) == -1) ||
			sbx_write_all(fd, b.data, b.len) == -1))
			return unpacker_fail(u, errno);
		end = b.offset + (int64_t)b.len;
		u->in->header_bytes = 0;
	}
	if (more == -1)
		return -1;
	return fd == -1 || end == size || ftruncate(fd, size) == 0 ? 0 : unpacker_fail(u, errno);
}

int
unpacker_drop_contents(struct unpacker *u)
{
	int64_t before = u->bytes;
	int result = write_contents(u, -1);

	u->dropped += u->bytes - before;
	return result;
}

static int
make_file(struct unpacker *u, int dir, const char *name)
{
	SBX_AUTOCLOSE int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd == -1)
		return unpacker_fail(u, errno);
	if (write_contents(u, fd) == -1)
		return -1;
	sbx_set_mtime(fd, NULL, u->entry->attrs.mtime);
	if (fchmod(fd, u->entry->attrs.mode & 0777) == -1 || close(sbx_take_fd(&fd)) == -1)
		return unpacker_fail(u, errno);
	return 0;
}

/*
 * Only regular files: a symbolic link would mean something else at another depth. Returns 1 if the file is
 * a repository's, or may have been left out.
 */
static int
make_hard_link(struct unpacker *u, int dir, const char *name, const char *target)
{
	const char *inside = sbx_after(target, SBX_TOP "/");
	SBX_AUTOFREE char *copy = sbx_must(strdup(inside != NULL ? inside : ""));
	SBX_AUTOCLOSE int at = u->depth > 0 ? openat(u->levels[0].fd, ".", SBX_O_PATH) : -1;
	char *rest = copy, *part = strsep(&rest, "/");
	struct stat st;

	for (; rest != NULL && unpacker_is_component(part); part = strsep(&rest, "/")) {
		SBX_AUTOCLOSE int above = at;

		at = openat(above, part, SBX_O_PATH | O_DIRECTORY | O_NOFOLLOW);
		if (u->plan->without_git && sbx_git_is_layout(at, NULL))
			return 1;
	}
	if (at == -1 || !unpacker_is_component(part) || fstatat(at, part, &st, AT_SYMLINK_NOFOLLOW) == -1 ||
	    !S_ISREG(st.st_mode))
		return u->skipped_count > 0 && !u->plan->plain ?
		    1 :
		    sbx_tar_refuse(&u->reader, "a hard link names no earlier file", u->e);
	return linkat(at, part, dir, name, 0) == 0 ? 0 : unpacker_fail(u, errno);
}

static int
make_symlink(struct unpacker *u, int dir, const char *name, const char *target)
{
	if (symlinkat(target, dir, name) == -1)
		return unpacker_fail(u, errno);
	sbx_set_mtime(dir, name, u->entry->attrs.mtime);
	return 0;
}

static int
make_whole(struct unpacker *u, int dir, const char *name, mode_t type)
{
	const char *hard = u->entry->hardlink, *soft = u->entry->symlink;
	int made;

	if (hard != NULL)
		return make_hard_link(u, dir, name, hard);
	if (type == S_IFREG)
		made = make_file(u, dir, name);
	else if (type == S_IFLNK && soft != NULL)
		made = make_symlink(u, dir, name, soft);
	else if (type == S_IFIFO || u->entry->whiteout)
		made = mknodat(dir, name, type, 0) == 0 ? 0 : unpacker_fail(u, errno);
	else
		return sbx_refuse(u->e, SBX_CORRUPT, "bad archive: %s is a device or a socket",
		    u->shown.data);
	return made == 0 && sbx_attrs_apply(&u->entry->attrs, dir, name) == -1 ? unpacker_fail(u, errno) :
										 made;
}

int
unpacker_skip_leaf(struct unpacker *u, enum sbx_skip why)
{
	unpacker_note_skip(u, why);
	return unpacker_drop_contents(u);
}

/* Whether the next len bytes of fd are those of data, or zeros if that is NULL. */
static bool
comes_next(int fd, const char *data, int64_t len)
{
	char ours[SBX_BLOCK];

	for (int64_t at = 0; at < len; at += SBX_BLOCK) {
		size_t n = (size_t)SBX_MIN(len - at, SBX_BLOCK);

		if (sbx_read_full(fd, ours, n) != (ssize_t)n ||
		    (data != NULL ? memcmp(ours, data + at, n) != 0 : !sbx_is_zero(ours, n)))
			return false;
	}
	return true;
}

/* Whether the entry is there already, with the same content. That may be used up afterwards. */
static bool
is_there(struct unpacker *u, int dir, const char *name)
{
	struct sbx_incoming incoming = sbx_incoming_of(u->entry);
	char target[PATH_MAX] = "";
	struct sbx_block b;
	struct stat st;
	int64_t end = 0;
	int more;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == -1 || !sbx_incoming_matches(&incoming, &st))
		return false;
	if (S_ISLNK(st.st_mode))
		return readlinkat(dir, name, target, sizeof(target) - 1) > 0 &&
		    strcmp(target, u->entry->symlink) == 0;

	SBX_AUTOCLOSE int fd = openat(dir, name, SBX_O_FILE);
	while ((more = sbx_tar_data(&u->reader, &b, u->e)) == 1 && comes_next(fd, NULL, b.offset - end) &&
	    comes_next(fd, b.data, (int64_t)b.len)) {
		end = b.offset + (int64_t)b.len;
		u->in->header_bytes = 0;
	}
	return more == 0 && comes_next(fd, NULL, u->entry->size - end);
}

int
unpacker_make_leaf(struct unpacker *u, int dir, const char *name)
{
	const char *hard = u->entry->hardlink, *soft = u->entry->symlink;
	mode_t type = hard != NULL ? S_IFREG : u->entry->attrs.mode & S_IFMT;
	int64_t before = u->bytes;
	struct leaf *leaf = &u->leaf;
	int made;

	if (u->plan->whole)
		return make_whole(u, dir, name, type);

	const char *first = u->staged.name[0] != '\0' || u->rehearsing ? name :
									 sbx_draft_begin(&leaf->draft, dir);
	if (u->rehearsing)
		made = write_contents(u, -1);
	else if (hard != NULL)
		made = make_hard_link(u, dir, first, hard);
	else if (type == S_IFLNK)
		made = make_symlink(u, dir, first, soft);
	else
		made = make_file(u, dir, first);
	/* A directory that cannot be written is no obstacle while nothing changes in it. */
	if (made == -1 && !u->failed && (u->e->errnum == EACCES || u->e->errnum == EROFS) &&
	    is_there(u, dir, name))
		return 0;
	/* A name that is removed and made again while its directory is read can come twice. */
	if (made == 1 || (made == -1 && !u->failed && u->e->errnum == EEXIST && !u->plan->plain)) {
		sbx_draft_discard(&leaf->draft);
		return unpacker_skip_leaf(u,
		    made == 1 && u->plan->without_git ? SBX_SKIP_GIT : SBX_SKIP_CHANGED);
	}
	leaf->dir = dir;
	leaf->linked = hard != NULL;
	sbx_buf_puts(&leaf->name, name);
	leaf->incoming = sbx_incoming_of(u->entry);
	leaf->bytes = u->bytes - before;
	return made;
}

int
unpacker_commit_leaf(struct unpacker *u)
{
	struct leaf *leaf = &u->leaf;
	bool staged = u->staged.name[0] != '\0';

	if (leaf->name.len == 0)
		return 0;
	leaf->name.len = 0;
	u->files++;
	if (!staged && u->plan->spare_edits &&
	    sbx_edits_look(&u->edits, leaf->dir, leaf->name.data, &leaf->incoming, u->shown.data, u->e) == -1)
		return -1;
	if (u->rehearsing)
		return 0;
	if (sbx_edits_refuse(&u->edits, u->e) == -1)
		return -1;
	if (!leaf->linked)
		sbx_edits_note(&u->edits, leaf->dir, staged ? leaf->name.data : leaf->draft.name);

	int status = staged ? 0 : unpacker_publish(u, &leaf->draft, leaf->name.data);
	if (status == 1) {
		u->files--;
		u->dropped += leaf->bytes;
	}
	return status == -1 ? -1 : 0;
}

int
unpacker_retract_leaf(struct unpacker *u)
{
	struct leaf *leaf = &u->leaf;

	if (leaf->name.len == 0)
		return 0;
	leaf->name.len = 0;
	u->dropped += leaf->bytes;
	sbx_draft_discard(&leaf->draft);
	unpacker_note_skip(u, SBX_SKIP_CHANGED);
	return u->staged.name[0] != '\0' && unlinkat(leaf->dir, leaf->name.data, 0) == -1 ?
	    unpacker_fail(u, errno) :
	    0;
}
