#include "change/patch.h"

#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "archive/git.h"
#include "base/io.h"
#include "base/text.h"
#include "change/hunks.h"
#include "change/span.h"

enum { LINE_BYTES = 52 };

/* One side of a change, as git sees it. */
struct blob {
	unsigned mode; /* 0 if there is no file or link */
	char id[2 * SHA256_DIGEST_SIZE + 1];
	struct sbx_span span;
	struct sbx_buf bytes; /* if there are few enough */
	bool text;
};

struct hash {
	const struct nettle_hash *kind;
	union {
		struct sha1_ctx sha1;
		struct sha256_ctx sha256;
	} state;
};

struct literal {
	FILE *out;
	z_stream z;
	unsigned char line[LINE_BYTES];
};

static unsigned
git_mode(const struct sbx_side *side)
{
	if (S_ISREG(side->mode))
		return side->mode & S_IXUSR ? 0100755 : 0100644;
	return S_ISLNK(side->mode) ? 0120000 : 0;
}

static const struct nettle_hash *
hash_of(const struct sbx_changes *changes)
{
	return changes->sha256 ? &nettle_sha256 : &nettle_sha1;
}

static struct blob
no_blob(const struct sbx_changes *changes)
{
	struct blob b = { .span = SBX_NO_SPAN, .text = true };

	memset(b.id, '0', 2 * (size_t)hash_of(changes)->digest_size);
	return b;
}

static void
blob_free(struct blob *b)
{
	sbx_span_close(&b->span);
	sbx_buf_free(&b->bytes);
}

static int
hash_piece(void *arg, const char *data, size_t len)
{
	struct hash *h = arg;

	h->kind->update(&h->state, len, (const uint8_t *)data);
	return 0;
}

static int
each_piece(const struct blob *b, sbx_span_taker *fn, void *arg)
{
	if (b->span.size > SBX_MAX_TEXT_BYTES)
		return sbx_span_each(&b->span, fn, arg);
	return b->bytes.len > 0 ? fn(arg, b->bytes.data, b->bytes.len) : 0;
}

static int
read_blob(struct blob *b, const struct sbx_changes *changes, const char *path, const struct sbx_side *side)
{
	SBX_AUTOSPAN struct sbx_span again = SBX_NO_SPAN;
	unsigned char digest[SHA256_DIGEST_SIZE];
	struct hash sha = { .kind = hash_of(changes) };
	char header[32];

	if ((b->mode = git_mode(side)) == 0)
		return 0;
	if (sbx_span_of_side(&b->span, changes, path, side) == -1 ||
	    (b->span.size <= SBX_MAX_TEXT_BYTES && sbx_span_load(&b->span, &b->bytes) == -1))
		return -1;
	b->text = b->span.size <= SBX_MAX_TEXT_BYTES && sbx_is_text(&b->bytes);
	sha.kind->init(&sha.state);
	hash_piece(&sha, header, (size_t)sprintf(header, "blob %lld", (long long)b->span.size) + 1);
	if (each_piece(b, hash_piece, &sha) == -1)
		return -1;
	sha.kind->digest(&sha.state, sha.kind->digest_size, digest);
	sbx_hex(b->id, digest, sha.kind->digest_size);
	/* The host's file may have changed while it was read. */
	return sbx_span_of_side(&again, changes, path, side);
}

static bool
is_plain(unsigned char c)
{
	return c > ' ' && c < 0x7f && c != '"' && c != '\\';
}

static void
write_name(FILE *out, const char *lead, const char *prefix, const char *path)
{
	const unsigned char *at = (const unsigned char *)path;

	while (is_plain(*at))
		at++;
	if (*at == '\0') {
		fprintf(out, "%s%s%s", lead, prefix, path);
		return;
	}
	fprintf(out, "%s\"%s", lead, prefix);
	for (at = (const unsigned char *)path; *at != '\0'; at++)
		if (is_plain(*at) || *at == ' ')
			fputc(*at, out);
		else
			fprintf(out, *at == '"' || *at == '\\' ? "\\%c" : "\\%03o", *at);
	fputc('"', out);
}

/* A letter for the length, and the bytes in the base 85 of RFC 1924. */
static void
write_coded_line(struct literal *l)
{
	static const char digits[] =
	    "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	    "!#$%&()*+-;<=>?@^_`{|}~";
	size_t len = LINE_BYTES - l->z.avail_out, used = 1;
	char text[2 + LINE_BYTES / 4 * 5] = { digits[9 + len] };

	memset(l->line + len, 0, LINE_BYTES - len);
	for (size_t at = 0; at < len; at += 4, used += 5) {
		uint32_t word = (uint32_t)l->line[at] << 24 | (uint32_t)l->line[at + 1] << 16 |
		    (uint32_t)l->line[at + 2] << 8 | l->line[at + 3];

		for (size_t i = 5; i-- > 0; word /= 85)
			text[used + i] = digits[word % 85];
	}
	text[used++] = '\n';
	if (len > 0)
		fwrite(text, 1, used, l->out);
	l->z.next_out = l->line;
	l->z.avail_out = LINE_BYTES;
}

/* No data ends the stream. */
static int
compress_piece(void *arg, const char *data, size_t len)
{
	struct literal *l = arg;

	l->z.next_in = (const unsigned char *)data;
	l->z.avail_in = (unsigned)len;
	while (deflate(&l->z, data != NULL ? Z_NO_FLUSH : Z_FINISH) == Z_OK && l->z.avail_out == 0)
		write_coded_line(l);
	return ferror(l->out) ? 1 : 0;
}

static int
write_literal(FILE *out, const struct blob *b)
{
	struct literal l = { .out = out };

	sbx_must(deflateInit(&l.z, Z_BEST_SPEED) == Z_OK ? &l : NULL);
	l.z.next_out = l.line;
	l.z.avail_out = LINE_BYTES;
	fprintf(out, "literal %lld\n", (long long)b->span.size);

	int result = each_piece(b, compress_piece, &l);
	if (result == 0) {
		compress_piece(&l, NULL, 0);
		write_coded_line(&l);
		fputc('\n', out);
	}
	deflateEnd(&l.z);
	return result == -1 ? -1 : 0;
}

static void
write_header(FILE *out, const char *path, unsigned old_mode, unsigned new_mode)
{
	write_name(out, "diff --git ", "a/", path);
	write_name(out, " ", "b/", path);
	if (old_mode == 0 || new_mode == 0)
		fprintf(out, "\n%s file mode %o\n", old_mode == 0 ? "new" : "deleted", old_mode | new_mode);
	else if (old_mode != new_mode)
		fprintf(out, "\nold mode %o\nnew mode %o\n", old_mode, new_mode);
	else
		fputc('\n', out);
}

static int
write_section(FILE *out, const char *path, const struct blob *old, const struct blob *new, bool reversible)
{
	bool same = strcmp(old->id, new->id) == 0;

	if (!same || old->mode != new->mode)
		write_header(out, path, old->mode, new->mode);
	if (same)
		return 0;
	fprintf(out, "index %s..%s", old->id, new->id);
	if (old->mode == new->mode)
		fprintf(out, " %o", old->mode);
	fputc('\n', out);
	if (!old->text || !new->text) {
		fputs("GIT binary patch\n", out);
		if (write_literal(out, new) == -1)
			return -1;
		return reversible ? write_literal(out, old) : 0;
	}
	if (old->bytes.len + new->bytes.len > 0) {
		write_name(out, "--- ", old->mode != 0 ? "a/" : "", old->mode != 0 ? path : "/dev/null");
		write_name(out, "\n+++ ", new->mode != 0 ? "b/" : "", new->mode != 0 ? path : "/dev/null");
		fputc('\n', out);
		sbx_write_hunks(out, &old->bytes, &new->bytes);
	}
	return 0;
}

static int
write_change(FILE *out, const struct sbx_changes *changes, const struct sbx_change *c)
{
	SBX_AUTO(blob_free)
	struct blob old = no_blob(changes), new = no_blob(changes), none = no_blob(changes);
	bool lost = false;

	if (c->same_bytes) {
		if (git_mode(&c->before) != git_mode(&c->after))
			write_header(out, c->path, git_mode(&c->before), git_mode(&c->after));
		return 0;
	}
	if (read_blob(&old, changes, c->path, &c->before) == -1) {
		if (errno != ESTALE)
			return -1;
		/* No file has this id, so git refuses the deletion. The sandbox's file follows, whole. */
		blob_free(&old);
		memset(old.id, 'f', strlen(none.id));
		old.text = false;
		lost = true;
	}
	if (read_blob(&new, changes, c->path, &c->after) == -1)
		return -1;

	bool reversible = !lost && old.span.size <= SBX_MAX_TEXT_BYTES;
	if (!lost && (old.mode & S_IFMT) == (new.mode &S_IFMT))
		return write_section(out, c->path, &old, &new, reversible);
	return write_section(out, c->path, &old, &none, reversible) == 0 ?
	    write_section(out, c->path, &none, &new, true) :
	    -1;
}

static ssize_t
write_out(void *fd, const char *data, size_t len)
{
	return sbx_write_all(*(int *)fd, data, len) == 0 ? (ssize_t)len : 0;
}

int
sbx_patch_write(const struct sbx_changes *changes, int fd, size_t *left_out, struct sbx_error *e)
{
	FILE *out = sbx_must(fopencookie(&fd, "w", (cookie_io_functions_t){ .write = write_out }));
	size_t count = 0;
	int result = 0;

	for (size_t i = 0; result == 0 && i < changes->count; i++) {
		const struct sbx_change *c = &changes->all[i];

		if (sbx_git_is_named(c->path))
			count += git_mode(&c->before) != 0 || git_mode(&c->after) != 0;
		else if (write_change(out, changes, c) == -1)
			result = sbx_fail(e, errno, "read %s for the patch", c->path);
		if (result == 0 && ferror(out))
			result = sbx_fail(e, errno, "write the patch");
	}
	if (fclose(out) == EOF && result == 0)
		result = sbx_fail(e, errno, "write the patch");
	if (left_out != NULL)
		*left_out = count;
	return result;
}
