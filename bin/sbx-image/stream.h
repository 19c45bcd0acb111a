/* Stored bytes, decompressed and checked in a confined child. */
#pragma once

#include <openssl/evp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buf.h"

/* "sha256:", 64 digits and a NUL. */
#define SBX_SHA256_SIZE 72

/* What an import may allocate. An archive names the size of its own dictionary; "xz -9" takes 65 MiB. */
#define SBX_IMPORT_MEMORY "512 MiB"
#define SBX_IMPORT_MEMORY_BYTES (512 << 20)

struct sbx_blob {
	int fd;
	int64_t offset, size;	       /* a size of -1 means whatever read(2) gives */
	char digest[SBX_SHA256_SIZE];  /* of those bytes, or "" */
	char diff_id[SBX_SHA256_SIZE]; /* of what they decompress to, or "" */
};

struct sbx_stream;

struct sbx_stream *sbx_stream_open(const struct sbx_blob *blob);
/* Starts that child. Without this the work is done by the caller of sbx_stream_read. */
int sbx_stream_confine(struct sbx_stream *stream, struct sbx_error *e);
/* As struct sbx_layer wants it. The end comes only if the digests are right. */
ssize_t sbx_stream_read(void *stream, const void **data, struct sbx_error *e);
void sbx_stream_close(struct sbx_stream **stream);

/* Reads a blob of known size as it is stored, into out unless that is NULL. Checks its digest, or sets it. */
int sbx_blob_read(struct sbx_blob *blob, struct sbx_buf *out, struct sbx_error *e);

/* The caller adds to the context, and frees it. */
EVP_MD_CTX *sbx_digest_start(void);
void sbx_digest_finish(EVP_MD_CTX *ctx, char digest[SBX_SHA256_SIZE]);
