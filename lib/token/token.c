#include "token/token.h"

#include <bsd/stdlib.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <string.h>

#include "base/text.h"

void
sbx_secret_free(struct sbx_buf *secret)
{
	freezero(secret->data, secret->cap);
}

/* By Nettle, since OpenSSL's first HMAC() takes longer than a whole sbx-exec. */
static void
hmac(const char *key, const char *prefix, const char *message, char hex[SBX_TOKEN_SIZE])
{
	unsigned char digest[SHA256_DIGEST_SIZE];
	struct hmac_sha256_ctx ctx;

	hmac_sha256_set_key(&ctx, strlen(key), (const uint8_t *)key);
	hmac_sha256_update(&ctx, strlen(prefix), (const uint8_t *)prefix);
	hmac_sha256_update(&ctx, strlen(message), (const uint8_t *)message);
	hmac_sha256_digest(&ctx, sizeof(digest), digest);
	sbx_hex(hex, digest, sizeof(digest));
	explicit_bzero(digest, sizeof(digest));
	explicit_bzero(&ctx, sizeof(ctx));
}

void
sbx_token_derive(const char *seed, const char *id, char token[SBX_TOKEN_SIZE])
{
	hmac(seed, "", id, token);
}

void
sbx_traffic_token_derive(const char *seed, const char *id, char token[SBX_TOKEN_SIZE])
{
	hmac(seed, "sandbox-traffic-", id, token);
}

void
sbx_token_hash(const char *token, char hash[SBX_HASH_SIZE])
{
	unsigned char digest[SHA512_DIGEST_SIZE];
	struct sha512_ctx ctx;

	sha512_init(&ctx);
	sha512_update(&ctx, strlen(token), (const uint8_t *)token);
	sha512_digest(&ctx, sizeof(digest), digest);
	sbx_hex(hash, digest, sizeof(digest));
	explicit_bzero(&ctx, sizeof(ctx));
}

void
sbx_token_derive_hash(const char *seed, const char *id, char hash[SBX_HASH_SIZE])
{
	char token[SBX_TOKEN_SIZE];

	sbx_token_derive(seed, id, token);
	sbx_token_hash(token, hash);
	explicit_bzero(token, sizeof(token));
}

static bool
same(const char *given, const char *expected)
{
	size_t len = strlen(expected);

	return strlen(given) == len && memeql_sec(given, expected, len);
}

bool
sbx_token_matches(const char *token, const char *hash)
{
	char actual[SBX_HASH_SIZE];

	sbx_token_hash(token, actual);
	return same(hash, actual);
}

void
sbx_text_sign(const char *key, const char *text, char signature[SBX_TOKEN_SIZE])
{
	hmac(key, "stored text ", text, signature);
}

bool
sbx_text_verify(const char *key, const char *text, const char *signature)
{
	char expected[SBX_TOKEN_SIZE];

	sbx_text_sign(key, text, expected);
	return same(signature, expected);
}

void
sbx_seed_fingerprint(const char *seed, char fingerprint[SBX_FINGERPRINT_SIZE])
{
	char full[SBX_TOKEN_SIZE];

	/* No id holds a space, so this is part of no token. */
	hmac(seed, "", "seed fingerprint", full);
	memcpy(fingerprint, full, SBX_FINGERPRINT_SIZE - 1);
	fingerprint[SBX_FINGERPRINT_SIZE - 1] = '\0';
}

int
sbx_grant_sign(const struct sbx_grant *g, const char *token, struct sbx_buf *signature, struct sbx_error *e)
{
	SBX_AUTOSECRET struct sbx_buf text = { 0 };
	unsigned char digest[SHA256_DIGEST_SIZE];
	struct sha256_ctx ctx;

	if (strcmp(g->operation, "read") != 0 && strcmp(g->operation, "write") != 0)
		return sbx_refuse(e, SBX_INVALID, "the operation must be read or write");
	/* With a colon in the user, two different grants could sign the same text. */
	if (strchr(g->user, ':') != NULL)
		return sbx_refuse(e, SBX_INVALID, "the user of a signature cannot hold a colon");
	sbx_buf_printf(&text, "%s:%s:%s:%s", g->path, g->operation, g->user, token);
	if (g->expires)
		sbx_buf_printf(&text, ":%lld", (long long)g->expiration);
	sha256_init(&ctx);
	sha256_update(&ctx, text.len, (const uint8_t *)text.data);
	sha256_digest(&ctx, sizeof(digest), digest);

	sbx_buf_puts(signature, "v1_");
	sbx_base64_encode(signature, digest, sizeof(digest));
	sbx_buf_resize(signature, signature->len - 1); /* the padding */
	return 0;
}

int
sbx_grant_verify(const struct sbx_grant *g, const char *token, const char *signature, int64_t now,
    struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf expected = { 0 };

	if (sbx_grant_sign(g, token, &expected, e) == -1)
		return -1;
	if (!same(signature, expected.data))
		return sbx_refuse(e, SBX_UNAUTHENTICATED, "invalid signature");
	if (g->expires && now >= g->expiration)
		return sbx_refuse(e, SBX_UNAUTHENTICATED, "signature is already expired");
	return 0;
}
