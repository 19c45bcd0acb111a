#include "state/ended.h"

#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "state/home.h"

#define LOG "ended.log"

/* The file starts afresh when it is this long. */
enum { MAX_BYTES = 256 << 10 };

void
sbx_ended_note(const char *id, const char *reason)
{
	struct sbx_error e;
	SBX_AUTOCLOSE int home = sbx_home_open(".", &e);
	SBX_AUTOCLOSE int fd = openat(home, LOG, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
	    0600);
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	sbx_buf_printf(&line, "%s %s\n", id, reason);
	if (fd != -1 && sbx_lock(fd, LOCK_EX, &e) == 0 &&
	    (lseek(fd, 0, SEEK_END) < MAX_BYTES || ftruncate(fd, 0) == 0))
		sbx_write_all(fd, line.data, line.len);
}

void
sbx_ended_explain(const char *id, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 }, path = { 0 };
	struct sbx_error ignored;

	if ((e->code != SBX_NOT_FOUND && e->code != SBX_DISCONNECTED) || id == NULL ||
	    sbx_home_path() == NULL)
		return;
	sbx_buf_printf(&path, "%s/" LOG, sbx_home_path());
	if (sbx_read_file(AT_FDCWD, path.data, 2 * MAX_BYTES, &text, &ignored) == -1)
		return;
	for (char *rest = text.data, *line; (line = strsep(&rest, "\n")) != NULL;) {
		if (strcmp(strsep(&line, " "), id) == 0 && line != NULL) {
			if (strstr(e->msg, line) == NULL)
				sbx_error_set(e, e->code, "%s: %s", e->msg, line);
			return;
		}
	}
}
