/* What "stat" and "ls" say of files. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "archive/draft.h"
#include "base/io.h"
#include "base/text.h"
#include "change/survey.h"
#include "files.h"
#include "wire/frame.h"
#include "wire/message.h"

enum { MAX_DEPTH = 256, MAX_ATTRIBUTES = 8192 };

static void
set_status(json_object *entry, const struct stat *st)
{
	char mode[8];

	snprintf(mode, sizeof(mode), "%04o", st->st_mode & 07777);
	sbx_json_set_str(entry, "type", sbx_type_name(st->st_mode));
	sbx_json_set_int(entry, "size", st->st_size);
	sbx_json_set_str(entry, "mode", mode);
	sbx_json_set_int(entry, "uid", st->st_uid);
	sbx_json_set_int(entry, "gid", st->st_gid);
	sbx_json_set_time(entry, "modified", st->st_mtime);
}

void
path_for_workload(const char *path, struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf below = { 0 };

	sbx_path_clean(path, &below);
	sbx_buf_puts(out, strcmp(helper_root, "/") != 0 ? helper_root : "");
	sbx_buf_puts(out, below.len > 1 || out->len == 0 ? below.data : "");
}

static void
set_path(json_object *entry, const char *key, const char *path)
{
	SBX_AUTOBUF struct sbx_buf whole = { 0 };

	path_for_workload(path, &whole);
	sbx_json_set_str(entry, key, whole.data);
}

/* Below another --fs-root there is no /etc/passwd. Most files have the owner of the one before. */
static void
set_owner(json_object *entry, const struct account *a, const struct stat *st)
{
	static struct sbx_passwd owner;
	static char group[64];
	static gid_t gid;

	if ((owner.name[0] == '\0' || owner.uid != st->st_uid) &&
	    !sbx_passwd_find(NULL, st->st_uid, &owner)) {
		owner.uid = st->st_uid;
		sbx_decimal(owner.name, st->st_uid);
		if (st->st_uid == a->pw.uid)
			owner = a->pw;
	}
	if ((group[0] == '\0' || gid != st->st_gid) && !sbx_group_name(gid = st->st_gid, group))
		sbx_decimal(group, gid);
	sbx_json_set_str(entry, "owner", owner.name);
	sbx_json_set_str(entry, "group", group);
}

static void
set_attributes(json_object *entry, const char *path, const char *prefix)
{
	static char names[65536], value[MAX_ATTRIBUTES];
	SBX_AUTOPUT json_object *found = sbx_json_object();
	ssize_t len = listxattr(path, names, sizeof(names) - 1), room = MAX_ATTRIBUTES;

	for (const char *name = names; len > 0 && name < names + len; name += strlen(name) + 1) {
		const char *key = sbx_after(name, prefix);
		ssize_t n = key != NULL ? getxattr(path, name, value, sizeof(value)) : -1;

		if (n != -1 && (room -= n + (ssize_t)strlen(name)) >= 0 && sbx_utf8_valid(key, strlen(key)) &&
		    sbx_utf8_valid(value, (size_t)n))
			sbx_json_set_bytes(found, key, value, (size_t)n);
	}
	if (json_object_object_length(found) > 0)
		sbx_json_set(entry, "attributes", json_object_get(found));
}

int
entry_set_attributes(json_object *request, int fd, const char *path, struct sbx_error *e)
{
	SBX_JSON_EACH(sbx_json_get(request, "attributes"), it) {
		const char *value = sbx_json_as_str(it.val);

		if (value == NULL || sbx_after(it.key, "user.") == NULL)
			return sbx_refuse(e, SBX_INVALID,
			    "an attribute is text, and its name starts with \"user.\"");
		if (fsetxattr(fd, it.key, value, strlen(value), 0) == -1)
			return sbx_fail(e, errno, "set the attribute %s of %s", it.key, path);
	}
	return 0;
}

static json_object *
describe(json_object *request, const struct account *a, const char *path, struct stat *st,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 };
	const char *detail = sbx_json_str(request, "detail");
	char text[PATH_MAX];
	ssize_t n;

	if (lstat(path, st) == -1) {
		sbx_error_sys(e, errno, "stat %s", path);
		return NULL;
	}

	json_object *entry = sbx_json_object();
	struct stat shown = *st;
	sbx_path_split(path, NULL, &name);
	sbx_json_set_str(entry, "name", name.data);
	/* In detail, a link is described by what it leads to. */
	if (detail != NULL && S_ISLNK(st->st_mode) && stat(path, &shown) == -1)
		shown = *st;
	set_status(entry, &shown);
	if (!S_ISLNK(shown.st_mode) && S_ISLNK(st->st_mode) && realpath(path, text) != NULL)
		set_path(entry, "target", text);
	else if (S_ISLNK(st->st_mode) && (n = readlink(path, text, sizeof(text))) > 0)
		sbx_json_set_bytes(entry, "target", text, (size_t)n);
	if (sbx_json_bool(request, "full")) {
		set_path(entry, "path", path);
		sbx_json_set_time(entry, "accessed", shown.st_atime);
		sbx_json_set_time(entry, "changed", shown.st_ctime);
	}
	if (detail != NULL) {
		set_path(entry, "path", path);
		set_owner(entry, a, &shown);
		sbx_json_set_int(entry, "modified_ns", shown.st_mtim.tv_nsec);
		set_attributes(entry, path, detail);
	}
	return entry;
}

json_object *
entry_of(json_object *request, const struct account *a, const char *path, struct sbx_error *e)
{
	struct stat st;

	return describe(request, a, path, &st, e);
}

int
entry_add(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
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

int
do_stat(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *entry = entry_of(call->request, t->account, t->path, e);

	return entry != NULL ? sbx_frame_send_json(call->conn, SBX_FRAME_ITEM, entry, e) : -1;
}

struct listing {
	struct call *call;
	const struct account *account;
	struct sbx_buf path, frames;
};

static int
flush(struct listing *l, struct sbx_error *e)
{
	if (sbx_write_all(l->call->conn, l->frames.data, l->frames.len) == -1)
		return sbx_wire_lost(e, errno);
	sbx_buf_resize(&l->frames, 0);
	return 0;
}

/* Depth first. What vanishes meanwhile is left out. */
static int
list(struct listing *l, int64_t depth, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	size_t len = l->path.len;

	if (sbx_list_dir(AT_FDCWD, l->path.data, &names, e) == -1)
		return sbx_fail(e, e->errnum, "list %s", l->path.data);
	for (size_t i = 0; i < names.len; i++) {
		struct stat st;

		sbx_buf_resize(&l->path, len);
		sbx_buf_printf(&l->path, "/%s", names.items[i]);

		SBX_AUTOPUT json_object *entry = describe(l->call->request, l->account, l->path.data, &st, e);
		if (entry != NULL)
			sbx_frame_add_json(&l->frames, SBX_FRAME_ITEM, entry);
		if ((entry == NULL || (depth > 1 && S_ISDIR(st.st_mode) && list(l, depth - 1, e) == -1)) &&
		    e->errnum != ENOENT && (entry == NULL || e->errnum != EACCES))
			return -1;
		if (l->frames.len > 65536 && flush(l, e) == -1)
			return -1;
	}
	return 0;
}

int
do_ls(struct call *call, const struct target *t, json_object *result, struct sbx_error *e)
{
	struct listing l = { .call = call, .account = t->account };
	int64_t depth = sbx_json_int(call->request, "depth", 0);
	struct stat st;
	bool found = stat(t->path, &st) == 0;

	if (found && !S_ISDIR(st.st_mode) && depth > 0)
		return sbx_refuse(e, SBX_INVALID, "%s is not a directory", t->path);
	if (!found || !S_ISDIR(st.st_mode))
		return depth > 0 ? sbx_fail(e, errno, "list %s", t->path) : do_stat(call, t, result, e);
	sbx_buf_puts(&l.path, t->path);

	int outcome = list(&l, SBX_MIN(depth, MAX_DEPTH), e) == 0 ? flush(&l, e) : -1;
	sbx_buf_free(&l.path);
	sbx_buf_free(&l.frames);
	return outcome;
}
