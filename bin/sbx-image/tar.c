/* An image as a root tarball, for a container engine. The archive that is read here is our own. */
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
	json_object *notes;
	bool builtin;
};

static void
free_rewrite(struct rewrite *r)
{
	archive_read_free(r->in);
	archive_write_free(r->out);
	sbx_json_putp(&r->notes);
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
	if (target != NULL)
		archive_entry_set_hardlink(entry, target);
	if (r->builtin)
		attrs.uid = attrs.gid = 0;
	sbx_note_restore(sbx_json_str(r->notes, path), &attrs);
	sbx_attrs_to_entry(&attrs, entry);
	archive_entry_sparse_clear(entry);
	if (!went_well(archive_write_header(r->out, entry)))
		return false;
	while ((n = archive_read_data(r->in, block, sizeof(block))) > 0)
		if (archive_write_data(r->out, block, (size_t)n) != n)
			return false;
	return n == 0;
}

static int
copy_entries(const struct rewrite *r, int from, int to, struct sbx_error *e)
{
	struct archive_entry *entry;
	int status = ARCHIVE_FATAL;

	if (archive_read_support_format_tar(r->in) == ARCHIVE_OK &&
	    archive_write_set_format_pax_restricted(r->out) == ARCHIVE_OK &&
	    archive_write_set_options(r->out, "xattrheader=SCHILY") == ARCHIVE_OK &&
	    archive_write_open_fd(r->out, to) == ARCHIVE_OK &&
	    archive_read_open_fd(r->in, from, 1 << 16) == ARCHIVE_OK)
		while (went_well(status = archive_read_next_header(r->in, &entry)) && copy_entry(r, entry))
			if (sbx_tar_check_name(archive_entry_pathname(entry), e) == -1)
				return -1;
	if (status == ARCHIVE_EOF && archive_write_close(r->out) == ARCHIVE_OK)
		return 0;
	return sbx_fail(e, archive_errno(r->out) > 0 ? archive_errno(r->out) : EIO, "pack the image");
}

int
sbx_variant_write_tar(int variant, const struct sbx_idmap *ids, int fd, struct sbx_error *e)
{
	SBX_AUTO(free_rewrite)
	struct rewrite r = { .in = sbx_must(archive_read_new()),
		.out = sbx_must(archive_write_new()),
		.builtin = ids == NULL };
	struct sbx_feeder feeder;

	if (sbx_notes_gather(variant, &r.notes, e) == -1 ||
	    sbx_feeder_start(&feeder, variant, "root", ids, e) == -1)
		return -1;
	return sbx_feeder_finish(&feeder, copy_entries(&r, feeder.output, fd, e), e);
}
