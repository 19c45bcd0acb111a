#include "account.h"

#include <grp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "agent.h"
#include "base/io.h"
#include "base/units.h"
#include "jail/idmap.h"
#include "jail/privilege.h"

/* An image need not list the account, or have an /etc/passwd at all. */
static int
find_user(const char *name, struct sbx_passwd *pw, struct sbx_error *e)
{
	int64_t uid;
	bool numeric = sbx_parse_int(name, 0, UINT32_MAX - 1, &uid, e) == 0;

	if (sbx_passwd_find(numeric ? NULL : name, numeric ? (uid_t)uid : 0, pw))
		return 0;
	if (!numeric && strcmp(name, "root") != 0 && strcmp(name, "user") != 0)
		return sbx_refuse(e, SBX_NOT_FOUND, "no such user in the sandbox: %.64s", name);
	if (!numeric)
		uid = strcmp(name, "root") == 0 ? 0 : SBX_USER_ID;
	if (!numeric && sbx_passwd_find(NULL, (uid_t)uid, pw))
		return 0;
	*pw = (struct sbx_passwd){ .uid = (uid_t)uid, .gid = (gid_t)uid, .home = "/", .shell = "/bin/sh" };
	snprintf(pw->name, sizeof(pw->name), "%s", name);
	return 0;
}

int
account_find(const char *spec, struct account *a, struct sbx_error *e)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(spec != NULL ? spec :
		agent.user != NULL			       ? agent.user :
								 "user"));
	char *group = copy;
	int64_t gid;

	if (find_user(strsep(&group, ":"), &a->pw, e) == -1)
		return -1;
	if (group != NULL && sbx_parse_int(group, 0, UINT32_MAX - 1, &gid, e) == 0)
		a->pw.gid = (gid_t)gid;
	else if (group != NULL && !sbx_group_find(group, &a->pw.gid))
		return sbx_refuse(e, SBX_NOT_FOUND, "no such group in the sandbox: %.64s", group);
	/* The one id owns all that the image gave its own account. */
	if (agent.one_id && spec == NULL)
		a->pw.gid = a->pw.uid = a->pw.uid == 0 ? 0 : SBX_USER_ID;
	if (agent.one_id && ((a->pw.uid != 0 && a->pw.uid != SBX_USER_ID) || a->pw.gid != a->pw.uid))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "without subordinate ids the only accounts are user and root; see sbx-doctor");
	a->groups[0] = a->pw.gid;
	a->group_count = 1 + sbx_groups_of(a->pw.name, a->groups + 1, MAX_GROUPS - 1);
	return 0;
}

/* To a client that works from a home, an unknown account must not look like a missing file. */
int
account_of(json_object *request, struct account *a, struct sbx_error *e)
{
	if (account_find(sbx_json_str(request, "user"), a, e) == 0)
		return 0;
	if (e->code == SBX_NOT_FOUND && sbx_json_bool(request, "home"))
		e->code = SBX_UNAUTHENTICATED;
	return -1;
}

bool
starts_at_home(json_object *request)
{
	return sbx_json_bool(request, "home") && strcmp(agent.fs_root, "/") == 0;
}

void
account_expand(const struct account *a, const char *path, struct sbx_buf *out)
{
	bool tilde = path[0] == '~' && (path[1] == '\0' || path[1] == '/');

	sbx_buf_printf(out, "%s%s%s", path[0] == '/' ? "" : a->pw.home, path[0] == '/' || tilde ? "" : "/",
	    path + tilde);
}

static bool
add_line(const char *path, const char *line)
{
	SBX_AUTOCLOSE int fd = open(path, O_RDWR | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	char last = '\n';
	struct stat st;

	if (fstat(fd, &st) == -1 || !S_ISREG(st.st_mode) ||
	    (st.st_size > 0 && pread(fd, &last, 1, st.st_size - 1) != 1))
		return false;
	return dprintf(fd, "%s%s\n", last == '\n' ? "" : "\n", line) > 0;
}

void
account_add_default(void)
{
	struct account a = { .pw = { .uid = SBX_USER_ID, .gid = SBX_USER_ID } };
	struct sbx_passwd found;
	struct sbx_error ignored;
	gid_t gid;

	if (agent.user != NULL || sbx_passwd_find("user", 0, &found) ||
	    sbx_passwd_find(NULL, SBX_USER_ID, &found) ||
	    !add_line("/etc/passwd", "user:x:1000:1000:user:/home/user:/bin/sh"))
		return;
	if (!sbx_group_find("user", &gid))
		add_line("/etc/group", "user:x:1000:");
	/* PAM, and so sudo, refuses an account that is missing there. */
	add_line("/etc/shadow", "user:*:::::::");
	if (sbx_make_dirs(AT_FDCWD, "/home", 0755, &ignored) == 0 && mkdir("/home/user", 0755) == 0) {
		SBX_AUTOCLOSE int home = open("/home/user", SBX_O_DIR | O_NOFOLLOW);

		account_give(&a, home);
	}
}

void
account_give(const struct account *a, int fd)
{
	/* If this fails the descriptor still works; only opening it by name does not. */
	if (!agent.one_id && fchown(fd, a->pw.uid, a->pw.gid) == -1)
		return;
}

int
account_assume(const struct account *a)
{
	uid_t uid = a->pw.uid;
	gid_t gid = a->pw.gid;

	return setgroups(a->group_count, a->groups) == 0 && setresgid(gid, gid, gid) == 0 ?
	    setresuid(uid, uid, uid) :
	    -1;
}

int
account_become(const struct account *a, struct sbx_error *e)
{
	uid_t uid = a->pw.uid;
	gid_t gid = a->pw.gid;

	if (!agent.in_vm && sbx_caps_bound(SBX_CAPS_WORKLOAD, e) == -1)
		return -1;
	if (!agent.one_id && account_assume(a) == -1)
		return errno == EINVAL ?
		    sbx_refuse(e, SBX_UNSUPPORTED, "cannot become %u:%u: the sandbox has the ids below %d",
			uid, gid, SBX_ID_COUNT) :
		    sbx_fail(e, errno, "become %u:%u", uid, gid);
	return agent.in_vm ? 0 : sbx_caps_set(uid == 0 ? SBX_CAPS_WORKLOAD : 0, false, e);
}
