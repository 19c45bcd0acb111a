/* Walks over the host's own files. The host may change them meanwhile, so what is gone is passed over. */
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "image/builtin.h"
#include "image/host.h"

/* These hold many of a system's directories, and none of the links to its settings. */
static const char *const bulk[] = { "__pycache__", "dist-packages", "doc", "icons", "include", "man",
	"node_modules", "site-packages", "src", "third_party" };

bool
sbx_host_grants(const struct stat *st, mode_t rights)
{
	return (st->st_mode & st->st_mode >> 3 & rights) == rights;
}

bool
sbx_host_is_public(const struct stat *st)
{
	return (st->st_mode & S_IROTH) && (!S_ISDIR(st->st_mode) || (st->st_mode & S_IXOTH));
}

bool
sbx_host_resolve(const char *dir, const char *target, char path[PATH_MAX])
{
	SBX_AUTOBUF struct sbx_buf whole = { 0 };
	size_t len = 0;

	sbx_buf_printf(&whole, "%s/%s", target[0] == '/' ? "" : dir, target);
	if (whole.len >= PATH_MAX)
		return false;
	path[0] = '\0';
	for (char *rest = whole.data, *name; (name = strsep(&rest, "/")) != NULL; path[len] = '\0') {
		if (strcmp(name, "..") == 0)
			len = len > 0 ? (size_t)(strrchr(path, '/') - path) : 0;
		else if (name[0] != '\0' && strcmp(name, ".") != 0)
			len += (size_t)snprintf(path + len, PATH_MAX - len, "/%s", name);
	}
	return true;
}

static bool
may(int dir, const char *name, int how)
{
	return faccessat(dir, name, how, AT_EACCESS | AT_SYMLINK_NOFOLLOW) == 0;
}

/* A directory that can be entered and not listed counts, since there is no telling what it holds. */
static bool
is_private(int dir, const char *name, const struct stat *st)
{
	return !S_ISLNK(st->st_mode) && !sbx_host_is_public(st) &&
	    (st->st_uid == geteuid() || may(dir, name, R_OK) ||
		(S_ISDIR(st->st_mode) && may(dir, name, X_OK)));
}

/* What others cannot read counts too, since a new owner or group would leave no trace in its directory. */
static bool
is_own(int dir, const char *name)
{
	struct stat st;

	return fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISLNK(st.st_mode) &&
	    (st.st_uid == geteuid() || !sbx_host_is_public(&st) ||
		(S_ISDIR(st.st_mode) && (st.st_mode & (S_IWGRP | S_IWOTH)) && may(dir, name, W_OK)));
}

static bool
is_bulk(const char *name)
{
	for (size_t i = 0; i < SBX_COUNT(bulk); i++)
		if (strcmp(name, bulk[i]) == 0)
			return true;
	return false;
}

static void
note_link(struct sbx_host_survey *s, int dir, const char *dir_path, const char *name)
{
	char target[PATH_MAX] = "", path[PATH_MAX];

	if (readlinkat(dir, name, target, sizeof(target) - 1) > 0 &&
	    sbx_host_resolve(dir_path, target, path) && sbx_after(path, "/etc/") != NULL)
		sbx_list_add(&s->links, path);
}

static void
survey_dir(struct sbx_host_survey *s, int dir, const char *path, bool links, bool own)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(dir, ".");
	/* Software that comes without a package shows in these directories. */
	bool top = strcmp(path, "/usr") == 0 || strcmp(path, "/usr/local") == 0;

	for (struct dirent *entry; d != NULL && (entry = sbx_next_entry(d)) != NULL;) {
		SBX_AUTOBUF struct sbx_buf child = { 0 };
		const char *name = entry->d_name;
		bool unknown = entry->d_type == DT_UNKNOWN, mine = own && is_own(dir, name);

		if (links && (entry->d_type == DT_LNK || unknown))
			note_link(s, dir, path, name);
		if (entry->d_type != DT_DIR && !unknown && !mine)
			continue;
		sbx_buf_printf(&child, "%s/%s", path, name);
		if (mine)
			sbx_list_add(&s->own, child.data);
		/* With own, a new file anywhere may be one that only the caller can read. */
		if (top || (own && !mine))
			sbx_list_add(&s->sources, child.data);

		bool links_below = links && !is_bulk(name), own_below = own && !mine;
		SBX_AUTOCLOSE int below = child.len < PATH_MAX && (links_below || own_below) ?
		    openat(dir, name, SBX_O_DIR | O_NOFOLLOW) :
		    -1;
		if (below != -1)
			survey_dir(s, below, child.data, links_below, own_below);
	}
}

static void
survey_part(struct sbx_host_survey *s, const char *path, bool own)
{
	SBX_AUTOCLOSE int dir = open(path, SBX_O_DIR | O_NOFOLLOW);
	bool mine = own && is_own(AT_FDCWD, path);

	sbx_list_add(&s->sources, path);
	if (mine)
		sbx_list_add(&s->own, path);
	if (dir != -1)
		survey_dir(s, dir, path, true, own && !mine);
}

void
sbx_host_survey(struct sbx_host_survey *s, bool own)
{
	survey_part(s, "/usr", own);
	for (const char *const *part = sbx_host_parts; *part != NULL; part++)
		survey_part(s, *part, own);
}

int
sbx_host_find_private(const char *path, struct sbx_list *out, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	struct stat st;

	if (lstat(path, &st) == -1)
		return errno == ENOENT || errno == ENOTDIR || errno == EACCES ?
		    0 :
		    sbx_fail(e, errno, "look at the host's %s", path);
	if (is_private(AT_FDCWD, path, &st)) {
		sbx_list_add(out, path);
		return 0;
	}
	if (!S_ISDIR(st.st_mode))
		return 0;
	if (sbx_list_dir(AT_FDCWD, path, &names, e) == -1)
		return e->errnum == ENOENT || e->errnum == EACCES ? 0 : -1;
	for (size_t i = 0; i < names.len; i++) {
		SBX_AUTOBUF struct sbx_buf child = { 0 };

		sbx_buf_printf(&child, "%s/%s", path, names.items[i]);
		if (sbx_host_find_private(child.data, out, e) == -1)
			return -1;
	}
	return 0;
}
