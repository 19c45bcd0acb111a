#include "sbx-token/rotate.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/room.h"
#include "client/connect.h"
#include "record/record.h"
#include "state/home.h"
#include "state/sandbox.h"
#include "wire/message.h"

/* By which a record may have grown when its keeper comes to store it. */
enum { GROWTH = 1024 };

/* The room for each sandbox's new record. */
struct rooms {
	int *fds;
	size_t count;
};

static void
rooms_close(struct rooms *r)
{
	while (r->count > 0)
		sbx_closep(&r->fds[--r->count]);
	free(r->fds);
}

static int
take_rooms(const struct sbx_list *ids, struct rooms *r, struct sbx_error *e)
{
	SBX_AUTOCLOSE int sandboxes = sbx_home_open("sandboxes", e);
	char path[SBX_NAME_SIZE];

	if (sandboxes == -1)
		return -1;
	sbx_allow_many_files();
	for (r->fds = sbx_must(calloc(ids->len + 1, sizeof(int))); r->count < ids->len; r->count++) {
		struct stat st = { 0 };

		snprintf(path, sizeof(path), "%.20s/" SBX_RECORD_FILE, ids->items[r->count]);
		fstatat(sandboxes, path, &st, 0);
		if (sbx_room_take(sandboxes, path, (size_t)st.st_size + GROWTH, &r->fds[r->count], e) == -1)
			return sbx_refuse(e, e->code, "%s; the seed was not changed", e->msg);
	}
	return 0;
}

static int
rekey(const struct sbx_seed *seed, const char *id, int room, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sbx_record_new(id);
	SBX_AUTOPUT json_object *request = sbx_request_new("rekey");
	char hash[SBX_HASH_SIZE];

	sbx_token_derive_hash(seed->text, id, hash);
	sbx_json_set_str(request, "token_hash", hash);

	SBX_AUTOPUT json_object *reply = sbx_order_keeper(record,
	    (struct sbx_order){ .request = request, .passed = room }, NULL, e);
	return reply != NULL ? 0 : -1;
}

int
sbx_rotate(struct sbx_seed *seed, int64_t *rekeyed, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	SBX_AUTO(rooms_close) struct rooms rooms = { 0 };
	struct sbx_error why;
	bool missed = false;

	if (sbx_seed_prepare_rotation(seed, e) == -1 || sbx_sandbox_list(&ids, true, e) == -1 ||
	    take_rooms(&ids, &rooms, e) == -1 || sbx_seed_rotate(seed, e) == -1)
		return -1;
	for (size_t i = 0; i < ids.len; i++) {
		if (rekey(seed, ids.items[i], rooms.fds[i], &why) == 0) {
			++*rekeyed;
		} else if (why.code != SBX_NOT_FOUND && why.code != SBX_DISCONNECTED) {
			sbx_error_set(e, why.code,
			    "the seed has changed, but %s may still take its old token (%s): stop it",
			    ids.items[i], why.msg);
			missed = true;
		}
	}
	return sbx_seed_rotated(seed, missed ? &why : e) == -1 || missed ? -1 : 0;
}
