/* What a keeper can be asked, and by whom. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/units.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/keeper/internal.h"
#include "wire/message.h"
#include "wire/unix.h"

static int
on_connect(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	SBX_AUTOCLOSE int agent = -1;

	if (k->paused)
		return sbx_refuse(e, SBX_DENIED, SBX_IS_PAUSED);
	if ((agent = sbx_machine_dial(&k->machine, SBX_ROLE_CLIENT, e)) == -1)
		return -1;
	return sbx_message_send(v->client, reply, agent, e);
}

static int
on_stop(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	k->early = sbx_json_bool(v->request, "early");
	k->stopper = sbx_take_fd(&v->client);
	return 0;
}

static int
store_and_reply(struct sbx_keeper *k, int client, struct sbx_error *e)
{
	if (sbx_keeper_store(k, e) == -1)
		return -1;
	sbx_keeper_reply_state(k, client, true);
	return 0;
}

static int
on_ttl(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	int64_t ms = -1, left = sbx_keeper_time_left(k);

	if (sbx_keeper_duration(v->request, "ms", &ms, e) == -1)
		return -1;
	if (sbx_json_bool(v->request, "extend") && (left == 0 || (ms != 0 && ms <= left))) {
		sbx_keeper_reply_state(k, v->client, false);
		return 0;
	}
	sbx_keeper_set_ttl(k, ms);
	return store_and_reply(k, v->client, e);
}

static int
on_rekey(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	const char *hash = sbx_json_str(v->request, "token_hash");

	if (hash == NULL || strlen(hash) != SBX_HASH_SIZE - 1)
		return sbx_refuse(e, SBX_INVALID, "\"token_hash\" is not 128 hex digits");
	memcpy(k->token_hash, hash, SBX_HASH_SIZE);
	return store_and_reply(k, v->client, e);
}

int
sbx_keeper_share(struct sbx_keeper *k, struct sbx_buf *path, struct sbx_error *e)
{
	sbx_buf_printf(path, "/tmp/sbx-%s.%u", k->machine.id, geteuid());
	if (k->shared_listener != -1)
		return 0;
	if (sbx_leftover_note(k->machine.dir, "socket", path->data, e) == -1)
		return -1;

	/* The mode comes from the mask, as chmod(2) on a name in /tmp could be led astray. */
	mode_t mask = umask(0111);
	k->shared_listener = sbx_unix_listen(AT_FDCWD, path->data);
	umask(mask);
	if (k->shared_listener == -1)
		return sbx_fail(e, errno, "listen on %s", path->data);
	k->shared = true;
	return 0;
}

static int
on_share(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	if (sbx_keeper_share(k, &path, e) == -1 || (k->dormant && sbx_keeper_store(k, e) == -1))
		return -1;
	sbx_json_set_str(reply, "endpoint", path.data);
	sbx_reply(v->client, reply);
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

enum {
	POOLED = 1, /* a pool's member takes it too */
	SLOW = 2,   /* clients are told to wait for as long as it takes */
};

static const struct operation {
	const char *name;
	sbx_keeper_handler *run;
	int flags;
} operations[] = {
	{ "connect", on_connect, 0 },
	{ "stop", on_stop, POOLED },
	{ "ttl", on_ttl, 0 },
	{ "pause", sbx_keeper_pause, SLOW },
	{ "resume", sbx_keeper_resume, SLOW },
	{ "save", sbx_keeper_save, SLOW },
	{ "take", sbx_keeper_take, POOLED },
	{ "rekey", on_rekey, POOLED },
	{ "share", on_share, 0 },
	{ "egress", sbx_keeper_egress, SLOW },
	{ "configure", sbx_keeper_configure, SLOW },
};

static int
perform(struct sbx_keeper *k, const struct operation *op, struct sbx_visit *v, struct sbx_error *e)
{
	if (k->pool[0] != '\0' && !(op->flags & POOLED))
		return sbx_refuse(e, SBX_DENIED, "the sandbox is in a pool: run 'sbx-pool take %s'", k->pool);
	if (op->flags & SLOW)
		mknodat(k->machine.dir, SBX_BUSY_FILE, S_IFREG | 0600, 0);

	int result = op->run(k, v, e);
	if (op->flags & SLOW)
		unlinkat(k->machine.dir, SBX_BUSY_FILE, 0);
	return result;
}

static int
dispatch(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	if (v->request == NULL || authorize(k, v->client, v->request, e) == -1)
		return -1;
	for (size_t i = 0; i < SBX_COUNT(operations); i++)
		if (sbx_json_is(v->request, "op", operations[i].name))
			return perform(k, &operations[i], v, e);
	return sbx_refuse(e, SBX_UNSUPPORTED, "the keeper has no operation \"%.32s\"",
	    sbx_json_str(v->request, "op"));
}

void
sbx_keeper_answer(struct sbx_keeper *k, struct sbx_visit *v, const struct sbx_buf *line)
{
	struct sbx_error e;

	v->request = sbx_request_parse(line->data, line->len, &e);

	/* Whoever woke the keeper is not after a connection. */
	bool lifecycle = !sbx_json_is(v->request, "op", "connect");
	if (dispatch(k, v, &e) == -1)
		sbx_reply_error(v->client, &e);
	k->leaving = k->dormant && lifecycle;
	sbx_json_putp(&v->request);
}
