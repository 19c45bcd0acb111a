/* The file has a head, then the changes with their paths, and then the bytes. */
#include "change/saved.h"

#include <limits.h>
#include <string.h>

#include "archive/draft.h"
#include "base/io.h"
#include "base/sparse.h"
#include "change/applied.h"

#define MAGIC "sbx changes"

enum { FORMAT = 1 };

struct head {
	char magic[sizeof(MAGIC)];
	uint16_t format, sha256;
	uint64_t count, size;
};

struct stored {
	struct sbx_side before, after;
	int64_t mtime_ns;
	uint32_t path_len;
	uint16_t late, same_bytes;
};

struct writer {
	int fd;
	int64_t end;
};

static int
write_piece(void *arg, const char *data, size_t len)
{
	struct writer *w = arg;
	int64_t at = w->end;

	w->end += (int64_t)len;
	return sbx_is_zero(data, len) ? 0 : sbx_write_at(w->fd, at, data, len);
}

static int
save_side(struct writer *w, const struct sbx_changes *changes, const char *path, struct sbx_side *side)
{
	SBX_AUTOSPAN struct sbx_span bytes = SBX_NO_SPAN;

	if (side->bytes == SBX_BYTES_NONE)
		return 0;
	if (sbx_span_of_side(&bytes, changes, path, side) == -1)
		return side->bytes == SBX_BYTES_SOURCE ? 0 : -1;
	side->bytes = SBX_BYTES_FETCHED;
	side->at = (uint64_t)w->end;
	return sbx_span_each(&bytes, write_piece, w);
}

static int
save_all(const struct sbx_changes *changes, int fd)
{
	struct writer w = { fd, sizeof(struct head) };
	int64_t at = w.end;

	for (size_t i = 0; i < changes->count; i++)
		w.end += (int64_t)(sizeof(struct stored) + strlen(changes->all[i].path));
	for (const struct sbx_change *c = changes->all; c < changes->all + changes->count; c++) {
		struct stored s = { c->before, c->after, c->mtime_ns, (uint32_t)strlen(c->path), c->late,
			c->same_bytes };
		SBX_AUTOBUF struct sbx_buf record = { 0 };

		if (save_side(&w, changes, c->path, &s.after) == -1 ||
		    (!c->same_bytes && save_side(&w, changes, c->path, &s.before) == -1))
			return -1;
		if (c->same_bytes)
			s.before = (struct sbx_side){ s.before.mode, s.after.bytes, s.after.size,
				s.after.at };
		sbx_buf_add(&record, &s, sizeof(s));
		sbx_buf_puts(&record, c->path);
		if (sbx_write_at(fd, at, record.data, record.len) == -1)
			return -1;
		at += (int64_t)record.len;
	}

	struct head head = { MAGIC, FORMAT, changes->sha256, changes->count, (uint64_t)w.end };
	return sbx_write_at(fd, 0, &head, sizeof(head)) == -1 ? -1 : ftruncate(fd, w.end);
}

int
sbx_changes_save(const struct sbx_changes *changes, const char *path, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 };
	SBX_AUTOCLOSE int dir = sbx_open_parent(path, true, &name, e);
	SBX_AUTODRAFT struct sbx_draft draft = { 0 };

	if (dir == -1)
		return -1;

	SBX_AUTOCLOSE int fd = sbx_draft_open(&draft, dir, 0600);
	if (fd == -1 || save_all(changes, fd) == -1 || close(sbx_take_fd(&fd)) == -1)
		return sbx_fail(e, errno, "write %s", path);
	return sbx_draft_commit(&draft, name.data, path, e);
}

static bool
is_relative(const char *path)
{
	for (size_t len;; path += len + 1) {
		len = strcspn(path, "/");
		if (len <= 2 && strspn(path, ".") >= len)
			return false;
		if (path[len] == '\0')
			return true;
	}
}

static bool
is_sound(const struct sbx_side *side, uint64_t size, bool may_be_lost)
{
	if ((side->mode & ~(uint32_t)(S_IFMT | 0777)) != 0 || side->size < 0 ||
	    (side->mode != 0 && (side->mode & S_IFMT) == 0))
		return false;
	if (!S_ISREG(side->mode) && !S_ISLNK(side->mode))
		return side->bytes == SBX_BYTES_NONE;
	if (side->bytes == SBX_BYTES_FETCHED)
		return side->at <= size && (uint64_t)side->size <= size - side->at;
	return may_be_lost && side->bytes == SBX_BYTES_SOURCE;
}

static bool
load_change(FILE *file, uint64_t size, struct sbx_buf *table, struct sbx_list *paths)
{
	char path[PATH_MAX];
	struct stored s;

	if (fread(&s, sizeof(s), 1, file) != 1 || s.path_len >= PATH_MAX ||
	    fread(path, 1, s.path_len, file) != s.path_len)
		return false;
	path[s.path_len] = '\0';
	if (strlen(path) != s.path_len || !is_relative(path) || (s.before.mode | s.after.mode) == 0 ||
	    !is_sound(&s.before, size, true) || !is_sound(&s.after, size, false) ||
	    (s.same_bytes && (s.before.mode & S_IFMT) != (s.after.mode & S_IFMT)) ||
	    (paths->len > 0 && sbx_path_order(paths->items[paths->len - 1], path) >= 0))
		return false;
	sbx_list_add(paths, path);
	sbx_buf_add(table,
	    &(struct sbx_change){
		paths->items[paths->len - 1], s.before, s.after, s.mtime_ns, s.late != 0, s.same_bytes != 0 },
	    sizeof(struct sbx_change));
	return true;
}

int
sbx_changes_load(const char *path, struct sbx_changes *changes, struct sbx_buf *table, struct sbx_list *paths,
    struct sbx_error *e)
{
	struct head head;
	struct stat st;

	*changes =
	    (struct sbx_changes){ .kept = -1, .fetched = open(path, SBX_O_FILE & ~O_NOFOLLOW), .source = -1 };
	if (changes->fetched == -1 || fstat(changes->fetched, &st) == -1)
		return sbx_fail(e, errno, "read %s", path);
	if (!S_ISREG(st.st_mode) || sbx_read_full(changes->fetched, &head, sizeof(head)) != sizeof(head) ||
	    memcmp(head.magic, MAGIC, sizeof(MAGIC)) != 0)
		return sbx_refuse(e, SBX_INVALID, "%s is no file that 'sbx-fs diff --save' has written",
		    path);
	if (head.format != FORMAT)
		return sbx_refuse(e, SBX_UNSUPPORTED, "%s is from a newer release of sbx", path);

	int fd = fcntl(changes->fetched, F_DUPFD_CLOEXEC, 0);
	if (fd == -1)
		return sbx_fail(e, errno, "read %s", path);

	FILE *file = sbx_must(fdopen(fd, "r"));
	bool sound = head.size == (uint64_t)st.st_size && head.count <= SBX_MAX_CHANGES;
	while (sound && paths->len < head.count)
		sound = load_change(file, head.size, table, paths);
	fclose(file);
	if (!sound)
		return sbx_refuse(e, SBX_CORRUPT, "%s is damaged or cut short", path);
	changes->all = (struct sbx_change *)table->data;
	changes->count = paths->len;
	changes->sha256 = head.sha256 != 0;
	return 0;
}
