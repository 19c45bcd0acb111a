#include <endian.h>
#include <limits.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <string.h>

#include "archive/archive.h"
#include "archive/attrs.h"
#include "base/io.h"
#include "base/progress.h"
#include "base/sparse.h"
#include "base/text.h"
#include "layer/digest.h"
#include "json/json.h"

struct hasher {
	struct sha256_ctx ctx;
	enum sbx_hashing how;
	json_object *linked; /* from the inode of each file with several names to its own hash, or "" */
	struct sbx_attrs attrs;
	int64_t bytes;
	struct sbx_error *e;
};

static void
add_number(struct sha256_ctx *ctx, uint64_t n)
{
	sha256_update(ctx, sizeof(n), (const uint8_t *)&(uint64_t){ htobe64(n) });
}

static void
add_bytes(struct sha256_ctx *ctx, const void *data, size_t len)
{
	add_number(ctx, len);
	sha256_update(ctx, len, data);
}

static int
add_run(void *ctx, off_t offset, const char *data, size_t len)
{
	for (size_t at = 0; at < len; at += SBX_BLOCK) {
		add_bytes(ctx, data + at, SBX_MIN(len - at, SBX_BLOCK));
		add_number(ctx, (uint64_t)offset + at);
	}
	sbx_progress_add(len);
	return 0;
}

/* File systems list them in different orders. */
static void
add_xattrs(struct hasher *h)
{
	SBX_AUTOLIST struct sbx_list lines = { 0 };

	for (struct sbx_xattr x = { 0 }; sbx_xattr_next(&h->attrs, &x);) {
		SBX_AUTOBUF struct sbx_buf line = { 0 };

		sbx_buf_printf(&line, "%s ", x.name);
		sbx_base64_encode(&line, x.value, x.size);
		if (sbx_after(x.name, "user.") != NULL)
			sbx_list_add(&lines, line.data);
	}
	sbx_list_sort(&lines);
	for (size_t i = 0; i < lines.len; i++)
		add_bytes(&h->ctx, lines.items[i], strlen(lines.items[i]));
	add_number(&h->ctx, 0);
}

static int
add_link(struct sha256_ctx *ctx, int dir, const char *name)
{
	char target[PATH_MAX];
	ssize_t n = readlinkat(dir, name, target, sizeof(target));

	if (n != -1)
		add_bytes(ctx, target, (size_t)n);
	return n == -1 ? -1 : 0;
}

static void
finish(struct sha256_ctx *ctx, char digest[SBX_DIGEST_SIZE])
{
	unsigned char sum[SHA256_DIGEST_SIZE];

	sha256_digest(ctx, sizeof(sum), sum);
	sbx_hex(digest, sum, sizeof(sum));
}

/* Adds a regular file's contents, and any file's size. */
static int
add_file(struct hasher *h, int fd, const struct stat *st)
{
	char inode[48], own[SBX_DIGEST_SIZE] = "";
	bool linked = !S_ISDIR(st->st_mode) && st->st_nlink > 1;
	enum sbx_hashing how = S_ISREG(st->st_mode) ? h->how : SBX_HASH_NOTHING;

	snprintf(inode, sizeof(inode), "%llx:%llx", (long long)st->st_dev, (long long)st->st_ino);

	const char *known = linked ? sbx_json_str(h->linked, inode) : NULL;
	if (known == NULL && how == SBX_HASH_FILES) {
		struct sha256_ctx contents;

		sha256_init(&contents);
		if (sbx_each_run(fd, add_run, &contents) == -1)
			return -1;
		finish(&contents, own);
	}
	if (known == NULL && linked)
		sbx_json_set_str(h->linked, inode, own);
	if (known == NULL)
		h->bytes += st->st_blocks * 512;
	if (how == SBX_HASH_FILES)
		add_bytes(&h->ctx, known != NULL ? known : own, SBX_DIGEST_SIZE - 1);
	return how == SBX_HASH_INLINE ? sbx_each_run(fd, add_run, &h->ctx) : 0;
}

/* Each list, of attributes, blocks or names, ends in a length of 0. */
static int
add_entry(struct hasher *h, int dir, const char *name, int depth)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	SBX_AUTOCLOSE int fd = -1;
	struct stat st;

	if (depth > SBX_TREE_MAX_DEPTH)
		return sbx_refuse(h->e, SBX_LIMIT, "%s lies too deep", name);
	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == -1 ||
	    ((S_ISREG(st.st_mode) || S_ISDIR(st.st_mode)) && (fd = openat(dir, name, SBX_O_FILE)) == -1) ||
	    sbx_attrs_read(&h->attrs, &st, fd) == -1)
		return sbx_fail(h->e, errno, "read the stored %s", name);
	add_bytes(&h->ctx, name, strlen(name));
	add_number(&h->ctx, st.st_mode);
	add_number(&h->ctx, S_ISREG(st.st_mode) ? (uint64_t)st.st_size : 0);
	add_xattrs(h);
	if (add_file(h, fd, &st) == -1 || (S_ISLNK(st.st_mode) && add_link(&h->ctx, dir, name) == -1))
		return sbx_fail(h->e, errno, "read the stored %s", name);
	if (S_ISDIR(st.st_mode) && sbx_list_dir(fd, ".", &names, h->e) == -1)
		return -1;
	for (size_t i = 0; i < names.len; i++)
		if (add_entry(h, fd, names.items[i], depth + 1) == -1)
			return -1;
	add_number(&h->ctx, 0);
	return 0;
}

int
sbx_tree_digest(int dir, const char *name, enum sbx_hashing how, char digest[SBX_DIGEST_SIZE], int64_t *bytes,
    struct sbx_error *e)
{
	SBX_AUTOPUT json_object *linked = sbx_json_object();
	struct hasher h = { .how = how, .linked = linked, .e = e };

	sha256_init(&h.ctx);

	int result = add_entry(&h, dir, name, 0);
	sbx_attrs_free(&h.attrs);
	finish(&h.ctx, digest);
	*bytes += h.bytes;
	return result;
}

static int
summarize(int variant, json_object *summary, struct sbx_error *e)
{
	char digest[SBX_DIGEST_SIZE];
	int64_t bytes = 0;
	int result = sbx_tree_digest(variant, "root", SBX_HASH_FILES, digest, &bytes, e);

	sbx_progress_clear();
	sbx_json_set_str(summary, "hash", digest);
	sbx_json_set_int(summary, "bytes", bytes);
	return result;
}

int
sbx_summary_write(int variant, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *summary = sbx_json_object();

	if (summarize(variant, summary, e) == -1)
		return -1;
	return sbx_create_file(variant, SBX_SUMMARY_FILE, 0644, sbx_json_text(summary, NULL), e);
}

int
sbx_summary_verify(int variant, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *found = sbx_json_object();
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	if (sbx_read_file(variant, SBX_SUMMARY_FILE, SBX_BLOCK, &text, e) == -1)
		return e->errnum == ENOENT ? 0 : -1;
	if (summarize(variant, found, e) == -1)
		return -1;

	SBX_AUTOPUT json_object *stored = sbx_json_parse(text.data, text.len, e);
	return sbx_json_is(stored, "hash", sbx_json_str(found, "hash")) ?
	    0 :
	    sbx_refuse(e, SBX_CORRUPT, "a layer of its image does not match its hash");
}
