/* The new bytes of single files among stored changes: "read --from" and --amend. */
#include "base/io.h"
#include "change/span.h"
#include "diff.h"

static int
print_piece(void *unused, const char *data, size_t len)
{
	return sbx_write_all(STDOUT_FILENO, data, len);
}

int
read_stored(const struct options *o, struct sbx_error *e)
{
	SBX_AUTO(diff_free) struct diff d = NO_DIFF;
	SBX_AUTOSPAN struct sbx_span bytes = SBX_NO_SPAN;

	d.o = o;
	if (diff_load(&d, o->from, e) == -1)
		return -1;

	const struct sbx_change *c = find_change(&d.changes, o->to);
	if (c == NULL || !S_ISREG(c->after.mode))
		return sbx_refuse(e, SBX_NOT_FOUND, "%s has no new file %s", o->from, o->to);
	if (sbx_span_of_side(&bytes, &d.changes, c->path, &c->after) == -1 ||
	    sbx_span_each(&bytes, print_piece, NULL) == -1)
		return sbx_fail(e, errno, "print %s", c->path);
	return 0;
}

static int
amend(const struct sbx_changes *changes, struct sbx_change *c)
{
	SBX_AUTOSPAN struct sbx_span old = SBX_NO_SPAN, new = SBX_NO_SPAN;
	const char *name = sbx_last_name(c->path);
	SBX_AUTOCLOSE int dir = sbx_open_below(changes->source, c->path, (size_t)(name - c->path));
	struct stat st;

	if (dir == -1 || fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == -1)
		return errno == ENOENT || errno == ENOTDIR ? 0 : -1;
	if (!S_ISREG(st.st_mode))
		return 0;
	c->after = (struct sbx_side){ c->after.mode, SBX_BYTES_SOURCE, st.st_size, sbx_base_stamp(&st) };
	c->same_bytes = false;
	if (!S_ISREG(c->before.mode) || c->before.bytes != SBX_BYTES_FETCHED)
		return 0;

	int same = sbx_span_of_side(&old, changes, c->path, &c->before) == -1 ||
		sbx_span_of_side(&new, changes, c->path, &c->after) == -1 ?
	    -1 :
	    sbx_span_equal(&old, &new);
	c->same_bytes = same == 1;
	return same == -1 ? -1 : 0;
}

/* Stored changes have no source, so the directory takes its place. */
int
diff_amend(struct diff *d, const char *dir, struct sbx_error *e)
{
	struct sbx_changes *changes = &d->changes;
	size_t kept = 0;

	if ((changes->source = open(dir, SBX_O_PATH | O_DIRECTORY)) == -1)
		return sbx_fail(e, errno, "open %s", dir);
	for (struct sbx_change *c = changes->all; c < changes->all + changes->count; c++) {
		if (S_ISREG(c->after.mode) && amend(changes, c) == -1)
			return sbx_fail(e, errno, "read %s in %s", c->path, dir);
		if (!c->same_bytes || c->before.mode != c->after.mode)
			changes->all[kept++] = *c;
	}
	changes->count = kept;
	return 0;
}
