#include "image/tree.h"

#include <archive_entry.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "archive/archive.h"
#include "base/io.h"
#include "base/program.h"
#include "base/progress.h"
#include "image/rootfs.h"

#define DRAFT ".new"

struct call {
	sbx_task *fn;
	void *arg;
};

static int
call_as_root(void *arg, struct sbx_error *e)
{
	const struct call *c = arg;

	if (geteuid() != 0 &&
	    (unshare(CLONE_NEWUSER) == -1 ||
		sbx_write_control(AT_FDCWD, "/proc/self/uid_map", e, "0 %d 1", SBX_USER_ID) == -1 ||
		sbx_write_control(AT_FDCWD, "/proc/self/gid_map", e, "0 %d 1", SBX_USER_ID) == -1))
		return sbx_userns_blocked("map an id", errno, e);
	return c->fn(c->arg, e);
}

int
sbx_image_enter(const struct sbx_idmap *ids, sbx_task *fn, void *arg, struct sbx_error *e)
{
	return sbx_idmap_enter(ids, -1, call_as_root, &(struct call){ fn, arg }, e);
}

void
sbx_variant_name(const struct sbx_idmap *ids, char name[SBX_NAME_SIZE])
{
	snprintf(name, SBX_NAME_SIZE, "%s-%u-%u", ids->several ? "several" : "one", ids->uid, ids->gid);
}

int
sbx_variant_begin(int parent, struct sbx_error *e)
{
	SBX_AUTOCLOSE int draft = -1;

	if (sbx_idmap_remove(parent, DRAFT, -1, 0, e) == -1)
		return -1;
	/* The parent keeps other users out. */
	if (mkdirat(parent, DRAFT, 0700) == -1 || (draft = openat(parent, DRAFT, SBX_O_DIR)) == -1 ||
	    fchmod(draft, 0777) == -1)
		return sbx_fail(e, errno, "make an image");
	return sbx_take_fd(&draft);
}

int
sbx_variant_commit(int parent, int draft, const char *name, struct sbx_error *e)
{
	if (fchmod(draft, 0755) == -1 || renameat(parent, DRAFT, parent, name) == -1)
		return sbx_fail(e, errno, "publish an image");
	return 0;
}

struct copy {
	int input, from, draft;
	char block[1 << 16];
};

static ssize_t
read_block(void *arg, const void **data, struct sbx_error *e)
{
	struct copy *c = arg;
	ssize_t n = sbx_read_some(c->input, c->block, sizeof(c->block));

	*data = c->block;
	return n != -1 ? n : sbx_fail(e, errno, "copy the image");
}

static void
amend_from_notes(void *notes, const char *path, struct archive_entry *entry)
{
	sbx_note_restore(sbx_json_str(notes, path), entry);
}

static int
unpack_copy(void *arg, struct sbx_error *e)
{
	struct copy *c = arg;
	SBX_AUTOROOTFS struct sbx_rootfs r = SBX_NO_ROOTFS;
	SBX_AUTOPUT json_object *notes = sbx_notes_load(c->from, e);
	struct sbx_layer layer = { read_block, c, .packed = true, .amend = amend_from_notes,
		.amend_arg = notes };

	if (notes == NULL || sbx_rootfs_begin(&r, c->draft, "root", INT64_MAX, e) == -1 ||
	    sbx_layer_apply(&r, &layer, e) == -1 || sbx_rootfs_finish(&r, c->draft, NULL, e) == -1)
		return -1;
	return syncfs(c->draft) == 0 ? 0 : sbx_fail(e, errno, "copy the image");
}

int
sbx_variant_copy(int parent, const struct sbx_idmap *from, const struct sbx_idmap *to, struct sbx_error *e)
{
	char old[SBX_NAME_SIZE], new[SBX_NAME_SIZE];
	struct sbx_feeder feeder;
	struct sbx_error ignored;

	sbx_variant_name(from, old);
	sbx_variant_name(to, new);

	SBX_AUTOCLOSE int source = openat(parent, old, SBX_O_DIR);
	if (source == -1)
		return sbx_fail(e, errno, "open its files");
	if (sbx_lock(source, LOCK_EX, e) == -1)
		return -1;
	if (faccessat(parent, new, F_OK, 0) == 0)
		return 0;

	SBX_AUTOCLOSE int draft = sbx_variant_begin(parent, e);
	if (draft == -1 || sbx_feeder_start(&feeder, source, "root", from, e) == -1)
		return -1;

	struct copy c = { .input = feeder.output, .from = source, .draft = draft };
	if (sbx_feeder_finish(&feeder, sbx_image_enter(to, unpack_copy, &c, e), e) == 0)
		return sbx_variant_commit(parent, draft, new, e);
	sbx_idmap_remove(parent, DRAFT, -1, 0, &ignored);
	return -1;
}

static int
walk(int dir, struct sbx_buf *path, sbx_visitor *fn, void *arg, struct sbx_error *e)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(dir, ".");
	size_t len = path->len;

	for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;
	     sbx_buf_resize(path, len)) {
		SBX_AUTOCLOSE int below = -1;

		sbx_buf_puts(path, "/");
		sbx_buf_puts(path, entry->d_name);

		struct sbx_visit file = { dir, entry->d_name, .path = path->data };
		if (fstatat(dir, file.name, &file.st, AT_SYMLINK_NOFOLLOW) == -1 ||
		    (S_ISDIR(file.st.st_mode) &&
			(below = openat(dir, file.name, SBX_O_DIR | O_NOFOLLOW)) == -1))
			break;
		if (fn(arg, &file, e) == -1 || (below != -1 && walk(below, path, fn, arg, e) == -1))
			return -1;
	}
	return errno == 0 ? 0 : sbx_fail(e, errno, "read the image's %s", path->data);
}

int
sbx_tree_walk(int root, sbx_visitor *fn, void *arg, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	sbx_buf_puts(&path, "");
	return walk(root, &path, fn, arg, e);
}

struct feed {
	int dir, output;
	const char *path;
};

static int
feed(void *arg, struct sbx_error *e)
{
	const struct feed *f = arg;

	if (f->dir != AT_FDCWD && fchdir(f->dir) == -1)
		return sbx_fail(e, errno, "read %s", f->path);
	return sbx_pack_plain(f->output, &(struct sbx_pack){ f->path, .whole = true }, e);
}

int
sbx_feeder_start(struct sbx_feeder *f, int dir, const char *path, const struct sbx_idmap *ids,
    struct sbx_error *e)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "read %s", path);

	SBX_AUTOCLOSE int near = ends[0];
	SBX_AUTOCLOSE int far = ends[1];
	f->error = mmap(NULL, sizeof(*f->error), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (f->error == MAP_FAILED || (f->pid = fork()) == -1)
		return sbx_fail(e, errno, "read %s", path);
	if (f->pid == 0) {
		struct feed job = { dir, far, path };

		sbx_close_others((int[]){ dir, far }, 2);
		sbx_progress_stop();
		signal(SIGPIPE, SIG_IGN);
		sbx_error_set(f->error, SBX_INTERNAL, "a helper process died");
		_exit((ids != NULL ? sbx_image_enter(ids, feed, &job, f->error) : feed(&job, f->error)) ==
		    -1);
	}
	fcntl(near, F_SETPIPE_SZ, 1 << 20);
	f->output = sbx_take_fd(&near);
	return 0;
}

int
sbx_feeder_finish(struct sbx_feeder *f, int result, struct sbx_error *e)
{
	sbx_closep(&f->output);
	/* Whichever failed first made the other fail. */
	if (sbx_wait(f->pid) != 0 && f->error->errnum != EPIPE) {
		*e = *f->error;
		result = -1;
	}
	munmap(f->error, sizeof(*f->error));
	return result;
}
