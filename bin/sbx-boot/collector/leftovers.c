#include "sbx-boot/collector/leftovers.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/remove.h"
#include "base/text.h"
#include "base/units.h"
#include "change/baseline.h"
#include "egress/log.h"
#include "jail/cgroup.h"
#include "jail/idmap.h"
#include "pool/pool.h"
#include "sbx-boot/collector/peaks.h"
#include "sbx-boot/provider/engine_store.h"
#include "state/home.h"
#include "state/sandbox.h"
#include "state/versions.h"

#define NOTES_FILE "leftovers"

enum { EXIT_WAIT_MS = 10000 };

/* What this process has noted. It saves reading the file, which may also have been deleted. */
static struct sbx_buf own_notes;
static pthread_mutex_t own_lock = PTHREAD_MUTEX_INITIALIZER;

int
sbx_leftover_note(int dir, const char *kind, const char *value, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = openat(dir, NOTES_FILE, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	sbx_buf_printf(&line, "%s %s\n", kind, value);
	pthread_mutex_lock(&own_lock);
	sbx_buf_puts(&own_notes, line.data);
	pthread_mutex_unlock(&own_lock);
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

static void
split_notes(const struct sbx_buf *text, struct sbx_list *notes)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(text->len > 0 ? text->data : ""));

	for (char *rest = copy; rest != NULL;)
		sbx_list_add(notes, strsep(&rest, "\n"));
}

static void
recall_notes(struct sbx_list *notes)
{
	pthread_mutex_lock(&own_lock);
	split_notes(&own_notes, notes);
	pthread_mutex_unlock(&own_lock);
}

static int
read_notes(int dir, struct sbx_list *notes, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	if (sbx_read_file(dir, NOTES_FILE, 1 << 20, &text, e) == 0)
		split_notes(&text, notes);
	else if (e->code == SBX_NOT_FOUND)
		recall_notes(notes);
	else
		return -1;
	return 0;
}

static void
note_end(const struct sbx_list *notes, struct sbx_peaks peaks, const char *id, const char *reason,
    const char *message)
{
	for (size_t i = 0; i < notes->len; i++)
		if (own_path(notes->items[i], "cgroup ", id) != NULL)
			sbx_peaks_read(own_path(notes->items[i], "cgroup ", id), &peaks);
	sbx_history_add(id, "end",
	    SBX_OBJECT(SBX_STR("reason", reason), SBX_STR("message", message),
		{ "peak", sbx_peaks_describe(&peaks) }));
}

void
sbx_sandbox_note_end(const char *id, const char *reason, const char *message)
{
	SBX_AUTOLIST struct sbx_list notes = { 0 };

	recall_notes(&notes);
	note_end(&notes, (struct sbx_peaks){ .memory_bytes = sbx_peaks_watched_memory() }, id, reason,
	    message);
}

/* A keeper that was killed while it removed its sandbox has noted the end. */
static void
note_orphan(int dir, const char *id, json_object *stored, bool wanted_gone, struct sbx_ends *ends)
{
	SBX_AUTOLIST struct sbx_list notes = { 0 };
	struct sbx_error ignored;

	if (sbx_json_is(stored, "state", "pooled") || (stored != NULL && sbx_ends_include(ends, id)))
		return;
	read_notes(dir, &notes, &ignored);
	if (sbx_json_get(stored, "dormant") != NULL)
		note_end(&notes, (struct sbx_peaks){ 0 }, id, "owner", SBX_OWNER_HAS_GONE);
	else if (stored != NULL)
		note_end(&notes, (struct sbx_peaks){ 0 }, id, "crash", SBX_KEEPER_WAS_KILLED);
	else if (wanted_gone)
		note_end(&notes, (struct sbx_peaks){ 0 }, id, "stop", SBX_WAS_STOPPED);
}

/* With kept, the notes that still hold while it is dormant are added there and not undone. */
static int
undo_notes(int dir, const char *id, bool orphaned, struct sbx_buf *kept, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list notes = { 0 };
	const char *value;

	if (read_notes(dir, &notes, e) == -1)
		return -1;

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
	if (undo_notes(dir, id, orphaned, NULL, e) == -1)
		return -1;

	SBX_AUTOCLOSE int parent = sbx_home_open("sandboxes", e);
	if (parent == -1)
		return -1;
	/* Without its record it is no longer listed, and gc finishes whatever is cut short here. */
	unlinkat(dir, SBX_RECORD_FILE, 0);

	/* The files of a pause may have been the last to lie on some layers. */
	bool was_paused = faccessat(dir, SBX_SAVED_DIR, F_OK, 0) == 0;
	if (sbx_idmap_remove(parent, id, userns, orphaned ? 0 : SBX_REMOVE_LAZY, e) == -1)
		return -1;
	if (was_paused)
		sbx_versions_sweep(&(struct sbx_error){ 0 });
	return 0;
}

int
sbx_sandbox_remove(int dir, const char *id, int userns, struct sbx_error *e)
{
	return remove_sandbox(dir, id, userns, false, e);
}

/* Those that the sandbox ran from, and those of a pause that was cut short. */
static void
remove_other_files(int dir, const char *id)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	struct sbx_error ignored;
	SBX_AUTOPUT json_object *stored = sbx_sandbox_load(dir, id, &ignored);
	const char *kept = sbx_json_str(sbx_json_get(stored, "dormant"), "files");
	SBX_AUTOCLOSE int saved = kept != NULL ? openat(dir, SBX_SAVED_DIR, SBX_O_DIR | O_NOFOLLOW) : -1;

	if (saved == -1 || sbx_list_dir(saved, ".", &names, &ignored) == -1)
		return;
	for (size_t i = 0; i < names.len; i++)
		if (strcmp(names.items[i], kept) != 0)
			sbx_idmap_remove(saved, names.items[i], -1, 0, &ignored);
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
		    strcmp(names.items[i], SBX_SAVED_DIR) != 0 &&
		    strcmp(names.items[i], SBX_TEAM_LINK) != 0 &&
		    strcmp(names.items[i], SBX_BASELINES) != 0 && !sbx_egress_keeps(names.items[i]))
			sbx_idmap_remove(dir, names.items[i], -1, 0, e);
	remove_other_files(dir, id);
	/* On a full disk the old notes stay, which does no harm. */
	sbx_buf_puts(&kept, "");
	sbx_publish(dir, NOTES_FILE, kept.data, 0, e);
	return 0;
}

static int
collect(const char *id, bool even_damaged, struct sbx_ends *ends, struct sbx_error *e)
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
	note_orphan(dir, id, stored, dormant == -1, ends);
	return remove_sandbox(dir, id, -1, true, e) == 0 ? 1 : -1;
}

int
sbx_sandbox_collect(const char *id, struct sbx_ends *ends, struct sbx_error *e)
{
	return collect(id, false, ends, e);
}

int
sbx_sandbox_discard(const char *id, struct sbx_error *e)
{
	SBX_AUTO(sbx_ends_close) struct sbx_ends ends = { .history = SBX_NEW_HISTORY };

	return collect(id, true, &ends, e);
}
