/* The list of the files that have got the CA, and how each is put back. */
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

#include "base/io.h"
#include "edits/edits.h"
#include "edits/key_store.h"
#include "egress/roots.h"

#define JOURNAL "/etc/.sbx-trust"

enum { MAX_JOURNAL = 64 << 10 };

bool
sbx_journal_note(enum sbx_edit what, const char *path)
{
	SBX_AUTOBUF struct sbx_buf journal = { 0 }, line = { 0 };
	SBX_AUTOCLOSE int fd = open(JOURNAL,
	    O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
	struct sbx_error ignored;

	sbx_buf_printf(&line, "%c%s\n", what, path);
	sbx_buf_puts(&journal, "");
	return fd != -1 && strchr(path, '\n') == NULL &&
	    sbx_read_fd(fd, JOURNAL, MAX_JOURNAL, &journal, &ignored) == 0 &&
	    (strstr(journal.data, line.data) != NULL || sbx_write_all(fd, line.data, line.len) == 0);
}

static bool
put_back(const char *path, const struct sbx_buf *text, const struct stat *st)
{
	if (access(path, W_OK) == -1 && errno == EROFS)
		return umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0;
	return text->len > 0 ? sbx_edit_write(path, text, st) : unlink(path) == 0;
}

/* One that was converted gets its format back, unless a command has changed it. */
static bool
undo_key_store(const char *path)
{
	SBX_AUTOBUF struct sbx_buf store = { 0 }, kept = { 0 }, former = { 0 }, converted = { 0 };
	struct stat st, ignored;

	sbx_buf_printf(&kept, "%s" SBX_KEPT, path);
	if (sbx_edit_read(path, &store, &st) && sbx_key_store_cut(&store)) {
		if (sbx_edit_read(kept.data, &former, &ignored) &&
		    sbx_key_store_convert(&former, &converted) && sbx_buf_is_same(&converted, &store))
			return rename(kept.data, path) == 0;
		if (!put_back(path, &store, &st))
			return false;
	}
	unlink(kept.data);
	return true;
}

/* Returns false if it is to be tried again. A directory that has got other files stays. */
static bool
undo(const char *line)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	const char *path = line + 1;
	struct stat st;

	if (line[0] == SBX_MADE && rmdir(path) == -1 && strstr(path, "/sbx-trust") != NULL)
		unlink(path);
	if (line[0] == SBX_KEY_STORE)
		return undo_key_store(path);
	return line[0] != SBX_EXTENDED || !sbx_edit_read(path, &text, &st) || !sbx_cut_added(&text) ||
	    put_back(path, &text, &st);
}

bool
sbx_journal_undo(void)
{
	SBX_AUTOBUF struct sbx_buf journal = { 0 };
	bool done = true;
	struct stat st;

	if (!sbx_edit_read(JOURNAL, &journal, &st) || journal.len > MAX_JOURNAL)
		return true;
	for (char *end; (end = strrchr(journal.data, '\n')) != NULL;) {
		*end = '\0';
		end = strrchr(journal.data, '\n');
		done &= undo(end != NULL ? end + 1 : journal.data);
	}
	return done && unlink(JOURNAL) == 0;
}
