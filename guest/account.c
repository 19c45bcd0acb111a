#include "account.h"

#include <grp.h>
#include <stdio.h>
#include <string.h>

#include "agent.h"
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
	*pw = (struct sbx_passwd){ .uid = (uid_t)uid, .gid = (gid_t)uid, .home = "/", .shell = "/bin/sh" };
	snprintf(pw->name, sizeof(pw->name), "%s", name);
	return 0;
}

int
account_find(const char *spec, struct account *a, struct sbx_error *e)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(spec != NULL ? spec : "user"));
	char *group = copy;
	int64_t gid;

	if (find_user(strsep(&group, ":"), &a->pw, e) == -1)
		return -1;
	if (group != NULL && sbx_parse_int(group, 0, UINT32_MAX - 1, &gid, e) == 0)
		a->pw.gid = (gid_t)gid;
	else if (group != NULL && !sbx_group_find(group, &a->pw.gid))
		return sbx_refuse(e, SBX_NOT_FOUND, "no such group in the sandbox: %.64s", group);
	if (agent.one_id && ((a->pw.uid != 0 && a->pw.uid != SBX_USER_ID) || a->pw.gid != a->pw.uid))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "without subordinate ids the only accounts are user and root; see sbx-doctor");
	a->groups[0] = a->pw.gid;
	a->group_count = 1 + sbx_groups_of(a->pw.name, a->groups + 1, MAX_GROUPS - 1);
	return 0;
}

void
account_give(const struct account *a, int fd)
{
	/* If this fails the descriptor still works; only opening it by name does not. */
	if (!agent.one_id && fchown(fd, a->pw.uid, a->pw.gid) == -1)
		return;
}

int
account_become(const struct account *a, struct sbx_error *e)
{
	uid_t uid = a->pw.uid;
	gid_t gid = a->pw.gid;

	if (!agent.in_vm && sbx_caps_bound(SBX_CAPS_WORKLOAD, e) == -1)
		return -1;
	if (!agent.one_id &&
	    (setgroups(a->group_count, a->groups) == -1 || setresgid(gid, gid, gid) == -1 ||
		setresuid(uid, uid, uid) == -1))
		return sbx_fail(e, errno, "become %u:%u", uid, gid);
	return agent.in_vm ? 0 : sbx_caps_set(uid == 0 ? SBX_CAPS_WORKLOAD : 0, false, e);
}
