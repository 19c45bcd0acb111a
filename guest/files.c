/*
 * File operations. The helper becomes the chosen account. Unless it was given an absolute path outside
 * --fs-root, it also makes that its root, so the kernel confines every path, whatever the workload does to
 * them meanwhile.
 */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "archive/archive.h"
#include "archive/draft.h"
#include "base/io.h"
#include "base/remove.h"
#include "files.h"
#include "supervisor.h"
#include "wire/message.h"
#include "wire/spool.h"

/* The kernel's own files have sizes that say nothing of their content. They are sent whole. */
static int
start_at_offset(struct call *call, int fd, const struct stat *st, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *version = sbx_json_object();
	int64_t offset = sbx_json_int(call->request, "offset", 0);

	if (st->st_size <= 0 || pread(fd, &(char){ 0 }, 1, st->st_size - 1) != 1)
		return 0;
	offset = offset < 0 ? st->st_size + offset : SBX_MIN(offset, st->st_size);
	if (lseek(fd, offset > 0 ? offset : 0, SEEK_SET) == -1)
		return sbx_fail(e, errno, "seek");
	sbx_json_set_int(version, "size", st->st_size);
	sbx_json_set_int(version, "inode", (int64_t)(st->st_ino & INT64_MAX));
	sbx_json_set_int(version, "changed_ns",
	    st->st_ctim.tv_sec % INT32_MAX * 1000000000 + st->st_ctim.tv_nsec);
	return sbx_frame_send_json(call->conn, SBX_FRAME_ITEM, version, e);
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
	if (sbx_json_get(call->request, "offset") != NULL && start_at_offset(call, fd, &st, e) == -1)
		return -1;
	return sbx_spool_send(&spool, fd, t->path, call->conn, SBX_FRAME_DATA, e);
}

/* Git trusts a repository only if its directory has the same owner, which "cp -a" would have seen to. */
static void
give_to_repository(const char *path)
{
	SBX_AUTOCLOSE int dir = open(path, SBX_O_DIR);
	struct stat git;

	if (fstatat(dir, ".git", &git, AT_SYMLINK_NOFOLLOW) == 0 && git.st_uid == 0 && platform.chown != NULL)
		platform.chown(dir, 0, git.st_gid);
}

static bool
is_empty_dir(const char *path)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(AT_FDCWD, path);

	return d != NULL && sbx_next_entry(d) == NULL;
}

static int
do_put(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 };

	if (sbx_json_path(call->request, "name", &name, e) == -1)
		return -1;

	struct sbx_unpack plan = {
		.source = name.data, .dest = t->path, .trusted = true, .make_parents = true
	};
	bool fills = t->account->pw.uid == 0 && is_empty_dir(t->path);
	SBX_AUTOCLOSE int dir = open(t->path, SBX_O_PATH | O_DIRECTORY);
	sbx_json_set_bool(result, "inside",
	    dir != -1 && strcmp(name.data, ".") != 0 && strcmp(name.data, "..") != 0);
	if (sbx_unpack(call->conn, &plan, result, e) == -1)
		return -1;
	if (fills)
		give_to_repository(t->path);
	return 0;
}

static int
do_get(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	return sbx_pack_framed(call->conn,
	    &(struct sbx_pack){ .path = t->path, .without_git = sbx_json_bool(call->request, "without_git") },
	    e);
}

static int
do_mkdir(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	struct stat st;

	if (sbx_json_bool(call->request, "exact") && stat(t->path, &st) == 0)
		return sbx_refuse(e, S_ISDIR(st.st_mode) ? SBX_EXISTS : SBX_INVALID, "%s exists already%s",
		    t->path, S_ISDIR(st.st_mode) ? "" : ", and is not a directory");
	if (t->dir != -1 && assist_mkdir(t->dir, t->name.data, t->account) == -1)
		return sbx_fail(e, errno, "mkdir %s", t->path);
	if (t->dir == -1 && sbx_make_dirs(AT_FDCWD, t->path, 0777, e) == -1)
		return -1;
	return entry_add(call, t, result, e);
}

/* A change of owner clears the set-id bits, so the mode comes last. */
static int
do_own(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	int64_t uid = sbx_json_int(call->request, "uid", -1), gid = sbx_json_int(call->request, "gid", -1),
		mode = sbx_json_int(call->request, "mode", -1);

	if (((uid != -1 || gid != -1) && platform.chown != NULL &&
		chown(t->path, (uid_t)uid, (gid_t)gid) == -1) ||
	    (mode != -1 && chmod(t->path, (mode_t)mode & 07777) == -1))
		return sbx_fail(e, errno, "change the owner or mode of %s", t->path);
	return do_stat(call, t, result, e);
}

static int
do_rm(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf parent = { 0 }, name = { 0 };
	struct stat st;

	sbx_path_split(t->path, &parent, &name);
	if (strcmp(name.data, ".") == 0 || strcmp(name.data, "..") == 0)
		return sbx_refuse(e, SBX_INVALID, "--fs-root, \"/\", \".\" and \"..\" cannot be removed");

	SBX_AUTOCLOSE int dir = open(parent.data, SBX_O_PATH | O_DIRECTORY);
	if (dir == -1 || fstatat(dir, name.data, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return sbx_fail(e, errno, "remove %s", t->path);
	return sbx_remove_tree(dir, name.data, SBX_REMOVE_FORCE, e);
}

/* A move into or out of --fs-root is not confined by the kernel, so the path within is walked instead. */
static int
open_directory(const struct target *t, const char *path, bool crosses, struct sbx_error *e)
{
	if (crosses && !t->outside)
		return open_below_fs_root(path, e);

	int dir = open(path, SBX_O_PATH | O_DIRECTORY);
	return dir != -1 ? dir : sbx_fail(e, errno, "open %s", path);
}

static int
open_parent(const struct target *t, bool crosses, struct sbx_buf *name, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf parent = { 0 };

	sbx_path_split(t->path, &parent, name);
	if (t->path[strlen(t->path) - 1] == '/')
		sbx_buf_puts(name, "/");
	return open_directory(t, parent.data, crosses, e);
}

static int
do_mv(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 }, new_name = { 0 }, path = { 0 };
	struct target to = *t->to;
	bool exact = sbx_json_bool(call->request, "exact"), crosses = t->outside != to.outside;
	SBX_AUTOCLOSE int from = open_parent(t, crosses, &name, e);
	SBX_AUTOCLOSE int dir = -1;

	if (from == -1)
		return -1;
	sbx_path_split(to.path, &path, &new_name);
	if (exact && (to.outside || !crosses) && faccessat(from, name.data, F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
	    sbx_make_dirs(AT_FDCWD, path.data, 0777, e) == -1)
		return -1;
	new_name.len = path.len = 0;
	if (!exact && (dir = open_directory(&to, to.path, crosses, e)) != -1)
		sbx_buf_puts(&new_name, name.data);
	else if ((dir = open_parent(&to, crosses, &new_name, e)) == -1)
		return -1;
	else if (crosses && !to.outside && !exact && readlinkat(dir, new_name.data, (char[1]){ 0 }, 1) == 1)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "%s is a link, which a move into --fs-root does not follow", to.path);
	if (supervised_rename(from, name.data, dir, new_name.data) == -1)
		return errno == EXDEV ?
		    sbx_refuse(e, SBX_UNSUPPORTED,
			"%s is on another file system or holds a mount point: run mv with sbx-exec",
			t->path) :
		    sbx_fail(e, errno, "move %s to %s", t->path, to.path);
	if (crosses && !to.outside) {
		sbx_buf_puts(&path, agent.fs_root);
		sbx_path_clean(to.path, &path);
		to.path = path.data;
	}
	return entry_add(call, &to, result, e);
}

static verb *
find_verb(json_object *request)
{
	static const struct {
		const char *name;
		verb *run;
	} verbs[] = { { "read", do_read }, { "write", do_write }, { "put", do_put }, { "get", do_get },
		{ "stat", do_stat }, { "ls", do_ls }, { "mkdir", do_mkdir }, { "rm", do_rm }, { "mv", do_mv },
		{ "own", do_own }, { "watch", do_watch }, { "glob", do_glob }, { "survey", do_survey } };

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

	if (sbx_json_bool(request, "assisted") && starts_at_home(request) && platform.chown != NULL &&
	    (run == do_write || run == do_mkdir) && assist_open_parent(t, e) == -1)
		return -1;
	return platform.become(t->dir != -1 ? &root : t->account, e);
}

/*
 * A machine learns that the host has no room only when it writes to its disk, so content counts once it has.
 * The overlay would not report the failure.
 */
static int
open_disk_to_sync(verb *run)
{
	return agent.upper != -1 && (run == do_write || run == do_put) ? openat(agent.upper, ".", SBX_O_DIR) :
									 -1;
}

static int
sync_disk(int disk, const char *path, struct sbx_error *e)
{
	return disk == -1 || syncfs(disk) == 0 ? 0 : sbx_fail(e, errno, "store %s on the host's disk", path);
}

static void
target_free(struct target *t)
{
	sbx_buf_free(&t->name);
}

int
op_files(struct call *call, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *result = sbx_json_object(), *reply = sbx_json_object();
	SBX_AUTOBUF struct sbx_buf text = { 0 }, to_text = { 0 };
	verb *run = find_verb(call->request);
	struct account account;
	struct target to = { .account = &account, .dir = -1 };
	SBX_AUTO(target_free) struct target t = { .account = &account, .to = &to, .dir = -1 };

	if (run == NULL)
		return sbx_refuse(e, SBX_UNSUPPORTED, "the agent has no such file operation");
	if (account_of(call->request, &account, e) == -1 ||
	    target_read(call->request, "path", &text, &t, e) == -1 ||
	    (run == do_mv && target_read(call->request, "to", &to_text, &to, e) == -1))
		return -1;
	if (platform.advance_clock != NULL)
		platform.advance_clock(sbx_json_int(call->request, "time_ms", 0));

	struct stat root;
	t.root_device = run == do_survey && stat("/", &root) == 0 ? root.st_dev : 0;

	SBX_AUTOCLOSE int disk = open_disk_to_sync(run);
	sbx_close_others((int[]){ call->conn, call->control, disk, run == do_mv ? supervisor_line() : -1 },
	    4);
#ifndef __SANITIZE_ADDRESS__
	/* This process is outside the workload's limits, and the workload decides what it finds. */
	setrlimit(RLIMIT_DATA, &(struct rlimit){ 64 << 20, 64 << 20 });
#endif
	if ((!t.outside && !to.outside && confine_to_fs_root(e) == -1) ||
	    take_account(call->request, run, &t, e) == -1)
		return -1;
	sbx_json_set_bool(reply, "absolute", true);
	sbx_reply(call->conn, reply);

	bool failed = run(call, &t, result, e) == -1 || sync_disk(disk, t.path, e) == -1;
	sbx_frame_send_end(call->conn, result, failed ? e : NULL);
	return 0;
}
