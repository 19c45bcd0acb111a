/*
 * Layers as a hostile image would have them. The test's own root directory holds the tree, and beside it the
 * names that the layers use, so that a link which the kernel followed would lead to one of those.
 */
#include <archive.h>
#include <archive_entry.h>
#include <ftw.h>
#include <limits.h>

#include "../unit/tap.h"
#include "base/io.h"
#include "base/remove.h"
#include "base/text.h"
#include "sbx-image/rootfs.h"

enum { MAX_ARCHIVE = 32 << 10, LONG_AGO = 1000 };

static struct sbx_buf seen;

#define PICK(choices) ((choices)[below(SBX_COUNT(choices))])

static void
add_random_entry(struct archive *a)
{
	static const char *const dirs[] = { "", "", "", "", "/", "./", "a/", "a/", "b/", "b/", "a/a/", "b/a/",
		"/a//b/" };
	static const char *const names[] = { "a", "a", "a", "b", "b", "b", ".wh.a", ".wh.b", ".wh..wh..opq" };
	static const char *const odd[] = { "..", "../a/b", "a/../../b", ".", ".wh.", ".wh..", ".wh...",
		".wh.a/b" };
	static const char *const targets[] = { "/", "..", "../..", "/a", "/b", "../a", "../b", "/a/b", "a",
		"b", "a/b", "b/a", "a/../..", "." };
	static const mode_t types[] = { AE_IFDIR, AE_IFDIR, AE_IFDIR, AE_IFLNK, AE_IFLNK, AE_IFLNK, AE_IFLNK,
		AE_IFREG, AE_IFREG, AE_IFIFO, AE_IFCHR };
	struct archive_entry *entry = archive_entry_new();
	const char *dir = PICK(dirs);
	mode_t type = PICK(types);
	char path[64];

	snprintf(path, sizeof(path), "%s%s", dir, below(30) == 0 ? PICK(odd) : PICK(names));
	archive_entry_set_pathname(entry, path);
	archive_entry_set_mode(entry, type | (mode_t)below(010000));
	archive_entry_set_uid(entry, (la_int64_t)below(2));
	if (type == AE_IFLNK)
		archive_entry_set_symlink(entry, PICK(targets));
	else if (type == AE_IFREG && below(3) == 0)
		archive_entry_set_hardlink(entry, PICK(targets));
	else if (type == AE_IFREG)
		archive_entry_set_size(entry, 4);
	if (archive_write_header(a, entry) == ARCHIVE_OK && archive_entry_size(entry) > 0)
		archive_write_data(a, "evil", 4);
	archive_entry_free(entry);
}

static ssize_t
read_all(void *arg, const void **data, struct sbx_error *e)
{
	struct sbx_buf *archive = arg;
	size_t len = archive->len;

	*data = archive->data;
	archive->len = 0;
	return (ssize_t)len;
}

static int
apply_random_layer(struct sbx_rootfs *r, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf archive = { 0 };
	struct archive *a = archive_write_new();
	size_t used = 0;

	archive_write_set_format_ustar(a);
	archive_write_set_bytes_per_block(a, 0);
	archive_write_open_memory(a, sbx_buf_room(&archive, MAX_ARCHIVE), MAX_ARCHIVE, &used);
	for (size_t n = 1 + below(4); n > 0; n--)
		add_random_entry(a);
	archive_write_free(a);
	sbx_buf_resize(&archive, used);
	mangle(&archive, below(16) == 0);
	return sbx_layer_apply(r, &(struct sbx_layer){ read_all, &archive, .stacked = true }, e);
}

static int
inspect(const char *path, const struct stat *st, int flag, struct FTW *walk)
{
	if (sbx_after(path, "/tree") != NULL)
		CHECK(!S_ISCHR(st->st_mode) && strstr(path, "/.wh.") == NULL, path);
	else if (walk->level == 0)
		sbx_buf_printf(&seen, "%o;", st->st_mode);
	else
		sbx_buf_printf(&seen, "%s %o %lu %lu %lld;", path, st->st_mode, (unsigned long)st->st_ino,
		    (unsigned long)st->st_nlink, (long long)st->st_mtime);
	return 0;
}

/* Checks the tree, and describes everything else. */
static const char *
survey(void)
{
	sbx_buf_resize(&seen, 0);
	CHECK(nftw("/", inspect, 16, FTW_PHYS) == 0, NULL);
	return seen.data;
}

static int
furnish(const char *arena, struct sbx_error *e)
{
	static const char *const paths[] = { "a/a", "a/b", "a", "b" };

	if (chdir(arena) == -1 || chroot(".") == -1 || mkdir("a", 0755) == -1 || mkdir("a/a", 0755) == -1)
		return sbx_fail(e, errno, "enter %s", arena);
	if (sbx_create_file(AT_FDCWD, "a/b", 0600, "kept", e) == -1 ||
	    sbx_create_file(AT_FDCWD, "b", 0600, "kept", e) == -1)
		return -1;
	for (size_t i = 0; i < SBX_COUNT(paths); i++)
		CHECK(utimensat(AT_FDCWD, paths[i], (struct timespec[]){ { LONG_AGO, 0 }, { LONG_AGO, 0 } },
			  0) == 0,
		    paths[i]);
	return 0;
}

static int
stack_layers(void *arena, struct sbx_error *e)
{
	int accepted = 0, refused = 0;

	if (furnish(arena, e) == -1)
		return -1;

	SBX_AUTOFREE char *before = sbx_must(strdup(survey()));
	for (int i = 0; i < rounds(1000, 300) && check_failures == 0; i++) {
		SBX_AUTOROOTFS struct sbx_rootfs r = SBX_NO_ROOTFS;

		if (sbx_rootfs_begin(&r, AT_FDCWD, "tree", (struct sbx_tally){ .max_bytes = 1 << 20 }, e) ==
		    -1)
			return -1;
		/* An import would end at the first refusal, but what that leaves is a tree like any other. */
		for (int layer = 0; layer < 4; layer++) {
			*(apply_random_layer(&r, e) == 0 ? &accepted : &refused) += 1;
			CHECK(strcmp(survey(), before) == 0, seen.data);
		}
		if (sbx_remove_tree(AT_FDCWD, "tree", 0, e) == -1)
			return -1;
	}
	CHECK(accepted > rounds(1000, 300) && refused > rounds(400, 120), NULL);
	return check_failures == 0 ? 0 : sbx_refuse(e, SBX_INTERNAL, "see above");
}

static void
random_layers_stay_inside(void)
{
	struct sbx_idmap own = { false, geteuid(), getegid() };
	const char *tmp = getenv("TMPDIR");
	char arena[PATH_MAX];
	struct sbx_error e;

	snprintf(arena, sizeof(arena), "%s/sbx-layers-XXXXXX", tmp != NULL ? tmp : "/dev/shm");
	if (!CHECK(mkdtemp(arena) != NULL, arena))
		return;
	CHECK(sbx_image_enter(&own, stack_layers, arena, &e) == 0, e.msg);
	CHECK(sbx_remove_tree(AT_FDCWD, arena, SBX_REMOVE_FORCE, &e) == 0, e.msg);
}

TESTS({ "random layers touch nothing outside the tree", random_layers_stay_inside })
