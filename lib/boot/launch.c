#include "boot/launch.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "boot/env.h"
#include "record/record.h"
#include "token/seed.h"
#include "wire/message.h"

struct launch {
	const struct sbx_cli *cli;
	struct sbx_boot *boot;
	struct sbx_keeper_start start;
	struct sbx_seed seed;
	json_object *withheld;
	int status;
};

/* Returns the socket on which the new keeper reports. */
static int
fork_keeper(struct launch *l, struct sbx_error *e)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "start a keeper");

	pid_t pid = fork();
	if (pid == 0) {
		l->start.launcher = pair[1];
		sbx_keeper_main(&l->start);
	}

	int why = errno;
	close(pair[1]);
	if (pid == -1) {
		close(pair[0]);
		return sbx_fail(e, why, "start a keeper");
	}
	return pair[0];
}

/* Closes a keeper's socket, which ends its sandbox unless kept, and then waits for that. */
static void
dismiss(int keeper, bool kept)
{
	char byte = '\n';

	if (kept) {
		send(keeper, &byte, 1, MSG_NOSIGNAL);
	} else {
		shutdown(keeper, SHUT_WR);
		while (sbx_read_some(keeper, &byte, 1) > 0)
			continue;
	}
	close(keeper);
}

/* A sandbox is kept only once its record is out: nobody could stop it otherwise. */
static bool
report(struct launch *l, int keeper)
{
	struct sbx_error e;
	SBX_AUTOPUT json_object *record = sbx_reply_read(keeper, SBX_NEVER, NULL, &e);

	if (record == NULL) {
		dismiss(keeper, false);
		l->status = sbx_boot_fail(l->cli, &e);
		return true;
	}
	if (l->withheld != NULL)
		sbx_json_set(record, "withheld", json_object_get(l->withheld));

	bool printed = sbx_record_print(record, l->cli->output, &e) == 0;
	dismiss(keeper, printed);
	if (!printed)
		l->status = e.errnum == EPIPE ? SBX_EXIT_FAILED : sbx_cli_fail(&e, SBX_EXIT_FAILED);
	return printed;
}

static void
start_all(struct launch *l)
{
	SBX_AUTOFREE int *keepers = sbx_must(calloc((size_t)l->boot->count, sizeof(int)));
	int64_t started = 0, reported = 0;
	struct sbx_error e;

	for (bool heard = true; heard && reported < l->boot->count; reported++) {
		while (started < l->boot->count && started - reported < l->cli->jobs)
			keepers[started++] = fork_keeper(l, &e);
		if (keepers[reported] == -1)
			l->status = sbx_boot_fail(l->cli, &e);
		else
			heard = report(l, keepers[reported]);
	}
	for (; reported < started; reported++)
		if (keepers[reported] != -1)
			dismiss(keepers[reported], false);
}

static int
prepare(struct launch *l, struct sbx_error *e)
{
	const struct sbx_provider *provider = l->start.provider;

	if (provider->probe(l->boot, true, &l->start.isolation, e) == -1)
		return -1;
	if (l->start.isolation < l->boot->min_isolation)
		return sbx_refuse(e, SBX_UNSUPPORTED, "provider %s gives %s isolation, which is below %s",
		    provider->name, sbx_isolation_name(l->start.isolation),
		    sbx_isolation_name(l->boot->min_isolation));
	if (l->boot->owner != 0 && (l->start.owner = sbx_pidfd_open((pid_t)l->boot->owner)) == -1)
		return sbx_fail(e, errno, "--owner %lld", (long long)l->boot->owner);
	if (l->boot->inherit_env)
		l->withheld = sbx_env_inherit(&l->boot->env);
	/* The seed stays locked until every record is stored, so a rotation misses no sandbox. */
	return sbx_seed_load(&l->seed, e);
}

int
sbx_launch(const struct sbx_provider *provider, struct sbx_boot *boot, const struct sbx_cli *cli,
    char *argv[])
{
	struct launch l = { cli, boot, { provider, boot, &l.seed, .owner = -1, .argv = argv },
		.seed = SBX_NO_SEED };
	struct sbx_error e;

	if (prepare(&l, &e) == -1)
		l.status = sbx_boot_fail(cli, &e);
	else
		start_all(&l);
	sbx_seed_release(&l.seed);
	sbx_json_putp(&l.withheld);
	return l.status;
}
