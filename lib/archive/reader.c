#include "archive/reader.h"

#include <archive.h>
#include <sys/mman.h>

int
sbx_tar_refuse(const struct sbx_tar_reader *r, const char *why, struct sbx_error *e)
{
	return sbx_refuse(e, SBX_CORRUPT, "bad %sarchive: %s", r->foreign ? "tar " : "", why);
}

int
sbx_tar_next(struct sbx_tar_reader *r, struct sbx_error *e)
{
	int more = 0;

	for (struct sbx_block unread; (more = sbx_tar_data(r, &unread, e)) == 1;)
		continue;
	if (more == 0)
		more = r->events != NULL ? sbx_tar_child_next(r, e) : sbx_decoder_next(r, e);
	if (more == 1 && r->entry.size < 0)
		return sbx_tar_refuse(r, "a size is out of range", e);
	r->in_data = more == 1 && !r->headers_only;
	r->data_end = 0;
	return more;
}

int
sbx_tar_data(struct sbx_tar_reader *r, struct sbx_block *block, struct sbx_error *e)
{
	if (!r->in_data)
		return 0;

	int more = r->events != NULL ? sbx_tar_child_data(r, block, e) : sbx_decoder_data(r, block, e);
	r->in_data = more == 1;
	if (more != 1)
		return more;
	if (block->len == 0 || block->offset < r->data_end || block->offset > r->entry.size ||
	    (int64_t)block->len > r->entry.size - block->offset)
		return sbx_tar_refuse(r, "data lies outside its file", e);
	r->data_end = block->offset + (int64_t)block->len;
	return 1;
}

void
sbx_tar_close(struct sbx_tar_reader *r)
{
	if (r->events != NULL)
		fclose(r->events);
	sbx_confine_cancel(&r->child);
	if (r->shared != NULL)
		munmap(r->shared, SBX_MAX_PIECE);
	archive_read_free(r->archive);
	sbx_attrs_free(&r->entry.attrs);
	sbx_buf_free(&r->payload);
	sbx_buf_free(&r->texts);
}
