/* Pausing and saving, which for a virtual machine are much the same. */
#include <string.h>

#include "base/io.h"
#include "base/remove.h"
#include "base/sparse.h"
#include "base/text.h"
#include "base/units.h"
#include "jail/idmap.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/keeper/internal.h"
#include "sbx-boot/provider/volumes.h"
#include "state/history.h"
#include "state/home.h"

int
sbx_keeper_reply_state(const struct sbx_keeper *k, struct sbx_visit *v, bool changed)
{
	sbx_json_copy(v->reply, k->machine.record, "state");
	sbx_json_copy(v->reply, k->machine.record, "expires");
	sbx_json_copy(v->reply, k->machine.record, "processes_gone");
	sbx_json_copy(v->reply, k->machine.record, "not_stored");
	sbx_json_set_bool(v->reply, "changed", changed);
	return 0;
}

static int
share_saved(const struct sbx_keeper *k, int data, json_object *meta, struct sbx_error *e)
{
	const struct sbx_snapshot *saved = &k->start->boot->snapshot;
	SBX_AUTOLIST struct sbx_list parts = { 0 };
	SBX_AUTOCLOSE int from = openat(saved->dir, SBX_SNAPSHOT_DATA, SBX_O_DIR);

	if (saved->meta == NULL) {
		*e = *k->start->obstacle;
		return -1;
	}
	if (k->saved_files[0] != '\0')
		return sbx_refuse(e, SBX_DENIED,
		    "the paused sandbox has lost its processes: resume it before saving it");
	if (sbx_list_dir(from, ".", &parts, e) == -1)
		return -1;
	for (size_t i = 0; i < parts.len; i++)
		if (sbx_share_at(from, parts.items[i], data, parts.items[i]) == -1)
			return sbx_fail(e, errno, "save the %s", parts.items[i]);
	sbx_json_merge(meta, saved->meta);
	return 0;
}

/* With the sandbox paused: fills the draft's directory, and s->meta. kind may be NULL. */
static int
capture(struct sbx_keeper *k, struct sbx_snapshot *s, const char *kind, bool last, struct sbx_error *e)
{
	struct sbx_machine *m = &k->machine;
	SBX_AUTOCLOSE int data = openat(s->dir, SBX_SNAPSHOT_DATA, SBX_O_DIR | O_NOFOLLOW);

	if (data == -1)
		return sbx_fail(e, errno, "open the new snapshot");
	s->meta = sbx_json_object();
	sbx_json_set_int(s->meta, "format", SBX_FORMAT);
	if (k->state == SBX_KEEPER_DORMANT)
		return share_saved(k, data, s->meta, e);
	sbx_json_set_str(s->meta, "kind", kind);
	sbx_json_set_str(s->meta, "provider", m->provider->name);
	sbx_json_set_str(s->meta, "parent", m->id);
	sbx_json_set_int(s->meta, "origin_ms",
	    sbx_json_int(m->record, "origin_ms", sbx_json_int(m->record, "created_ms", 0)));
	sbx_json_set_time(s->meta, "created", sbx_wall_clock() / 1000);
	sbx_json_copy(s->meta, m->record, SBX_PROTECTED);
	sbx_json_copy(k->settings, m->record, "labels");
	sbx_json_set(s->meta, "settings", json_object_get(k->settings));
	return m->provider->save(m, data, s->meta, last, e);
}

int
sbx_keeper_save(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = { .dir = sbx_take_fd(&v->passed) };
	struct sbx_machine *m = &k->machine;
	const char *draft = sbx_json_str(v->request, "draft");
	bool runs = k->state == SBX_KEEPER_RUNNING;
	struct sbx_error later;

	if (s.dir == -1)
		return sbx_refuse(e, SBX_INVALID, "no directory came with the request");
	if (sbx_json_get(m->record, "machine") != NULL && sbx_json_get(m->record, "volumes") != NULL)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "a virtual machine with a volume cannot be saved or forked, as its memory fits only what the "
		    "volume holds now: pause it, or use 'sbx-image commit'");
	if (runs && sbx_machine_set_paused(m, true, e) == -1)
		return -1;

	if (draft != NULL && sbx_is_id(draft))
		sbx_versions_path(&sbx_snapshots, draft, m->draft);

	int result = capture(k, &s, sbx_json_str(v->request, "kind"), false, e);
	SBX_AUTOCLOSE int base = sbx_take_fd(&m->base);
	m->draft[0] = '\0';
	if ((runs && sbx_machine_set_paused(m, false, result == 0 ? e : &later) == -1) || result == -1 ||
	    sbx_publish(s.dir, SBX_SNAPSHOT_FILE, sbx_json_text(s.meta, NULL), 0, e) == -1 ||
	    sbx_versions_settle(s.meta, e) == -1)
		return -1;
	sbx_history_add(m->id, "snapshot", SBX_OBJECT(SBX_STR("kind", sbx_json_str(s.meta, "kind"))));
	sbx_json_set(v->reply, "policy", sbx_keeper_policy(k, &later));
	sbx_json_copy(v->reply, m->record, "team");
	sbx_json_set(v->reply, "unsaved", json_object_get(k->unsaved));
	if (sbx_json_bool(v->request, "fork") && sbx_json_get(v->reply, "policy") != NULL)
		sbx_keeper_add_secrets(k, v->reply);
	return 0;
}

static void
sync_entries(const char *name)
{
	struct sbx_error e;
	SBX_AUTOCLOSE int dir = sbx_home_open(name, &e);

	fsync(dir);
}

/* The record comes last: until it says so, the sandbox is not dormant. */
static int
store_machine(struct sbx_keeper *k, bool flushed, struct sbx_error *e)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;
	int dir = k->machine.dir;

	if (sbx_remove_tree(dir, SBX_SAVED_DIR, 0, e) == -1 ||
	    (s.dir = sbx_private_dir(dir, SBX_SAVED_DIR, 0, e)) == -1 ||
	    sbx_make_dirs(s.dir, SBX_SNAPSHOT_DATA, 0700, e) == -1)
		return -1;

	bool files_only = k->lifeless || sbx_json_bool(k->machine.record, "files_only");
	int result = capture(k, &s, files_only ? SBX_KIND_FILES : NULL, true, e);
	SBX_AUTOCLOSE int base = sbx_take_fd(&k->machine.base);
	if (result == 0 && flushed)
		sbx_keeper_note_flushed(s.meta);
	if (result == -1 || sbx_snapshot_seal(&s, SBX_SEAL_SYNC, e) == -1 ||
	    sbx_versions_settle(s.meta, e) == -1)
		return -1;
	sync_entries("sandboxes");
	sync_entries("names");
	sbx_keeper_set_state(k, SBX_KEEPER_DORMANT);
	return sbx_keeper_store(k, e);
}

static int
become_dormant(struct sbx_keeper *k, bool flushed, struct sbx_error *e)
{
	struct sbx_machine *m = &k->machine;
	struct sbx_error later;

	if (store_machine(k, flushed, e) == 0) {
		sbx_events_watch(NULL);
		sbx_keeper_stand_down();
		sbx_keeper_halt(k);
		sbx_snapshot_close(&k->start->boot->snapshot);
		sbx_sandbox_tidy(m->dir, m->id, &later);
		return 0;
	}
	sbx_remove_tree(m->dir, SBX_SAVED_DIR, 0, &later);
	sbx_machine_set_paused(m, false, &later);
	sbx_keeper_set_state(k, SBX_KEEPER_RUNNING);
	sbx_keeper_resume_proxy(k);
	sbx_keeper_store(k, &later);
	sbx_keeper_unstore_secrets(k);
	return sbx_refuse(e, e->code, "%s; the sandbox was not paused", e->msg);
}

static void
remove_files(struct sbx_keeper *k)
{
	SBX_AUTOCLOSE int saved = openat(k->machine.dir, SBX_SAVED_DIR, SBX_O_DIR | O_NOFOLLOW);
	struct sbx_error ignored;

	if (k->saved_files[0] != '\0')
		sbx_idmap_remove(saved, k->saved_files, -1, 0, &ignored);
	k->saved_files[0] = '\0';
	unlinkat(k->machine.dir, SBX_SAVED_DIR, AT_REMOVEDIR);
}

/* Each pause has a directory of its own, as the sandbox may be running from an earlier one. */
static int
store_files(struct sbx_keeper *k, struct sbx_error *e)
{
	SBX_AUTOCLOSE int saved = sbx_private_dir(k->machine.dir, SBX_SAVED_DIR, O_NOFOLLOW, e);
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;

	sbx_random_name(s.id, SBX_ID_LENGTH);
	memcpy(k->saved_files, s.id, sizeof(s.id));
	if (saved == -1 || (s.dir = sbx_private_dir(saved, s.id, O_NOFOLLOW, e)) == -1 ||
	    sbx_snapshot_make_data(&s, e) == -1 || capture(k, &s, NULL, false, e) == -1 ||
	    sbx_snapshot_seal(&s, SBX_SEAL_SYNC, e) == -1 || sbx_versions_settle(s.meta, e) == -1) {
		remove_files(k);
		return -1;
	}
	sync_entries("sandboxes");
	sync_entries("names");
	return 0;
}

int
sbx_keeper_store_remains(struct sbx_keeper *k, struct sbx_error *e)
{
	if (k->machine.provider->own_kernel)
		return store_machine(k, false, e);
	if (store_files(k, e) == -1)
		return -1;
	sbx_keeper_set_state(k, SBX_KEEPER_DORMANT);
	if (sbx_keeper_store(k, e) == 0)
		return 0;
	remove_files(k);
	return -1;
}

/* A change that the record cannot tell of, as on a full disk, is taken back. */
static int
revert(struct sbx_keeper *k, struct sbx_error *e)
{
	bool paused = k->state == SBX_KEEPER_PAUSED;
	struct sbx_error later;

	if (sbx_machine_set_paused(&k->machine, !paused, &later) == -1)
		return -1;
	sbx_keeper_set_state(k, paused ? SBX_KEEPER_RUNNING : SBX_KEEPER_PAUSED);
	return sbx_refuse(e, e->code, "%s; the sandbox was not %s", e->msg, paused ? "paused" : "resumed");
}

/* It stays in memory alone where the provider cannot save it, and with must_pause after any failure to. */
static int
hold_in_memory(struct sbx_keeper *k, bool must_pause, struct sbx_error *e)
{
	bool stored = store_files(k, e) == 0;

	sbx_json_set_str(k->machine.record, "not_stored", stored ? NULL : e->msg);
	if ((stored || must_pause || e->code == SBX_UNSUPPORTED) && sbx_keeper_store(k, e) == 0) {
		sbx_events_watch(stored ? NULL : &k->machine);
		return 0;
	}
	sbx_json_unset(k->machine.record, "not_stored");
	remove_files(k);
	sbx_keeper_unstore_secrets(k);
	return revert(k, e);
}

/* For a sandbox that is paused in memory. Its processes stay frozen until this keeper leaves, and ends them.
 */
static int
shed_processes(struct sbx_keeper *k, struct sbx_error *e)
{
	const char *why = sbx_json_str(k->machine.record, "not_stored");

	if (k->saved_files[0] == '\0')
		return sbx_refuse(e, SBX_UNSUPPORTED, "its files are only in memory: %s",
		    why != NULL ? why : "");
	sbx_json_set_bool(k->machine.record, "files_only", true);
	sbx_keeper_set_state(k, SBX_KEEPER_DORMANT);
	if (sbx_keeper_store(k, e) == 0)
		return 0;
	sbx_json_unset(k->machine.record, "files_only");
	sbx_keeper_set_state(k, SBX_KEEPER_PAUSED);
	return -1;
}

int
sbx_keeper_shed(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	bool holds = k->state == SBX_KEEPER_PAUSED && !k->lifeless;

	return holds && shed_processes(k, e) == -1 ? -1 : sbx_keeper_reply_state(k, v, holds);
}

/* With must_pause, a sandbox whose files cannot be kept alone keeps its memory too. */
static int
pause_now(struct sbx_keeper *k, bool must_pause, bool files_only, struct sbx_error *e)
{
	struct sbx_machine *m = &k->machine;
	bool flushed = m->provider->own_kernel && sbx_keeper_flush(m);
	struct sbx_error ignored;

	if (files_only && m->provider->own_kernel && !flushed && !must_pause) {
		sbx_machine_catch_up(m, &ignored);
		return sbx_refuse(e, SBX_CONFLICT,
		    "the sandbox was not paused, since it did not write out its files");
	}
	/* A paused machine can be stopped without running again. */
	if (sbx_volumes_settle(m, false, e) == -1) {
		sbx_machine_catch_up(m, &ignored);
		return sbx_refuse(e, SBX_CORRUPT, "the sandbox was not paused, since %s", e->msg);
	}
	sbx_volumes_keep();
	if (sbx_machine_set_paused(m, true, e) == -1) {
		/* After any other failure the machine has been ended. */
		if (m->provider->own_kernel && e->code == SBX_LIMIT)
			sbx_machine_catch_up(m, &ignored);
		return -1;
	}
	sbx_keeper_set_state(k, SBX_KEEPER_PAUSED);
	if (files_only && flushed)
		sbx_json_set_bool(m->record, "files_only", true);
	if (m->provider->own_kernel)
		sbx_keeper_stop_proxy(k);
	if ((m->provider->own_kernel ? become_dormant(k, flushed, e) : hold_in_memory(k, must_pause, e)) ==
	    -1)
		return -1;
	sbx_history_add(m->id, "pause", NULL);
	if (files_only && !m->provider->own_kernel && shed_processes(k, e) == -1 && !must_pause)
		return sbx_refuse(e, e->code, "the sandbox was paused, but with its processes: %s", e->msg);
	return 0;
}

int
sbx_keeper_pause(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	bool ran = k->state == SBX_KEEPER_RUNNING;

	return ran && pause_now(k, false, sbx_json_bool(v->request, "files_only"), e) == -1 ?
	    -1 :
	    sbx_keeper_reply_state(k, v, ran);
}

int
sbx_keeper_auto_pause(struct sbx_keeper *k)
{
	struct sbx_error e;

	sbx_keeper_set_ttl(k, sbx_json_int(k->machine.record, "auto_pause_ms", 0));
	if (pause_now(k, true, sbx_json_bool(k->machine.record, "auto_pause_files"), &e) == 0)
		return 0;
	sbx_error_set(&e, e.code, "its TTL ran out: %s", e.msg);
	sbx_events_end("ttl", e.msg);
	return -1;
}

static void
run_on(struct sbx_keeper *k, int64_t ttl_ms)
{
	k->ttl_left = ttl_ms;
	sbx_json_set_int(k->machine.record, "resumed_ms", sbx_wall_clock());
	sbx_keeper_set_state(k, SBX_KEEPER_RUNNING);
	sbx_keeper_resume_proxy(k);
}

/*
 * A machine does not write to its saved disk, so that stays whole until the record says it runs. It then
 * needs only its descriptors. Saved files stay for good, below the sandbox's overlay.
 */
static int
revive(struct sbx_keeper *k, json_object *request, int64_t ttl_ms, struct sbx_error *e)
{
	struct sbx_machine *m = &k->machine;
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	bool from_files = k->saved_files[0] != '\0';
	bool has_memory = sbx_snapshot_has_memory(k->start->boot->snapshot.meta);
	bool afresh = !has_memory || sbx_json_bool(request, "from_files");
	struct sbx_error ignored;

	if (k->start->obstacle != NULL) {
		*e = *k->start->obstacle;
		return -1;
	}
	if (afresh && has_memory && sbx_keeper_plan_reboot(k, sbx_json_bool(request, "force"), e) == -1)
		return -1;
	if (afresh)
		sbx_json_set_bool(m->record, "processes_gone", true);
	if (sbx_volumes_take(m, k->start->boot, e) == -1)
		return -1;
	if (m->provider->start(m, k->start->boot, e) == -1 ||
	    (afresh ? sbx_keeper_claim(k, e) : sbx_machine_catch_up(m, e)) == -1) {
		sbx_keeper_offer_reboot(k, e);
		return -1;
	}
	if (afresh && !from_files)
		sbx_keeper_protect_again(k);
	if (k->shared && sbx_keeper_share(k, &path, e) == -1)
		return -1;
	run_on(k, ttl_ms);
	if (sbx_keeper_store(k, e) == -1) {
		sbx_keeper_set_state(k, SBX_KEEPER_DORMANT);
		return -1;
	}
	sbx_events_watch(m);
	k->saved_files[0] = '\0';
	if (!from_files)
		sbx_remove_tree(m->dir, SBX_SAVED_DIR, 0, &ignored);
	if (!from_files && sbx_json_get(k->start->boot->snapshot.meta, SBX_BELOW) != NULL)
		sbx_versions_sweep(&ignored);
	/* Its files matter more than its service, so a failure leaves it running. */
	if (afresh)
		sbx_keeper_start_service(k, false, &ignored);
	sbx_keeper_stand_down();
	sbx_keeper_retitle(k);
	return 0;
}

int
sbx_keeper_resume(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	int64_t ms = k->ttl_left;
	bool was_paused = sbx_keeper_is_paused(k);

	if (sbx_keeper_check_life(k, e) == -1)
		return -1;
	/* Only a new keeper can start a provider anew. */
	if (k->lifeless)
		return sbx_keeper_keep_files(k, e) == 0 ?
		    sbx_refuse(e, SBX_DENIED,
			"the sandbox's files have only now been stored: resume it again") :
		    -1;
	if (k->state == SBX_KEEPER_PAUSED && sbx_json_bool(v->request, "from_files"))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "its processes are still in memory: resume it without --from-files");
	if (sbx_keeper_duration(v->request, "ms", &ms, e) == -1 ||
	    (k->state == SBX_KEEPER_DORMANT && revive(k, v->request, ms, e) == -1))
		return -1;
	if (k->state == SBX_KEEPER_PAUSED) {
		SBX_AUTOROOM struct sbx_keeper_room room = SBX_NO_ROOM;

		if (sbx_keeper_take_room(k, v->request, &room, e) == -1 ||
		    sbx_machine_set_paused(&k->machine, false, e) == -1)
			return -1;
		run_on(k, ms);
		sbx_json_unset(k->machine.record, "not_stored");
		if (sbx_keeper_store_in(k, room.record, e) == -1)
			return revert(k, e);
		sbx_events_watch(&k->machine);
		remove_files(k);
	}
	if (was_paused)
		sbx_history_add(k->machine.id, "resume", NULL);
	return sbx_keeper_reply_state(k, v, was_paused);
}
