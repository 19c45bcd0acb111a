#include "base/passwd.h"

#include <bsd/string.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/units.h"

/* An unreadable or oversized file counts as empty. */
static char *
load(const char *path, struct sbx_buf *text)
{
	struct sbx_error e;

	return sbx_read_file(AT_FDCWD, path, 8 << 20, text, &e) == 0 ? text->data : NULL;
}

static bool
parse_id(const char *s, unsigned *id)
{
	struct sbx_error e;
	int64_t n;

	if (sbx_parse_int(s, 0, UINT32_MAX - 1, &n, &e) == -1)
		return false;
	*id = (unsigned)n;
	return true;
}

size_t
sbx_colon_fields(char **text, char **fields, size_t max)
{
	char *line = strsep(text, "\n");
	size_t n = 0;

	while (line != NULL && n < max)
		fields[n++] = strsep(&line, ":");
	return n;
}

bool
sbx_passwd_find(const char *name, uid_t uid, struct sbx_passwd *out)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	char *at = load("/etc/passwd", &text), *f[7];

	for (size_t n; (n = sbx_colon_fields(&at, f, 7)) > 0;) {
		if (n < 7 || !parse_id(f[2], &out->uid) || !parse_id(f[3], &out->gid) ||
		    (name != NULL ? strcmp(name, f[0]) != 0 : uid != out->uid))
			continue;
		strlcpy(out->name, f[0], sizeof(out->name));
		strlcpy(out->home, f[5], sizeof(out->home));
		strlcpy(out->shell, f[6], sizeof(out->shell));
		return true;
	}
	return false;
}

bool
sbx_group_find(const char *name, gid_t *gid)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	char *at = load("/etc/group", &text), *f[3];

	for (size_t n; (n = sbx_colon_fields(&at, f, 3)) > 0;)
		if (n == 3 && strcmp(name, f[0]) == 0)
			return parse_id(f[2], gid);
	return false;
}

bool
sbx_group_name(gid_t gid, char name[64])
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	char *at = load("/etc/group", &text), *f[3];
	gid_t found;

	for (size_t n; (n = sbx_colon_fields(&at, f, 3)) > 0;)
		if (n == 3 && parse_id(f[2], &found) && found == gid)
			return snprintf(name, 64, "%s", f[0]) > 0;
	return false;
}

size_t
sbx_groups_of(const char *name, gid_t *groups, size_t max)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	char *at = load("/etc/group", &text), *f[4];
	size_t count = 0;

	for (size_t n; (n = sbx_colon_fields(&at, f, 4)) > 0;)
		for (char *member; n == 4 && (member = strsep(&f[3], ",")) != NULL;)
			if (count < max && *member != '\0' && strcmp(member, name) == 0 &&
			    parse_id(f[2], &groups[count]))
				count++;
	return count;
}
