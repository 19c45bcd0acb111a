#include <archive.h>
#include <string.h>

#include "archive/archive.h"
#include "base/io.h"
#include "base/progress.h"
#include "base/remove.h"
#include "base/sparse.h"
#include "base/text.h"
#include "image/rootfs.h"

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"

/* libarchive keeps a header in memory whole, and a sparse map can be as long as it likes. */
enum { MAX_HEADER_BYTES = 4 << 20, TAR_BLOCK = 512 };

struct applier {
	struct sbx_rootfs *r;
	const struct sbx_layer *layer;
	struct archive *archive;
	struct archive_entry *entry;
	int64_t received, header_start; /* the latter is -1 outside headers */
	bool failed;			/* reading did, and e is set */

	/* Neighbours in an archive mostly share their directory. */
	struct sbx_place parent;
	struct sbx_buf parent_name; /* as the archive spells it */
	bool parent_known;
	struct timespec parent_times[2];

	struct sbx_error *e;
};

static la_ssize_t
receive(struct archive *archive, void *arg, const void **data)
{
	static const char padding[TAR_BLOCK];
	struct applier *a = arg;
	ssize_t n = -1;

	if (a->header_start != -1 && a->received - a->header_start > MAX_HEADER_BYTES)
		sbx_error_set(a->e, SBX_LIMIT, "an archive header is over 4 MiB");
	else if (a->received > a->r->max_bytes)
		sbx_rootfs_charge(a->r, 0, a->received, a->e);
	else if (!a->failed)
		n = a->layer->read(a->layer->arg, data, a->e);
	/* Some tools end a layer with the last byte of its last file. */
	if (n == 0 && a->layer->stacked) {
		*data = padding;
		n = -a->received & (TAR_BLOCK - 1);
	}
	a->failed = n == -1;
	a->received += a->failed ? 0 : n;
	sbx_progress_add(a->failed ? 0 : (size_t)n);
	return n;
}

static int
corrupt(const struct applier *a)
{
	const char *why = archive_error_string(a->archive);

	return a->failed ?
	    -1 :
	    sbx_refuse(a->e, SBX_CORRUPT, "bad tar archive: %s", why != NULL ? why : "it is cut short");
}

/* Makes it "" or "/a/b". An absolute name is one within the image. */
static int
clean_name(const struct applier *a, const char *given, struct sbx_buf *out)
{
	const char *rest = given != NULL && a->layer->packed ? sbx_after(given, SBX_TOP) : given;

	sbx_buf_puts(out, "");
	if (rest == NULL)
		return sbx_refuse(a->e, SBX_CORRUPT, "a name is missing");
	for (size_t len; *(rest += strspn(rest, "/")) != '\0'; rest += len) {
		len = strcspn(rest, "/");
		if (len == 2 && rest[0] == '.' && rest[1] == '.')
			return sbx_refuse(a->e, SBX_CORRUPT, "a name in an image cannot have \"..\" in it");
		if (len > 1 || rest[0] != '.') {
			sbx_buf_puts(out, "/");
			sbx_buf_add(out, rest, len);
		}
	}
	return 0;
}

/* Cuts a clean name other than "" down to its directory, and returns its last part. */
static const char *
split(struct sbx_buf *name)
{
	char *slash = strrchr(name->data, '/');

	*slash = '\0';
	return slash + 1;
}

/* A directory keeps its time, whatever happens in it. */
static void
leave_parent(struct applier *a)
{
	if (a->parent.fd != -1)
		futimens(a->parent.fd, a->parent_times);
	sbx_place_free(&a->parent);
	a->parent_known = false;
}

static int
enter_parent(struct applier *a, const char *name, bool make)
{
	struct stat st;

	if (a->parent_known && strcmp(a->parent_name.data, name) == 0)
		return 1;
	leave_parent(a);

	int found = sbx_rootfs_find(a->r, name, make, &a->parent, a->e);
	if (found != 1 || fstat(a->parent.fd, &st) == -1) {
		sbx_place_free(&a->parent);
		return found != 1 ? found : sbx_fail(a->e, errno, "stat its directory");
	}
	a->parent_times[0] = st.st_atim;
	a->parent_times[1] = st.st_mtim;
	a->parent_known = make;
	a->parent_name.len = 0;
	sbx_buf_puts(&a->parent_name, name);
	return 1;
}

/* Through links, the parent's name may have depended on what goes. */
static int
make_room(struct applier *a, const char *name)
{
	a->parent_known = false;
	return sbx_remove_tree(a->parent.fd, name, 0, a->e);
}

static int
apply_whiteout(struct applier *a, const char *dir, const char *name)
{
	const char *hidden = name + strlen(WHITEOUT);

	if (hidden[0] == '\0' || strcmp(hidden, ".") == 0 || strcmp(hidden, "..") == 0)
		return sbx_refuse(a->e, SBX_CORRUPT, "the whiteout names no file");

	int found = enter_parent(a, dir, false);
	a->parent_known = false;
	return found == 1 ?
	    sbx_rootfs_hide(a->r, &a->parent, strcmp(name, OPAQUE) == 0 ? NULL : hidden, a->e) :
	    found;
}

static int
make_hard_link(struct applier *a, const char *name)
{
	SBX_AUTOPLACE struct sbx_place from = { .fd = -1 };
	SBX_AUTOBUF struct sbx_buf target = { 0 };
	struct stat st, there;

	if (clean_name(a, archive_entry_hardlink(a->entry), &target) == -1)
		return -1;

	const char *last = target.len > 0 ? split(&target) : ".";
	int found = sbx_rootfs_find(a->r, target.data, false, &from, a->e);
	if (found == -1)
		return -1;
	/* It may be one more name of a device, which was left out. */
	if (found == 1 && a->r->skipped > 0 && fstatat(from.fd, last, &st, AT_SYMLINK_NOFOLLOW) == -1 &&
	    errno == ENOENT) {
		a->r->skipped++;
		return make_room(a, name);
	}
	if (found == 0 || fstatat(from.fd, last, &st, AT_SYMLINK_NOFOLLOW) == -1 || S_ISDIR(st.st_mode))
		return sbx_refuse(a->e, SBX_CORRUPT,
		    "it is a hard link to %s/%s, which is no file of the image", target.data, last);
	if (fstatat(a->parent.fd, name, &there, AT_SYMLINK_NOFOLLOW) == 0) {
		if (there.st_ino == st.st_ino)
			return 0;
		if (make_room(a, name) == -1)
			return -1;
	}
	return linkat(from.fd, last, a->parent.fd, name, 0) == 0 ? 0 : sbx_fail(a->e, errno, "link");
}

static int
write_contents(struct applier *a, int fd)
{
	int64_t size = archive_entry_size(a->entry), end = 0;
	const void *data;
	la_int64_t offset;
	size_t len;
	int status;

	while ((status = archive_read_data_block(a->archive, &data, &len, &offset)) == ARCHIVE_OK) {
		if (offset < end || offset > size || (int64_t)len > size - offset)
			return sbx_refuse(a->e, SBX_CORRUPT, "bad tar archive: data lies outside its file");
		if (len == 0)
			continue;
		if ((offset == end ? sbx_write_all(fd, data, len) : sbx_write_at(fd, offset, data, len)) ==
		    -1)
			return sbx_fail(a->e, errno, "write");
		end = offset + (int64_t)len;
	}
	if (status != ARCHIVE_EOF)
		return corrupt(a);
	return end == size || ftruncate(fd, size) == 0 ? 0 : sbx_fail(a->e, errno, "write");
}

/* Returns -1 with errno set. A regular file is left open. */
static int
create(const struct applier *a, const char *name, int *fd)
{
	const char *target = archive_entry_symlink(a->entry);
	int dir = a->parent.fd;

	switch (archive_entry_filetype(a->entry)) {
	case AE_IFDIR:
		return mkdirat(dir, name, 0700);
	case AE_IFLNK:
		return symlinkat(target != NULL ? target : "", dir, name);
	case AE_IFIFO:
		return mkfifoat(dir, name, 0600);
	default:
		return *fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	}
}

static int
make_entry(struct applier *a, const char *name)
{
	mode_t type = archive_entry_filetype(a->entry);
	SBX_AUTOCLOSE int fd = -1;
	struct stat st;

	if (archive_entry_hardlink(a->entry) != NULL)
		return make_hard_link(a, name);
	if (type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK && type != AE_IFIFO) {
		a->r->skipped++;
		return make_room(a, name);
	}

	int made = create(a, name, &fd);
	if (made == -1 && errno == EEXIST) {
		if (type == AE_IFDIR && fstatat(a->parent.fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
		    S_ISDIR(st.st_mode))
			return sbx_notes_apply(&a->r->notes, a->entry, a->parent.fd, name, false, a->e);
		if (make_room(a, name) == -1)
			return -1;
		made = create(a, name, &fd);
	}
	if (made == -1)
		return sbx_fail(a->e, errno, "create");
	if (fd != -1 && write_contents(a, fd) == -1)
		return -1;
	return sbx_notes_apply(&a->r->notes, a->entry, a->parent.fd, name, true, a->e);
}

static int
apply_entry(struct applier *a)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	if (sbx_rootfs_charge(a->r, 1, archive_entry_size(a->entry), a->e) == -1 ||
	    clean_name(a, archive_entry_pathname(a->entry), &path) == -1)
		return -1;
	/* The root directory is the sandbox's own. */
	if (path.len == 0)
		return archive_entry_filetype(a->entry) == AE_IFDIR ?
		    0 :
		    sbx_refuse(a->e, SBX_CORRUPT, "the root must be a directory");
	if (a->layer->amend != NULL)
		a->layer->amend(a->layer->amend_arg, path.data, a->entry);

	const char *name = split(&path);
	if (a->layer->stacked && strstr(path.data, "/" WHITEOUT) != NULL)
		return 0;
	if (a->layer->stacked && sbx_after(name, WHITEOUT) != NULL)
		return apply_whiteout(a, path.data, name);
	if (enter_parent(a, path.data, true) == -1 || sbx_rootfs_claim(a->r, &a->parent, name, a->e) == -1)
		return -1;
	return make_entry(a, name);
}

/* Returns 1, or 0 at the end. */
static int
next_entry(struct applier *a)
{
	a->header_start = a->received;

	int status = archive_read_next_header(a->archive, &a->entry);
	a->header_start = -1;
	/* It warns of names that are not ASCII, and then keeps their bytes. */
	if (status == ARCHIVE_OK || (status == ARCHIVE_WARN && archive_errno(a->archive) == EILSEQ))
		return 1;
	if (status != ARCHIVE_EOF)
		return corrupt(a);
	if (!a->layer->stacked &&
	    archive_filter_bytes(a->archive, 0) == archive_read_header_position(a->archive))
		return sbx_refuse(a->e, SBX_CORRUPT, "bad tar archive: it is %s",
		    a->received > 0 ? "cut short" : "empty");
	return 0;
}

static int
apply(struct applier *a)
{
	const void *rest;
	ssize_t more;

	if (archive_read_support_format_tar(a->archive) != ARCHIVE_OK ||
	    archive_read_support_format_empty(a->archive) != ARCHIVE_OK ||
	    archive_read_open(a->archive, a, NULL, receive, NULL) != ARCHIVE_OK)
		return corrupt(a);
	while ((more = next_entry(a)) == 1) {
		const char *name = archive_entry_pathname(a->entry);

		if (apply_entry(a) == -1 ||
		    (archive_read_data_skip(a->archive) != ARCHIVE_OK && corrupt(a) == -1))
			return sbx_refuse(a->e, a->e->code, "%.300s: %s", name != NULL ? name : "",
			    a->e->msg);
	}
	if (more == -1)
		return -1;

	/* Checksums come last. */
	int64_t end = a->received;
	while ((more = receive(a->archive, a, &rest)) > 0)
		continue;
	return more == 0 ? sbx_rootfs_charge(a->r, 0, a->received - end, a->e) : -1;
}

int
sbx_layer_apply(struct sbx_rootfs *r, const struct sbx_layer *layer, struct sbx_error *e)
{
	struct applier a = { r, layer, sbx_must(archive_read_new()), .parent.fd = -1, .e = e };
	int result = apply(&a);

	leave_parent(&a);
	sbx_buf_free(&a.parent_name);
	archive_read_free(a.archive);
	sbx_map_free(&r->own);
	r->layers++;
	return result;
}
