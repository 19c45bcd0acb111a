/* The first file of an archive, read a block at a time so that nothing after it is taken. */
#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#include "archive/archive.h"
#include "base/io.h"

enum { MAX_BYTES = 4 << 20 };

struct source {
	int fd;
	size_t taken;
	char block[512];
};

static la_ssize_t
read_block(struct archive *archive, void *arg, const void **data)
{
	struct source *s = arg;

	*data = s->block;
	s->taken += sizeof(s->block);
	return s->taken <= MAX_BYTES ? sbx_read_full(s->fd, s->block, sizeof(s->block)) : -1;
}

static bool
read_first(struct archive *archive, struct source *s, const char *name, struct sbx_buf *text)
{
	struct archive_entry *entry;

	if (archive_read_support_format_tar(archive) != ARCHIVE_OK ||
	    archive_read_open(archive, s, NULL, read_block, NULL) != ARCHIVE_OK ||
	    archive_read_next_header(archive, &entry) != ARCHIVE_OK ||
	    archive_entry_pathname(entry) == NULL || strcmp(archive_entry_pathname(entry), name) != 0)
		return false;

	la_int64_t size = archive_entry_size(entry);
	if (size <= 0 || size > MAX_BYTES ||
	    archive_read_data(archive, sbx_buf_room(text, (size_t)size), (size_t)size) != size)
		return false;
	sbx_buf_resize(text, (size_t)size);
	return true;
}

int
sbx_unpack_preface(int fd, const char *name, struct sbx_buf *text, struct sbx_error *e)
{
	struct archive *archive = sbx_must(archive_read_new());
	struct source s = { .fd = fd };
	bool good = read_first(archive, &s, name, text);

	archive_read_free(archive);
	return good ?
	    0 :
	    sbx_refuse(e, SBX_CORRUPT,
		"the input is not an uncompressed tar archive that starts with a %s of under 4 MiB", name);
}
