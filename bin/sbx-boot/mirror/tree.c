#include "sbx-boot/mirror/tree.h"

#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/io.h"
#include "filter/mounted.h"
#include "image/builtin.h"
#include "image/host.h"

/* A file system's clock can give two changes one time if they are this close. */
enum { TICK_SECONDS = 2 };

static uint32_t
add_node(struct sbx_tree *t, uint32_t parent, const char *name)
{
	if (t->count >= t->cap) {
		t->cap += t->cap / 2 + 64;
		t->nodes = sbx_must(reallocarray(t->nodes, t->cap, sizeof(*t->nodes)));
	}
	t->nodes[t->count] =
	    (struct sbx_node){ .entry.kept = -1, .name = sbx_must(strdup(name)), .parent = parent, .fd = -1 };
	return (uint32_t)t->count++;
}

static void
add_path(const struct sbx_tree *t, uint32_t node, struct sbx_buf *path)
{
	if (t->nodes[node].parent > SBX_TOP_NODE) {
		add_path(t, t->nodes[node].parent, path);
		sbx_buf_puts(path, "/");
	}
	sbx_buf_puts(path, t->nodes[node].name);
}

static bool
is_same(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Whether the top, or any directory above it, is one that no mount shows. */
static bool
is_barred(const struct sbx_tree *t)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	struct stat st, below = { 0 };

	for (sbx_buf_puts(&path, ".");; sbx_buf_puts(&path, "/..")) {
		SBX_AUTOCLOSE int dir = openat(t->top, path.data, SBX_O_PATH);

		if (dir == -1 || fstat(dir, &st) == -1 || is_same(&st, &below))
			return false;
		if (sbx_mount_bars(&t->home, dir, &st))
			return true;
		below = st;
	}
}

int
sbx_tree_open(struct sbx_tree *t, const char *source, struct sbx_error *e)
{
	struct stat st;

	if (stat(".", &t->home) == -1)
		return sbx_fail(e, errno, "find SBX_HOME");
	if ((t->top = open(source, SBX_O_DIR)) == -1 || fstatat(t->top, ".", &st, 0) == -1)
		return sbx_fail(e, errno, "--mount %s", source);
	if (is_barred(t))
		return sbx_refuse(e, SBX_DENIED,
		    "--mount %s: nothing of SBX_HOME, /proc or /sys can be mounted", source);
	add_node(t, 0, "");
	add_node(t, 0, ".");
	t->nodes[SBX_TOP_NODE].entry = sbx_base_entry_of(&st);
	return 0;
}

int
sbx_tree_open_system(struct sbx_tree *t, struct sbx_error *e)
{
	char path[PATH_MAX];

	if (realpath("/usr", path) == NULL)
		return sbx_fail(e, errno, "find the host's /usr");
	sbx_list_printf(&t->system, "%s/", path + 1);
	for (const char *const *part = sbx_host_parts; *part != NULL; part++)
		if (realpath(*part, path) != NULL)
			sbx_list_printf(&t->system, "%s/", path + 1);
	return sbx_tree_open(t, "/", e);
}

void
sbx_tree_close(struct sbx_tree *t)
{
	while (t->count > 0)
		free(t->nodes[--t->count].name);
	free(t->nodes);
	sbx_map_free(&t->by_name);
	sbx_filter_freep(&t->filter);
	sbx_list_free(&t->system);
	sbx_closep(&t->top);
}

int
sbx_tree_open_node(const struct sbx_tree *t, uint32_t node, int flags, struct stat *st, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	struct open_how how = { .flags = (unsigned)(flags | O_NOFOLLOW), .resolve = RESOLVE_NO_SYMLINKS };

	add_path(t, node, &path);

	SBX_AUTOCLOSE int fd = (int)syscall(SYS_openat2, t->top, path.data, &how, sizeof(how));
	if (fd == -1 || fstat(fd, st) == -1)
		return sbx_fail(e, errno, "read %s", path.data);
	if ((st->st_mode & S_IFMT) != (t->nodes[node].entry.mode & S_IFMT))
		return sbx_fail(e, ENOENT, "read %s", path.data);
	/* The kernel makes this check too, but with a mode that may be a second old. */
	if (t->system.len > 0 && !(flags & O_PATH) && !sbx_host_is_public(st))
		return sbx_fail(e, EACCES, "read %s", path.data);
	return sbx_take_fd(&fd);
}

static void
note(struct sbx_tree *t, uint32_t node)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	if (t->baseline == NULL || node == SBX_TOP_NODE)
		return;
	add_path(t, node, &path);
	sbx_baseline_add(t->baseline, &t->nodes[node].entry, path.data);
}

static bool
is_after(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

static void
take_attributes(const struct sbx_tree *t, struct sbx_node *n, const struct stat *st)
{
	n->entry = sbx_base_entry_of(st);
	if (!S_ISDIR(st->st_mode) && t->mounted.tv_sec != 0 && is_after(st->st_ctim, t->mounted))
		n->entry.flags = SBX_BASE_LATE;
}

void
sbx_tree_update(struct sbx_tree *t, uint32_t node, const struct stat *st)
{
	struct sbx_node *n = &t->nodes[node];
	uint64_t listed = n->entry.stamp;

	take_attributes(t, n, st);
	if (S_ISDIR(st->st_mode))
		n->entry.stamp = listed;
	else if (t->baseline != NULL)
		n->entry.flags = SBX_BASE_LATE;
	note(t, node);
}

bool
sbx_tree_has_lost(const struct sbx_error *e)
{
	return e->errnum == ENOENT || e->errnum == ENOTDIR || e->errnum == ELOOP || e->errnum == EACCES ||
	    e->errnum == ENXIO || e->errnum == ESTALE;
}

void
sbx_tree_note_loss(struct sbx_tree *t, uint32_t node)
{
	if (t->nodes[node].entry.flags & SBX_BASE_LOST)
		return;
	t->nodes[node].entry.flags |= SBX_BASE_LOST;
	note(t, node);
}

void
sbx_tree_keep(struct sbx_tree *t, uint32_t node, int fd)
{
	SBX_AUTOBUF struct sbx_buf bytes = { 0 };
	struct sbx_base_entry *entry = &t->nodes[node].entry;
	size_t size = (size_t)entry->size;
	struct sbx_error ignored;

	if (t->baseline != NULL && sbx_baseline_has_room(t->baseline, entry->size) &&
	    pread(fd, sbx_buf_room(&bytes, size + 1), size + 1, 0) == entry->size &&
	    sbx_baseline_keep(t->baseline, entry, bytes.data, &ignored) == 0)
		note(t, node);
}

static int
read_link_at(int dir, const char *name, struct sbx_buf *out)
{
	ssize_t n = readlinkat(dir, name, sbx_buf_room(out, PATH_MAX), PATH_MAX);

	if (n != -1)
		sbx_buf_resize(out, (size_t)n);
	return n != -1 ? 0 : -1;
}

int
sbx_tree_read_link(const struct sbx_tree *t, uint32_t node, struct sbx_buf *out, struct sbx_error *e)
{
	const struct sbx_base_entry *entry = &t->nodes[node].entry;
	size_t size = (size_t)entry->size;
	struct stat st;

	if (entry->kept != -1) {
		if (pread(t->baseline->contents, sbx_buf_room(out, size), size, entry->kept) != entry->size)
			return sbx_fail(e, EIO, "read the baseline");
		sbx_buf_resize(out, size);
		return 0;
	}

	SBX_AUTOCLOSE int fd = sbx_tree_open_node(t, node, SBX_O_PATH, &st, e);
	if (fd == -1)
		return -1;
	return read_link_at(fd, "", out) == 0 ? 0 : sbx_fail(e, errno, "read %s", t->nodes[node].name);
}

static uint64_t
key_of(struct sbx_tree *t, uint32_t dir, const char *name)
{
	return sbx_map_key(&t->by_name, name, strlen(name)) + dir;
}

uint32_t
sbx_tree_find(struct sbx_tree *t, uint32_t dir, const char *name)
{
	uint32_t node = sbx_map_get(&t->by_name, key_of(t, dir, name));

	return t->nodes[node].parent == dir && !t->nodes[node].gone &&
		strcmp(t->nodes[node].name, name) == 0 ?
	    node :
	    0;
}

/* A name that is back keeps its node, unless its type is another. */
static uint32_t
place_child(struct sbx_tree *t, uint32_t dir, const char *name, mode_t mode)
{
	uint64_t key = key_of(t, dir, name);
	uint32_t node = sbx_map_get(&t->by_name, key);

	if (t->nodes[node].parent == dir && (t->nodes[node].entry.mode & S_IFMT) == (mode & S_IFMT) &&
	    strcmp(t->nodes[node].name, name) == 0)
		return node;
	node = add_node(t, dir, name);
	sbx_map_set(&t->by_name, key, node);

	struct sbx_node *parent = &t->nodes[dir];
	*(parent->first == 0 ? &parent->first : &t->nodes[parent->last].next) = node;
	return parent->last = node;
}

bool
sbx_tree_replace(struct sbx_tree *t, uint32_t node, const struct stat *st)
{
	struct sbx_node former = t->nodes[node];
	struct stat open;

	if (former.gone || former.fd == -1 || fstat(former.fd, &open) == -1 || is_same(&open, st))
		return false;
	t->nodes[node].gone = true;
	sbx_map_set(&t->by_name, key_of(t, former.parent, former.name), 0);
	node = place_child(t, former.parent, former.name, st->st_mode);
	take_attributes(t, &t->nodes[node], st);
	return true;
}

static int
add_child(struct sbx_tree *t, uint32_t dir, int fd, const char *name, const struct stat *st,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf target = { 0 };
	bool keeps = S_ISLNK(st->st_mode) && t->baseline != NULL;

	if (keeps && read_link_at(fd, name, &target) == -1)
		return 0;

	uint32_t node = place_child(t, dir, name, st->st_mode);
	struct sbx_node *n = &t->nodes[node];
	n->gone = false;
	if (n->entry.mode != 0 && t->baseline == NULL) {
		sbx_tree_replace(t, node, st);
		return 0;
	}
	take_attributes(t, n, st);
	if (keeps) {
		n->entry.size = (int64_t)target.len;
		if (sbx_baseline_keep(t->baseline, &n->entry, target.data, e) == -1)
			return -1;
	}
	note(t, node);
	return 0;
}

/* Whether path is in one of those directories, or on the way to one. */
static bool
is_of_system(const struct sbx_tree *t, const struct sbx_buf *path)
{
	for (size_t i = 0; i < t->system.len; i++) {
		const char *dir = t->system.items[i];
		size_t len = strlen(dir);

		if (strncmp(dir, path->data, SBX_MIN(len, path->len)) == 0 &&
		    (len <= path->len || dir[path->len] == '/'))
			return true;
	}
	return false;
}

/* Returns 1 if the name in the directory fd shows, and then fills st. */
static int
judge(const struct sbx_tree *t, int fd, dev_t device, const char *name, const struct sbx_buf *path,
    struct stat *st, struct sbx_error *e)
{
	if ((t->system.len > 0 && !is_of_system(t, path)) || fstatat(fd, name, st, AT_SYMLINK_NOFOLLOW) == -1)
		return 0;
	if (t->system.len > 0)
		return S_ISDIR(st->st_mode) || S_ISREG(st->st_mode) || S_ISLNK(st->st_mode);
	if (!sbx_mount_shows(&t->home, fd, device, name, st))
		return 0;

	int out = sbx_filter_leaves_out(t->filter, path->data, S_ISDIR(st->st_mode), e);
	return out == -1 ? -1 : !out;
}

static int
add_children(struct sbx_tree *t, uint32_t dir, int fd, const struct stat *own, struct sbx_error *e)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(fd, ".");
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	struct stat st;

	if (dir != SBX_TOP_NODE) {
		add_path(t, dir, &path);
		sbx_buf_puts(&path, "/");
	}

	size_t len = path.len;
	for (struct dirent *child; d != NULL && (child = sbx_next_entry(d)) != NULL;) {
		sbx_buf_resize(&path, len);
		sbx_buf_puts(&path, child->d_name);

		int shows = judge(t, fd, own->st_dev, child->d_name, &path, &st, e);
		if (shows == -1 || (shows == 1 && add_child(t, dir, fd, child->d_name, &st, e) == -1))
			return -1;
	}
	return errno == 0 ? 0 : sbx_fail(e, errno, "list %.*s", (int)len, len > 0 ? path.data : "");
}

/* The sandbox sees a name only once the baseline has it, or else its deletion would go unreported. */
int
sbx_tree_list(struct sbx_tree *t, uint32_t dir, struct sbx_error *e)
{
	struct stat st;

	if (t->nodes[dir].listed && t->baseline != NULL)
		return 0;

	SBX_AUTOCLOSE int fd = sbx_tree_open_node(t, dir, SBX_O_DIR, &st, e);
	/* One that the host has removed is empty. */
	if (fd == -1 && !sbx_tree_has_lost(e))
		return -1;
	/* So is one on which it has mounted /proc since. */
	if (fd != -1 && sbx_mount_bars(&t->home, fd, &st))
		sbx_closep(&fd);
	if (fd != -1 && t->nodes[dir].listed && t->nodes[dir].entry.stamp == sbx_base_stamp(&st))
		return 0;
	t->nodes[dir].listed = false;
	for (uint32_t child = t->nodes[dir].first; child != 0; child = t->nodes[child].next)
		t->nodes[child].gone = true;
	if ((fd != -1 && add_children(t, dir, fd, &st, e) == -1) ||
	    (t->baseline != NULL && sbx_baseline_flush(t->baseline, e) == -1)) {
		e->errnum = e->errnum != 0 && e->errnum != ENOENT ? e->errnum : EIO;
		return -1;
	}
	t->nodes[dir].listed = true;
	t->nodes[dir].entry.stamp = fd != -1 && st.st_ctime + TICK_SECONDS < time(NULL) ?
	    sbx_base_stamp(&st) :
	    0;
	return 0;
}

uint32_t
sbx_tree_find_unlisted(struct sbx_tree *t, uint32_t dir, const char *name)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	struct sbx_error ignored;
	struct stat own, st;
	SBX_AUTOCLOSE int fd = t->system.len > 0 ? sbx_tree_open_node(t, dir, SBX_O_PATH, &own, &ignored) :
						   -1;

	if (fd == -1 || (own.st_mode & (S_IROTH | S_IXOTH)) != S_IXOTH)
		return 0;
	add_path(t, dir, &path);
	sbx_buf_printf(&path, "/%s", name);
	if (judge(t, fd, own.st_dev, name, &path, &st, &ignored) != 1 ||
	    add_child(t, dir, fd, name, &st, &ignored) == -1)
		return 0;
	return sbx_tree_find(t, dir, name);
}

struct timespec
sbx_node_time(const struct sbx_base_entry *entry)
{
	int64_t rest = (entry->mtime_ns % 1000000000 + 1000000000) % 1000000000;

	return (struct timespec){ (entry->mtime_ns - rest) / 1000000000, rest };
}
