#include "state/leftovers.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "jail/cgroup.h"
#include "jail/idmap.h"
#include "state/home.h"
#include "state/sandbox.h"

#define NOTES_FILE "leftovers"

enum { EXIT_WAIT_MS = 10000 };

int
sbx_leftover_note(int dir, const char *kind, const char *value, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = openat(dir, NOTES_FILE, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	sbx_buf_printf(&line, "%s %s\n", kind, value);
	if (fd == -1 || sbx_write_all(fd, line.data, line.len) == -1)
		return sbx_fail(e, errno, "write in %s/sandboxes", sbx_home_path());
	return 0;
}

int
sbx_leftover_cgroup(void *dir, const char *path, struct sbx_error *e)
{
	return sbx_leftover_note(*(int *)dir, "cgroup", path, e);
}

/* A pid and a start time together name one process. */
static bool
describe_process(pid_t pid, char *dst, size_t size)
{
	struct sbx_process_stat st;

	return sbx_process_stat(pid, &st) &&
	    snprintf(dst, size, "%d %lld", pid, (long long)st.start_ticks) > 0;
}

int
sbx_leftover_process(int dir, pid_t pid, struct sbx_error *e)
{
	char text[48];

	return describe_process(pid, text, sizeof(text)) ? sbx_leftover_note(dir, "process", text, e) : 0;
}

static void
await_process(const char *noted)
{
	pid_t pid = (pid_t)strtol(noted, NULL, 10);
	SBX_AUTOCLOSE int pidfd = sbx_pidfd_open(pid);
	char text[48];

	if (pidfd != -1 && describe_process(pid, text, sizeof(text)) && strcmp(text, noted) == 0)
		sbx_wait_fd(pidfd, POLLIN, sbx_now() + EXIT_WAIT_MS);
}

/* A path counts only if it names this sandbox, so a damaged note can remove nothing else. */
static const char *
own_path(const char *line, const char *kind, const char *id)
{
	const char *path = sbx_after(line, kind);
	const char *base = path != NULL ? strrchr(path, '/') : NULL;

	return base != NULL && (base = sbx_after(base, "/sbx-")) != NULL && sbx_after(base, id) != NULL ?
	    path :
	    NULL;
}

static int
undo_notes(int dir, const char *id, bool orphaned, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	SBX_AUTOLIST struct sbx_list notes = { 0 };
	const char *value;

	if (sbx_read_file(dir, NOTES_FILE, 1 << 20, &text, e) == -1)
		return e->code == SBX_NOT_FOUND ? 0 : -1;
	for (char *rest = text.data; rest != NULL;)
		sbx_list_add(&notes, strsep(&rest, "\n"));

	/* A frozen process cannot finish dying. */
	for (size_t i = 0; orphaned && i < notes.len; i++)
		if ((value = own_path(notes.items[i], "cgroup ", id)) != NULL)
			sbx_cgroup_thaw(value);
	for (size_t i = 0; orphaned && i < notes.len; i++)
		if ((value = sbx_after(notes.items[i], "process ")) != NULL)
			await_process(value);

	for (size_t i = 0; i < notes.len; i++) {
		if ((value = own_path(notes.items[i], "cgroup ", id)) != NULL &&
		    sbx_cgroup_remove(value, e) == -1)
			return -1;
		if ((value = own_path(notes.items[i], "socket ", id)) != NULL)
			unlink(value);
		if ((value = sbx_after(notes.items[i], "name ")) != NULL)
			sbx_name_release(value, id);
	}
	return 0;
}

static int
remove_sandbox(int dir, const char *id, int userns, bool orphaned, struct sbx_error *e)
{
	SBX_AUTOCLOSE int parent = sbx_home_open("sandboxes", e);

	/* Without its record it is no longer listed, and gc finishes whatever is cut short here. */
	if (parent == -1 || undo_notes(dir, id, orphaned, e) == -1)
		return -1;
	unlinkat(dir, SBX_RECORD_FILE, 0);
	return sbx_idmap_remove(parent, id, userns, orphaned ? 0 : SBX_REMOVE_LAZY, e);
}

int
sbx_sandbox_remove(int dir, const char *id, int userns, struct sbx_error *e)
{
	return remove_sandbox(dir, id, userns, false, e);
}

int
sbx_sandbox_collect(const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = sbx_sandbox_open(id, e);

	if (dir == -1)
		return -1;
	/* The shared lock is kept: a keeper that has only just made the directory waits for it. */
	if (flock(dir, LOCK_SH | LOCK_NB) == -1)
		return 0;

	SBX_AUTOPUT json_object *stored = sbx_sandbox_load(dir, id, e);
	if (stored == NULL && e->code == SBX_UNSUPPORTED)
		return -1;

	/* Collectors take turns. */
	SBX_AUTOCLOSE int turn = sbx_home_open("sandboxes", e);
	if (turn == -1 || sbx_lock(turn, LOCK_EX, e) == -1)
		return -1;
	return remove_sandbox(dir, id, -1, true, e) == 0 ? 1 : -1;
}
