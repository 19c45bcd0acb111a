/*
 * No path from the archive is ever resolved. Entries must come depth first; each is made by its
 * last component alone, in a directory that is already open and was opened without following links.
 */
#include <archive.h>
#include <archive_entry.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "archive/archive.h"
#include "archive/attrs.h"
#include "archive/draft.h"
#include "base/io.h"
#include "base/progress.h"
#include "base/text.h"
#include "wire/frame.h"

/* libarchive keeps a header in memory whole, and a sparse map can be as long as it likes. */
enum { MAX_HEADER_BYTES = 4 << 20, MAX_SKIPPED = 1000, MAX_SHOWN = 512 };
enum { FREE_ENTRIES = 256, ENTRY_BYTES = 4096, PLAIN_STEP = 256 << 10 };

struct level {
	int fd;
	size_t name_len; /* its archive name is this much of unpacker.open */
	bool made;	 /* by this copy, so it gets the entry's mode and time when it is left */
	mode_t mode;
	struct timespec times[2];
	struct archive_entry *whole; /* in place of those two, or NULL */
};

struct unpacker {
	int sock;
	const struct sbx_unpack *plan;
	struct archive *archive;
	struct archive_entry *entry;
	struct sbx_buf frame;
	size_t header_bytes;
	bool ended, failed; /* the END frame was read; e is set */

	int parent;		 /* where the top goes */
	struct sbx_buf top;	 /* under this name, or "." to merge with parent */
	bool inside;		 /* top is a new name within dest, not dest itself */
	struct sbx_draft staged; /* a new top directory, in which nothing needs a draft of its own */
	struct level levels[SBX_TREE_MAX_DEPTH];
	int depth;
	struct sbx_buf open;  /* the archive name of the deepest open directory */
	struct sbx_buf shown; /* the current entry, as the user knows it */

	int64_t entries, files, bytes, skipped_count;
	json_object *skipped;
	struct sbx_error *e;
};

static void
receive_plain(struct unpacker *u)
{
	ssize_t n = sbx_read_some(u->sock, sbx_buf_room(&u->frame, PLAIN_STEP), PLAIN_STEP);

	u->failed = n == -1 && sbx_fail(u->e, errno, "read the archive");
	u->ended = n == 0;
	sbx_buf_resize(&u->frame, n > 0 ? (size_t)n : 0);
	u->header_bytes += u->frame.len;
}

static la_ssize_t
receive_bytes(struct archive *archive, void *arg, const void **data)
{
	struct unpacker *u = arg;
	struct sbx_frame f;

	for (u->frame.len = 0; u->frame.len == 0 && !u->ended && !u->failed;) {
		if (u->header_bytes > MAX_HEADER_BYTES) {
			u->failed = sbx_refuse(u->e, SBX_CORRUPT, "an archive header is over 4 MiB");
		} else if (u->plan->plain) {
			receive_plain(u);
		} else if (sbx_frame_next(u->sock, &f, u->e) == -1) {
			u->failed = true;
		} else if (f.type == SBX_FRAME_DATA) {
			u->failed = sbx_frame_read(u->sock, &f, &u->frame, u->e);
			u->header_bytes += f.len + SBX_FRAME_HEADER;
		} else {
			SBX_AUTOPUT json_object *end = sbx_frame_object(u->sock, &f, SBX_FRAME_END, u->e);

			u->failed = end == NULL;
			u->ended = true;
		}
	}
	sbx_progress_add(u->frame.len);
	*data = u->frame.data;
	return u->failed ? -1 : (la_ssize_t)u->frame.len;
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
skip(struct unpacker *u)
{
	char shown[MAX_SHOWN];

	sbx_escape(shown, sizeof(shown), u->shown.data, u->shown.len);
	if (u->skipped_count++ < MAX_SKIPPED)
		sbx_json_add_word(u->skipped, shown);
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
		if ((offset != end && lseek(fd, offset, SEEK_SET) == -1) ||
		    sbx_write_all(fd, data, len) == -1)
			return fail_at(u, errno);
		end = offset + (int64_t)len;
		u->header_bytes = 0;
	}
	if (status != ARCHIVE_EOF)
		return corrupt(u, archive_error_string(u->archive));
	return lseek(fd, 0, SEEK_END) == size || ftruncate(fd, size) == 0 ? 0 : fail_at(u, errno);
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

/* Only regular files: a symbolic link would mean something else at another depth. */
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
	}
	if (at == -1 || !is_component(part) || fstatat(at, part, &st, AT_SYMLINK_NOFOLLOW) == -1 ||
	    !S_ISREG(st.st_mode))
		return corrupt(u, "a hard link names no earlier file");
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

static int
make_leaf(struct unpacker *u, int dir, const char *name)
{
	SBX_AUTODRAFT struct sbx_draft draft = { 0 };
	const char *hard = archive_entry_hardlink(u->entry), *soft = archive_entry_symlink(u->entry);
	mode_t type = hard != NULL ? AE_IFREG : archive_entry_filetype(u->entry);

	if (u->plan->whole)
		return make_whole(u, dir, name, type);
	if (type != AE_IFREG &&
	    (type != AE_IFLNK || soft == NULL ||
		(u->plan->confine_links && !sbx_link_stays_inside(dir, u->depth - 1, soft)))) {
		skip(u);
		return 0;
	}

	const char *first = u->staged.name[0] != '\0' ? name : sbx_draft_begin(&draft, dir);
	if ((hard != NULL	     ? make_hard_link(u, dir, first, hard) :
		    type == AE_IFLNK ? make_symlink(u, dir, first, soft) :
				       make_file(u, dir, first)) == -1 ||
	    (first != name && sbx_draft_commit(&draft, name, u->shown.data, u->e) == -1))
		return -1;
	u->files++;
	return 0;
}

static int
enter_directory(struct unpacker *u, int dir, const char *name, const char *archive_name)
{
	struct level level = { .name_len = strlen(archive_name),
		.mode = archive_entry_perm(u->entry) & 01777 };

	if (u->depth == SBX_TREE_MAX_DEPTH)
		return sbx_refuse(u->e, SBX_LIMIT, "%s is more than %d directories deep", u->plan->source,
		    SBX_TREE_MAX_DEPTH);
	if (u->depth == 0 && faccessat(dir, name, F_OK, AT_SYMLINK_NOFOLLOW) == -1)
		name = sbx_draft_begin(&u->staged, dir);
	if (!(level.made = mkdirat(dir, name, 0700) == 0) && errno != EEXIST)
		return fail_at(u, errno);

	level.fd = openat(dir, name, (level.made ? SBX_O_DIR : SBX_O_PATH | O_DIRECTORY) | O_NOFOLLOW);
	if (level.fd == -1 && errno == ENOTDIR)
		return sbx_refuse(u->e, SBX_EXISTS, "%s is there already, and is no directory",
		    u->shown.data);
	if (level.fd == -1)
		return fail_at(u, errno);
	entry_times(u->entry, level.times);
	level.whole = u->plan->whole && level.made ? sbx_must(archive_entry_clone(u->entry)) : NULL;
	u->levels[u->depth++] = level;
	sbx_buf_resize(&u->open, 0);
	sbx_buf_puts(&u->open, archive_name);
	return 0;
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
	close(level->fd);
}

/* Decides where the top goes, as cp(1) does. */
static int
place_top(struct unpacker *u, bool directory)
{
	const char *dest = u->plan->dest;
	bool wants_directory = !directory && dest[strlen(dest) - 1] == '/';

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
	return directory ? enter_directory(u, dir, last, name) : make_leaf(u, dir, last);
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
		u->header_bytes = 0;
		if (unpack_entry(u) == -1 || u->failed)
			return -1;
	}
	if (status != ARCHIVE_EOF || u->entries == 0)
		return corrupt(u, archive_error_string(u->archive));

	/* Only the END frame says whether the sender got through. */
	while (receive_bytes(u->archive, u, &rest) > 0)
		continue;
	if (u->failed)
		return -1;
	show(u, "");
	if (u->staged.name[0] != '\0')
		return sbx_draft_commit(&u->staged, u->top.data, u->shown.data, u->e);
	return 0;
}

int
sbx_unpack(int sock, const struct sbx_unpack *plan, json_object *result, struct sbx_error *e)
{
	SBX_AUTOFREE struct unpacker *u = sbx_must(calloc(1, sizeof(*u)));

	u->sock = sock;
	u->plan = plan;
	u->archive = sbx_must(archive_read_new());
	u->parent = -1;
	u->skipped = sbx_json_array();
	u->e = e;

	int status = unpack(u);
	u->failed |= status == -1;
	while (u->depth > 0)
		leave_directory(u);
	status = u->failed ? -1 : 0;
	sbx_draft_discard(&u->staged);
	if (status == 0) {
		sbx_json_set_int(result, "files", u->files);
		sbx_json_set_int(result, "bytes", u->bytes);
		sbx_json_set(result, "skipped", json_object_get(u->skipped));
		if (u->skipped_count > MAX_SKIPPED)
			sbx_json_set_int(result, "skipped_count", u->skipped_count);
	}
	archive_read_free(u->archive);
	sbx_json_putp(&u->skipped);
	sbx_closep(&u->parent);
	sbx_buf_free(&u->frame);
	sbx_buf_free(&u->top);
	sbx_buf_free(&u->open);
	sbx_buf_free(&u->shown);
	return status;
}
