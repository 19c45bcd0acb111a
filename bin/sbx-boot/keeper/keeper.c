/* A keeper's life: detach, start the sandbox, claim it, serve, and remove it. */
#include <bsd/string.h>
#include <bsd/unistd.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include "base/inherited.h"
#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "change/baseline.h"
#include "image/image.h"
#include "pool/pool.h"
#include "sbx-boot/boot.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/keeper/internal.h"
#include "sbx-boot/provider/mounts.h"
#include "sbx-boot/provider/volumes.h"
#include "state/history.h"
#include "state/home.h"
#include "wire/message.h"
#include "wire/unix.h"

/* For itself, a start, a save and a few clients. */
enum { MIN_FILES = 64 };

void
sbx_keeper_set_ttl(struct sbx_keeper *k, int64_t ms)
{
	int64_t running = k->state == SBX_KEEPER_RUNNING ? ms : 0;
	struct itimerspec when = { .it_value = { running / 1000, running % 1000 * 1000000 } };

	k->ttl_left = ms;
	timerfd_settime(k->timer, 0, &when, NULL);
	if (running != 0)
		sbx_json_set_time(k->machine.record, "expires", (sbx_wall_clock() + ms) / 1000);
	else
		sbx_json_set(k->machine.record, "expires", NULL);
}

int64_t
sbx_keeper_time_left(const struct sbx_keeper *k)
{
	struct itimerspec left = { 0 };

	if (k->state != SBX_KEEPER_RUNNING || k->ttl_left == 0 || timerfd_gettime(k->timer, &left) == -1)
		return k->ttl_left;
	return left.it_value.tv_sec * 1000 + left.it_value.tv_nsec / 1000000 + 1;
}

void
sbx_keeper_set_state(struct sbx_keeper *k, enum sbx_keeper_state state)
{
	int64_t left = sbx_keeper_time_left(k);
	bool was_paused = sbx_keeper_is_paused(k);

	k->state = state;
	sbx_keeper_set_ttl(k, left);
	if (!sbx_keeper_is_paused(k)) {
		sbx_json_unset(k->machine.record, "paused_ms");
		sbx_json_unset(k->machine.record, "files_only");
	} else if (!was_paused) {
		sbx_json_set_int(k->machine.record, "paused_ms", sbx_wall_clock());
	}
	sbx_json_set_str(k->machine.record, "state", sbx_keeper_is_paused(k) ? "paused" : "running");
}

int
sbx_keeper_duration(json_object *request, const char *key, int64_t *ms, struct sbx_error *e)
{
	if (sbx_json_get(request, key) != NULL)
		*ms = sbx_json_int(request, key, -1);
	return *ms >= 0 && *ms <= SBX_DURATION_MAX ?
	    0 :
	    sbx_refuse(e, SBX_INVALID, "\"%s\" is out of range", key);
}

/* What only this process knows, and the next keeper needs. An owner that is "gone" lets gc take the machine.
 */
static int
note_dormancy(const struct sbx_keeper *k, struct sbx_error *e)
{
	char owner[SBX_PROCESS_NAME_SIZE] = "gone";

	if (k->owner != -1 && !sbx_process_name(sbx_pidfd_pid(k->owner), owner) &&
	    sbx_wait_fd(k->owner, POLLIN, 0) == -1)
		return sbx_refuse(e, SBX_INTERNAL, "the sandbox's owner cannot be found in /proc");

	json_object *dormant = sbx_json_object();
	sbx_json_set_int(dormant, "ttl_ms", k->ttl_left);
	sbx_json_set_bool(dormant, "shared", k->shared);
	sbx_json_set_str(dormant, "files", k->saved_files[0] != '\0' ? k->saved_files : NULL);
	sbx_json_set_str(dormant, "owner", k->owner != -1 ? owner : NULL);
	if (k->unsaved != NULL)
		sbx_json_set(dormant, "unsaved", json_object_get(k->unsaved));
	sbx_json_set(k->machine.record, "dormant", dormant);
	return 0;
}

int
sbx_keeper_store_in(struct sbx_keeper *k, int room, struct sbx_error *e)
{
	sbx_json_unset(k->machine.record, "dormant");
	if ((sbx_keeper_is_stored(k) && note_dormancy(k, e) == -1) || sbx_keeper_store_secrets(k, e) == -1 ||
	    sbx_sandbox_store(k->machine.dir, room, k->machine.record, k->token_hash, e) == -1)
		return -1;
	sbx_keeper_unstore_secrets(k);
	return 0;
}

int
sbx_keeper_store(struct sbx_keeper *k, struct sbx_error *e)
{
	return sbx_keeper_store_in(k, -1, e);
}

static bool forked_before;

/* A machine's processes descend from its own kernel, and a container's from its engine. */
static void
forget_caller(const struct sbx_provider *provider)
{
	SBX_AUTOBUF struct sbx_buf left = { 0 };
	struct sbx_error ignored;

	sbx_inherited_reset();
	/* Written by root, this is also the least that a workload can choose for itself. */
	sbx_write_control(AT_FDCWD, "/proc/self/oom_score_adj", &ignored, "0");
	if (provider == NULL || provider->own_kernel || provider->own_images || forked_before)
		return;
	sbx_inherited_describe(&left);
	if (left.len > 0)
		sbx_warn("note: the sandbox inherits what its caller cannot undo: %s", left.data);
}

/* Lets go of the caller's session, descriptors and directory, none of which may be held up. */
static int
detach(struct sbx_keeper *k, struct sbx_error *e)
{
	sigset_t ending, deletions;

	if (k->start->seed != NULL)
		k->start->seed->secrets = -1;
	sbx_close_others((int[]){ k->start->launcher, k->owner, k->start->dormant,
			     k->start->boot->snapshot.dir },
	    4);
	setsid();
	forget_caller(k->start->provider);
	if (getdtablesize() < MIN_FILES)
		return sbx_refuse(e, SBX_LIMIT,
		    "a sandbox needs %d open files, and the limit is %d: raise 'ulimit -n'", MIN_FILES,
		    getdtablesize());
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&ending);
	sigaddset(&ending, SIGTERM);
	sigaddset(&ending, SIGINT);
	sigaddset(&ending, SIGHUP);
	sigprocmask(SIG_BLOCK, &ending, NULL);
	sigemptyset(&deletions);
	sigaddset(&deletions, SIGIO);
	sigprocmask(SIG_BLOCK, &deletions, NULL);

	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	if (home == -1 || sbx_drop_stdio(e) == -1)
		return -1;
	/* CLOCK_BOOTTIME keeps counting while the host is suspended. */
	if (fchdir(home) == -1 || (k->signals = signalfd(-1, &ending, SFD_CLOEXEC)) == -1 ||
	    (k->timer = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC)) == -1)
		return sbx_fail(e, errno, "start a keeper");
	memcpy(k->machine.unwanted, (int[]){ k->start->launcher, k->owner, k->signals },
	    sizeof(k->machine.unwanted));
	return 0;
}

void
sbx_keeper_note_origin(json_object *record, const struct sbx_boot *boot)
{
	sbx_json_set_str(record, "image", boot->image);
	if (boot->snapshot.name[0] != '\0')
		sbx_json_set_str(record, "snapshot", boot->snapshot.name);
	sbx_json_copy(record, boot->snapshot.meta, "kind");
	sbx_json_copy(record, boot->snapshot.meta, "parent");
	sbx_json_copy(record, boot->snapshot.meta, "origin_ms");
	sbx_json_copy(record, boot->snapshot.meta, SBX_PROTECTED);
}

static json_object *
new_record(const struct sbx_machine *m, const struct sbx_boot *boot, enum sbx_isolation isolation)
{
	json_object *record = sbx_json_object();
	int64_t now = sbx_wall_clock();

	sbx_json_set_str(record, "id", m->id);
	sbx_json_copy(record, boot->spec, "name");
	sbx_json_set_str(record, "provider", m->provider->name);
	sbx_json_set_str(record, "isolation", sbx_isolations[isolation]);
	sbx_json_set_str(record, "image", boot->image);
	sbx_json_set_str(record, "state", sbx_spec_has(boot->spec, "pool") ? "pooled" : "running");
	sbx_json_set_time(record, "created", now / 1000);
	sbx_json_set_int(record, "created_ms", now);
	sbx_json_set(record, "expires", NULL);
	sbx_json_set(record, "limits", sbx_json_object());
	sbx_json_copy(record, boot->spec, "labels");
	sbx_json_copy(record, boot->spec, "pool");
	sbx_keeper_note_origin(record, boot);
	return record;
}

static int
listen_here(struct sbx_keeper *k, struct sbx_error *e)
{
	k->listener = sbx_unix_listen(k->machine.dir, SBX_SOCKET_FILE);
	return k->listener != -1 ? 0 : sbx_fail(e, errno, "listen in sandboxes/%s", k->machine.id);
}

static int
bring_up(struct sbx_keeper *k, struct sbx_error *e)
{
	const struct sbx_boot *boot = k->start->boot;
	const char *name = sbx_json_str(boot->spec, "name"), *pool = sbx_json_str(boot->spec, "pool");
	json_object *policy = sbx_json_get(boot->spec, "policy");
	struct sbx_machine *m = &k->machine;

	if (detach(k, e) == -1 || sbx_mounts_check(boot, e) == -1 ||
	    (m->dir = sbx_sandbox_create(m->id, e)) == -1)
		return -1;
	if (sbx_json_get(boot->spec, "draft") != NULL)
		sbx_baselines_pass_on(boot->snapshot.dir, m->dir, INT64_MAX);
	sbx_token_derive_hash(k->start->seed->text, m->id, k->token_hash);
	sbx_seed_release(k->start->seed);
	m->record = new_record(m, boot, k->start->isolation);
	k->state = pool != NULL ? SBX_KEEPER_POOLED : SBX_KEEPER_RUNNING;

	if (sbx_sandbox_set_team(m->dir, m->record, sbx_json_str(boot->spec, "team"), e) == -1)
		return -1;
	if (name != NULL &&
	    (sbx_leftover_note(m->dir, "name", name, e) == -1 || sbx_name_reserve(name, m->id, e) == -1))
		return -1;
	if (sbx_volumes_take(m, boot, e) == -1 || m->provider->start(m, boot, e) == -1)
		return -1;
	if (policy != NULL && !boot->empty)
		sbx_keeper_start_proxy_ahead(k, policy);
	if (!boot->empty && (sbx_keeper_claim(k, e) == -1 || sbx_keeper_fill_mounts(k, e) == -1))
		return -1;
	if (listen_here(k, e) == -1 ||
	    (policy != NULL && !boot->empty && sbx_keeper_set_policy(k, policy, boot->spec, -1, e) == -1))
		return -1;
	if (!boot->empty && !sbx_snapshot_has_memory(boot->snapshot.meta) &&
	    sbx_keeper_start_service(k, true, e) == -1)
		return -1;
	sbx_keeper_set_ttl(k, sbx_spec_int(boot->spec, "ttl_ms"));
	if (sbx_keeper_store(k, e) == -1)
		return -1;
	if (pool == NULL) {
		sbx_events_start(m);
		return 0;
	}
	return sbx_leftover_note(m->dir, "pool", pool, e) == 0 ?
	    sbx_pool_join(boot->spec, boot->snapshot.dir != -1 ? boot->snapshot.id : NULL, m->id, e) :
	    -1;
}

static int
look_after(struct sbx_keeper *k, struct sbx_error *e)
{
	struct sbx_machine *m = &k->machine;
	json_object *dormant = sbx_json_get(k->start->stored, "dormant");
	const char *hash = sbx_json_str(k->start->stored, "token_hash");

	k->state = SBX_KEEPER_DORMANT;
	k->ttl_left = sbx_json_int(dormant, "ttl_ms", 0);
	k->shared = sbx_json_bool(dormant, "shared");
	k->unsaved = json_object_get(sbx_json_get(dormant, "unsaved"));
	if (sbx_json_str(dormant, "files") != NULL)
		strlcpy(k->saved_files, sbx_json_str(dormant, "files"), sizeof(k->saved_files));
	if (sbx_json_bool(k->start->stored, SBX_KEPT_FILES))
		sbx_events_recall_end();
	m->dir = k->start->dormant;
	m->record = k->start->stored;
	strlcpy(m->id, sbx_json_str(m->record, "id"), sizeof(m->id));
	strlcpy(k->token_hash, hash != NULL ? hash : "", sizeof(k->token_hash));
	if (detach(k, e) == -1)
		return -1;
	sbx_keeper_load_secrets(k);
	return sbx_sandbox_tidy(m->dir, m->id, e) == 0 ? listen_here(k, e) : -1;
}

static void
blank(char **words)
{
	for (; words != NULL && *words != NULL; words++)
		memset(*words, ' ', strlen(*words));
}

/*
 * Arguments such as -e KEY=VALUE must not show in ps(1) for the life of the sandbox, and the caller's
 * variables must not stay. Those that are kept find the account's subordinate ids, and newuidmap(1).
 */
void
sbx_keeper_retitle(const struct sbx_keeper *k)
{
	static const char *const needed[] = { "USER", "LOGNAME", "PATH" };
	SBX_AUTOLIST struct sbx_list values = { 0 };
	int argc = 0;

	for (size_t i = 0; i < SBX_COUNT(needed); i++) {
		const char *value = getenv(needed[i]);

		sbx_list_add(&values, value != NULL ? value : "");
	}
	/* The lengths stay, as they give the title its room. */
	blank(k->start->argv);
	blank(environ);
	while (k->start->argv[argc] != NULL)
		argc++;
	setproctitle_init(argc, k->start->argv, environ);
	setproctitle("-sbx-keeper %s", k->machine.id);
	prctl(PR_SET_NAME, "sbx-keeper");
	clearenv();
	for (size_t i = 0; i < SBX_COUNT(needed); i++)
		setenv(needed[i], values.items[i], 1);
}

static void
turn_away(struct sbx_keeper *k)
{
	unlinkat(k->machine.dir, SBX_SOCKET_FILE, 0);
	sbx_closep(&k->listener);
	sbx_closep(&k->shared_listener);
	sbx_keeper_stop_proxy(k);
}

void
sbx_keeper_halt(struct sbx_keeper *k)
{
	turn_away(k);
	if (k->machine.provider != NULL)
		k->machine.provider->halt(&k->machine);
	sbx_mounts_halt();
}

/* Leaves nothing that a user can see. The lock keeps gc away from the rest. */
static void
answer_early(struct sbx_keeper *k, struct sbx_stopper *stopper)
{
	const char *name = sbx_json_str(k->machine.record, "name");

	sbx_snapshot_close(&k->start->boot->snapshot);
	sbx_image_release();
	unlinkat(k->machine.dir, SBX_RECORD_FILE, 0);
	if (name != NULL)
		sbx_name_release(name, k->machine.id);
	sbx_volumes_release(&k->machine);
	sbx_reply(stopper->fd, NULL);
	sbx_closep(&stopper->fd);
}

/* Whatever ends a machine, its volumes get what it has written. */
static int
settle_volumes(struct sbx_keeper *k, struct sbx_error *e)
{
	if (k->state == SBX_KEEPER_DORMANT || !sbx_volumes_are_buffered())
		return 0;
	turn_away(k);
	memset(k->machine.unwanted, -1, sizeof(k->machine.unwanted));
	return sbx_volumes_settle(&k->machine, true, e) == 0 ?
	    0 :
	    sbx_refuse(e, SBX_CORRUPT, "the sandbox has ended, but %s", e->msg);
}

static int
tear_down(struct sbx_keeper *k, struct sbx_stopper *stopper, struct sbx_error *e)
{
	struct sbx_machine *m = &k->machine;
	bool stored = sbx_keeper_is_stored(k), early = stopper->early && !stored;
	bool orphaned = k->owner != -1 && sbx_wait_fd(k->owner, POLLIN, 0) != -1;

	if (m->dir == -1)
		return 0;
	sbx_home_stop_making();
	if (early && m->provider->kill_workload != NULL) {
		turn_away(k);
		m->provider->kill_workload(m);
		answer_early(k, stopper);
	}
	sbx_keeper_halt(k);
	/* Unless the provider has found a better cause meanwhile. */
	sbx_events_end("crash", NULL);
	sbx_snapshot_close(&k->start->boot->snapshot);
	sbx_image_release();
	if (early && stopper->fd != -1)
		answer_early(k, stopper);
	if (stored && stopper->fd == -1 && !orphaned)
		return sbx_sandbox_tidy(m->dir, m->id, e);
	if (stored && !sbx_events_have_end())
		sbx_sandbox_note_end(m->id, orphaned ? "owner" : "stop",
		    orphaned ? SBX_OWNER_HAS_GONE : SBX_WAS_STOPPED);
	sbx_volumes_release(m);
	return sbx_sandbox_remove(m->dir, m->id, m->userns, e);
}

static _Noreturn void
live(const struct sbx_keeper_start *start)
{
	struct sbx_keeper k = {
		.machine = { .dir = -1, .ended = -1, .userns = -1, .base = -1, .provider = start->provider },
		.start = start,
		.settings = sbx_spec_select(start->boot->spec, SBX_INHERITED, 0),
		.owner = start->owner,
		.deletions = -1,
		.listener = -1,
		.shared_listener = -1,
		.proxy = { .orders = -1, .dials = -1 }
	};
	struct sbx_stopper stopper = { .fd = -1 };
	struct sbx_error e, later;

	if ((start->dormant != -1 ? look_after(&k, &e) : bring_up(&k, &e)) == -1) {
		tear_down(&k, &stopper, &later);
		sbx_events_explain(&e);
		sbx_reply_error(start->launcher, &e);
		_exit(1);
	}
	/* From here on, the loop watches the launcher. */
	k.machine.unwanted[0] = -1;
	stopper = sbx_keeper_serve(&k);

	int settled = settle_volumes(&k, &e);
	stopper.early &= settled == 0;

	int result = tear_down(&k, &stopper, settled == 0 ? &e : &later) == 0 ? settled : -1;
	if (stopper.fd != -1 && result == -1)
		sbx_reply_error(stopper.fd, &e);
	else if (stopper.fd != -1)
		sbx_reply(stopper.fd, NULL);
	sbx_closep(&stopper.fd);
	sbx_image_collect_used();
	_exit(result == -1);
}

int
sbx_keeper_fork(struct sbx_keeper_start *start, struct sbx_error *e)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "start a keeper");

	pid_t pid = fork();
	if (pid == 0) {
		start->launcher = pair[1];
		live(start);
	}

	int why = errno;
	forked_before = true;
	close(pair[1]);
	if (pid == -1) {
		close(pair[0]);
		return sbx_fail(e, why, "start a keeper");
	}
	return pair[0];
}
