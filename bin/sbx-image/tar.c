/* The archive that is read here is our own. */
#include "sbx-image/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <string.h>

#include "archive/archive.h"
#include "base/io.h"
#include "base/text.h"
#include "sbx-image/chores.h"
#include "sbx-image/feeder.h"
#include "sbx-image/owners.h"

struct rewrite {
	struct archive *in, *out;
	const struct sbx_tar_plan *plan;
};

static void
free_rewrite(struct rewrite *r)
{
	archive_read_free(r->in);
	archive_write_fail(r->out);
	archive_write_free(r->out);
}

int
sbx_tar_check_name(const char *path, struct sbx_error *e)
{
	if (path != NULL && (sbx_after(path, ".wh.") != NULL || strstr(path, "/.wh.") != NULL))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "Docker cannot keep a file whose name starts with .wh.: %.300s", path);
	return 0;
}

static bool
went_well(int status)
{
	return status == ARCHIVE_OK || status == ARCHIVE_WARN;
}

/* Writes an empty file whose name has this mark before the last part of path, which starts with a slash. */
static bool
add_whiteout(const struct rewrite *r, const char *path, const char *mark)
{
	struct archive_entry *entry = sbx_must(archive_entry_new());
	SBX_AUTOBUF struct sbx_buf name = { 0 };
	const char *last = strrchr(path, '/') + 1;

	sbx_buf_printf(&name, "%.*s%s%s", (int)(last - path), path, mark, last);
	archive_entry_copy_pathname(entry, name.data + 1);
	archive_entry_set_mode(entry, AE_IFREG | 0644);
	archive_entry_set_size(entry, 0);

	int status = archive_write_header(r->out, entry);
	archive_entry_free(entry);
	return went_well(status);
}

/* Moves those of the entry's attributes that are the file's own to attrs. Returns whether it is opaque. */
static bool
take_xattrs(struct archive_entry *entry, struct sbx_attrs *attrs)
{
	SBX_AUTOPUT json_object *seen = sbx_json_object();
	bool opaque = false;
	const char *name;
	const void *value;
	size_t size;

	archive_entry_xattr_reset(entry);
	while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK) {
		opaque |= strcmp(name, SBX_OPAQUE) == 0 && size == 1 && *(const char *)value == 'y';
		if (sbx_xattr_is_content(name) && !sbx_json_bool(seen, name))
			sbx_xattr_add(attrs, name, value, size);
		sbx_json_set_bool(seen, name, true);
	}
	archive_entry_xattr_clear(entry);
	return opaque;
}

static bool
copy_entry(const struct rewrite *r, struct archive_entry *entry)
{
	SBX_AUTOFREE char *name = sbx_must(strdup(archive_entry_pathname(entry)));
	const char *path = name + strlen(SBX_TOP), *link = archive_entry_hardlink(entry);
	SBX_AUTOFREE char *target = link != NULL ? sbx_must(strdup(link + strlen(SBX_TOP "/"))) : NULL;
	SBX_AUTOATTRS struct sbx_attrs attrs = { .uid = archive_entry_uid(entry),
		.gid = archive_entry_gid(entry) };
	char block[1 << 16];
	la_ssize_t n;

	if (name[strlen(name) - 1] == '/')
		name[strlen(name) - 1] = '\0';
	if (path[0] == '\0')
		return true;
	archive_entry_set_pathname(entry, path + 1);
	if (archive_entry_filetype(entry) == AE_IFCHR)
		return add_whiteout(r, path, ".wh.");

	bool opaque = take_xattrs(entry, &attrs);
	if (target != NULL)
		archive_entry_set_hardlink(entry, target);
	if (r->plan->ids == NULL)
		attrs.uid = attrs.gid = 0;
	sbx_note_restore(sbx_json_str(r->plan->notes, path), &attrs);
	sbx_attrs_to_entry(&attrs, entry);
	archive_entry_sparse_clear(entry);
	if (!went_well(archive_write_header(r->out, entry)))
		return false;
	if (opaque && r->plan->oci_layer) {
		SBX_AUTOBUF struct sbx_buf inside = { 0 };

		sbx_buf_printf(&inside, "%s/.opq", path);
		return add_whiteout(r, inside.data, ".wh..wh.");
	}
	while ((n = archive_read_data(r->in, block, sizeof(block))) > 0)
		if (archive_write_data(r->out, block, (size_t)n) != n)
			return false;
	return n == 0;
}

static la_ssize_t
pass_on(struct archive *out, void *arg, const void *data, size_t len)
{
	const struct sbx_tar_plan *plan = arg;

	if (plan->write(plan->arg, data, len) == 0)
		return (la_ssize_t)len;
	archive_set_error(out, errno, "write");
	return -1;
}

static int
copy_entries(const struct rewrite *r, int from, struct sbx_error *e)
{
	struct archive_entry *entry;
	int status = ARCHIVE_FATAL;

	if (archive_read_support_format_tar(r->in) == ARCHIVE_OK &&
	    archive_write_set_format(r->out,
		r->plan->oci_layer ? ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE :
				     ARCHIVE_FORMAT_TAR_PAX_RESTRICTED) == ARCHIVE_OK &&
	    archive_write_set_options(r->out, "xattrheader=SCHILY") == ARCHIVE_OK &&
	    archive_write_set_bytes_per_block(r->out, 1 << 16) == ARCHIVE_OK &&
	    archive_write_set_bytes_in_last_block(r->out, 1) == ARCHIVE_OK &&
	    archive_write_open(r->out, (void *)r->plan, NULL, pass_on, NULL) == ARCHIVE_OK &&
	    archive_read_open_fd(r->in, from, 1 << 16) == ARCHIVE_OK)
		while (went_well(status = archive_read_next_header(r->in, &entry)) && copy_entry(r, entry))
			if (sbx_tar_check_name(archive_entry_pathname(entry), e) == -1)
				return -1;
	if (status == ARCHIVE_EOF && archive_write_close(r->out) == ARCHIVE_OK)
		return 0;
	return sbx_fail(e, archive_errno(r->out) > 0 ? archive_errno(r->out) : EIO, "pack the image");
}

int
sbx_tar_write(const struct sbx_tar_plan *plan, struct sbx_error *e)
{
	SBX_AUTO(free_rewrite)
	struct rewrite r = {
		.in = sbx_must(archive_read_new()), .out = sbx_must(archive_write_new()), .plan = plan
	};
	struct sbx_feeder feeder;

	if (sbx_feeder_start(&feeder, plan->variant, "root", plan->ids, e) == -1)
		return -1;
	return sbx_feeder_finish(&feeder, copy_entries(&r, feeder.output, e), e);
}

static int
write_to_file(void *fd, const void *data, size_t len)
{
	return sbx_write_all(*(int *)fd, data, len);
}

int
sbx_variant_write_tar(int variant, const struct sbx_idmap *ids, int fd, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *notes = NULL;

	if (sbx_notes_gather(variant, &notes, e) == -1)
		return -1;
	return sbx_tar_write(&(struct sbx_tar_plan){ variant, ids, notes, false, write_to_file, &fd }, e);
}
