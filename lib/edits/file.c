#include <stdio.h>

#include "base/io.h"
#include "edits/edits.h"
#include "egress/roots.h"

bool
sbx_edit_read(const char *path, struct sbx_buf *text, struct stat *st)
{
	SBX_AUTOCLOSE int fd = open(path, SBX_O_FILE);
	struct sbx_error ignored;

	if (fd == -1 || fstat(fd, st) == -1 || !S_ISREG(st->st_mode) || st->st_size > SBX_MAX_ROOTS)
		return false;
	sbx_buf_room(text, 2 * (size_t)st->st_size + 4096);
	sbx_buf_puts(text, "");
	return sbx_read_fd(fd, path, SBX_MAX_ROOTS, text, &ignored) == 0;
}

bool
sbx_edit_write(const char *path, const struct sbx_buf *text, const struct stat *like)
{
	SBX_AUTOBUF struct sbx_buf draft = { 0 };

	/* sudo and Chromium pass over such a name. */
	sbx_buf_printf(&draft, "%s.%08x~", path, arc4random());

	SBX_AUTOCLOSE int fd = open(draft.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd == -1)
		return false;
	/* With only one id, there is no other owner to keep. */
	if ((like == NULL || fchown(fd, like->st_uid, like->st_gid) == 0 || errno == EINVAL ||
		errno == EPERM) &&
	    sbx_write_all(fd, text->data, text->len) == 0 &&
	    fchmod(fd, like != NULL ? like->st_mode & 0777 : 0644) == 0 &&
	    (like == NULL || futimens(fd, (struct timespec[]){ like->st_atim, like->st_mtim }) == 0) &&
	    rename(draft.data, path) == 0)
		return true;
	unlink(draft.data);
	return false;
}
