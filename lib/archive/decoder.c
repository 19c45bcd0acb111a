/* The calls to libarchive that parse a tar archive. */
#include <archive.h>
#include <archive_entry.h>

#include "archive/acl.h"
#include "archive/reader.h"

static la_ssize_t
supply(struct archive *archive, void *arg, const void **data)
{
	struct sbx_tar_reader *r = arg;
	ssize_t n = r->read_failed ? -1 : r->read(r->arg, data, r->e);

	r->read_failed = n == -1 || __builtin_add_overflow(r->position, n, &r->position);
	return n;
}

static la_int64_t
pass_over(struct archive *archive, void *arg, la_int64_t len)
{
	struct sbx_tar_reader *r = arg;

	return __builtin_add_overflow(r->position, len, &r->position) ? ARCHIVE_FATAL : len;
}

static int
undecodable(const struct sbx_tar_reader *r)
{
	const char *why = archive_error_string(r->archive);

	return r->read_failed ? -1 : sbx_tar_refuse(r, why != NULL ? why : "it is cut short", r->e);
}

static void
describe(struct sbx_entry *to, struct archive_entry *from)
{
	struct sbx_xattr x;

	to->name = archive_entry_pathname(from) != NULL ? archive_entry_pathname(from) : "";
	to->hardlink = archive_entry_hardlink(from);
	to->symlink = archive_entry_symlink(from);
	to->owner = archive_entry_uname(from);
	to->size = archive_entry_size(from);
	to->sparse = archive_entry_sparse_count(from) > 0;
	to->whiteout = archive_entry_filetype(from) == AE_IFCHR && archive_entry_rdev(from) == 0;
	to->attrs.mode = archive_entry_mode(from);
	to->attrs.uid = archive_entry_uid(from);
	to->attrs.gid = archive_entry_gid(from);
	to->attrs.mtime = (struct timespec){ .tv_sec = archive_entry_mtime(from),
		.tv_nsec = archive_entry_mtime_nsec(from) };
	to->attrs.xattrs.len = 0;
	archive_entry_xattr_reset(from);
	while (archive_entry_xattr_next(from, &x.name, &x.value, &x.size) == ARCHIVE_OK)
		sbx_xattr_add(&to->attrs, x.name, x.value, x.size);
}

int
sbx_decoder_next(struct sbx_tar_reader *r, struct sbx_error *e)
{
	struct archive_entry *entry;

	r->e = e;
	if (r->archive == NULL) {
		r->archive = sbx_must(archive_read_new());
		if (archive_read_support_format_tar(r->archive) != ARCHIVE_OK ||
		    (r->foreign && archive_read_support_format_empty(r->archive) != ARCHIVE_OK) ||
		    archive_read_open2(r->archive, r, NULL, supply, r->seeks ? pass_over : NULL, NULL) !=
			ARCHIVE_OK)
			return undecodable(r);
	}

	int status = archive_read_next_header(r->archive, &entry);
	r->entry.header_at = archive_read_header_position(r->archive);
	r->entry.data_at = archive_filter_bytes(r->archive, 0);
	if (status == ARCHIVE_EOF)
		return 0;
	/* It warns of names that are not ASCII, and then keeps their bytes. */
	if (status != ARCHIVE_OK &&
	    (status != ARCHIVE_WARN || (r->foreign && archive_errno(r->archive) != EILSEQ)))
		return undecodable(r);
	if (r->foreign)
		sbx_acl_to_xattrs(entry);
	describe(&r->entry, entry);
	return 1;
}

int
sbx_decoder_data(struct sbx_tar_reader *r, struct sbx_block *block, struct sbx_error *e)
{
	int status;

	r->e = e;
	do
		status = archive_read_data_block(r->archive, &block->data, &block->len, &block->offset);
	while (status == ARCHIVE_OK && block->len == 0);
	return status == ARCHIVE_OK || status == ARCHIVE_EOF ? status == ARCHIVE_OK : undecodable(r);
}
