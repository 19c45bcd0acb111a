/* A keeper's life: detach, start the sandbox, claim it, serve, and remove it. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "keeper/internal.h"
#include "state/ended.h"
#include "state/home.h"
#include "state/leftovers.h"
#include "wire/message.h"
#include "wire/unix.h"

int
sbx_machine_dial(struct sbx_machine *m, char role, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = m->provider->dial(m, e);

	if (fd == -1)
		return -1;
	return send(fd, &role, 1, MSG_NOSIGNAL) == 1 ? sbx_take_fd(&fd) : sbx_wire_lost(e, errno);
}

int
sbx_machine_call(struct sbx_machine *m, json_object *request, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = sbx_machine_dial(m, SBX_ROLE_KEEPER, e);
	SBX_AUTOPUT json_object *reply = fd == -1 ? NULL : sbx_call(fd, request, NULL, e);

	return reply != NULL ? 0 : -1;
}

void
sbx_keeper_set_ttl(struct sbx_keeper *k, int64_t ms)
{
	int64_t running = k->paused ? 0 : ms;
	struct itimerspec when = { .it_value = { running / 1000, running % 1000 * 1000000 } };

	k->ttl_left = ms;
	timerfd_settime(k->timer, 0, &when, NULL);
	if (running != 0)
		sbx_json_set_time(k->machine.record, "expires", (sbx_wall_clock() + ms) / 1000);
	else
		sbx_json_set(k->machine.record, "expires", NULL);
}

int
sbx_keeper_store(struct sbx_keeper *k, struct sbx_error *e)
{
	return sbx_sandbox_store(k->machine.dir, k->machine.record, k->token_hash, e);
}

/* Lets go of the caller's session, descriptors and directory, none of which may be held up. */
static int
detach(struct sbx_keeper *k, struct sbx_seed *seed, struct sbx_error *e)
{
	sigset_t ending;

	seed->secrets = -1;
	sbx_close_others((int[]){ k->launcher, k->owner }, 2);
	setsid();
	umask(022);
	sbx_reset_signals();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&ending);
	sigaddset(&ending, SIGTERM);
	sigaddset(&ending, SIGINT);
	sigaddset(&ending, SIGHUP);
	sigprocmask(SIG_BLOCK, &ending, NULL);

	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	if (home == -1 || sbx_drop_stdio(e) == -1)
		return -1;
	/* CLOCK_BOOTTIME keeps counting while the host is suspended. */
	if (fchdir(home) == -1 || (k->signals = signalfd(-1, &ending, SFD_CLOEXEC)) == -1 ||
	    (k->timer = timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC)) == -1)
		return sbx_fail(e, errno, "start a keeper");
	memcpy(k->machine.unwanted, (int[]){ k->launcher, k->owner, k->signals },
	    sizeof(k->machine.unwanted));
	return 0;
}

static json_object *
new_record(const struct sbx_machine *m, const struct sbx_boot *boot, enum sbx_isolation isolation)
{
	json_object *record = sbx_json_object();

	sbx_json_set_str(record, "id", m->id);
	sbx_json_set_str(record, "name", boot->name);
	sbx_json_set_str(record, "provider", m->provider->name);
	sbx_json_set_str(record, "isolation", sbx_isolation_name(isolation));
	sbx_json_set_str(record, "image", boot->image);
	sbx_json_set_str(record, "state", "running");
	sbx_json_set_time(record, "created", sbx_wall_clock() / 1000);
	sbx_json_set(record, "expires", NULL);
	sbx_json_set(record, "limits", sbx_json_object());
	sbx_json_set(record, "labels", json_object_get(boot->labels));
	return record;
}

static int
claim(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("claim");
	unsigned char entropy[32];
	char hex[2 * sizeof(entropy) + 1];

	sbx_random(entropy, sizeof(entropy));
	sbx_hex(hex, entropy, sizeof(entropy));
	sbx_json_set_str(request, "hostname", m->id);
	sbx_json_set_str(request, "entropy", hex);
	sbx_json_set_int(request, "time_ms", sbx_wall_clock());
	sbx_json_set_str(request, "fs_root", boot->fs_root);
	sbx_json_set(request, "env", sbx_json_words_of(&boot->env));
	return sbx_machine_call(m, request, e);
}

static int
bring_up(struct sbx_keeper *k, const struct sbx_keeper_start *start, struct sbx_error *e)
{
	const struct sbx_boot *boot = start->boot;
	struct sbx_machine *m = &k->machine;

	if (detach(k, start->seed, e) == -1 || (m->dir = sbx_sandbox_create(m->id, e)) == -1)
		return -1;
	sbx_token_derive_hash(start->seed->text, m->id, k->token_hash);
	sbx_seed_release(start->seed);
	m->record = new_record(m, boot, start->isolation);

	if (boot->name != NULL &&
	    (sbx_leftover_note(m->dir, "name", boot->name, e) == -1 ||
		sbx_name_claim(boot->name, m->id, e) == -1))
		return -1;
	if (m->provider->start(m, boot, e) == -1 || claim(m, boot, e) == -1)
		return -1;
	if ((k->listener = sbx_unix_listen(m->dir, SBX_SOCKET_FILE)) == -1)
		return sbx_fail(e, errno, "listen in sandboxes/%s", m->id);
	sbx_keeper_set_ttl(k, boot->ttl_ms);
	return sbx_keeper_store(k, e);
}

/* Arguments such as -e KEY=VALUE must not show in ps(1) for the life of the sandbox. */
static void
retitle(char **argv, const char *id)
{
	char **lists[] = { argv, environ };
	size_t room = 0;

	/* The kernel lets a title run on from the arguments into the environment that follows them. */
	for (size_t i = 0; i < SBX_COUNT(lists); i++) {
		for (char **word = lists[i]; *word != NULL; word++) {
			size_t size = strlen(*word) + 1;

			room += *word == argv[0] + room ? size : 0;
			explicit_bzero(*word, size);
		}
	}
	clearenv();
	snprintf(argv[0], room, "sbx-keeper %s", id);
	prctl(PR_SET_NAME, "sbx-keeper");
}

static int
tear_down(struct sbx_keeper *k, struct sbx_error *e)
{
	struct sbx_machine *m = &k->machine;

	if (m->dir == -1)
		return 0;
	unlinkat(m->dir, SBX_SOCKET_FILE, 0);
	sbx_closep(&k->listener);
	sbx_closep(&k->shared_listener);
	m->provider->halt(m);
	return sbx_sandbox_remove(m->dir, m->id, m->userns, e);
}

void
sbx_keeper_main(const struct sbx_keeper_start *start)
{
	struct sbx_keeper k = { .machine = { .dir = -1, .ended = -1, .userns = -1 },
		.launcher = start->launcher,
		.owner = start->owner,
		.listener = -1,
		.shared_listener = -1,
		.stopper = -1 };
	struct sbx_error e, later;

	k.machine.provider = start->provider;
	if (bring_up(&k, start, &e) == -1) {
		tear_down(&k, &later);
		sbx_ended_explain(k.machine.id, &e);
		sbx_reply_error(k.launcher, &e);
		_exit(1);
	}
	sbx_reply(k.launcher, k.machine.record);
	retitle(start->argv, k.machine.id);
	sbx_keeper_serve(&k);

	int result = tear_down(&k, &e);
	if (k.stopper != -1 && result == -1)
		sbx_reply_error(k.stopper, &e);
	else if (k.stopper != -1)
		sbx_reply(k.stopper, NULL);
	_exit(result == -1);
}
