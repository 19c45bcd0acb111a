#include "team/key.h"

#include <bsd/string.h>
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "state/home.h"
#include "token/token.h"

#define HEX "0123456789abcdef"

void
sbx_key_generate(char key[SBX_KEY_SIZE])
{
	unsigned char bytes[SBX_KEY_DIGITS / 2];

	arc4random_buf(bytes, sizeof(bytes));
	sbx_hex(stpcpy(key, SBX_KEY_PREFIX), bytes, sizeof(bytes));
	explicit_bzero(bytes, sizeof(bytes));
}

void
sbx_key_id(const char *key, char id[SBX_KEY_ID_SIZE])
{
	char hash[SBX_HASH_SIZE];

	sbx_token_hash(key, hash);
	strlcpy(id, hash, SBX_KEY_ID_SIZE);
}

/* What was given may be a key, which no message is to repeat. */
static int
open_store(const char *id, struct sbx_error *e)
{
	if (strspn(id, HEX) != SBX_KEY_ID_SIZE - 1 || id[SBX_KEY_ID_SIZE - 1] != '\0')
		return sbx_refuse(e, SBX_INVALID, "a key's id has %d hex digits: see 'sbx-key list'",
		    SBX_KEY_ID_SIZE - 1);
	return sbx_home_open(SBX_KEY_STORE, e);
}

static json_object *
load(const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = open_store(id, e);
	SBX_AUTOPUT json_object *stored = dir != -1 ? sbx_stored_load(dir, id, "a key", e) : NULL;
	const char *team = sbx_json_str(stored, "team");

	if (stored == NULL && e->code == SBX_NOT_FOUND)
		sbx_error_set(e, SBX_NOT_FOUND, "no such key: %s", id);
	if (stored == NULL)
		return NULL;
	if (team != NULL && sbx_name_check(team, e) == 0 && sbx_json_str(stored, "hash") != NULL)
		return json_object_get(stored);
	sbx_error_set(e, SBX_CORRUPT, "the record of key %s lacks its team or its hash", id);
	return NULL;
}

json_object *
sbx_key_describe(const char *id, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *stored = load(id, e);

	if (stored == NULL)
		return NULL;
	return SBX_OBJECT(SBX_STR("id", id), SBX_STR("team", sbx_json_str(stored, "team")),
	    SBX_STR("created", sbx_json_str(stored, "created")));
}

json_object *
sbx_key_create(const char *team, struct sbx_error *e)
{
	char key[SBX_KEY_SIZE], hash[SBX_HASH_SIZE], id[SBX_KEY_ID_SIZE];

	if (sbx_name_check(team, e) == -1)
		return NULL;
	sbx_key_generate(key);
	sbx_token_hash(key, hash);
	sbx_key_id(key, id);

	SBX_AUTOCLOSE int dir = open_store(id, e);
	SBX_AUTOPUT json_object *stored = SBX_OBJECT(SBX_INT("format", SBX_FORMAT), SBX_STR("team", team),
	    SBX_STR("hash", hash));
	sbx_json_set_time(stored, "created", sbx_wall_clock() / 1000);
	if (dir == -1 ||
	    sbx_publish(dir, id, sbx_json_text(stored, NULL), SBX_PUBLISH_SYNC | SBX_PUBLISH_NEW, e) == -1)
		return NULL;

	json_object *record = sbx_key_describe(id, e);
	if (record != NULL)
		sbx_json_set_str(record, "key", key);
	return record;
}

int
sbx_key_revoke(const char *id, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = open_store(id, e);

	if (dir == -1)
		return -1;
	if (unlinkat(dir, id, 0) == 0 && fsync(dir) == 0)
		return 0;
	return errno == ENOENT ? sbx_refuse(e, SBX_NOT_FOUND, "no such key: %s", id) :
				 sbx_fail(e, errno, "revoke key %s", id);
}

static bool
starts_like_a_key(const char *text)
{
	const char *digits = sbx_after(text, SBX_KEY_PREFIX);

	return digits != NULL && strspn(digits, HEX) >= SBX_KEY_DIGITS;
}

int
sbx_key_team(const char *key, char team[SBX_NAME_SIZE], struct sbx_error *e)
{
	char id[SBX_KEY_ID_SIZE];

	if (!starts_like_a_key(key) || sbx_home_lacks(SBX_KEY_STORE))
		return 0;
	sbx_key_id(key, id);

	SBX_AUTOPUT json_object *stored = load(id, e);
	if (stored == NULL)
		return e->code == SBX_NOT_FOUND ? 0 : -1;
	if (!sbx_token_matches(key, sbx_json_str(stored, "hash")))
		return 0;
	strlcpy(team, sbx_json_str(stored, "team"), SBX_NAME_SIZE);
	return 1;
}

bool
sbx_key_is_within(const char *text)
{
	char key[SBX_KEY_SIZE], team[SBX_NAME_SIZE];
	struct sbx_error ignored;

	for (const char *at = text; (at = strstr(at, SBX_KEY_PREFIX)) != NULL; at++) {
		*stpncpy(key, at, sizeof(key) - 1) = '\0';
		if (sbx_key_team(key, team, &ignored) != 0)
			return true;
	}
	return false;
}
