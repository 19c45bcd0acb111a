#include "state/home.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/passwd.h"
#include "base/text.h"
#include "json/check.h"

static struct sbx_buf home;

static void
find_home(void)
{
	struct sbx_passwd me;
	char cwd[PATH_MAX];
	const char *dir;

	if ((dir = sbx_setting("SBX_HOME")) != NULL) {
		if (dir[0] == '/')
			sbx_buf_puts(&home, dir);
		else if (getcwd(cwd, sizeof(cwd)) != NULL)
			sbx_buf_printf(&home, "%s/%s", cwd, dir);
	} else if (geteuid() == 0) {
		sbx_buf_puts(&home, "/var/lib/sbx");
	} else if ((dir = getenv("XDG_STATE_HOME")) != NULL && dir[0] == '/') {
		sbx_buf_printf(&home, "%s/sbx", dir);
	} else if ((dir = getenv("HOME")) != NULL && dir[0] == '/') {
		sbx_buf_printf(&home, "%s/.local/state/sbx", dir);
	} else if (sbx_passwd_find(NULL, geteuid(), &me)) {
		sbx_buf_printf(&home, "%s/.local/state/sbx", me.home);
	}
}

const char *
sbx_home_path(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find_home);
	return home.data;
}

static bool makes = true;

void
sbx_home_stop_making(void)
{
	makes = false;
}

int
sbx_private_dir(int dir, const char *name, int flags, struct sbx_error *e)
{
	int fd = openat(dir, name, SBX_O_DIR | flags);

	if (fd == -1 && errno == ENOENT && makes && (mkdirat(dir, name, 0700) == 0 || errno == EEXIST))
		fd = openat(dir, name, SBX_O_DIR | flags);
	return fd != -1 ? fd : sbx_fail(e, errno, "open %s in %s", name, sbx_home_path());
}

int
sbx_home_open(const char *name, struct sbx_error *e)
{
	const char *path = sbx_home_path();
	SBX_AUTOCLOSE int fd = -1;
	struct stat st;

	if (path == NULL)
		return sbx_refuse(e, SBX_INVALID, "there is no home directory for state: set SBX_HOME");
	if ((fd = open(path, SBX_O_DIR)) == -1 && errno == ENOENT && makes) {
		if (sbx_make_dirs(AT_FDCWD, path, 0700, e) == -1)
			return sbx_refuse(e, SBX_DENIED, "%s; set SBX_HOME to a place of your own", e->msg);
		fd = open(path, SBX_O_DIR);
	}
	if (fd == -1 || fstat(fd, &st) == -1)
		return sbx_fail(e, errno, "open SBX_HOME %s", path);
	if (st.st_uid != geteuid())
		return sbx_refuse(e, SBX_DENIED,
		    "%s belongs to uid %u, not to you: set SBX_HOME to a directory of your own", path,
		    st.st_uid);
	if (st.st_mode & 022)
		return sbx_refuse(e, SBX_DENIED, "%s is writable by others: chmod 700 it", path);
	return sbx_private_dir(fd, name, 0, e);
}

int
sbx_home_lock(const char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = sbx_home_open(name, e);

	return dir != -1 && sbx_lock(dir, LOCK_EX, e) == 0 ? sbx_take_fd(&dir) : -1;
}

bool
sbx_home_lacks(const char *path)
{
	struct sbx_error e;
	SBX_AUTOCLOSE int dir = sbx_home_open(".", &e);

	return dir != -1 && faccessat(dir, path, F_OK, AT_SYMLINK_NOFOLLOW) == -1 && errno == ENOENT;
}

int
sbx_home_names(const char *name, struct sbx_list *names, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list all = { 0 };

	if (sbx_home_lacks(name))
		return 0;

	SBX_AUTOCLOSE int dir = sbx_home_open(name, e);
	if (dir == -1 || sbx_list_dir(dir, ".", &all, e) == -1)
		return -1;
	for (size_t i = 0; i < all.len; i++)
		if (all.items[i][0] != '.')
			sbx_list_add(names, all.items[i]);
	return 0;
}

json_object *
sbx_stored_load(int dir, const char *name, const char *what, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	return sbx_read_file(dir, name, SBX_JSON_MAX_BYTES, &text, e) == 0 ?
	    sbx_stored_parse(&text, name, what, e) :
	    NULL;
}

json_object *
sbx_stored_parse(const struct sbx_buf *text, const char *name, const char *what, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *stored = sbx_json_parse(text->data, text->len, e);

	if (stored == NULL) {
		sbx_error_set(e, SBX_CORRUPT, "%s of %s: %s", name, what, e->msg);
		return NULL;
	}

	int64_t format = sbx_json_int(stored, "format", 0);
	if (format > SBX_LAYERED_FORMAT)
		sbx_error_set(e, SBX_UNSUPPORTED,
		    "%s is stored in format %lld, and this release of sbx reads up to format %d", what,
		    (long long)format, SBX_LAYERED_FORMAT);
	else if (format < 1)
		sbx_error_set(e, SBX_CORRUPT, "%s of %s has no format number", name, what);
	else
		return json_object_get(stored);
	return NULL;
}

bool
sbx_stored_is_lost(const struct sbx_error *e)
{
	return e->errnum == 0 ? e->code != SBX_UNSUPPORTED : e->errnum == ENOENT || e->errnum == EISDIR;
}

int
sbx_stored_link(int dir, const char *name, char *text, size_t size, struct sbx_error *e)
{
	ssize_t n = readlinkat(dir, name, text, size - 1);

	text[n > 0 ? n : 0] = '\0';
	if (n == -1 && errno != ENOENT && errno != EINVAL)
		return sbx_fail(e, errno, "read the link %s in %s", name, sbx_home_path());
	return 0;
}
