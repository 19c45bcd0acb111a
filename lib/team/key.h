/* The teams' API keys. Only their hashes are stored, one to a file, so a change takes effect at once. */
#pragma once

#include "spec/name.h"
#include "json/json.h"

/* The directory of $SBX_HOME in which each key has a file, named by its id. */
#define SBX_KEY_STORE "keys"
#define SBX_KEY_PREFIX "e2b_"
#define SBX_KEY_DIGITS 64
#define SBX_KEY_SIZE (sizeof(SBX_KEY_PREFIX) + SBX_KEY_DIGITS)
/* A key's id is the start of its hash, and no secret. */
#define SBX_KEY_ID_SIZE 17

void sbx_key_generate(char key[SBX_KEY_SIZE]);
void sbx_key_id(const char *key, char id[SBX_KEY_ID_SIZE]);

/* Stores a new key's hash. Returns its record, which alone has the "key". */
json_object *sbx_key_create(const char *team, struct sbx_error *e);
/* Returns "id", "team" and "created". */
json_object *sbx_key_describe(const char *id, struct sbx_error *e);
int sbx_key_revoke(const char *id, struct sbx_error *e);

/* Returns 1 with the team if key is a stored one, 0 if it is not, or -1 if there is no telling. */
int sbx_key_team(const char *key, char team[SBX_NAME_SIZE], struct sbx_error *e);
/* Whether a stored key is anywhere in text. In doubt, it is. */
bool sbx_key_is_within(const char *text);
