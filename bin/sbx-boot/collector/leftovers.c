#include "sbx-boot/collector/leftovers.h"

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
#include "egress/log.h"
#include "jail/cgroup.h"
#include "jail/idmap.h"
#include "pool/pool.h"
#include "sbx-boot/provider/engine_store.h"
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

int
sbx_leftover_process(int dir, pid_t pid, struct sbx_error *e)
{
	char text[SBX_PROCESS_NAME_SIZE];

	return sbx_process_name(pid, text) ? sbx_leftover_note(dir, "process", text, e) : 0;
}

static void
await_process(const char *noted)
{
	SBX_AUTOCLOSE int pidfd = sbx_process_find(noted);

	if (pidfd != -1)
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

/* With kept, the notes that still hold while it is dormant are added there and not undone. */
static int
undo_notes(int dir, const char *id, bool orphaned, struct sbx_buf *kept, struct sbx_error *e)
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
		/* One that stays, as when its engine is down, is found later by its labels. */
		if (orphaned && (value = sbx_after(notes.items[i], "container ")) != NULL)
			sbx_engine_remove(value, id, e);
		if ((value = sbx_after(notes.items[i], "pool ")) != NULL)
			sbx_pool_leave(value, id);
		if ((value = sbx_after(notes.items[i], "name ")) != NULL && kept != NULL)
			sbx_buf_printf(kept, "%s\n", notes.items[i]);
		else if (value != NULL)
			sbx_name_release(value, id);
	}
	return 0;
}

static int
remove_sandbox(int dir, const char *id, int userns, bool orphaned, struct sbx_error *e)
{
	SBX_AUTOCLOSE int parent = sbx_home_open("sandboxes", e);

	/* Without its record it is no longer listed, and gc finishes whatever is cut short here. */
	if (parent == -1 || undo_notes(dir, id, orphaned, NULL, e) == -1)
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
sbx_sandbox_tidy(int dir, const char *id, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	SBX_AUTOBUF struct sbx_buf kept = { 0 };

	if (undo_notes(dir, id, true, &kept, e) == -1 || sbx_list_dir(dir, ".", &names, e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++)
		if (strcmp(names.items[i], SBX_RECORD_FILE) != 0 && strcmp(names.items[i], NOTES_FILE) != 0 &&
		    !sbx_egress_keeps(names.items[i]))
			unlinkat(dir, names.items[i], 0);
	/* On a full disk the old notes stay, which does no harm. */
	sbx_buf_puts(&kept, "");
	sbx_publish(dir, NOTES_FILE, kept.data, 0, e);
	return 0;
}

static int
collect(const char *id, bool even_damaged, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = sbx_sandbox_open(id, e);

	if (dir == -1)
		return -1;
	/* The shared lock is kept: a keeper that has only just made the directory waits for it. */
	if (flock(dir, LOCK_SH | LOCK_NB) == -1)
		return 0;

	SBX_AUTOPUT json_object *stored = sbx_sandbox_load(dir, id, e);
	if (stored == NULL && !sbx_stored_is_lost(e))
		return -1;

	/* Collectors take turns. */
	SBX_AUTOCLOSE int turn = sbx_home_lock("sandboxes", e);
	if (turn == -1)
		return -1;

	int dormant = sbx_sandbox_dormant(dir, e);
	if (dormant == 1)
		return sbx_sandbox_tidy(dir, id, e);
	if (dormant == -1 && (stored != NULL || !sbx_stored_is_lost(e)))
		return -1;
	if (dormant == -1 && !even_damaged)
		return sbx_refuse(e, SBX_CORRUPT, "%s; 'sbx-ctl stop %s' removes it", e->msg, id);
	return remove_sandbox(dir, id, -1, true, e) == 0 ? 1 : -1;
}

int
sbx_sandbox_collect(const char *id, struct sbx_error *e)
{
	return collect(id, false, e);
}

int
sbx_sandbox_discard(const char *id, struct sbx_error *e)
{
	return collect(id, true, e);
}
