#include <string.h>
#include <time.h>

#include "base/io.h"
#include "base/passwd.h"
#include "base/sparse.h"
#include "base/units.h"
#include "sbx-image/builder/steps.h"
#include "sbx-image/builder/transfer.h"

enum { MAX_LINKS = 40 };

struct placer {
	const struct sbx_placing *plan;
	struct sbx_rootfs *r;
	FILE *in;
	int64_t uid, gid; /* -1 without --chown */
	int top;	  /* where the current source goes */
	bool dest_is_file, pieces_ended;
	char *piece;
	struct sbx_error *e;
};

struct entry {
	enum sbx_item_kind kind;
	struct sbx_attrs attrs;
	struct sbx_buf name, target;
};

static void
free_entry(struct entry *en)
{
	sbx_attrs_free(&en->attrs);
	sbx_buf_free(&en->name);
	sbx_buf_free(&en->target);
}

/* A user's own group comes from /etc/passwd, and that of a number is the same number. */
static int
look_up_owner(struct placer *p)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(p->plan->chown));
	char *group = copy;
	const char *user = strsep(&group, ":");
	struct sbx_passwd pw = { 0 };
	gid_t gid = 0;

	if (sbx_parse_int(user, 0, UINT32_MAX - 1, &p->uid, p->e) == 0) {
		p->gid = p->uid;
	} else if (sbx_passwd_find(user, 0, &pw) || strcmp(user, "root") == 0 || user[0] == '\0') {
		p->uid = strcmp(pw.name, user) == 0 ? pw.uid : 0;
		p->gid = strcmp(pw.name, user) == 0 ? pw.gid : 0;
	} else {
		return sbx_refuse(p->e, SBX_NOT_FOUND, "the image's /etc/passwd has no user %.64s", user);
	}
	if (group == NULL || group[0] == '\0' || sbx_parse_int(group, 0, UINT32_MAX - 1, &p->gid, p->e) == 0)
		return 0;
	if (!sbx_group_find(group, &gid) && strcmp(group, "root") != 0)
		return sbx_refuse(p->e, SBX_NOT_FOUND, "the image's /etc/group has no group %.64s", group);
	p->gid = gid;
	return 0;
}

/* The image is the root directory for a moment, so that its links cannot lead to the host's accounts. */
static int
find_owner(struct placer *p)
{
	p->uid = p->gid = -1;
	if (p->plan->chown == NULL)
		return 0;

	SBX_AUTOCLOSE int outside = open("/", SBX_O_PATH);
	if (outside == -1 || fchdir(p->r->root) == -1 || chroot(".") == -1)
		return sbx_fail(p->e, errno, "enter the image");

	int result = look_up_owner(p);
	return fchdir(outside) == 0 && chroot(".") == 0 ? result : sbx_fail(p->e, errno, "leave the image");
}

static void
give_owner(void *placer, const char *path, struct sbx_attrs *attrs)
{
	const struct placer *p = placer;

	if (p->uid != -1) {
		attrs->uid = p->uid;
		attrs->gid = p->gid;
	}
}

/* Opens a directory. Those on the way that are missing are made, with the step's owner and this mode. */
static int
provide_directory(struct placer *p, const char *path, mode_t mode, struct sbx_place *place)
{
	struct sbx_attrs attrs = { .mode = S_IFDIR | mode, .mtime.tv_sec = time(NULL) };

	give_owner(p, path, &attrs);
	for (size_t len = 0;; len += 1 + strcspn(path + len + 1, "/")) {
		SBX_AUTOFREE char *part = sbx_must(strndup(path, len));
		int found = sbx_rootfs_find(p->r, part, false, place, p->e);

		if (found == -1 ||
		    (found == 0 &&
			(sbx_rootfs_find(p->r, part, true, place, p->e) == -1 ||
			    sbx_notes_apply(&p->r->notes, &attrs, place->fd, ".", false, p->e) == -1)))
			return -1;
		if (path[len] == '\0')
			return 0;
	}
}

/* Under Docker, a mode in octal is also that of the directories that a COPY has to make. */
static int
provide_dest(struct placer *p, const char *path, struct sbx_place *place)
{
	const char *chmod = p->plan->chmod;
	mode_t mode = 0755;

	if (chmod != NULL && strspn(chmod, "01234567") > 0 && sbx_mode_change(chmod, &mode, p->e) == -1)
		return -1;
	return provide_directory(p, path, mode, place);
}

static int
receive(const struct placer *p, void *dst, size_t len)
{
	return len == 0 || fread(dst, len, 1, p->in) == 1 ?
	    0 :
	    sbx_refuse(p->e, SBX_INTERNAL, "the files are cut short");
}

static int
receive_text(const struct placer *p, size_t len, struct sbx_buf *out)
{
	if (receive(p, sbx_buf_room(out, len), len) == -1)
		return -1;
	sbx_buf_resize(out, len);
	return 0;
}

/* Returns 1, or 0 for SBX_ITEM_END. */
static int
receive_entry(struct placer *p, struct entry *en)
{
	struct sbx_item item;

	if (receive(p, &item, sizeof(item)) == -1)
		return -1;
	en->kind = item.kind;
	en->attrs = (struct sbx_attrs){ item.mode, item.uid, item.gid, item.mtime, { 0 } };
	if (receive_text(p, item.name_len, &en->name) == -1 ||
	    receive_text(p, item.target_len, &en->target) == -1 ||
	    receive_text(p, item.xattrs_len, &en->attrs.xattrs) == -1)
		return -1;
	p->pieces_ended = false;
	return item.kind != SBX_ITEM_END;
}

static ssize_t
receive_piece(void *placer, const void **data, struct sbx_error *e)
{
	struct placer *p = placer;
	uint32_t size = 0;

	*data = p->piece;
	if (!p->pieces_ended &&
	    (receive(p, &size, sizeof(size)) == -1 ||
		receive(p, p->piece, SBX_MIN(size, SBX_PIECE_BYTES)) == -1))
		return *e = *p->e, -1;
	p->pieces_ended = size == 0;
	return size;
}

static int
write_file(struct placer *p, int dir, const char *name)
{
	SBX_AUTOCLOSE int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	const void *data;
	bool hole = false;
	off_t end = 0;
	ssize_t n;

	if (fd == -1)
		return sbx_fail(p->e, errno, "create %.300s", name);
	for (; (n = receive_piece(p, &data, p->e)) > 0; end += n) {
		if (sbx_tally_charge(&p->r->tally, 0, n, p->e) == -1)
			return -1;
		hole = n == SBX_PIECE_BYTES && sbx_is_zero(data, (size_t)n);
		if (!hole && sbx_write_at(fd, end, data, (size_t)n) == -1)
			return sbx_fail(p->e, errno, "write %.300s", name);
	}
	return n == 0 && hole && ftruncate(fd, end) == -1 ? sbx_fail(p->e, errno, "write %.300s", name) :
							    (int)n;
}

static int place_entries(struct placer *p, struct sbx_place *dir);

static int
write_directory(struct placer *p, const struct sbx_place *above, const char *name, bool exists)
{
	SBX_AUTOPLACE struct sbx_place dir = { .fd = -1, .depth = above->depth + 1 };

	sbx_buf_printf(&dir.path, "%s/%s", above->path.data, name);
	if ((!exists && mkdirat(above->fd, name, 0700) == -1) ||
	    (dir.fd = openat(above->fd, name, SBX_O_DIR | O_NOFOLLOW)) == -1)
		return sbx_fail(p->e, errno, "make %.300s", dir.path.data);
	return place_entries(p, &dir);
}

static int
place_entry(struct placer *p, struct sbx_place *dir, const char *name, struct entry *en)
{
	mode_t type = en->attrs.mode & S_IFMT;
	struct stat st;
	bool exists = fstatat(dir->fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0;

	if (exists && S_ISDIR(st.st_mode) != (type == S_IFDIR))
		return sbx_refuse(p->e, SBX_EXISTS,
		    "%.300s/%.255s is %s directory, and what would replace it is %s", dir->path.data, name,
		    type == S_IFDIR ? "no" : "a", type == S_IFDIR ? "one" : "not");
	if (sbx_tally_charge(&p->r->tally, 1, 0, p->e) == -1 ||
	    sbx_rootfs_note_made(p->r, dir, name, p->e) == -1)
		return -1;
	if ((exists && type != S_IFDIR && unlinkat(dir->fd, name, 0) == -1) ||
	    (en->kind == SBX_ITEM_HARD_LINK && linkat(p->top, en->target.data, dir->fd, name, 0) == -1) ||
	    (type == S_IFLNK && symlinkat(en->target.data, dir->fd, name) == -1) ||
	    (type == S_IFIFO && mkfifoat(dir->fd, name, 0600) == -1))
		return sbx_fail(p->e, errno, "create %.300s/%.255s", dir->path.data, name);
	if (en->kind == SBX_ITEM_HARD_LINK)
		return 0;
	if ((type == S_IFREG && write_file(p, dir->fd, name) == -1) ||
	    (type == S_IFDIR && write_directory(p, dir, name, exists) == -1) ||
	    (p->plan->chmod != NULL && sbx_mode_change(p->plan->chmod, &en->attrs.mode, p->e) == -1))
		return -1;
	give_owner(p, name, &en->attrs);
	return sbx_notes_apply(&p->r->notes, &en->attrs, dir->fd, name, !exists || type != S_IFDIR, p->e);
}

static int
place_entries(struct placer *p, struct sbx_place *dir)
{
	for (;;) {
		SBX_AUTO(free_entry) struct entry en = { 0 };
		int more = receive_entry(p, &en);

		if (more != 1)
			return more;
		if (place_entry(p, dir, en.name.data, &en) == -1)
			return -1;
	}
}

/* The archive's paths and links are resolved as if the destination were the root directory. */
static int
place_archive(struct placer *p, const struct sbx_place *dir, const char *name)
{
	struct sbx_layer layer = { .read = receive_piece, .arg = p, .amend = give_owner, .amend_arg = p };
	int root = p->r->root;

	p->r->root = dir->fd;

	int result = sbx_layer_apply(p->r, &layer, p->e);
	p->r->root = root;
	return result == 0 ? 0 : sbx_refuse(p->e, p->e->code, "%.255s: %s", name, p->e->msg);
}

/* The destination names the file itself. If that is a link, the file goes where the link leads. */
static int
place_as_dest(struct placer *p, struct entry *en)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	char target[PATH_MAX];

	if (p->dest_is_file)
		return sbx_refuse(p->e, SBX_INVALID, "several files need a destination that ends with /");
	p->dest_is_file = true;
	sbx_buf_puts(&path, p->plan->dest);
	for (int links = 0; links <= MAX_LINKS; links++) {
		SBX_AUTOPLACE struct sbx_place dir = { .fd = -1 };
		char *name = strrchr(path.data, '/');

		*name++ = '\0';
		if (provide_dest(p, path.data, &dir) == -1)
			return -1;

		ssize_t len = readlinkat(dir.fd, name, target, sizeof(target));
		if (len == -1)
			return place_entry(p, &dir, name, en);
		path.len = 0;
		sbx_buf_printf(&path, "%s/%.*s", target[0] == '/' ? "" : dir.path.data, (int)len, target);
	}
	return sbx_fail(p->e, ELOOP, "create %.300s", p->plan->dest);
}

static int
place_source(struct placer *p, struct entry *en)
{
	SBX_AUTOPLACE struct sbx_place dir = { .fd = -1 };
	int found = sbx_rootfs_find(p->r, p->plan->dest, false, &dir, p->e);

	if (found == -1)
		return -1;
	if (found == 0 && en->kind == SBX_ITEM_ENTRY && !p->plan->into)
		return place_as_dest(p, en);
	if (found == 0 &&
	    (en->kind == SBX_ITEM_ARCHIVE ? provide_directory(p, p->plan->dest, 0755, &dir) :
					    provide_dest(p, p->plan->dest, &dir)) == -1)
		return -1;
	p->top = dir.fd;
	if (en->kind == SBX_ITEM_ARCHIVE)
		return place_archive(p, &dir, en->name.data);
	return en->kind == SBX_ITEM_CONTENTS ? place_entries(p, &dir) :
					       place_entry(p, &dir, en->name.data, en);
}

int
sbx_transfer_place(struct sbx_rootfs *r, void *placing, struct sbx_error *e)
{
	SBX_AUTOFREE char *piece = sbx_must(malloc(SBX_PIECE_BYTES));
	struct placer p = { .plan = placing, .r = r, .piece = piece, .e = e };
	int more = find_owner(&p) == 0 ? 1 : -1;

	p.in = sbx_must(fdopen(p.plan->input, "r"));
	while (more == 1) {
		SBX_AUTO(free_entry) struct entry en = { 0 };

		if ((more = receive_entry(&p, &en)) == 1 && place_source(&p, &en) == -1)
			more = -1;
	}
	fclose(p.in);
	return more;
}

int
sbx_transfer_make_directory(struct sbx_rootfs *r, void *placing, struct sbx_error *e)
{
	SBX_AUTOPLACE struct sbx_place dir = { .fd = -1 };
	struct placer p = { .plan = placing, .r = r, .e = e };

	if (find_owner(&p) == -1 && e->code != SBX_NOT_FOUND)
		return -1;
	if (p.gid == -1)
		p.uid = -1;
	return provide_directory(&p, p.plan->dest, 0755, &dir);
}
