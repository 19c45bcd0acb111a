#include "sbx-image/rootfs.h"

#include <string.h>
#include <time.h>

#include "base/io.h"
#include "base/remove.h"

enum { ENTRY_BYTES = 4096, MAX_LINKS = 40, MAX_STEPS = 1024 };

int
sbx_rootfs_begin(struct sbx_rootfs *r, int variant, const char *name, struct sbx_tally tally,
    struct sbx_error *e)
{
	r->tally = tally;
	if ((mkdirat(variant, name, 0700) == -1 && errno != EEXIST) ||
	    (r->root = openat(variant, name, SBX_O_DIR)) == -1 || fchmod(r->root, 0755) == -1)
		return sbx_fail(e, errno, "make an image");
	return 0;
}

void
sbx_rootfs_free(struct sbx_rootfs *r)
{
	sbx_closep(&r->root);
	sbx_map_free(&r->own);
	sbx_notes_free(&r->notes);
}

void
sbx_place_free(struct sbx_place *p)
{
	sbx_closep(&p->fd);
	sbx_buf_free(&p->path);
}

int
sbx_tally_charge(struct sbx_tally *t, int64_t entries, int64_t bytes, struct sbx_error *e)
{
	if ((t->entries += entries) > SBX_IMAGE_MAX_ENTRIES)
		return sbx_refuse(e, SBX_LIMIT, "the image has more than %d entries", SBX_IMAGE_MAX_ENTRIES);
	if (bytes < 0 || bytes > t->max_bytes - t->bytes - entries * ENTRY_BYTES)
		return sbx_refuse(e, SBX_LIMIT, "the image expands past --max-size, %lld bytes",
		    (long long)t->max_bytes);
	t->bytes += bytes + entries * ENTRY_BYTES;
	return 0;
}

static uint64_t
key_of(struct sbx_rootfs *r, const struct sbx_place *p)
{
	return sbx_map_key(&r->own, p->path.data, p->path.len);
}

static void
extend(struct sbx_place *p, const char *name)
{
	sbx_buf_puts(&p->path, "/");
	sbx_buf_puts(&p->path, name);
}

int
sbx_rootfs_note_made(struct sbx_rootfs *r, struct sbx_place *p, const char *name, struct sbx_error *e)
{
	size_t len = p->path.len;

	if (p->depth >= SBX_IMAGE_MAX_DEPTH || len + 1 + strlen(name) >= PATH_MAX)
		return sbx_refuse(e, SBX_LIMIT, "a path has at most %d parts and %d bytes",
		    SBX_IMAGE_MAX_DEPTH, PATH_MAX - 1);
	/* The first layer has nothing below it to hide. */
	if (r->stacked) {
		extend(p, name);
		sbx_map_set(&r->own, key_of(r, p), 1);
		sbx_buf_resize(&p->path, len);
	}
	return 0;
}

/* One that the archive needs but does not list. */
static int
make_directory(struct sbx_rootfs *r, struct sbx_place *p, const char *name, struct sbx_error *e)
{
	if (sbx_tally_charge(&r->tally, 1, 0, e) == -1)
		return -1;
	if (mkdirat(p->fd, name, 0700) == -1)
		return sbx_fail(e, errno, "make %s/%s", p->path.data, name);
	return sbx_notes_apply(&r->notes,
	    &(struct sbx_attrs){ .mode = S_IFDIR | 0755, .mtime.tv_sec = time(NULL) }, p->fd, name, false, e);
}

/* Returns -1 with errno set, and p as it was. */
static int
step(struct sbx_place *p, const char *name)
{
	bool up = strcmp(name, "..") == 0;

	if (name[0] == '\0' || strcmp(name, ".") == 0 || (up && p->depth == 0))
		return 0;

	int next = openat(p->fd, name, SBX_O_DIR | O_NOFOLLOW);
	if (next == -1)
		return -1;
	close(p->fd);
	p->fd = next;
	p->depth += up ? -1 : 1;
	if (up)
		sbx_buf_resize(&p->path, (size_t)(strrchr(p->path.data, '/') - p->path.data));
	else
		extend(p, name);
	return 0;
}

/* Returns 1, 0 or -1 as sbx_rootfs_find does. budget is the steps left. */
static int
follow(struct sbx_rootfs *r, struct sbx_place *p, char *rest, bool make, int links, int *budget,
    struct sbx_error *e)
{
	char target[PATH_MAX];

	if (rest[0] == '/' || p->fd == -1) {
		sbx_place_free(p);
		*p = (struct sbx_place){ .fd = openat(r->root, ".", SBX_O_DIR) };
		sbx_buf_puts(&p->path, "");
	}
	for (const char *name; (name = strsep(&rest, "/")) != NULL;) {
		if (--*budget < 0 || links > MAX_LINKS)
			return sbx_refuse(e, SBX_LIMIT, "its path leads through too many links");
		if (step(p, name) == 0)
			continue;
		if (errno == ENOENT && make) {
			if (sbx_rootfs_note_made(r, p, name, e) == -1 || make_directory(r, p, name, e) == -1)
				return -1;
			if (step(p, name) == 0)
				continue;
		}

		ssize_t len = errno == ENOTDIR || errno == ELOOP ?
		    readlinkat(p->fd, name, target, sizeof(target) - 1) :
		    -1;
		if (len == -1 && !make && (errno == ENOENT || errno == EINVAL))
			return 0;
		if (len == -1)
			return errno == EINVAL ?
			    sbx_refuse(e, SBX_CORRUPT, "%s/%s is no directory", p->path.data, name) :
			    sbx_fail(e, errno, "open %s/%s", p->path.data, name);
		target[len] = '\0';

		int found = follow(r, p, target, make, links + 1, budget, e);
		if (found != 1)
			return found;
	}
	return 1;
}

int
sbx_rootfs_find(struct sbx_rootfs *r, const char *path, bool make, struct sbx_place *p, struct sbx_error *e)
{
	SBX_AUTOFREE char *rest = sbx_must(strdup(path));
	int budget = MAX_STEPS;

	sbx_place_free(p);

	int found = follow(r, p, rest, make, 0, &budget, e);
	/* What the layer puts there needs every directory above it. */
	for (size_t len = 1; found == 1 && make && r->stacked && len <= p->path.len; len++)
		if (len == p->path.len || p->path.data[len] == '/')
			sbx_map_set(&r->own, sbx_map_key(&r->own, p->path.data, len), 1);
	return found;
}

static int
hide_all(struct sbx_rootfs *r, struct sbx_place *p, struct sbx_error *e)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(p->fd, ".");

	/* These count, or an archive could have the same files looked at without end. */
	for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;)
		if ((r->tally.entries++, sbx_tally_charge(&r->tally, 0, 0, e)) == -1 ||
		    sbx_rootfs_hide(r, p, entry->d_name, e) == -1)
			return -1;
	return errno == 0 ? 0 : sbx_fail(e, errno, "read %s", p->path.data);
}

int
sbx_rootfs_hide(struct sbx_rootfs *r, struct sbx_place *p, const char *name, struct sbx_error *e)
{
	SBX_AUTOPLACE struct sbx_place below = { .fd = -1 };
	struct stat st;

	if (!r->stacked)
		return 0;
	if (name == NULL)
		return hide_all(r, p, e);
	sbx_buf_puts(&below.path, p->path.data);
	extend(&below, name);
	if (sbx_map_get(&r->own, key_of(r, &below)) == 0)
		return sbx_remove_tree(p->fd, name, 0, e);
	if ((below.fd = openat(p->fd, name, SBX_O_DIR | O_NOFOLLOW)) == -1 || fstat(below.fd, &st) == -1)
		return errno == ENOTDIR || errno == ELOOP || errno == ENOENT ?
		    0 :
		    sbx_fail(e, errno, "open %s", below.path.data);

	int result = hide_all(r, &below, e);
	futimens(below.fd, (struct timespec[]){ st.st_atim, st.st_mtim });
	return result;
}

struct noting {
	const struct sbx_rootfs *r;
	FILE *out;
};

static int
write_note(void *arg, const struct sbx_visit *file, struct sbx_error *e)
{
	const struct noting *n = arg;

	return sbx_notes_write(&n->r->notes, n->r->root, file, n->out, e);
}

int
sbx_rootfs_finish(struct sbx_rootfs *r, int variant, struct sbx_error *e)
{
	if (r->notes.by_inode.len == 0)
		return 0;

	SBX_AUTOCLOSE int tree = openat(variant, "root", SBX_O_DIR);
	struct noting n = { r, sbx_notes_append(variant, e) };
	if (n.out == NULL)
		return -1;

	int result = sbx_tree_walk(tree, write_note, &n, e);
	return fclose(n.out) != 0 && result == 0 ? sbx_fail(e, errno, "write the image") : result;
}
