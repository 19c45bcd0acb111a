/* A key store in the format JKS, which every Java reads, and which takes only SHA-1 to write. */
#include <endian.h>
#include <nettle/sha1.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "edits/key_store.h"
#include "egress/roots.h"

#define MAGIC "\xfe\xed\xfe\xed\0\0\0\2"
#define OWN_ALIAS "sbx-sandbox"

enum { COUNT_AT = 8, ENTRIES_AT = 12, TRUSTED_CERTIFICATE = 2 };

static void
add_number(struct sbx_buf *store, size_t number, size_t bytes)
{
	uint64_t big = htobe64(number);

	sbx_buf_add(store, (const char *)&big + sizeof(big) - bytes, bytes);
}

static void
add_text(struct sbx_buf *store, const char *text)
{
	add_number(store, strlen(text), 2);
	sbx_buf_puts(store, text);
}

/* What comes before a certificate's length. */
static void
add_head(struct sbx_buf *store, const char *alias)
{
	add_number(store, TRUSTED_CERTIFICATE, 4);
	add_text(store, alias);
	add_number(store, 0, 8);
	add_text(store, "X.509");
}

static void
add_certificate(struct sbx_buf *store, uint32_t *count, const void *der, size_t len)
{
	char alias[16];

	snprintf(alias, sizeof(alias), "root-%u", (*count)++);
	add_head(store, alias);
	add_number(store, len, 4);
	sbx_buf_add(store, der, len);
}

/* The size of the sequence with a length of two bytes that starts there, if it fits, and else 0. */
static size_t
sequence_size(const unsigned char *at, size_t left)
{
	size_t size = left > 4 && at[0] == 0x30 && at[1] == 0x82 ? 4 + (size_t)(at[2] << 8 | at[3]) : 0;

	return size <= left ? size : 0;
}

/* JKS, and PKCS #12 without a password, both hold certificates as they are. One starts with its version. */
static void
add_stored(struct sbx_buf *store, uint32_t *count, const struct sbx_buf *other)
{
	for (size_t i = 0; i < other->len; i++) {
		const unsigned char *at = (const unsigned char *)other->data + i;
		size_t size = sequence_size(at, other->len - i);

		if (size > 12 && sequence_size(at + 4, size - 4) != 0 &&
		    memcmp(at + 8, "\xa0\3\2\1", 4) == 0) {
			add_certificate(store, count, at, size);
			i += size - 1;
		}
	}
}

static void
add_pem(struct sbx_buf *store, uint32_t *count, const char *pem)
{
	SBX_AUTOBUF struct sbx_buf der = { 0 };

	for (const char *end = pem, *at; (at = sbx_pem_next(end, &end)) != NULL; der.len = 0)
		if (sbx_pem_decode(at, &der))
			add_certificate(store, count, der.data, der.len);
}

/* The password counts in UTF-16, and is followed by words that the format prescribes. */
static void
digest_of(const char *data, size_t len, uint8_t digest[SHA1_DIGEST_SIZE])
{
	static const char words[] = "Mighty Aphrodite";
	struct sha1_ctx sha1;

	sha1_init(&sha1);
	for (const char *c = SBX_KEY_STORE_PASSWORD; *c != '\0'; c++)
		sha1_update(&sha1, 2, (const uint8_t[]){ 0, (uint8_t)*c });
	sha1_update(&sha1, strlen(words), (const uint8_t *)words);
	sha1_update(&sha1, len, (const uint8_t *)data);
	sha1_digest(&sha1, SHA1_DIGEST_SIZE, digest);
}

static uint32_t
number_at(const char *at)
{
	uint32_t big;

	memcpy(&big, at, sizeof(big));
	return be32toh(big);
}

static void
begin(struct sbx_buf *store)
{
	sbx_buf_add(store, MAGIC, COUNT_AT);
	add_number(store, 0, 4);
}

static void
seal(struct sbx_buf *store, uint32_t count)
{
	uint8_t digest[SHA1_DIGEST_SIZE];

	memcpy(store->data + COUNT_AT, &(uint32_t){ htobe32(count) }, 4);
	digest_of(store->data, store->len, digest);
	sbx_buf_add(store, digest, sizeof(digest));
}

/* Takes the digest off, if it is the right one. */
static bool
unseal(struct sbx_buf *store)
{
	uint8_t digest[SHA1_DIGEST_SIZE];

	if (store->len < ENTRIES_AT + sizeof(digest) || memcmp(store->data, MAGIC, COUNT_AT) != 0)
		return false;

	size_t len = store->len - sizeof(digest);
	digest_of(store->data, len, digest);
	if (memcmp(store->data + len, digest, sizeof(digest)) != 0)
		return false;
	sbx_buf_resize(store, len);
	return true;
}

void
sbx_key_store_make(const char *path, const char *ca, const char *pem, struct sbx_buf *store)
{
	SBX_AUTOBUF struct sbx_buf other = { 0 };
	struct sbx_error ignored;
	uint32_t count = 0;

	sbx_buf_room(store, strlen(pem));
	begin(store);
	if (path != NULL && sbx_read_file(AT_FDCWD, path, SBX_MAX_ROOTS, &other, &ignored) == 0)
		add_stored(store, &count, &other);
	add_pem(store, &count, count > 0 ? ca : pem);
	seal(store, count);
}

bool
sbx_key_store_convert(const struct sbx_buf *other, struct sbx_buf *store)
{
	uint32_t count = 0;

	if (other->len == 0 || other->data[0] != 0x30)
		return false;
	begin(store);
	add_stored(store, &count, other);
	seal(store, count);
	return count > 0;
}

bool
sbx_key_store_add(struct sbx_buf *store, const char *ca)
{
	SBX_AUTOBUF struct sbx_buf der = { 0 };

	sbx_key_store_cut(store);
	if (!sbx_pem_decode(ca, &der) || !unseal(store))
		return false;
	add_head(store, OWN_ALIAS);
	add_number(store, der.len, 4);
	sbx_buf_add(store, der.data, der.len);
	seal(store, number_at(store->data + COUNT_AT) + 1);
	return true;
}

/* keytool may have moved the entry, but writes it as it was. */
bool
sbx_key_store_cut(struct sbx_buf *store)
{
	SBX_AUTOBUF struct sbx_buf head = { 0 };

	add_head(&head, OWN_ALIAS);

	char *at = store->len > 0 ? memmem(store->data, store->len, head.data, head.len) : NULL;
	size_t left = at != NULL ? store->len - (size_t)(at - store->data) : 0;
	size_t size = left > head.len + 4 ? head.len + 4 + number_at(at + head.len) : 0;
	if (size == 0 || size + SHA1_DIGEST_SIZE > left || store->len - left < ENTRIES_AT || !unseal(store))
		return false;
	memmove(at, at + size, left - size - SHA1_DIGEST_SIZE);
	sbx_buf_resize(store, store->len - size);
	seal(store, number_at(store->data + COUNT_AT) - 1);
	return true;
}
