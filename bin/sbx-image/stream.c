#define ZLIB_CONST

#include "sbx-image/stream.h"

#include <archive.h>
#include <openssl/sha.h>
#include <string.h>
#include <zlib.h>

#include "base/io.h"
#include "base/text.h"
#include "jail/confine.h"

enum { STEP = 128 << 10, SNIFF_BYTES = 512, USTAR_AT = 257 };

struct sbx_stream {
	struct sbx_blob blob;
	struct sbx_confined child;
	int pipe[2]; /* from the child, or -1 if there is none */
	bool ended;
	char output[STEP];

	/* The child's, if there is one. */
	ssize_t (*decode)(struct sbx_stream *, char *dst);
	int64_t position;
	EVP_MD_CTX *stored, *plain;
	char input[STEP];
	size_t pending; /* bytes of input that were read to tell the compression */
	bool failed, in_member;
	z_stream gzip;
	struct archive *archive;
	struct sbx_error error;
};

EVP_MD_CTX *
sbx_digest_start(void)
{
	EVP_MD_CTX *ctx = sbx_must(EVP_MD_CTX_new());

	return sbx_must(EVP_DigestInit(ctx, EVP_sha256()) ? ctx : NULL);
}

void
sbx_digest_finish(EVP_MD_CTX *ctx, char digest[SBX_SHA256_SIZE])
{
	unsigned char sum[SHA256_DIGEST_LENGTH];

	EVP_DigestFinal(ctx, sum, NULL);
	sbx_hex(stpcpy(digest, "sha256:"), sum, sizeof(sum));
}

static int
compare(const char *found, const char *expected, const char *what, struct sbx_error *e)
{
	if (expected[0] != '\0' && strcmp(found, expected) != 0)
		return sbx_refuse(e, SBX_CORRUPT, "its %s should be %s, but is %s", what, expected, found);
	return 0;
}

static ssize_t
read_range(const struct sbx_blob *blob, int64_t position, char *dst, size_t room, struct sbx_error *e)
{
	size_t wanted = blob->size == -1 ? 0 : (size_t)SBX_MIN((int64_t)room, blob->size - position);
	ssize_t n = blob->size == -1 ? sbx_read_some(blob->fd, dst, room) :
				       pread(blob->fd, dst, wanted, blob->offset + position);

	if (n == 0 && wanted > 0)
		return sbx_refuse(e, SBX_CORRUPT, "the input is cut short");
	return n != -1 ? n : sbx_fail(e, errno, "read the input");
}

int
sbx_blob_read(struct sbx_blob *blob, struct sbx_buf *out, struct sbx_error *e)
{
	SBX_AUTOFREE char *block = sbx_must(malloc(STEP));
	char found[SBX_SHA256_SIZE];
	EVP_MD_CTX *ctx = sbx_digest_start();
	ssize_t n;

	for (int64_t at = 0; (n = read_range(blob, at, block, STEP, e)) > 0; at += n) {
		EVP_DigestUpdate(ctx, block, (size_t)n);
		if (out != NULL)
			sbx_buf_add(out, block, (size_t)n);
	}
	sbx_digest_finish(ctx, found);
	EVP_MD_CTX_free(ctx);
	if (n == -1 || compare(found, blob->digest, "digest", e) == -1)
		return -1;
	memcpy(blob->digest, found, sizeof(found));
	return 0;
}

static ssize_t
read_stored(struct sbx_stream *s, char *dst, size_t room)
{
	ssize_t n = read_range(&s->blob, s->position, dst, room, &s->error);

	s->failed |= n == -1;
	if (n > 0 && (s->blob.digest[0] != '\0' || s->blob.diff_id[0] != '\0'))
		EVP_DigestUpdate(s->stored, dst, (size_t)n);
	s->position += n > 0 ? n : 0;
	return n;
}

static ssize_t
next_input(struct sbx_stream *s, char *dst)
{
	size_t n = s->pending;

	s->pending = 0;
	memmove(dst, s->input, n);
	return n > 0 ? (ssize_t)n : read_stored(s, dst, STEP);
}

/* libarchive does not check gzip's CRC, which is all that vouches for a root tarball. */
static ssize_t
decode_gzip(struct sbx_stream *s, char *dst)
{
	z_stream *z = &s->gzip;

	z->next_out = (Bytef *)dst;
	for (z->avail_out = STEP; z->avail_out > 0;) {
		if (z->avail_in == 0) {
			ssize_t n = next_input(s, s->input);

			if (n == 0 && !s->in_member)
				break;
			if (n <= 0)
				return n == -1 ?
				    -1 :
				    sbx_refuse(&s->error, SBX_CORRUPT, "bad gzip data: it is cut short");
			z->next_in = (const Bytef *)s->input;
			z->avail_in = (uInt)n;
		}
		/* Zeros may pad the last member. */
		for (; !s->in_member && z->avail_in > 0 && z->next_in[0] == 0; z->avail_in--)
			z->next_in++;
		if (z->avail_in == 0)
			continue;

		int status = inflate(z, Z_NO_FLUSH);
		if (!(s->in_member = status == Z_OK) && (status != Z_STREAM_END || inflateReset(z) != Z_OK))
			return sbx_refuse(&s->error, SBX_CORRUPT, "bad gzip data: %s",
			    z->msg != NULL ? z->msg : zError(status));
	}
	return STEP - z->avail_out;
}

static la_ssize_t
supply(struct archive *archive, void *arg, const void **data)
{
	struct sbx_stream *s = arg;

	*data = s->input;
	return next_input(s, s->input);
}

static int
undecodable(struct sbx_stream *s)
{
	const char *why = archive_error_string(s->archive);

	if (!s->failed && why != NULL && strstr(why, "allocate") != NULL)
		return sbx_refuse(&s->error, SBX_LIMIT,
		    "decompressing it takes over " SBX_IMPORT_MEMORY " of memory");
	return s->failed ? -1 :
			   sbx_refuse(&s->error, SBX_CORRUPT, "bad compressed data: %s",
			       why != NULL ? why : "it is cut short");
}

static ssize_t
decode_other(struct sbx_stream *s, char *dst)
{
	ssize_t n = archive_read_data(s->archive, dst, STEP);

	return n >= 0 ? n : undecodable(s);
}

/* For those that it was built without, libarchive warns, and would run a program on the hostile bytes. */
static void
support_own_filters(struct archive *archive)
{
	static int (*const filters[])(struct archive *) = { archive_read_support_filter_bzip2,
		archive_read_support_filter_compress, archive_read_support_filter_gzip,
		archive_read_support_filter_lz4, archive_read_support_filter_lzip,
		archive_read_support_filter_lzma, archive_read_support_filter_lzop,
		archive_read_support_filter_rpm, archive_read_support_filter_uu,
		archive_read_support_filter_xz, archive_read_support_filter_zstd };

	for (size_t i = 0; i < SBX_COUNT(filters); i++) {
		struct archive *trial = sbx_must(archive_read_new());

		if (filters[i](trial) == ARCHIVE_OK)
			filters[i](archive);
		archive_read_free(trial);
	}
}

static int
choose_decoder(struct sbx_stream *s)
{
	struct archive_entry *entry;
	ssize_t n = 0;

	while (s->pending < SNIFF_BYTES && (n = read_stored(s, s->input + s->pending, STEP - s->pending)) > 0)
		s->pending += (size_t)n;
	if (n == -1)
		return -1;
	if (memcmp(s->input, "\x1f\x8b", 2) == 0) {
		s->decode = decode_gzip;
		return inflateInit2(&s->gzip, 16 + MAX_WBITS) == Z_OK ?
		    0 :
		    sbx_fail(&s->error, ENOMEM, "start zlib");
	}
	s->decode = next_input;
	if (s->pending == 0 || memcmp(s->input + USTAR_AT, "ustar", 5) == 0)
		return 0;
	s->decode = decode_other;
	s->archive = sbx_must(archive_read_new());
	support_own_filters(s->archive);
	archive_read_support_format_raw(s->archive);
	archive_read_support_format_empty(s->archive);
	if (archive_read_open(s->archive, s, NULL, supply, NULL) != ARCHIVE_OK)
		return undecodable(s);

	int status = archive_read_next_header(s->archive, &entry);
	if (status == ARCHIVE_EOF)
		s->decode = next_input;
	return status == ARCHIVE_OK || status == ARCHIVE_EOF ? 0 : undecodable(s);
}

static int
check_digests(struct sbx_stream *s)
{
	char stored[SBX_SHA256_SIZE], plain[SBX_SHA256_SIZE];

	/* A decompressor may stop before the end. */
	while (s->blob.size != -1 && read_stored(s, s->input, STEP) > 0)
		continue;
	sbx_digest_finish(s->stored, stored);
	sbx_digest_finish(s->plain, plain);
	if (s->failed || compare(stored, s->blob.digest, "digest", &s->error) == -1)
		return -1;
	return compare(s->decode == next_input && s->archive == NULL ? stored : plain, s->blob.diff_id,
	    "diff_id", &s->error);
}

/* Fills output. */
static ssize_t
decode_next(struct sbx_stream *s, struct sbx_error *e)
{
	ssize_t n = s->decode != NULL || choose_decoder(s) == 0 ? s->decode(s, s->output) : -1;

	if (n > 0 && s->decode != next_input && s->blob.diff_id[0] != '\0')
		EVP_DigestUpdate(s->plain, s->output, (size_t)n);
	if (n == 0)
		n = check_digests(s);
	if (n == -1)
		*e = s->error;
	return n;
}

static int
decode_all(void *stream, struct sbx_error *e)
{
	struct sbx_stream *s = stream;
	ssize_t n;

	while ((n = decode_next(s, e)) > 0)
		if (sbx_write_all(s->pipe[1], s->output, (size_t)n) == -1)
			return sbx_fail(e, errno, "pass on the input");
	return (int)n;
}

struct sbx_stream *
sbx_stream_open(const struct sbx_blob *blob)
{
	struct sbx_stream *s = sbx_must(calloc(1, sizeof(*s)));

	s->blob = *blob;
	s->pipe[0] = s->pipe[1] = -1;
	s->stored = sbx_digest_start();
	s->plain = sbx_digest_start();
	return s;
}

int
sbx_stream_confine(struct sbx_stream *s, struct sbx_error *e)
{
	if (pipe2(s->pipe, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "start the decompressor");
	fcntl(s->pipe[0], F_SETPIPE_SZ, 1 << 20);

	int result = sbx_confine_start(&s->child,
	    &(struct sbx_confine_plan){ .name = "the decompressor",
		.run = decode_all,
		.arg = s,
		.fds = { s->blob.fd, s->pipe[1] },
		.fd_count = 2 },
	    e);
	sbx_closep(&s->pipe[1]);
	return result;
}

ssize_t
sbx_stream_read(void *stream, const void **data, struct sbx_error *e)
{
	struct sbx_stream *s = stream;
	ssize_t n = 0;

	*data = s->output;
	if (s->ended)
		return 0;
	if (s->pipe[0] == -1)
		n = decode_next(s, e);
	else if ((n = sbx_read_some(s->pipe[0], s->output, STEP)) == -1)
		return sbx_fail(e, errno, "read from the decompressor");
	else if (n == 0 && sbx_confine_finish(&s->child, e) == -1)
		return -1;
	s->ended = n == 0;
	return n;
}

void
sbx_stream_close(struct sbx_stream **stream)
{
	struct sbx_stream *s = *stream;

	sbx_closep(&s->pipe[0]);
	sbx_confine_cancel(&s->child);
	inflateEnd(&s->gzip);
	archive_read_free(s->archive);
	EVP_MD_CTX_free(s->stored);
	EVP_MD_CTX_free(s->plain);
	free(s);
}
