/* Tokens, their hashes and signatures, as E2B derives them. Pure functions of their arguments. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

#define SBX_TOKEN_SIZE 65
#define SBX_HASH_SIZE 129
#define SBX_FINGERPRINT_SIZE 17

/* For a buffer that holds a token or a key: wipes it as well. */
#define SBX_AUTOSECRET SBX_AUTO(sbx_secret_free)
void sbx_secret_free(struct sbx_buf *secret);

void sbx_token_derive(const char *seed, const char *id, char token[SBX_TOKEN_SIZE]);
void sbx_traffic_token_derive(const char *seed, const char *id, char token[SBX_TOKEN_SIZE]);
void sbx_token_hash(const char *token, char hash[SBX_HASH_SIZE]);
/* The hash of id's token. */
void sbx_token_derive_hash(const char *seed, const char *id, char hash[SBX_HASH_SIZE]);
/* Whether token has this hash, in time that depends on neither's content. */
bool sbx_token_matches(const char *token, const char *hash);
/* Signs stored text with a key like a seed, and checks that. */
void sbx_text_sign(const char *key, const char *text, char signature[SBX_TOKEN_SIZE]);
bool sbx_text_verify(const char *key, const char *text, const char *signature);
/* Names a seed without revealing it. */
void sbx_seed_fingerprint(const char *seed, char fingerprint[SBX_FINGERPRINT_SIZE]);

struct sbx_grant {
	const char *path, *operation, *user;
	bool expires;
	int64_t expiration; /* seconds since 1970 */
};

int sbx_grant_sign(const struct sbx_grant *g, const char *token, struct sbx_buf *signature,
    struct sbx_error *e);
/* now is in seconds since 1970. */
int sbx_grant_verify(const struct sbx_grant *g, const char *token, const char *signature, int64_t now,
    struct sbx_error *e);
