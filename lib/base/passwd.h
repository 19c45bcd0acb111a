/* Accounts from /etc/passwd and /etc/group, read directly so that static programs can use them. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct sbx_passwd {
	char name[64];
	uid_t uid;
	gid_t gid;
	char home[PATH_MAX];
	char shell[256];
};

/* Looks up name, or uid if name is NULL. */
bool sbx_passwd_find(const char *name, uid_t uid, struct sbx_passwd *out);
bool sbx_group_find(const char *name, gid_t *gid);
bool sbx_group_name(gid_t gid, char name[64]);
/* Stores the groups that list name as a member, and returns how many. */
size_t sbx_groups_of(const char *name, gid_t *groups, size_t max);

/* Splits the next line at *text on colons, in place. Returns the count of fields, or 0 at the end. */
size_t sbx_colon_fields(char **text, char **fields, size_t max);
