#include <limits.h>
#include <nettle/sha2.h>
#include <string.h>
#include <time.h>

#include "base/io.h"
#include "base/text.h"
#include "sbx-image/builder/ignore.h"
#include "sbx-image/builder/transfer.h"
#include "sbx-image/stream.h"

enum { TAR_BLOCK = 512, TAR_SUM_AT = 148, TAR_SUM_BYTES = 8 };

struct sender {
	const struct sbx_sending *plan;
	int fd;
	struct sbx_buf pending;
	struct sha256_ctx hash;
	struct sbx_buf path;  /* in the origin */
	size_t top_len;	      /* of that of the current source */
	struct sbx_map links; /* 1 + an index of first_names */
	struct sbx_list first_names;
	char *piece;
	struct sbx_error *e;
};

/* An ignored directory is sent only once something in it is. */
struct level {
	struct level *above;
	struct sbx_attrs attrs;
	const char *name;
	bool sent;
};

static int
fail_at(const struct sender *s)
{
	return sbx_fail(s->e, errno, "read %.300s", s->path.data + (s->path.len > 0));
}

static int
flush(struct sender *s)
{
	if (s->fd != -1 && sbx_write_all(s->fd, s->pending.data, s->pending.len) == -1)
		return sbx_fail(s->e, errno, "copy files");
	s->pending.len = 0;
	return 0;
}

static int
put(struct sender *s, const void *data, size_t len, bool hashed)
{
	if (len > 0 && hashed)
		sha256_update(&s->hash, len, data);
	if (len > 0 && s->fd != -1)
		sbx_buf_add(&s->pending, data, len);
	return s->pending.len >= SBX_PIECE_BYTES ? flush(s) : 0;
}

/* With a len of 0, it ends the pieces. */
static int
put_pieces(struct sender *s, const char *data, size_t len, bool hashed)
{
	do {
		uint32_t size = (uint32_t)SBX_MIN(len, SBX_PIECE_BYTES);

		if (put(s, &size, sizeof(size), hashed) == -1 || put(s, data, size, hashed) == -1)
			return -1;
		data += size;
		len -= size;
	} while (len > 0);
	return 0;
}

static int
put_item(struct sender *s, enum sbx_item_kind kind, const struct sbx_attrs *a, const char *name,
    const char *target)
{
	struct sbx_item item = { kind, a->mode, (uint32_t)a->uid, (uint32_t)a->gid, (uint32_t)strlen(name),
		(uint32_t)strlen(target), (uint32_t)a->xattrs.len, 0, a->mtime };

	if (put(s, &item, offsetof(struct sbx_item, mtime), true) == -1 ||
	    put(s, &item.mtime, sizeof(item.mtime), false) == -1 || put(s, name, item.name_len, true) == -1 ||
	    put(s, target, item.target_len, true) == -1)
		return -1;
	return put(s, a->xattrs.data, a->xattrs.len, true);
}

static int
put_mark(struct sender *s, enum sbx_item_kind kind, const char *name)
{
	return put_item(s, kind, &(struct sbx_attrs){ 0 }, name, "");
}

static int
put_levels(struct sender *s, struct level *l)
{
	if (l == NULL || l->sent)
		return 0;
	l->sent = true;
	return put_levels(s, l->above) == 0 ? put_item(s, SBX_ITEM_ENTRY, &l->attrs, l->name, "") : -1;
}

static int
read_attrs(const struct sender *s, const struct stat *st, int fd, struct sbx_attrs *a)
{
	if (sbx_attrs_read(a, st, fd) == -1)
		return fail_at(s);
	sbx_note_restore(sbx_json_str(s->plan->notes, s->path.data), a);
	if (!s->plan->owners)
		a->uid = a->gid = 0;
	return 0;
}

/* Returns a descriptor of a file that is still a regular one. */
static int
open_file(const struct sender *s, const struct sbx_view_entry *entry, struct stat *st)
{
	SBX_AUTOCLOSE int fd = openat(entry->view->dirs[entry->layer], entry->name, SBX_O_FILE);

	if (fd == -1 || fstat(fd, st) == -1)
		return fail_at(s);
	return S_ISREG(st->st_mode) ?
	    sbx_take_fd(&fd) :
	    sbx_refuse(s->e, SBX_CORRUPT, "%.300s changed while it was being copied", s->path.data + 1);
}

static int
send_file(struct sender *s, const struct sbx_view_entry *entry, const char *name, bool may_link)
{
	SBX_AUTOATTRS struct sbx_attrs attrs = { 0 };
	struct stat st;
	SBX_AUTOCLOSE int fd = open_file(s, entry, &st);
	ssize_t n;

	if (fd == -1 || read_attrs(s, &st, fd, &attrs) == -1)
		return -1;
	if (may_link && st.st_nlink > 1) {
		uint64_t id[] = { st.st_dev, st.st_ino },
			 key = sbx_map_key(&s->links, (char *)id, sizeof(id));
		uint32_t first = sbx_map_get(&s->links, key);

		if (first != 0)
			return put_item(s, SBX_ITEM_HARD_LINK, &attrs, name, s->first_names.items[first - 1]);
		sbx_list_add(&s->first_names, s->path.data + s->top_len + 1);
		sbx_map_set(&s->links, key, (uint32_t)s->first_names.len);
	}
	if (put_item(s, SBX_ITEM_ENTRY, &attrs, name, "") == -1)
		return -1;
	do {
		if ((n = sbx_read_full(fd, s->piece, SBX_PIECE_BYTES)) == -1)
			return fail_at(s);
		if (n > 0 && put_pieces(s, s->piece, (size_t)n, true) == -1)
			return -1;
	} while (n == SBX_PIECE_BYTES);
	return put_pieces(s, "", 0, true);
}

/* Devices and sockets are left out, as an import leaves them out. */
static int
send_leaf(struct sender *s, const struct sbx_view_entry *entry, const char *name, bool may_link)
{
	SBX_AUTOATTRS struct sbx_attrs attrs = { 0 };
	char target[PATH_MAX] = "";

	if (S_ISREG(entry->st.st_mode))
		return send_file(s, entry, name, may_link);
	if (!S_ISLNK(entry->st.st_mode) && !S_ISFIFO(entry->st.st_mode))
		return 0;
	if (S_ISLNK(entry->st.st_mode) &&
	    readlinkat(entry->view->dirs[entry->layer], entry->name, target, sizeof(target) - 1) == -1)
		return fail_at(s);
	return read_attrs(s, &entry->st, -1, &attrs) == 0 ?
	    put_item(s, SBX_ITEM_ENTRY, &attrs, name, target) :
	    -1;
}

/* name is the directory that path, which is one in the origin, means. */
static int
check_not_home(const struct sender *s, int dir, const char *name, const char *path)
{
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && st.st_dev == s->plan->home.st_dev &&
	    st.st_ino == s->plan->home.st_ino)
		return sbx_refuse(s->e, SBX_DENIED,
		    ".%.300s is SBX_HOME, which has secrets: list it in .dockerignore", path);
	return 0;
}

/* A source may name something within SBX_HOME. Its path in the build's directory has no links. */
static int
check_parents(const struct sender *s)
{
	for (const char *end = s->path.data; (end = strchr(end, '/')) != NULL; end++) {
		SBX_AUTOFREE char *parent = sbx_must(strndup(s->path.data, (size_t)(end - s->path.data)));

		if (check_not_home(s, s->plan->origin.top.dirs[0], parent[0] != '\0' ? parent + 1 : ".",
			parent) == -1)
			return -1;
	}
	return 0;
}

static int send_contents(struct sender *s, const struct sbx_view *dir, struct level *l, int depth);

static int
send_directory(struct sender *s, const struct sbx_view_entry *entry, bool kept, struct level *above,
    int depth)
{
	SBX_AUTOVIEW struct sbx_view dir = { 0 };
	SBX_AUTOATTRS struct sbx_attrs attrs = { 0 };

	if (sbx_view_enter(entry, &dir) == -1)
		return fail_at(s);
	if (read_attrs(s, &entry->st, dir.dirs[0], &attrs) == -1)
		return -1;

	struct level l = { above, attrs, entry->name, false };
	if ((kept && put_levels(s, &l) == -1) || send_contents(s, &dir, &l, depth + 1) == -1)
		return -1;
	return l.sent ? put_mark(s, SBX_ITEM_END, "") : 0;
}

static int
send_contents(struct sender *s, const struct sbx_view *dir, struct level *l, int depth)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	size_t len = s->path.len;

	if (depth >= SBX_IMAGE_MAX_DEPTH)
		return sbx_refuse(s->e, SBX_LIMIT, "a path has at most %d parts", SBX_IMAGE_MAX_DEPTH);
	if (dir->count > 0 && check_not_home(s, dir->dirs[0], ".", s->path.data) == -1)
		return -1;
	if (sbx_view_names(dir, &names) == -1)
		return fail_at(s);
	for (size_t i = 0; i < names.len; i++, sbx_buf_resize(&s->path, len)) {
		struct sbx_view_entry entry;

		sbx_buf_printf(&s->path, "/%s", names.items[i]);

		enum sbx_ignoring verdict = sbx_ignore_judge(s->plan->origin.ignored, s->path.data + 1);
		int result = verdict != SBX_IGNORED ? sbx_view_find(dir, names.items[i], &entry) : 0;
		if (result == -1)
			return fail_at(s);
		if (result == 1 && S_ISDIR(entry.st.st_mode))
			result = send_directory(s, &entry, verdict == SBX_KEPT, l, depth);
		else if (result == 1 && verdict == SBX_KEPT)
			result = put_levels(s, l) == 0 ? send_leaf(s, &entry, entry.name, true) : -1;
		if (result == -1)
			return -1;
	}
	return 0;
}

/* As to Docker, a file is an archive if it starts with a tar header once it is decompressed. */
static bool
is_archive(const struct sbx_blob *blob)
{
	SBX_AUTO(sbx_stream_close) struct sbx_stream *stream = sbx_stream_open(blob);
	SBX_AUTOBUF struct sbx_buf head = { 0 };
	struct sbx_error not_one;
	const void *data;
	long sum = 0;

	for (ssize_t n = sbx_stream_confine(stream, &not_one); head.len < TAR_BLOCK;
	     sbx_buf_add(&head, data, (size_t)n))
		if (n == -1 || (n = sbx_stream_read(stream, &data, &not_one)) <= 0)
			return false;
	for (size_t i = 0; i < TAR_BLOCK; i++)
		sum += i >= TAR_SUM_AT && i < TAR_SUM_AT + TAR_SUM_BYTES ? ' ' : (unsigned char)head.data[i];
	return sum == strtol(head.data + TAR_SUM_AT, NULL, 8);
}

/* Returns 1 if it was one. Its digest stands for it in the hash, and the stream checks that. */
static int
send_archive(struct sender *s, const struct sbx_view_entry *entry, const char *name)
{
	struct stat st;
	SBX_AUTOCLOSE int fd = open_file(s, entry, &st);
	const void *data;

	if (fd == -1)
		return -1;

	struct sbx_blob blob = { .fd = fd, .size = st.st_size };
	if (!is_archive(&blob))
		return 0;
	if (sbx_blob_read(&blob, NULL, s->e) == -1 || put_mark(s, SBX_ITEM_ARCHIVE, name) == -1)
		return -1;
	sha256_update(&s->hash, sizeof(blob.digest), (const uint8_t *)blob.digest);
	if (s->fd == -1)
		return 1;

	SBX_AUTO(sbx_stream_close) struct sbx_stream *stream = sbx_stream_open(&blob);
	if (sbx_stream_confine(stream, s->e) == -1)
		return -1;
	for (ssize_t n = 1; n > 0;) {
		if ((n = sbx_stream_read(stream, &data, s->e)) == -1)
			return sbx_refuse(s->e, s->e->code, "%.300s: %s", name, s->e->msg);
		if (put_pieces(s, n > 0 ? data : "", (size_t)n, false) == -1)
			return -1;
	}
	return 1;
}

/* As sbx_origin_find, but it finds only a link, which it does not follow. */
static int
find_link(const struct sender *s, const char *path, struct sbx_found *f)
{
	const char *slash = strrchr(path, '/');

	if (slash == NULL)
		return 0;

	SBX_AUTOFREE char *parent = sbx_must(strndup(path, (size_t)(slash - path)));
	if (sbx_origin_find(&s->plan->origin, parent, f, s->e) == 1 && f->is_dir &&
	    sbx_view_find(&f->dir, slash + 1, &f->file) == 1 && S_ISLNK(f->file.st.st_mode)) {
		sbx_buf_puts(&f->path, slash);
		f->is_dir = false;
		return sbx_ignore_judge(s->plan->origin.ignored, f->path.data + 1) == SBX_KEPT;
	}
	return 0;
}

/* Returns 0 if there is no such file. */
static int
send_path(struct sender *s, const char *path)
{
	SBX_AUTOFOUND struct sbx_found f = { 0 };
	int found = s->plan->keep_links ? find_link(s, path, &f) : 0;

	if (found == 0) {
		sbx_found_free(&f);
		found = sbx_origin_find(&s->plan->origin, path, &f, s->e);
	}
	if (found != 1)
		return found;
	s->path.len = 0;
	sbx_buf_puts(&s->path, f.path.data);
	if (s->plan->origin.ignored != NULL && check_parents(s) == -1)
		return -1;
	s->top_len = s->path.len;
	sbx_map_free(&s->links);
	sbx_list_free(&s->first_names);
	if (f.is_dir)
		return put_mark(s, SBX_ITEM_CONTENTS, "") == 0 && send_contents(s, &f.dir, NULL, 0) == 0 &&
			put_mark(s, SBX_ITEM_END, "") == 0 ?
		    1 :
		    -1;

	const char *name = strrchr(path, '/') + 1;
	if (s->plan->unpack && S_ISREG(f.file.st.st_mode) && (found = send_archive(s, &f.file, name)) != 0)
		return found;
	return send_leaf(s, &f.file, name, false) == 0 ? 1 : -1;
}

/* A wildcard may match nothing, which is how a Dockerfile says that a file is optional. */
static int
send_source(struct sender *s, const char *source)
{
	SBX_AUTOLIST struct sbx_list paths = { 0 };
	SBX_AUTOBUF struct sbx_buf clean = { 0 };
	bool staged = s->plan->origin.ignored == NULL;

	if (!sbx_path_within_root(source, &clean) && !staged)
		return sbx_refuse(s->e, SBX_DENIED, "%.300s is outside the build's directory", source);
	if (sbx_origin_glob(&s->plan->origin, clean.data, &paths, s->e) == -1)
		return -1;
	for (size_t i = 0; i < paths.len; i++) {
		int found = send_path(s, paths.items[i]);

		if (found == -1)
			return -1;
		if (found == 0 && strpbrk(source, "*?[") == NULL)
			return sbx_refuse(s->e, SBX_NOT_FOUND, "there is no %.300s %s", source,
			    staged ? "to copy" :
				     "within the build's directory, or .dockerignore leaves it out");
	}
	return 0;
}

static int
send_all(struct sender *s)
{
	const struct sbx_attrs attrs = { .mode = S_IFREG | 0644, .mtime.tv_sec = time(NULL) };

	for (size_t i = 0; i < s->plan->sources->len; i++)
		if (send_source(s, s->plan->sources->items[i]) == -1)
			return -1;
	for (size_t i = 0; i < sbx_json_length(s->plan->documents); i++) {
		json_object *document = json_object_array_get_idx(s->plan->documents, i);
		SBX_AUTOBUF struct sbx_buf text = { 0 };

		if (sbx_json_bytes(document, "text", &text, s->e) == -1 ||
		    put_item(s, SBX_ITEM_ENTRY, &attrs, sbx_json_str(document, "name"), "") == -1 ||
		    (text.len > 0 && put_pieces(s, text.data, text.len, true) == -1) ||
		    put_pieces(s, "", 0, true) == -1)
			return -1;
	}
	return put_mark(s, SBX_ITEM_END, "") == 0 ? flush(s) : -1;
}

int
sbx_transfer_send(const struct sbx_sending *plan, int fd, struct sbx_error *e)
{
	SBX_AUTOFREE char *piece = sbx_must(malloc(SBX_PIECE_BYTES));
	struct sender s = { .plan = plan, .fd = fd, .piece = piece, .e = e };
	unsigned char sum[SHA256_DIGEST_SIZE];

	sha256_init(&s.hash);

	int result = send_all(&s);
	sha256_digest(&s.hash, sizeof(sum), sum);
	sbx_hex(plan->digest, sum, sizeof(sum));
	sbx_buf_free(&s.pending);
	sbx_buf_free(&s.path);
	sbx_map_free(&s.links);
	sbx_list_free(&s.first_names);
	return result;
}
