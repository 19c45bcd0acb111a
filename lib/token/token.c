/* OpenSSL's first EVP call costs 2 ms, which is more than a whole sbx-exec. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "token/token.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>

#include "base/text.h"

static void
start_keyed(SHA256_CTX *ctx, const char *key, unsigned char pad)
{
	unsigned char block[SHA256_CBLOCK];
	size_t len = strlen(key);

	for (size_t i = 0; i < sizeof(block); i++)
		block[i] = (i < len ? (unsigned char)key[i] : 0) ^ pad;
	SHA256_Init(ctx);
	SHA256_Update(ctx, block, sizeof(block));
	explicit_bzero(block, sizeof(block));
}

/* RFC 2104, for a key of one block or less. */
static void
hmac(const char *key, const char *prefix, const char *message, char hex[SBX_TOKEN_SIZE])
{
	unsigned char digest[SHA256_DIGEST_LENGTH];
	SHA256_CTX ctx;

	start_keyed(&ctx, key, 0x36);
	SHA256_Update(&ctx, prefix, strlen(prefix));
	SHA256_Update(&ctx, message, strlen(message));
	SHA256_Final(digest, &ctx);
	start_keyed(&ctx, key, 0x5c);
	SHA256_Update(&ctx, digest, sizeof(digest));
	SHA256_Final(digest, &ctx);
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
	unsigned char digest[SHA512_DIGEST_LENGTH];
	SHA512_CTX ctx;

	SHA512_Init(&ctx);
	SHA512_Update(&ctx, token, strlen(token));
	SHA512_Final(digest, &ctx);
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

	return strlen(given) == len && CRYPTO_memcmp(given, expected, len) == 0;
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
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	unsigned char digest[SHA256_DIGEST_LENGTH];
	SHA256_CTX ctx;

	if (strcmp(g->operation, "read") != 0 && strcmp(g->operation, "write") != 0)
		return sbx_refuse(e, SBX_INVALID, "the operation must be read or write");
	/* With a colon in the user, two different grants could sign the same text. */
	if (strchr(g->user, ':') != NULL)
		return sbx_refuse(e, SBX_INVALID, "the user of a signature cannot hold a colon");
	sbx_buf_printf(&text, "%s:%s:%s:%s", g->path, g->operation, g->user, token);
	if (g->expires)
		sbx_buf_printf(&text, ":%lld", (long long)g->expiration);
	SHA256_Init(&ctx);
	SHA256_Update(&ctx, text.data, text.len);
	SHA256_Final(digest, &ctx);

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
