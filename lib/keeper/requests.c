/* What a keeper can be asked, and by whom. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

#include "base/io.h"
#include "base/units.h"
#include "keeper/internal.h"
#include "state/leftovers.h"
#include "wire/message.h"
#include "wire/unix.h"

/* Each answers the client itself, unless it fails. */
typedef int handler(struct sbx_keeper *k, int *client, json_object *request, struct sbx_error *e);

static int
on_connect(struct sbx_keeper *k, int *client, json_object *request, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	SBX_AUTOCLOSE int agent = -1;

	if (k->paused)
		return sbx_refuse(e, SBX_DENIED, "the sandbox is paused: run 'sbx-ctl resume'");
	if ((agent = sbx_machine_dial(&k->machine, SBX_ROLE_CLIENT, e)) == -1)
		return -1;
	return sbx_message_send(*client, reply, agent, e);
}

static int
on_stop(struct sbx_keeper *k, int *client, json_object *request, struct sbx_error *e)
{
	k->stopper = sbx_take_fd(client);
	return 0;
}

static int
store_and_reply(struct sbx_keeper *k, int client, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();

	if (sbx_keeper_store(k, e) == -1)
		return -1;
	sbx_json_copy(reply, k->machine.record, "state");
	sbx_json_copy(reply, k->machine.record, "expires");
	sbx_reply(client, reply);
	return 0;
}

static int
on_ttl(struct sbx_keeper *k, int *client, json_object *request, struct sbx_error *e)
{
	int64_t ms = sbx_json_int(request, "ms", -1);

	if (ms < 0 || ms > SBX_DURATION_MAX)
		return sbx_refuse(e, SBX_INVALID, "\"ms\" is out of range");
	sbx_keeper_set_ttl(k, ms);
	return store_and_reply(k, *client, e);
}

static int
on_pause_or_resume(struct sbx_keeper *k, int *client, json_object *request, struct sbx_error *e)
{
	bool pause = sbx_json_is(request, "op", "pause");
	struct itimerspec left = { 0 };

	if (pause != k->paused) {
		if (k->machine.provider->set_paused(&k->machine, pause, e) == -1)
			return -1;
		if (pause && k->ttl_left != 0 && timerfd_gettime(k->timer, &left) == 0)
			k->ttl_left = left.it_value.tv_sec * 1000 + left.it_value.tv_nsec / 1000000 + 1;
		k->paused = pause;
		sbx_keeper_set_ttl(k, k->ttl_left);
		sbx_json_set_str(k->machine.record, "state", pause ? "paused" : "running");
	}
	return store_and_reply(k, *client, e);
}

static int
on_rekey(struct sbx_keeper *k, int *client, json_object *request, struct sbx_error *e)
{
	const char *hash = sbx_json_str(request, "token_hash");

	if (hash == NULL || strlen(hash) != SBX_HASH_SIZE - 1)
		return sbx_refuse(e, SBX_INVALID, "\"token_hash\" is not 128 hex digits");
	memcpy(k->token_hash, hash, SBX_HASH_SIZE);
	return store_and_reply(k, *client, e);
}

static int
on_share(struct sbx_keeper *k, int *client, json_object *request, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	char path[64 + SBX_NAME_SIZE];

	snprintf(path, sizeof(path), "/tmp/sbx-%s.%u", k->machine.id, geteuid());
	if (k->shared_listener == -1) {
		if (sbx_leftover_note(k->machine.dir, "socket", path, e) == -1)
			return -1;

		/* The mode comes from the mask, as chmod(2) on a name in /tmp could be led astray. */
		mode_t mask = umask(0111);
		k->shared_listener = sbx_unix_listen(AT_FDCWD, path);
		umask(mask);
		if (k->shared_listener == -1)
			return sbx_fail(e, errno, "listen on %s", path);
	}
	sbx_json_set_str(reply, "endpoint", path);
	sbx_reply(*client, reply);
	return 0;
}

/*
 * "connect" needs the token. The rest needs the owner's uid, and no token, so that a lost seed
 * leaves no sandbox that cannot be stopped. A wrong token is refused either way.
 */
static int
authorize(const struct sbx_keeper *k, int client, json_object *request, struct sbx_error *e)
{
	const char *token = sbx_json_str(request, "token");
	bool connect = sbx_json_is(request, "op", "connect");

	if ((connect || sbx_json_get(request, "token") != NULL) &&
	    (token == NULL || !sbx_token_matches(token, k->token_hash) ||
		!sbx_json_is(request, "id", k->machine.id)))
		return sbx_refuse(e, SBX_UNAUTHENTICATED, "wrong token");
	if (!connect && sbx_unix_peer(client) != geteuid())
		return sbx_refuse(e, SBX_DENIED, "only the sandbox's owner may do that");
	return 0;
}

static int
dispatch(struct sbx_keeper *k, int *client, const struct sbx_buf *line, struct sbx_error *e)
{
	static const struct {
		const char *op;
		handler *run;
	} handlers[] = {
		{ "connect", on_connect },
		{ "stop", on_stop },
		{ "ttl", on_ttl },
		{ "pause", on_pause_or_resume },
		{ "resume", on_pause_or_resume },
		{ "rekey", on_rekey },
		{ "share", on_share },
	};
	SBX_AUTOPUT json_object *request = sbx_request_parse(line->data, line->len, e);

	if (request == NULL || authorize(k, *client, request, e) == -1)
		return -1;
	for (size_t i = 0; i < SBX_COUNT(handlers); i++)
		if (sbx_json_is(request, "op", handlers[i].op))
			return handlers[i].run(k, client, request, e);
	return sbx_refuse(e, SBX_UNSUPPORTED, "the keeper has no operation \"%.32s\"",
	    sbx_json_str(request, "op"));
}

void
sbx_keeper_answer(struct sbx_keeper *k, int *client, const struct sbx_buf *line)
{
	struct sbx_error e;

	if (dispatch(k, client, line, &e) == -1)
		sbx_reply_error(*client, &e);
}
