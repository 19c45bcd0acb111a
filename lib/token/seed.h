/* The seed from which all tokens are derived: managed in secrets/, or configured by the caller. */
#pragma once

#include "token/token.h"
#include "json/json.h"

struct sbx_seed {
	char text[SBX_TOKEN_SIZE];
	const char *source; /* "managed", "SBX_SEED" or "SBX_SEED_FILE" */
	int secrets;	    /* locked, so that no rotation starts while the seed is held */
};

#define SBX_AUTOSEED SBX_AUTO(sbx_seed_release)
#define SBX_NO_SEED \
	{ \
		.secrets = -1 \
	}

/* Loads the seed, or makes it if this is the first use. */
int sbx_seed_load(struct sbx_seed *seed, struct sbx_error *e);
void sbx_seed_release(struct sbx_seed *seed);
/* Stores the fingerprint of the configured seed, or "" if there is none. It leaves the home alone. */
int sbx_seed_configured(char fingerprint[SBX_FINGERPRINT_SIZE], struct sbx_error *e);

/* Changes nothing yet. Everyone else waits until the seed is released. */
int sbx_seed_prepare_rotation(struct sbx_seed *seed, struct sbx_error *e);
/*
 * Then puts a new seed in use: the configured one, else a random one. Everyone else is refused if it is
 * released before sbx_seed_rotated.
 */
int sbx_seed_rotate(struct sbx_seed *seed, struct sbx_error *e);
int sbx_seed_rotated(const struct sbx_seed *seed, struct sbx_error *e);

/* The key that signs snapshots. It is no seed, so a rotation leaves it alone. */
int sbx_store_key(char key[SBX_TOKEN_SIZE], bool make, struct sbx_error *e);

/* The record's token, else $SBX_TOKEN, else NULL. */
const char *sbx_given_token(json_object *record);
/* That token, or else the one that the seed gives id. */
int sbx_record_token(json_object *record, const char *id, struct sbx_buf *token, struct sbx_error *e);
