/*
 * Lets root make a file for an account that could not make it itself. A workload must not be able to steer
 * that to a place of its choice, so the path is walked by descriptor, and only root's own links are followed.
 */
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "files.h"

enum { MAX_LINKS = 40 };

/* Whoever can write in dir may have put another directory there meanwhile, but no empty one of root's. */
int
assist_mkdir(int dir, const char *name, const struct account *a)
{
	if (mkdirat(dir, name, 0755) == -1)
		return -1;

	SBX_AUTODIR DIR *made = NULL;
	SBX_AUTOCLOSE int fd = openat(dir, name, SBX_O_DIR | O_NOFOLLOW);
	if (fd != -1 && (made = sbx_open_dir(fd, ".")) != NULL && sbx_next_entry(made) == NULL)
		account_give(a, fd);
	return 0;
}

/* Puts the link's text before the rest of the path. */
static bool
follow(int link, struct sbx_buf *rest, int *dir)
{
	SBX_AUTOBUF struct sbx_buf after = *rest;
	char text[PATH_MAX] = "";

	*rest = (struct sbx_buf){ 0 };
	if (readlinkat(link, "", text, sizeof(text) - 1) <= 0)
		return false;
	sbx_buf_printf(rest, "%s/%s", text, after.data);
	if (text[0] == '/') {
		sbx_closep(dir);
		*dir = open("/", SBX_O_PATH);
	}
	return true;
}

int
assist_open_parent(struct target *t, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf rest = { 0 };
	SBX_AUTOCLOSE int dir = open("/", SBX_O_PATH);

	sbx_buf_puts(&rest, t->path);
	for (int links = 0; links <= MAX_LINKS;) {
		struct stat st = { 0 };

		sbx_buf_drop(&rest, strspn(rest.data, "/"));
		t->name.len = 0;
		sbx_buf_add(&t->name, rest.data, strcspn(rest.data, "/"));
		sbx_buf_drop(&rest, t->name.len);

		bool last = rest.data[strspn(rest.data, "/")] == '\0';
		SBX_AUTOCLOSE int next = openat(dir, t->name.data, SBX_O_PATH | O_NOFOLLOW);
		if (next == -1 && errno == ENOENT && !last) {
			if (assist_mkdir(dir, t->name.data, t->account) == -1 && errno != EEXIST)
				return sbx_fail(e, errno, "make the way to %s", t->path);
			next = openat(dir, t->name.data, SBX_O_PATH | O_NOFOLLOW);
		}
		if (next != -1 && fstat(next, &st) == 0 && S_ISLNK(st.st_mode)) {
			if (st.st_uid != 0 || st.st_nlink != 1 || !follow(next, &rest, &dir))
				return 0;
			links++;
		} else if (last && t->name.len > 0) {
			t->dir = sbx_take_fd(&dir);
			return 0;
		} else if (S_ISDIR(st.st_mode)) {
			sbx_closep(&dir);
			dir = sbx_take_fd(&next);
		} else {
			return 0;
		}
	}
	return 0;
}
