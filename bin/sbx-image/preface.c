/* The first file of an archive, read a block at a time so that nothing after it is taken. */
#include <string.h>

#include "archive/reader.h"
#include "base/io.h"
#include "sbx-image/transfer.h"

enum { MAX_BYTES = 4 << 20 };

struct source {
	int fd;
	size_t taken;
	char block[512];
};

static ssize_t
read_block(void *arg, const void **data, struct sbx_error *e)
{
	struct source *s = arg;

	*data = s->block;
	s->taken += sizeof(s->block);
	return s->taken <= MAX_BYTES ? sbx_read_full(s->fd, s->block, sizeof(s->block)) : -1;
}

int
sbx_snapshot_read_preface(int fd, const char *name, struct sbx_buf *text, struct sbx_error *e)
{
	SBX_AUTOTAR struct sbx_tar_reader r = { .read = read_block, .arg = &(struct source){ .fd = fd } };
	struct sbx_block block;

	if (sbx_tar_confine(&r, e) == -1)
		return -1;
	if (sbx_tar_next(&r, e) == 1 && strcmp(r.entry.name, name) == 0 && r.entry.size <= MAX_BYTES)
		while (sbx_tar_data(&r, &block, e) == 1 && block.offset == (int64_t)text->len) {
			sbx_buf_add(text, block.data, block.len);
			if ((int64_t)text->len == r.entry.size)
				return 0;
		}
	return sbx_refuse(e, SBX_CORRUPT,
	    "the input is not an uncompressed tar archive that starts with a %s of under 4 MiB", name);
}
