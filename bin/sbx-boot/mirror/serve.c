/*
 * A tree as a read-only FUSE file system. The kernel makes the requests, and a sandbox chooses only the names
 * to look for, and offsets and lengths.
 *
 * An overlay needs its lower layer to hold still, so with a baseline the kernel may keep every answer.
 * Without one it asks again after a second, and the host's changes show.
 */
#include <string.h>
#include <sys/statvfs.h>

#include "base/io.h"
#include "sbx-boot/fuse.h"
#include "sbx-boot/mirror/mirror.h"
#include "sbx-boot/mirror/tree.h"

enum { PAGE = 4096, MAX_READ = 256 * PAGE, LIVE_SECONDS = 1 };
/* The offsets in a listing: those of "." and "..", and then each child's number added to the last. */
enum { AFTER_DOT = 1, AFTER_DOTS };

struct request {
	struct fuse_in_header head;
	union {
		struct fuse_init_in init;
		struct fuse_open_in open;
		struct fuse_read_in read;
		char name[2 * FUSE_MIN_READ_BUFFER];
	};
};

struct server {
	struct sbx_tree *tree;
	int device;
	struct sbx_mirror_owner owner;
	uint64_t valid; /* seconds */
	struct request request;
	_Alignas(struct fuse_direntplus) char data[MAX_READ];
};

#define ANSWER(s, ...) SBX_FUSE_ANSWER((s)->device, &(s)->request.head, __VA_ARGS__)

static void
answer(const struct server *s, int errnum, const void *body, size_t len)
{
	sbx_fuse_answer(s->device, &s->request.head, errnum, body, len);
}

static struct fuse_attr
attributes_of(const struct server *s, uint32_t node)
{
	const struct sbx_base_entry *entry = &s->tree->nodes[node].entry;
	struct timespec time = sbx_node_time(entry);

	return (struct fuse_attr){ .ino = node,
		.size = (uint64_t)entry->size,
		.blocks = ((uint64_t)entry->size + 511) / 512,
		.atime = (uint64_t)time.tv_sec,
		.mtime = (uint64_t)time.tv_sec,
		.mtimensec = (uint32_t)time.tv_nsec,
		.ctime = SBX_UNTOUCHED_CTIME,
		.mode = entry->mode & (S_IFMT | 0777),
		.nlink = 1,
		.uid = s->owner.uid,
		.gid = s->owner.gid };
}

static struct fuse_entry_out
entry_of(const struct server *s, uint32_t node)
{
	return (struct fuse_entry_out){ .nodeid = node,
		.entry_valid = s->valid,
		.attr_valid = s->valid,
		.attr = attributes_of(s, node) };
}

/* Takes the attributes of the host's file if they are new, and returns whether they were. */
static bool
follow_host(const struct server *s, uint32_t node, const struct stat *st)
{
	struct sbx_node *n = &s->tree->nodes[node];
	struct sbx_base_entry now = sbx_base_entry_of(st);
	bool differs = now.size != n->entry.size || now.mtime_ns != n->entry.mtime_ns ||
	    now.mode != n->entry.mode;

	/* Its bytes may be new even if those are not, as after "cp -p". */
	n->stale |= now.stamp != n->entry.stamp;
	if (differs || s->tree->baseline == NULL || (n->entry.flags & SBX_BASE_LOST))
		sbx_tree_update(s->tree, node, st);
	return differs;
}

/* Returns whether the host still has the node. A file that is open stays the one that was opened. */
static bool
refresh(const struct server *s, uint32_t node)
{
	struct sbx_error ignored;
	struct stat st;

	if (s->tree->baseline != NULL)
		return true;

	int fd = s->tree->nodes[node].fd;
	SBX_AUTOCLOSE int own = fd == -1 ? sbx_tree_open_node(s->tree, node, SBX_O_PATH, &st, &ignored) : -1;
	if (fd != -1 ? fstat(fd, &st) == -1 : own == -1)
		return false;
	follow_host(s, node, &st);
	return true;
}

/* A name that is still there needs no new listing, which in a busy directory each lookup would wait for. */
static void
serve_lookup(struct server *s, uint32_t dir)
{
	uint32_t node = s->tree->nodes[dir].listed ? sbx_tree_find(s->tree, dir, s->request.name) : 0;
	struct sbx_error e;

	if (node == 0 || s->tree->nodes[node].fd != -1 || !refresh(s, node)) {
		if (sbx_tree_list(s->tree, dir, &e) == -1) {
			answer(s, e.errnum, NULL, 0);
			return;
		}
		if ((node = sbx_tree_find(s->tree, dir, s->request.name)) != 0 ||
		    (node = sbx_tree_find_unlisted(s->tree, dir, s->request.name)) != 0)
			refresh(s, node);
	}

	/* With the number 0 it tells the kernel to remember that there is no such name. */
	struct fuse_entry_out entry = entry_of(s, node);
	answer(s, 0, &entry, sizeof(entry));
}

/* Returns whether it fits. A node of 0 gives no attributes. */
static bool
add_listed(struct server *s, size_t *len, const char *name, uint32_t node, uint32_t inode, uint64_t offset)
{
	struct fuse_direntplus item = { .dirent = { .ino = inode,
					    .off = offset,
					    .namelen = (uint32_t)strlen(name),
					    .type = IFTODT(s->tree->nodes[inode].entry.mode) } };
	size_t size = FUSE_DIRENTPLUS_SIZE(&item);

	if (*len + size > SBX_MIN(s->request.read.size, sizeof(s->data)))
		return false;
	if (node != 0) {
		refresh(s, node);
		item.entry_out = entry_of(s, node);
	}
	memset(s->data + *len, 0, size);
	memcpy(s->data + *len, &item, sizeof(item));
	memcpy(s->data + *len + FUSE_NAME_OFFSET_DIRENTPLUS, name, item.dirent.namelen);
	*len += size;
	return true;
}

static void
serve_listing(struct server *s, uint32_t dir)
{
	uint64_t offset = s->request.read.offset;
	struct sbx_error e;
	size_t len = 0;

	if ((offset == 0 || !s->tree->nodes[dir].listed) && sbx_tree_list(s->tree, dir, &e) == -1) {
		answer(s, e.errnum, NULL, 0);
		return;
	}

	const struct sbx_node *nodes = s->tree->nodes;
	uint32_t child = nodes[dir].first;
	if (offset < AFTER_DOT)
		add_listed(s, &len, ".", 0, dir, AFTER_DOT);
	if (offset < AFTER_DOTS)
		add_listed(s, &len, "..", 0, dir != SBX_TOP_NODE ? nodes[dir].parent : dir, AFTER_DOTS);
	if (offset > AFTER_DOTS)
		child = offset - AFTER_DOTS < s->tree->count && nodes[offset - AFTER_DOTS].parent == dir ?
		    nodes[offset - AFTER_DOTS].next :
		    0;
	while (child != 0 &&
	    (nodes[child].gone ||
		add_listed(s, &len, nodes[child].name, child, child, AFTER_DOTS + (uint64_t)child)))
		child = nodes[child].next;
	answer(s, 0, s->data, len);
}

/*
 * An overlay cannot forget a name, and opens the old file even to write a new one there. That open, unlike
 * those of programs, has no O_NOATIME. So it succeeds, and only reading fails. After ENOENT gVisor would not
 * even delete the name.
 */
static int
open_lost(const struct server *s, uint32_t node)
{
	sbx_tree_note_loss(s->tree, node);
	return s->request.open.flags & O_NOATIME ? ESTALE : 0;
}

/*
 * If the host has changed the file, the kernel has an old size for it, and would copy up only so much. ESTALE
 * makes it look the file up and try again, but only once.
 */
static int
open_file(const struct server *s, uint32_t node)
{
	struct sbx_node *n = &s->tree->nodes[node];
	struct sbx_error e;
	struct stat st;

	if (n->entry.kept != -1)
		return 0;

	SBX_AUTOCLOSE int fd = sbx_tree_open_node(s->tree, node, SBX_O_FILE, &st, &e);
	if (fd == -1 && n->fd != -1)
		return 0;
	if (fd == -1)
		return s->tree->baseline != NULL && sbx_tree_has_lost(&e) ? open_lost(s, node) : e.errnum;
	if (s->tree->baseline == NULL && sbx_tree_replace(s->tree, node, &st))
		return ESTALE;
	if (n->fd != -1)
		return 0;
	n->retried = follow_host(s, node, &st) && !n->retried;
	if (n->retried)
		return ESTALE;
	sbx_tree_keep(s->tree, node, fd);
	if (n->entry.kept == -1)
		n->fd = sbx_take_fd(&fd);
	return 0;
}

static void
serve_open(struct server *s, uint32_t node)
{
	struct sbx_error ignored;
	int errnum = open_file(s, node);
	struct sbx_node *n = &s->tree->nodes[node];

	/* If this fails, the entry from before still stands, and can only lead to a conflict. */
	if (s->tree->baseline != NULL && s->tree->baseline->pending.len > 0)
		sbx_baseline_flush(s->tree->baseline, &ignored);
	if (errnum != 0) {
		answer(s, errnum, NULL, 0);
		return;
	}
	n->opens++;
	if (n->entry.flags & SBX_BASE_LOST) {
		ANSWER(s, fuse_open_out, .open_flags = FOPEN_DIRECT_IO);
		return;
	}
	ANSWER(s, fuse_open_out, .open_flags = n->stale ? 0 : FOPEN_KEEP_CACHE);
	n->stale = false;
}

static void
serve_release(const struct server *s, struct sbx_node *n)
{
	if (n->opens > 0 && --n->opens == 0)
		sbx_closep(&n->fd);
	answer(s, 0, NULL, 0);
}

static void
serve_read(struct server *s, const struct sbx_node *n)
{
	uint64_t at = s->request.read.offset, size = (uint64_t)n->entry.size;
	size_t len = SBX_MIN(s->request.read.size, sizeof(s->data));
	ssize_t got = n->entry.kept == -1 ?
	    pread(n->fd, s->data, len, (off_t)at) :
	    at < size ?
	    pread(s->tree->baseline->contents, s->data, SBX_MIN(len, size - at), n->entry.kept + (off_t)at) :
	    0;

	if (got == -1)
		answer(s, n->entry.flags & SBX_BASE_LOST ? ESTALE : errno, NULL, 0);
	else
		answer(s, 0, s->data, (size_t)got);
}

static void
serve_link(const struct server *s, uint32_t node)
{
	SBX_AUTOBUF struct sbx_buf target = { 0 };
	struct sbx_error e;
	int errnum = sbx_tree_read_link(s->tree, node, &target, &e) == 0 ? 0 : e.errnum;

	answer(s, errnum, target.data, target.len);
}

static void
serve_start(const struct server *s)
{
	uint32_t wanted = FUSE_ASYNC_READ | FUSE_DO_READDIRPLUS | FUSE_PARALLEL_DIROPS | FUSE_MAX_PAGES |
	    FUSE_AUTO_INVAL_DATA | (s->tree->baseline != NULL ? FUSE_CACHE_SYMLINKS : 0);

	ANSWER(s, fuse_init_out, .major = FUSE_KERNEL_VERSION, .minor = SBX_FUSE_MINOR,
	    .max_readahead = s->request.init.max_readahead, .flags = s->request.init.flags & wanted,
	    .max_write = PAGE, .time_gran = 1, .max_pages = MAX_READ / PAGE);
}

static void
serve(struct server *s, uint32_t node)
{
	switch (s->request.head.opcode) {
	case FUSE_INIT:
		serve_start(s);
		break;
	case FUSE_LOOKUP:
		serve_lookup(s, node);
		break;
	case FUSE_GETATTR:
		refresh(s, node);
		ANSWER(s, fuse_attr_out, .attr_valid = s->valid, .attr = attributes_of(s, node));
		break;
	case FUSE_OPENDIR:
		/* After ENOSYS the kernel opens directories by itself, and keeps their listings. */
		answer(s, s->tree->baseline != NULL ? ENOSYS : 0, &(struct fuse_open_out){ 0 },
		    sizeof(struct fuse_open_out));
		break;
	case FUSE_READDIRPLUS:
		serve_listing(s, node);
		break;
	case FUSE_RELEASEDIR:
		answer(s, 0, NULL, 0);
		break;
	case FUSE_READLINK:
		serve_link(s, node);
		break;
	case FUSE_OPEN:
		serve_open(s, node);
		break;
	case FUSE_READ:
		serve_read(s, &s->tree->nodes[node]);
		break;
	case FUSE_RELEASE:
		serve_release(s, &s->tree->nodes[node]);
		break;
	case FUSE_STATFS:
		ANSWER(s, fuse_statfs_out, .st = { .bsize = PAGE, .frsize = PAGE, .namelen = NAME_MAX });
		break;
	default:
		answer(s, ENOSYS, NULL, 0);
	}
}

int
sbx_mirror_serve(struct sbx_tree *t, int device, struct sbx_mirror_owner owner)
{
	static struct server s;

	s.tree = t;
	s.device = device;
	s.owner = owner;
	s.valid = t->baseline != NULL ? SBX_FUSE_FOREVER : LIVE_SECONDS;
	while (sbx_fuse_receive(device, &s.request.head, sizeof(s.request)) == 0) {
		if (s.request.head.nodeid < t->count)
			serve(&s, (uint32_t)s.request.head.nodeid);
		else
			answer(&s, ESTALE, NULL, 0);
	}
	return errno == ENODEV ? 0 : -1;
}
