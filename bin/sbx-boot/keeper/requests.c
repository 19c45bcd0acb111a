/* What a keeper can be asked, and by whom. */
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/units.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/keeper/internal.h"
#include "wire/message.h"
#include "wire/unix.h"

/* The client is told how long those before it may keep the agent busy. The guest has no say in that. */
int
sbx_keeper_connect(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	enum { EACH_MS = 250 };
	static int64_t busy_until;
	int64_t now = sbx_now(),
		queue_ms = busy_until > now ? SBX_MIN(busy_until - now, SBX_MAX_QUEUE_MS) : 0;

	if (sbx_json_bool(v->request, "probe"))
		return 0;
	if ((v->returned = sbx_machine_dial(&k->machine, SBX_ROLE_CLIENT, e)) == -1)
		return -1;
	busy_until = now + queue_ms + EACH_MS;
	sbx_keeper_name_secrets(v->reply);
	if (queue_ms > 0)
		sbx_json_set_int(v->reply, "queue_ms", queue_ms);
	return 0;
}

void
sbx_keeper_hand_over(struct sbx_keeper *k, struct sbx_visit *v, bool connect)
{
	struct sbx_error ignored;

	sbx_json_merge(v->reply, k->machine.record);
	if (connect)
		v->returned = sbx_machine_dial(&k->machine, SBX_ROLE_CLIENT, &ignored);
}

static int
store_and_reply(struct sbx_keeper *k, struct sbx_visit *v, int room, struct sbx_error *e)
{
	return sbx_keeper_store_in(k, room, e) == 0 ? sbx_keeper_reply_state(k, v, true) : -1;
}

static int
on_ttl(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	SBX_AUTOROOM struct sbx_keeper_room room = SBX_NO_ROOM;
	int64_t ms = -1, left = sbx_keeper_time_left(k);

	if (sbx_keeper_duration(v->request, "ms", &ms, e) == -1)
		return -1;
	if (sbx_json_bool(v->request, "extend") && (left == 0 || (ms != 0 && ms <= left)))
		return sbx_keeper_reply_state(k, v, false);
	if (sbx_keeper_take_room(k, v->request, &room, e) == -1)
		return -1;
	sbx_keeper_set_ttl(k, ms);
	if (store_and_reply(k, v, room.record, e) == 0)
		return 0;
	sbx_keeper_set_ttl(k, left);
	return -1;
}

/* A rotation brings the room along, as it must be sure of all sandboxes before it changes the first. */
static int
on_rekey(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	SBX_AUTOROOM struct sbx_keeper_room room = { .record = sbx_take_fd(&v->passed), .policy = -1 };
	const char *hash = sbx_json_str(v->request, "token_hash");

	if (hash == NULL || strlen(hash) != SBX_HASH_SIZE - 1)
		return sbx_refuse(e, SBX_INVALID, "\"token_hash\" is not 128 hex digits");
	if (room.record == -1 && sbx_keeper_take_room(k, v->request, &room, e) == -1)
		return -1;
	memcpy(k->token_hash, hash, SBX_HASH_SIZE);
	return store_and_reply(k, v, room.record, e);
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
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	if (sbx_keeper_share(k, &path, e) == -1 || (sbx_keeper_is_stored(k) && sbx_keeper_store(k, e) == -1))
		return -1;
	sbx_json_set_str(v->reply, "endpoint", path.data);
	return 0;
}

static int
on_disk(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	sbx_json_set_bool(v->reply, "host_full", k->machine.host_disk_full);
	return 0;
}

static int
on_sync(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	return k->machine.provider->sync_disk != NULL ? k->machine.provider->sync_disk(e) : 0;
}

static int
on_settings(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e)
{
	if (sbx_keeper_is_paused(k))
		return sbx_refuse(e, SBX_DENIED, SBX_IS_PAUSED);
	sbx_json_set(v->reply, "settings", json_object_get(k->settings));
	return 0;
}

/*
 * "connect" and "sync" need the token. The rest needs the owner's uid, and no token, so that a lost seed
 * leaves no sandbox that cannot be stopped. A wrong token is refused either way.
 */
static int
check_client(const struct sbx_keeper *k, int client, json_object *request, struct sbx_error *e)
{
	const char *token = sbx_json_str(request, "token");
	bool by_token = sbx_json_is(request, "op", "connect") || sbx_json_is(request, "op", "sync");

	if ((by_token || sbx_json_get(request, "token") != NULL) &&
	    (token == NULL || !sbx_token_matches(token, k->token_hash) ||
		!sbx_json_is(request, "id", k->machine.id)))
		return sbx_refuse(e, SBX_UNAUTHENTICATED, "wrong token");
	if (!by_token && sbx_unix_peer(client) != geteuid())
		return sbx_refuse(e, SBX_DENIED, "only the sandbox's owner may do that");
	return 0;
}

static const struct sbx_keeper_operation operations[] = {
	{ "connect", sbx_keeper_connect, 0 },
	{ "stop", NULL, SBX_OP_POOLED },
	{ "ttl", on_ttl, 0 },
	{ "reprieve", sbx_keeper_ask_reprieve, 0 },
	{ "pause", sbx_keeper_pause, SBX_OP_SLOW | SBX_OP_FREEZES },
	{ "shed", sbx_keeper_shed, SBX_OP_SLOW | SBX_OP_FREEZES },
	{ "resume", sbx_keeper_resume, SBX_OP_SLOW | SBX_OP_FREEZES },
	{ "save", sbx_keeper_save, SBX_OP_SLOW | SBX_OP_FREEZES },
	{ "take", sbx_keeper_take, SBX_OP_POOLED },
	{ "restore", sbx_keeper_take, SBX_OP_POOLED | SBX_OP_SLOW | SBX_OP_FREEZES },
	{ "rekey", on_rekey, SBX_OP_POOLED },
	{ "share", on_share, 0 },
	{ "disk", on_disk, 0 },
	{ "sync", on_sync, SBX_OP_SLOW },
	{ "settings", on_settings, 0 },
	{ "egress", sbx_keeper_egress, SBX_OP_SLOW },
	{ "secrets", sbx_keeper_replace_secrets, SBX_OP_SLOW },
	{ "configure", sbx_keeper_configure, SBX_OP_SLOW },
};

const struct sbx_keeper_operation *
sbx_keeper_authorize(const struct sbx_keeper *k, int client, json_object *request, struct sbx_error *e)
{
	if (check_client(k, client, request, e) == -1)
		return NULL;
	for (size_t i = 0; i < SBX_COUNT(operations); i++)
		if (sbx_json_is(request, "op", operations[i].name))
			return &operations[i];
	sbx_error_set(e, SBX_UNSUPPORTED, "the keeper has no operation \"%.32s\"",
	    sbx_json_str(request, "op"));
	return NULL;
}
