/*
 * No path from the archive is ever resolved. Entries must come depth first; each is made by its
 * last component alone, in a directory that is already open and was opened without following links.
 *
 * Where a tree is to be merged with files that may have been edited, the archive is read twice. The first
 * time is a rehearsal, which writes nothing and only looks for reasons to refuse.
 */
#include <archive.h>
#include <archive_entry.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "archive/archive.h"
#include "archive/attrs.h"
#include "archive/draft.h"
#include "archive/edits.h"
#include "archive/git.h"
#include "archive/intake.h"
#include "base/io.h"
#include "base/remove.h"
#include "base/text.h"

enum { MAX_SKIPPED = 1000, MAX_SHOWN = 512, FREE_ENTRIES = 256, ENTRY_BYTES = 4096 };

struct level {
	int fd; /* -1 if it is left out, or in a rehearsal if it is new */
	bool left_out;
	size_t name_len; /* its archive name is this much of unpacker.open */
	bool made;	 /* by this copy, so it gets the entry's mode and time when it is left */
	mode_t mode;
	struct timespec times[2];
	struct archive_entry *whole; /* in place of those two, or NULL */
};

/* The latest file or link gets its name only once the next entry has not taken it back. */
struct leaf {
	int dir;
	struct sbx_buf name; /* empty if there is none */
	struct sbx_draft draft;
	struct sbx_incoming incoming;
	int64_t bytes;
	bool linked; /* to a file that need not have come from this sender */
};

struct unpacker {
	struct sbx_intake *in;
	const struct sbx_unpack *plan;
	struct archive *archive;
	struct archive_entry *entry;
	bool failed; /* e is set */
	bool rehearsing;
	struct sbx_edits edits;
	struct leaf leaf;

	int parent;		 /* where the top goes */
	struct sbx_buf top;	 /* under this name, or "." to merge with parent */
	bool inside;		 /* top is a new name within dest, not dest itself */
	struct sbx_draft staged; /* a new top directory, in which nothing needs a draft of its own */
	struct level levels[SBX_TREE_MAX_DEPTH];
	int depth;
	struct sbx_buf open;  /* the archive name of the deepest open directory */
	struct sbx_buf shown; /* the current entry, as the user knows it */

	int64_t entries, files, bytes, skipped_count;
	int64_t dropped; /* those of the bytes that were read, and not kept */
	json_object *skipped;
	struct sbx_error *e;
};

static la_ssize_t
receive_bytes(struct archive *archive, void *arg, const void **data)
{
	struct unpacker *u = arg;

	u->failed = u->failed || sbx_intake_next(u->in, u->e) == -1;
	*data = u->in->piece.data;
	return u->failed ? -1 : (la_ssize_t)u->in->piece.len;
}

static int
corrupt(const struct unpacker *u, const char *why)
{
	return u->failed ?
	    -1 :
	    sbx_refuse(u->e, SBX_CORRUPT, "bad archive: %s", why != NULL ? why : "it cannot be read");
}

static int
fail_at(const struct unpacker *u, int errnum)
{
	return sbx_fail(u->e, errnum, "write %s", u->shown.data);
}

static void
skip(struct unpacker *u, enum sbx_skip why)
{
	char shown[MAX_SHOWN];

	sbx_escape(shown, sizeof(shown), u->shown.data, u->shown.len);
	if (u->skipped_count++ < MAX_SKIPPED)
		sbx_json_add_word(u->skipped, shown);
	if (u->plan->on_skip != NULL && !u->rehearsing)
		u->plan->on_skip(u->plan->arg, shown, why);
}

static void
entry_times(struct archive_entry *entry, struct timespec times[2])
{
	times[0] = (struct timespec){ .tv_nsec = UTIME_OMIT };
	times[1] = (struct timespec){ archive_entry_mtime(entry), archive_entry_mtime_nsec(entry) };
}

/* Directories, links and empty files take room too. The first few are free, so small limits are exact. */
static int
check_size(const struct unpacker *u)
{
	int64_t max = u->plan->max_bytes;
	int64_t overhead = u->entries > FREE_ENTRIES ? (u->entries - FREE_ENTRIES) * ENTRY_BYTES : 0;

	if (max != 0 && u->bytes > max - overhead)
		return sbx_refuse(u->e, SBX_LIMIT, "%s takes the copy past --max-size, %lld bytes",
		    u->shown.data, (long long)max);
	return 0;
}

/* With an fd of -1 they are only read. */
static int
write_contents(struct unpacker *u, int fd)
{
	int64_t size = archive_entry_size(u->entry), end = 0;
	const void *data;
	la_int64_t offset;
	size_t len;
	int status;

	if (size < 0 || __builtin_add_overflow(u->bytes, u->plan->plain ? 0 : size, &u->bytes))
		return corrupt(u, "a size is out of range");
	if (check_size(u) == -1)
		return -1;
	while ((status = archive_read_data_block(u->archive, &data, &len, &offset)) == ARCHIVE_OK) {
		if (offset < end || offset > size || (int64_t)len > size - offset)
			return corrupt(u, "data lies outside its file");
		/* A byte between two holes takes a block. */
		u->bytes += u->plan->plain ? (int64_t)len + (offset != end ? ENTRY_BYTES : 0) : 0;
		if (check_size(u) == -1)
			return -1;
		if (fd != -1 &&
		    ((offset != end && lseek(fd, offset, SEEK_SET) == -1) ||
			sbx_write_all(fd, data, len) == -1))
			return fail_at(u, errno);
		end = offset + (int64_t)len;
		u->in->header_bytes = 0;
	}
	if (status != ARCHIVE_EOF)
		return corrupt(u, archive_error_string(u->archive));
	return fd == -1 || lseek(fd, 0, SEEK_END) == size || ftruncate(fd, size) == 0 ? 0 : fail_at(u, errno);
}

static int
drop_contents(struct unpacker *u)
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
	struct timespec times[2];

	if (fd == -1)
		return fail_at(u, errno);
	if (write_contents(u, fd) == -1)
		return -1;
	entry_times(u->entry, times);
	futimens(fd, times);
	if (fchmod(fd, archive_entry_perm(u->entry) & 0777) == -1 || close(sbx_take_fd(&fd)) == -1)
		return fail_at(u, errno);
	return 0;
}

static bool
is_component(const char *name)
{
	return name[0] != '\0' && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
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

	for (; rest != NULL && is_component(part); part = strsep(&rest, "/")) {
		SBX_AUTOCLOSE int above = at;

		at = openat(above, part, SBX_O_PATH | O_DIRECTORY | O_NOFOLLOW);
		if (u->plan->without_git && sbx_git_is_layout(at, NULL))
			return 1;
	}
	if (at == -1 || !is_component(part) || fstatat(at, part, &st, AT_SYMLINK_NOFOLLOW) == -1 ||
	    !S_ISREG(st.st_mode))
		return u->skipped_count > 0 && !u->plan->plain ?
		    1 :
		    corrupt(u, "a hard link names no earlier file");
	return linkat(at, part, dir, name, 0) == 0 ? 0 : fail_at(u, errno);
}

static int
make_symlink(struct unpacker *u, int dir, const char *name, const char *target)
{
	struct timespec times[2];

	if (symlinkat(target, dir, name) == -1)
		return fail_at(u, errno);
	entry_times(u->entry, times);
	utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW);
	return 0;
}

static int
make_whole(struct unpacker *u, int dir, const char *name, mode_t type)
{
	const char *hard = archive_entry_hardlink(u->entry), *soft = archive_entry_symlink(u->entry);
	int made;

	if (hard != NULL)
		return make_hard_link(u, dir, name, hard);
	if (type == AE_IFREG)
		made = make_file(u, dir, name);
	else if (type == AE_IFLNK && soft != NULL)
		made = make_symlink(u, dir, name, soft);
	else if (type == AE_IFIFO || (type == AE_IFCHR && archive_entry_rdev(u->entry) == 0))
		made = mknodat(dir, name, type, 0) == 0 ? 0 : fail_at(u, errno);
	else
		return sbx_refuse(u->e, SBX_CORRUPT, "bad archive: %s is a device or a socket",
		    u->shown.data);
	return made == 0 && sbx_attrs_apply(u->entry, dir, name) == -1 ? fail_at(u, errno) : made;
}

/*
 * Another copy may be adding the rest of a repository, so this is asked again once the name is there. The
 * last of them to add one then sees it all, and takes its own back.
 */
static bool
completes_repository(const struct unpacker *u, int dir, const char *name)
{
	return u->plan->without_git && sbx_git_is_layout(dir, name);
}

/* Gives a draft its name. Returns 1 if it is left out instead. */
static int
publish(struct unpacker *u, struct sbx_draft *draft, const char *name)
{
	if (!completes_repository(u, draft->dir, name)) {
		if (sbx_draft_commit(draft, name, u->shown.data, u->e) == -1)
			return -1;
		if (!completes_repository(u, draft->dir, name))
			return 0;
		if (sbx_remove_tree(draft->dir, name, SBX_REMOVE_FORCE, u->e) == -1)
			return -1;
	}
	sbx_draft_discard(draft);
	skip(u, SBX_SKIP_GIT);
	return 1;
}

/* Returns why the entry is to be left out, or -1. dir is where it would go. */
static int
reason_to_skip(const struct unpacker *u, int dir, const char *name)
{
	const char *hard = archive_entry_hardlink(u->entry), *soft = archive_entry_symlink(u->entry);
	const char *mark = archive_entry_uname(u->entry), *target = hard != NULL ? hard : soft;
	mode_t type = hard != NULL ? AE_IFREG : archive_entry_filetype(u->entry);

	if (u->plan->whole)
		return -1;
	if (completes_repository(u, dir, name) ||
	    (u->plan->without_git &&
		(sbx_git_is_named(name) || (target != NULL && sbx_git_is_named(target)))))
		return SBX_SKIP_GIT;
	if (type == AE_IFREG || type == AE_IFDIR)
		return -1;
	if (type == AE_IFLNK && soft != NULL)
		return u->plan->confine_links && !sbx_link_stays_inside(dir, u->depth - 1, soft) ?
		    SBX_SKIP_LINK :
		    -1;
	if (mark != NULL && strcmp(mark, SBX_MARK_GIT) == 0)
		return SBX_SKIP_GIT;
	return mark != NULL && strcmp(mark, SBX_MARK_CHANGED) == 0 ? SBX_SKIP_CHANGED : SBX_SKIP_SPECIAL;
}

static int
skip_leaf(struct unpacker *u, enum sbx_skip why)
{
	skip(u, why);
	return drop_contents(u);
}

/* Whether the entry is there already, with the same content. That may be used up afterwards. */
static bool
is_there(struct unpacker *u, int dir, const char *name)
{
	struct sbx_incoming incoming = sbx_incoming_of(u->entry);
	char ours[PATH_MAX] = "", theirs[PATH_MAX];
	struct stat st;
	la_ssize_t n;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == -1 || !sbx_incoming_matches(&incoming, &st))
		return false;
	if (S_ISLNK(st.st_mode))
		return readlinkat(dir, name, ours, sizeof(ours) - 1) > 0 &&
		    strcmp(ours, archive_entry_symlink(u->entry)) == 0;

	SBX_AUTOCLOSE int fd = openat(dir, name, SBX_O_FILE);
	while ((n = archive_read_data(u->archive, theirs, sizeof(theirs))) > 0 &&
	    sbx_read_full(fd, ours, (size_t)n) == n && memcmp(ours, theirs, (size_t)n) == 0)
		u->in->header_bytes = 0;
	return n == 0;
}

static int
make_leaf(struct unpacker *u, int dir, const char *name)
{
	const char *hard = archive_entry_hardlink(u->entry), *soft = archive_entry_symlink(u->entry);
	mode_t type = hard != NULL ? AE_IFREG : archive_entry_filetype(u->entry);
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
	else
		made = type == AE_IFLNK ? make_symlink(u, dir, first, soft) : make_file(u, dir, first);
	/* A directory that cannot be written is no obstacle while nothing changes in it. */
	if (made == -1 && !u->failed && (u->e->errnum == EACCES || u->e->errnum == EROFS) &&
	    is_there(u, dir, name))
		return 0;
	/* A name that is removed and made again while its directory is read can come twice. */
	if (made == 1 || (made == -1 && !u->failed && u->e->errnum == EEXIST && !u->plan->plain)) {
		sbx_draft_discard(&leaf->draft);
		return skip_leaf(u, made == 1 && u->plan->without_git ? SBX_SKIP_GIT : SBX_SKIP_CHANGED);
	}
	leaf->dir = dir;
	leaf->linked = hard != NULL;
	sbx_buf_puts(&leaf->name, name);
	leaf->incoming = sbx_incoming_of(u->entry);
	leaf->bytes = u->bytes - before;
	return made;
}

/* Comes before anything else is shown, or a directory is left. */
static int
commit_leaf(struct unpacker *u)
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
	/* Another copy must know it as soon as it can see it. */
	if (!leaf->linked)
		sbx_edits_note(&u->edits, leaf->dir, staged ? leaf->name.data : leaf->draft.name);

	int status = staged ? 0 : publish(u, &leaf->draft, leaf->name.data);
	if (status == 1) {
		u->files--;
		u->dropped += leaf->bytes;
	}
	return status == -1 ? -1 : 0;
}

static int
retract_leaf(struct unpacker *u)
{
	struct leaf *leaf = &u->leaf;

	if (leaf->name.len == 0)
		return 0;
	leaf->name.len = 0;
	u->dropped += leaf->bytes;
	sbx_draft_discard(&leaf->draft);
	skip(u, SBX_SKIP_CHANGED);
	return u->staged.name[0] != '\0' && unlinkat(leaf->dir, leaf->name.data, 0) == -1 ?
	    fail_at(u, errno) :
	    0;
}

static int
leave_out(struct unpacker *u, struct level *level, enum sbx_skip why)
{
	sbx_closep(&level->fd);
	level->left_out = true;
	skip(u, why);
	return 0;
}

/* Only a directory that is there already can hold files that were edited. */
static int
consider_rehearsal(struct unpacker *u, const struct level *top)
{
	u->rehearsing = u->in->keeps && !top->made;
	return u->rehearsing ? sbx_intake_keep_in(u->in, top->fd, u->shown.data, u->plan->max_bytes, u->e) :
			       0;
}

static int
open_directory(struct unpacker *u, int dir, const char *name, struct level *level)
{
	if (u->depth == 0 && faccessat(dir, name, F_OK, AT_SYMLINK_NOFOLLOW) == -1)
		name = sbx_draft_begin(&u->staged, dir);
	if (!u->rehearsing && !(level->made = mkdirat(dir, name, 0700) == 0) && errno != EEXIST)
		return fail_at(u, errno);
	if (completes_repository(u, dir, name)) {
		if (level->made)
			unlinkat(dir, name, AT_REMOVEDIR);
		return leave_out(u, level, SBX_SKIP_GIT);
	}

	level->fd = openat(dir, name, (level->made ? SBX_O_DIR : SBX_O_PATH | O_DIRECTORY) | O_NOFOLLOW);
	if (level->fd == -1 && errno == ENOTDIR && u->staged.name[0] != '\0' && !u->plan->plain)
		return leave_out(u, level, SBX_SKIP_CHANGED);
	if (level->fd == -1 && errno == ENOTDIR)
		return sbx_refuse(u->e, SBX_EXISTS, "%s is there already, and is no directory",
		    u->shown.data);
	if (level->fd == -1)
		return u->rehearsing && (dir == -1 || errno == ENOENT) ? 0 : fail_at(u, errno);
	if (u->plan->without_git && !level->made && sbx_git_is_layout(level->fd, NULL))
		return leave_out(u, level, SBX_SKIP_GIT);
	entry_times(u->entry, level->times);
	level->whole = u->plan->whole && level->made ? sbx_must(archive_entry_clone(u->entry)) : NULL;
	return u->depth == 0 ? consider_rehearsal(u, level) : 0;
}

static int
make_entry(struct unpacker *u, int dir, const char *name, const char *archive_name)
{
	struct level level = { .fd = -1,
		.left_out = u->depth > 0 && u->levels[u->depth - 1].left_out,
		.name_len = strlen(archive_name),
		.mode = archive_entry_perm(u->entry) & 01777 };
	int why = level.left_out ? -1 : reason_to_skip(u, dir, name), result = 0;

	if (archive_entry_filetype(u->entry) != AE_IFDIR)
		return level.left_out ? drop_contents(u) :
		    why != -1	      ? skip_leaf(u, (enum sbx_skip)why) :
					make_leaf(u, dir, name);
	if (u->depth == SBX_TREE_MAX_DEPTH)
		return sbx_refuse(u->e, SBX_LIMIT, "%s is more than %d directories deep", u->plan->source,
		    SBX_TREE_MAX_DEPTH);
	if (!level.left_out)
		result = why != -1 ? leave_out(u, &level, (enum sbx_skip)why) :
				     open_directory(u, dir, name, &level);
	u->levels[u->depth++] = level;
	sbx_buf_resize(&u->open, 0);
	sbx_buf_puts(&u->open, archive_name);
	return result;
}

static void
leave_directory(struct unpacker *u)
{
	struct level *level = &u->levels[--u->depth];

	if (level->whole != NULL) {
		if (sbx_attrs_apply(level->whole, level->fd, ".") == -1 && !u->failed)
			u->failed = sbx_fail(u->e, errno, "write %.*s", (int)level->name_len, u->open.data);
		archive_entry_free(level->whole);
	} else if (level->made) {
		futimens(level->fd, level->times);
		fchmod(level->fd, level->mode);
	}
	sbx_closep(&level->fd);
}

/* Decides where the top goes, as cp(1) does. */
static int
place_top(struct unpacker *u, bool directory)
{
	const char *dest = u->plan->dest;
	bool wants_directory = !directory && dest[strlen(dest) - 1] == '/';

	if (u->plan->without_git && sbx_git_encloses(dest))
		return sbx_refuse(u->e, SBX_DENIED,
		    "%s is where git keeps a repository, whose hooks would run on the host; --with-git writes there",
		    dest);
	if (wants_directory && u->plan->make_parents && sbx_make_dirs(AT_FDCWD, dest, 0777, u->e) == -1)
		return -1;
	if ((u->parent = open(dest, SBX_O_PATH | O_DIRECTORY)) == -1) {
		if (wants_directory)
			return sbx_fail(u->e, errno, "write %s", dest);
		u->parent = sbx_open_parent(dest, u->plan->make_parents, &u->top, u->e);
		return u->parent == -1 ? -1 : 0;
	}

	sbx_path_split(u->plan->source, NULL, &u->top);
	u->inside = is_component(u->top.data);
	if (!u->inside)
		sbx_buf_resize(&u->top, 1);
	return 0;
}

/* Sets shown to the path under dest. below is the archive name after SBX_TOP. */
static void
show(struct unpacker *u, const char *below)
{
	const char *dest = u->plan->dest;

	sbx_buf_resize(&u->shown, 0);
	sbx_buf_add(&u->shown, dest, strlen(dest) - (dest[strlen(dest) - 1] == '/'));
	if (u->inside) {
		sbx_buf_puts(&u->shown, "/");
		sbx_buf_puts(&u->shown, u->top.data);
	}
	sbx_buf_puts(&u->shown, below);
}

/* Leaves directories until the one that holds this entry is the deepest. Returns the last
 * component. */
static const char *
find_parent(struct unpacker *u, const char *name)
{
	const char *slash = strrchr(name, '/');
	size_t len = slash != NULL ? (size_t)(slash - name) : 0;

	while (u->depth > 1 && u->levels[u->depth - 1].name_len > len)
		leave_directory(u);
	if (slash == NULL || u->depth == 0 || u->levels[u->depth - 1].name_len != len ||
	    memcmp(u->open.data, name, len) != 0 || !is_component(slash + 1))
		return NULL;
	return slash + 1;
}

static int
unpack_entry(struct unpacker *u)
{
	const char *given = archive_entry_pathname(u->entry), *last;
	SBX_AUTOFREE char *name = sbx_must(strdup(given != NULL ? given : ""));
	bool directory = archive_entry_filetype(u->entry) == AE_IFDIR;
	size_t len = strlen(name);
	int dir;

	if (len > 0 && name[len - 1] == '/')
		name[len - 1] = '\0';
	if (++u->entries > SBX_TREE_MAX_ENTRIES)
		return sbx_refuse(u->e, SBX_LIMIT, "%s holds more than %d files", u->plan->source,
		    SBX_TREE_MAX_ENTRIES);
	if (u->depth > 0 && !u->plan->plain && strcmp(name, SBX_RETRACTION) == 0)
		return retract_leaf(u);
	if (commit_leaf(u) == -1)
		return -1;
	if (u->entries == 1 && strcmp(name, SBX_TOP) == 0) {
		if (place_top(u, directory) == -1)
			return -1;
		dir = u->parent;
		last = u->top.data;
	} else if ((last = find_parent(u, name)) != NULL) {
		dir = u->levels[u->depth - 1].fd;
	} else {
		return sbx_refuse(u->e, SBX_CORRUPT, "bad archive: \"%.200s\" is out of place", name);
	}
	show(u, name + strlen(SBX_TOP));
	if (check_size(u) == -1)
		return -1;
	return make_entry(u, dir, last, name);
}

static int
commit_tree(struct unpacker *u)
{
	int status = publish(u, &u->staged, u->top.data);

	if (status == -1 && u->e->code == SBX_EXISTS)
		u->e->errnum = ENOTEMPTY;
	if (status == 1)
		u->files = u->bytes = u->dropped = 0;
	return status == -1 ? -1 : 0;
}

static int
unpack(struct unpacker *u)
{
	const void *rest;
	int status;

	if (archive_read_support_format_tar(u->archive) != ARCHIVE_OK ||
	    archive_read_open(u->archive, u, NULL, receive_bytes, NULL) != ARCHIVE_OK)
		return corrupt(u, archive_error_string(u->archive));
	while ((status = archive_read_next_header(u->archive, &u->entry)) == ARCHIVE_OK ||
	    status == ARCHIVE_WARN) {
		u->in->header_bytes = 0;
		if (unpack_entry(u) == -1 || u->failed)
			return -1;
		if (!u->rehearsing)
			sbx_intake_keep_nothing(u->in);
	}
	if (status != ARCHIVE_EOF || u->entries == 0)
		return corrupt(u, archive_error_string(u->archive));

	/* Only the END frame says whether the sender got through. */
	while (receive_bytes(u->archive, u, &rest) > 0)
		continue;
	if (u->failed || commit_leaf(u) == -1 || sbx_edits_refuse(&u->edits, u->e) == -1)
		return -1;
	show(u, "");
	return u->staged.name[0] != '\0' ? commit_tree(u) : 0;
}

/* Returns 1 if it was a rehearsal, and went well. */
static int
read_once(struct sbx_intake *in, const struct sbx_unpack *plan, json_object *result, struct sbx_error *e)
{
	SBX_AUTOFREE struct unpacker *u = sbx_must(calloc(1, sizeof(*u)));

	u->in = in;
	u->edits = (struct sbx_edits){ .since_ms = plan->since_ms,
		.rehearsed = in->again,
		.ledger = plan->ledger != NULL ? *plan->ledger : -1 };
	u->plan = plan;
	u->archive = sbx_must(archive_read_new());
	u->parent = -1;
	u->skipped = sbx_json_array();
	u->e = e;

	int status = unpack(u);
	u->failed |= status == -1;
	sbx_draft_discard(&u->leaf.draft);
	while (u->depth > 0)
		leave_directory(u);
	status = u->failed ? -1 : u->rehearsing;
	sbx_draft_discard(&u->staged);
	if (status == 0) {
		sbx_json_set_int(result, "files", u->files);
		sbx_json_set_int(result, "bytes", u->bytes - u->dropped);
		sbx_json_set(result, "skipped", json_object_get(u->skipped));
		if (u->skipped_count > MAX_SKIPPED)
			sbx_json_set_int(result, "skipped_count", u->skipped_count);
	}
	free(u->edits.known);
	archive_read_free(u->archive);
	sbx_json_putp(&u->skipped);
	sbx_closep(&u->parent);
	sbx_buf_free(&u->leaf.name);
	sbx_buf_free(&u->top);
	sbx_buf_free(&u->open);
	sbx_buf_free(&u->shown);
	return status;
}

int
sbx_unpack(int sock, const struct sbx_unpack *plan, json_object *result, struct sbx_error *e)
{
	struct sbx_intake in = { .fd = sock, .plain = plan->plain, .keeps = plan->spare_edits, .copy = -1 };
	int status = read_once(&in, plan, result, e);

	if (status == 1) {
		sbx_intake_rewind(&in);
		status = read_once(&in, plan, result, e);
	}
	sbx_intake_free(&in);
	return status;
}
