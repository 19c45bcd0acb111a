/* A key store in the format JKS, which every Java reads, and which takes only SHA-1 to write. */
#include <endian.h>
#include <nettle/sha1.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "egress/roots.h"
#include "spec/env.h"
#include "trust.h"

#define MAGIC "\xfe\xed\xfe\xed\0\0\0\2"
#define OWN_ALIAS "sbx-sandbox"

enum { COUNT_AT = 8, ENTRIES_AT = 12, TRUSTED_CERTIFICATE = 2, MAX_JVMS = 64 };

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

/* Nettle's decoder would take a millisecond for a system's roots, which is a fifth of a secret's time. */
bool
trust_decode(const char *pem, struct sbx_buf *der)
{
	static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	static uint8_t values[256]; /* one more than each digit's */
	const char *end, *at = sbx_pem_next(pem, &end);
	uint32_t group = 1;

	if (at == NULL)
		return false;
	for (uint8_t i = 0; values['/'] == 0; i++)
		values[(uint8_t)digits[i]] = i + 1;

	char *start = sbx_buf_room(der, (size_t)(end - at)), *out = start;
	for (at += strlen(SBX_PEM_BEGIN); *at != '-' && *at != '='; at++) {
		if (values[(uint8_t)*at] != 0 &&
		    (group = group << 6 | (values[(uint8_t)*at] - 1U)) >> 24 != 0) {
			memcpy(out, &(uint32_t){ htobe32(group << 8) }, 4);
			out += 3;
			group = 1;
		}
	}

	/* The leading 1 tells how many digits are left over. */
	size_t left = group >> 18 != 0 ? 2 : group >> 12 != 0 ? 1 : 0;
	memcpy(out, &(uint32_t){ htobe32(group << (left == 2 ? 14 : 20)) }, 4);
	sbx_buf_resize(der, der->len + (size_t)(out - start) + left);
	return out > start;
}

static void
add_pem(struct sbx_buf *store, uint32_t *count, const char *pem)
{
	SBX_AUTOBUF struct sbx_buf der = { 0 };

	for (const char *end = pem, *at; (at = sbx_pem_next(end, &end)) != NULL; der.len = 0)
		if (trust_decode(at, &der))
			add_certificate(store, count, der.data, der.len);
}

/* The password counts in UTF-16, and is followed by words that the format prescribes. */
static void
digest_of(const char *data, size_t len, uint8_t digest[SHA1_DIGEST_SIZE])
{
	static const char words[] = "Mighty Aphrodite";
	struct sha1_ctx sha1;

	sha1_init(&sha1);
	for (const char *c = TRUST_JAVA_PASSWORD; *c != '\0'; c++)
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
trust_java_store(const char *path, const char *pem, struct sbx_buf *store)
{
	SBX_AUTOBUF struct sbx_buf other = { 0 };
	struct sbx_error ignored;
	uint32_t count = 0;

	sbx_buf_room(store, strlen(pem));
	begin(store);
	if (path != NULL && sbx_read_file(AT_FDCWD, path, SBX_MAX_ROOTS, &other, &ignored) == 0)
		add_stored(store, &count, &other);
	add_pem(store, &count, count > 0 ? trust.certificate : pem);
	seal(store, count);
}

bool
trust_java_convert(const struct sbx_buf *other, struct sbx_buf *store)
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
trust_java_add(struct sbx_buf *store)
{
	SBX_AUTOBUF struct sbx_buf der = { 0 };

	trust_java_cut(store);
	if (!trust_decode(trust.certificate, &der) || !unseal(store))
		return false;
	add_head(store, OWN_ALIAS);
	add_number(store, der.len, 4);
	sbx_buf_add(store, der.data, der.len);
	seal(store, number_at(store->data + COUNT_AT) + 1);
	return true;
}

/* keytool may have moved the entry, but writes it as it was. */
bool
trust_java_cut(struct sbx_buf *store)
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

/* Another account could turn a part of the path into a link while the agent writes there. */
static bool
is_roots_alone(const char *path)
{
	struct stat st;

	for (const char *end = path; (end = strchr(end + 1, '/')) != NULL;) {
		SBX_AUTOFREE char *dir = sbx_must(strndup(path, (size_t)(end - path)));

		if (lstat(dir, &st) == -1 ||
		    ((st.st_uid != geteuid() || (st.st_mode & (S_IWGRP | S_IWOTH))) &&
			access(dir, W_OK) == 0))
			return false;
	}
	return true;
}

static void
add_place(struct sbx_list *paths, const char *dir, const char *rest)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	sbx_buf_printf(&path, "%s/%s/cacerts", dir, rest);

	SBX_AUTOFREE char *real = access(path.data, F_OK) == 0 ? realpath(path.data, NULL) : NULL;
	if (real != NULL && !sbx_list_has(paths, real) && is_roots_alone(real))
		sbx_list_add(paths, real);
}

void
trust_java_find(struct sbx_list *paths)
{
	SBX_AUTOLIST struct sbx_list names = { 0 }, homes = { 0 };
	const char *home = sbx_env_get(&agent.env, "JAVA_HOME");
	struct sbx_error ignored;

	add_place(paths, "/etc/ssl/certs", "java");
	add_place(paths, "/etc/pki", "java");
	if (home != NULL && home[0] == '/')
		sbx_list_add(&homes, home);
	sbx_list_dir(AT_FDCWD, TRUST_JVMS, &names, &ignored);
	for (size_t i = 0; i < SBX_MIN(names.len, MAX_JVMS); i++)
		sbx_list_printf(&homes, TRUST_JVMS "/%s", names.items[i]);
	for (size_t i = 0; i < homes.len; i++) {
		add_place(paths, homes.items[i], "lib/security");
		add_place(paths, homes.items[i], "jre/lib/security");
	}
}
