#include "sbx-token/rotate.h"

#include "client/connect.h"
#include "record/record.h"
#include "state/sandbox.h"
#include "wire/message.h"

static int
rekey(const struct sbx_seed *seed, const char *id, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sbx_record_new(id);
	SBX_AUTOPUT json_object *request = sbx_request_new("rekey");
	char hash[SBX_HASH_SIZE];

	sbx_token_derive_hash(seed->text, id, hash);
	sbx_json_set_str(request, "token_hash", hash);

	SBX_AUTOPUT json_object *reply = sbx_ask_keeper(record, request, false, e);
	return reply != NULL ? 0 : -1;
}

int
sbx_rotate(struct sbx_seed *seed, int64_t *rekeyed, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	struct sbx_error why;
	bool missed = false;

	if (sbx_seed_rotate(seed, e) == -1 || sbx_sandbox_list(&ids, true, e) == -1)
		return -1;
	for (size_t i = 0; i < ids.len; i++) {
		if (rekey(seed, ids.items[i], &why) == 0) {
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
