/*
 * File operations. The helper makes --fs-root its root and becomes the chosen account, so the
 * kernel confines every path, whatever the workload does to them meanwhile.
 */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "account.h"
#include "agent.h"
#include "archive/archive.h"
#include "archive/draft.h"
#include "base/io.h"
#include "base/remove.h"
#include "base/text.h"
#include "wire/message.h"
#include "wire/spool.h"

struct target {
	const char *path;
	/*
	 * An absolute path that does not start with --fs-root. It is looked up below that all the
	 * same, but was probably meant otherwise, so no directories are made for it.
	 */
	bool stray;
};

/* The reply has been sent. Each returns the fields of the END frame in result. */
typedef int verb(struct call *call, const struct target *t, json_object *result, struct sbx_error *e);

static int
read_target(json_object *request, const char *key, struct sbx_buf *text, struct target *t,
    struct sbx_error *e)
{
	if (sbx_json_path(request, key, text, e) == -1)
		return -1;

	const char *below = sbx_after(text->data, agent.fs_root);
	*t = (struct target){ text->data, false };
	if (strcmp(agent.fs_root, "/") == 0)
		return 0;
	if (below != NULL && (below[0] == '/' || below[0] == '\0'))
		t->path = below[strspn(below, "/")] != '\0' ? below + strspn(below, "/") : ".";
	else
		t->stray = text->data[0] == '/';
	return 0;
}

static int
do_read(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = open(t->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	SBX_AUTOSPOOL struct sbx_spool spool = sbx_spool_new(true);
	int64_t max = sbx_json_int(call->request, "max_bytes", 0);
	struct stat st;

	if (fd == -1 || fstat(fd, &st) == -1)
		return sbx_fail(e, errno, "read %s", t->path);
	if (!S_ISREG(st.st_mode))
		return sbx_refuse(e, SBX_INVALID, "%s is %s", t->path,
		    S_ISDIR(st.st_mode) ? "a directory" : "not a regular file");
	if (max > 0 && st.st_size > max)
		return sbx_refuse(e, SBX_LIMIT, "%s has %lld bytes, more than --max-size, %lld", t->path,
		    (long long)st.st_size, (long long)max);
	return sbx_spool_send(&spool, fd, t->path, call->conn, SBX_FRAME_DATA, e);
}

static int
do_write(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 };
	SBX_AUTOSPOOL struct sbx_spool spool = sbx_spool_new(true);
	SBX_AUTOCLOSE int dir = -1;
	SBX_AUTODRAFT struct sbx_draft draft = { 0 };
	SBX_AUTOCLOSE int fd = -1;
	SBX_AUTOPUT json_object *end = NULL;
	int64_t mode = sbx_json_int(call->request, "mode", -1), bytes = 0;
	struct sbx_frame f;
	struct stat old;

	if (t->path[strlen(t->path) - 1] == '/')
		return sbx_fail(e, EISDIR, "write %s", t->path);
	if ((dir = sbx_open_parent(t->path, !t->stray, &name, e)) == -1)
		return -1;
	if (fstatat(dir, name.data, &old, 0) == -1)
		old.st_mode = 0644;
	else if (S_ISDIR(old.st_mode) || faccessat(dir, name.data, W_OK, AT_EACCESS) == -1)
		return sbx_fail(e, S_ISDIR(old.st_mode) ? EISDIR : errno, "write %s", t->path);
	fd = openat(dir, sbx_draft_begin(&draft, dir), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd == -1)
		return sbx_fail(e, errno, "write %s", t->path);

	for (;; bytes += (int64_t)f.len) {
		if (sbx_frame_next(call->conn, &f, e) == -1)
			return -1;
		if (f.type != SBX_FRAME_DATA)
			break;
		if (sbx_spool_receive(&spool, call->conn, &f, fd, t->path, e) == -1)
			return -1;
	}
	if ((end = sbx_frame_object(call->conn, &f, SBX_FRAME_END, e)) == NULL)
		return -1;
	if (fchmod(fd, (mode >= 0 ? (mode_t)mode : old.st_mode) & 0777) == -1)
		return sbx_fail(e, errno, "write %s", t->path);
	sbx_json_set_int(result, "bytes", bytes);
	return sbx_draft_commit(&draft, name.data, t->path, e);
}

static int
do_put(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 };

	if (sbx_json_path(call->request, "name", &name, e) == -1)
		return -1;
	return sbx_unpack(call->conn,
	    &(struct sbx_unpack){ .source = name.data, .dest = t->path, .make_parents = !t->stray }, result,
	    e);
}

static int
do_get(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	return sbx_pack(call->conn, t->path, e);
}

static const char *
type_name(mode_t mode)
{
	return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "dir" : S_ISLNK(mode) ? "symlink" : "other";
}

/* Adds an ITEM frame about path in dir to out. */
static int
add_entry(struct sbx_buf *out, int dir, const char *path, const char *name, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *entry = sbx_json_object();
	char text[PATH_MAX];
	struct stat st;
	ssize_t n;

	if (fstatat(dir, path, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return sbx_fail(e, errno, "stat %s", path);
	snprintf(text, sizeof(text), "%04o", st.st_mode & 07777);
	sbx_json_set_str(entry, "name", name);
	sbx_json_set_str(entry, "type", type_name(st.st_mode));
	sbx_json_set_int(entry, "size", st.st_size);
	sbx_json_set_str(entry, "mode", text);
	sbx_json_set_int(entry, "uid", st.st_uid);
	sbx_json_set_int(entry, "gid", st.st_gid);
	sbx_json_set_time(entry, "modified", st.st_mtime);
	if (S_ISLNK(st.st_mode) && (n = readlinkat(dir, path, text, sizeof(text))) > 0)
		sbx_json_set_bytes(entry, "target", text, (size_t)n);
	sbx_frame_add_json(out, SBX_FRAME_ITEM, entry);
	return 0;
}

static int
flush(int conn, struct sbx_buf *frames, struct sbx_error *e)
{
	if (sbx_write_all(conn, frames->data, frames->len) == -1)
		return sbx_wire_lost(e, errno);
	sbx_buf_resize(frames, 0);
	return 0;
}

static int
do_stat(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 }, frames = { 0 };

	sbx_path_split(t->path, NULL, &name);
	return add_entry(&frames, AT_FDCWD, t->path, name.data, e) == 0 ? flush(call->conn, &frames, e) : -1;
}

static int
do_ls(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = open(t->path, SBX_O_PATH | O_DIRECTORY);
	SBX_AUTOLIST struct sbx_list names = { 0 };
	SBX_AUTOBUF struct sbx_buf frames = { 0 };

	if (dir == -1)
		return do_stat(call, t, result, e);
	if (sbx_list_dir(dir, ".", &names, e) == -1)
		return sbx_fail(e, e->errnum, "list %s", t->path);
	for (size_t i = 0; i < names.len; i++) {
		if (add_entry(&frames, dir, names.items[i], names.items[i], e) == -1 && e->errnum != ENOENT)
			return -1;
		if (frames.len > 65536 && flush(call->conn, &frames, e) == -1)
			return -1;
	}
	return flush(call->conn, &frames, e);
}

static int
do_mkdir(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	if (t->stray && mkdir(t->path, 0777) == -1 && errno != EEXIST)
		return sbx_fail(e, errno, "mkdir %s", t->path);
	return sbx_make_dirs(AT_FDCWD, t->path, 0777, e);
}

static int
do_rm(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf parent = { 0 }, name = { 0 };
	struct stat st;

	sbx_path_split(t->path, &parent, &name);
	if (strcmp(name.data, ".") == 0 || strcmp(name.data, "..") == 0)
		return sbx_refuse(e, SBX_INVALID, "--fs-root, \".\" and \"..\" cannot be removed");

	SBX_AUTOCLOSE int dir = open(parent.data, SBX_O_PATH | O_DIRECTORY);
	if (dir == -1 || fstatat(dir, name.data, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return sbx_fail(e, errno, "remove %s", t->path);
	return sbx_remove_tree(dir, name.data, SBX_REMOVE_FORCE, e);
}

static int
do_mv(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 }, name = { 0 };
	struct target to;

	if (read_target(call->request, "to", &text, &to, e) == -1)
		return -1;
	sbx_path_split(t->path, NULL, &name);

	SBX_AUTOCLOSE int dir = open(to.path, SBX_O_PATH | O_DIRECTORY);
	if (renameat(AT_FDCWD, t->path, dir != -1 ? dir : AT_FDCWD, dir != -1 ? name.data : to.path) == 0)
		return 0;
	if (errno == EXDEV)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "%s is part of the image or on another file system: run mv with sbx-exec", t->path);
	return sbx_fail(e, errno, "move %s to %s", t->path, to.path);
}

static int
do_watch(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	return watch_files(call, t->path, e);
}

static verb *
find_verb(json_object *request)
{
	static const struct {
		const char *name;
		verb *run;
	} verbs[] = { { "read", do_read }, { "write", do_write }, { "put", do_put }, { "get", do_get },
		{ "stat", do_stat }, { "ls", do_ls }, { "mkdir", do_mkdir }, { "rm", do_rm }, { "mv", do_mv },
		{ "watch", do_watch } };

	for (size_t i = 0; i < SBX_COUNT(verbs); i++)
		if (sbx_json_is(request, "verb", verbs[i].name))
			return verbs[i].run;
	return NULL;
}

int
op_files(struct call *call, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *result = sbx_json_object();
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	verb *run = find_verb(call->request);
	struct account account;
	struct target t;

	if (run == NULL)
		return sbx_refuse(e, SBX_UNSUPPORTED, "the agent has no such file operation");
	if (read_target(call->request, "path", &text, &t, e) == -1 ||
	    account_find(sbx_json_str(call->request, "user"), &account, e) == -1)
		return -1;
	sbx_close_others(&call->conn, 1);
	/* This process is outside the workload's limits, and the workload decides what it finds. */
	setrlimit(RLIMIT_DATA, &(struct rlimit){ 64 << 20, 64 << 20 });
	if (confine_to_fs_root(e) == -1 || account_become(&account, e) == -1)
		return -1;
	sbx_reply(call->conn, NULL);

	bool failed = run(call, &t, result, e) == -1;
	if (failed && t.stray && e->code == SBX_NOT_FOUND)
		sbx_error_set(e, e->code, "%s (absolute paths start at --fs-root, %s)", e->msg,
		    agent.fs_root);
	sbx_frame_send_end(call->conn, result, failed ? e : NULL);
	return 0;
}
