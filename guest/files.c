/*
 * File operations. The helper makes --fs-root its root and becomes the chosen account, so the
 * kernel confines every path, whatever the workload does to them meanwhile.
 */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "archive/archive.h"
#include "archive/draft.h"
#include "base/io.h"
#include "base/remove.h"
#include "base/text.h"
#include "files.h"
#include "wire/message.h"
#include "wire/spool.h"

static int
read_target(json_object *request, const char *key, struct sbx_buf *text, struct target *t,
    struct sbx_error *e)
{
	if (sbx_json_path(request, key, text, e) == -1)
		return -1;
	if (starts_at_home(request)) {
		SBX_AUTOBUF struct sbx_buf whole = { 0 };

		account_expand(t->account, text->data, &whole);
		text->len = 0;
		sbx_path_clean(whole.data, text);
	}

	const char *below = sbx_after(text->data, agent.fs_root);
	t->path = text->data;
	if (strcmp(agent.fs_root, "/") == 0)
		return 0;
	if (below != NULL && (below[0] == '/' || below[0] == '\0'))
		t->path = below[strspn(below, "/")] != '\0' ? below + strspn(below, "/") : ".";
	else
		t->stray = text->data[0] == '/';
	return 0;
}

/* With "detail", a verb that makes a file says what it has made. */
static int
add_entry(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	if (sbx_json_get(call->request, "detail") == NULL)
		return 0;
	/* The path is looked up anew, which root must not do for another. */
	if (t->dir != -1 && account_assume(t->account) == -1)
		return sbx_fail(e, errno, "become %s", t->account->pw.name);

	json_object *entry = entry_of(call->request, t->account, t->path, e);
	if (entry == NULL)
		sbx_json_set_str(entry = sbx_json_object(), "path", t->path);
	sbx_json_set(result, "entry", entry);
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
	if (t->dir != -1)
		sbx_buf_puts(&name, t->name.data);
	if ((dir = t->dir != -1 ? t->dir : sbx_open_parent(t->path, !t->stray, &name, e)) == -1)
		return -1;

	bool replaces = fstatat(dir, name.data, &old, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISLNK(old.st_mode);
	if (!replaces)
		old.st_mode = 0644;
	else if (S_ISDIR(old.st_mode) || faccessat(dir, name.data, W_OK, AT_EACCESS) == -1)
		return sbx_fail(e, S_ISDIR(old.st_mode) ? EISDIR : errno, "write %s", t->path);
	sbx_draft_begin(&draft, dir);
	if (replaces)
		draft.name[strlen(draft.name) - 1] = REPLACING;
	if ((fd = openat(dir, draft.name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) == -1)
		return sbx_fail(e, errno, "write %s", t->path);
	if (entry_set_attributes(call->request, fd, t->path, e) == -1)
		return -1;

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
	if (t->dir != -1)
		account_give(t->account, fd);
	if (fchmod(fd, (mode >= 0 ? (mode_t)mode : old.st_mode) & 0777) == -1)
		return sbx_fail(e, errno, "write %s", t->path);
	sbx_json_set_int(result, "bytes", bytes);
	return sbx_draft_commit(&draft, name.data, t->path, e) == 0 ? add_entry(call, t, result, e) : -1;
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

static int
do_mkdir(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	struct stat st;

	if (sbx_json_bool(call->request, "exact") && stat(t->path, &st) == 0)
		return sbx_refuse(e, S_ISDIR(st.st_mode) ? SBX_EXISTS : SBX_INVALID, "%s exists already%s",
		    t->path, S_ISDIR(st.st_mode) ? "" : ", and is not a directory");
	if (t->dir != -1 ? way_mkdir(t->dir, t->name.data, t->account) == -1 :
			   t->stray && mkdir(t->path, 0777) == -1 && errno != EEXIST)
		return sbx_fail(e, errno, "mkdir %s", t->path);
	if (t->dir == -1 && sbx_make_dirs(AT_FDCWD, t->path, 0777, e) == -1)
		return -1;
	return add_entry(call, t, result, e);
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
	SBX_AUTOBUF struct sbx_buf text = { 0 }, name = { 0 }, parent = { 0 };
	struct target to = { .account = t->account, .dir = -1 };
	bool exact = sbx_json_bool(call->request, "exact");
	struct stat st;

	if (read_target(call->request, "to", &text, &to, e) == -1)
		return -1;
	sbx_path_split(exact ? to.path : t->path, &parent, &name);
	if (exact && !to.stray && lstat(t->path, &st) == 0 &&
	    sbx_make_dirs(AT_FDCWD, parent.data, 0777, e) == -1)
		return -1;

	SBX_AUTOCLOSE int dir = exact ? -1 : open(to.path, SBX_O_PATH | O_DIRECTORY);
	if (renameat(AT_FDCWD, t->path, dir != -1 ? dir : AT_FDCWD, dir != -1 ? name.data : to.path) == 0)
		return add_entry(call, &to, result, e);
	if (errno == EXDEV)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "%s is part of the image or on another file system: run mv with sbx-exec", t->path);
	return sbx_fail(e, errno, "move %s to %s", t->path, to.path);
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

/* With "assisted", root makes what the account then owns. */
static int
take_account(json_object *request, verb *run, struct target *t, struct sbx_error *e)
{
	static const struct account root = { .group_count = 1 };

	if (sbx_json_bool(request, "assisted") && starts_at_home(request) && !agent.one_id &&
	    (run == do_write || run == do_mkdir) && way_make(t, e) == -1)
		return -1;
	return account_become(t->dir != -1 ? &root : t->account, e);
}

int
op_files(struct call *call, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *result = sbx_json_object();
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	verb *run = find_verb(call->request);
	struct account account;
	struct target t = { .account = &account, .dir = -1 };

	if (run == NULL)
		return sbx_refuse(e, SBX_UNSUPPORTED, "the agent has no such file operation");
	if (account_of(call->request, &account, e) == -1 ||
	    read_target(call->request, "path", &text, &t, e) == -1)
		return -1;
	sbx_close_others((int[]){ call->conn, call->control }, 2);
	/* This process is outside the workload's limits, and the workload decides what it finds. */
	setrlimit(RLIMIT_DATA, &(struct rlimit){ 64 << 20, 64 << 20 });
	if (confine_to_fs_root(e) == -1 || take_account(call->request, run, &t, e) == -1)
		return -1;
	sbx_reply(call->conn, NULL);

	bool failed = run(call, &t, result, e) == -1;
	if (failed && t.stray && e->code == SBX_NOT_FOUND)
		sbx_error_set(e, e->code, "%s (absolute paths start at --fs-root, %s)", e->msg,
		    agent.fs_root);
	sbx_frame_send_end(call->conn, result, failed ? e : NULL);
	return 0;
}
