/* A layer's files under other ids than those of its import. */
#include <sys/file.h>

#include "base/io.h"
#include "layer/digest.h"
#include "sbx-image/chores.h"
#include "sbx-image/feeder.h"
#include "sbx-image/rootfs.h"
#include "state/home.h"

struct copy {
	int input, draft;
	struct sbx_view
	    variants; /* its own and those below, whose notes hold for the directories that it repeats */
	char block[1 << 16];
};

static ssize_t
read_block(void *arg, const void **data, struct sbx_error *e)
{
	struct copy *c = arg;
	ssize_t n = sbx_read_some(c->input, c->block, sizeof(c->block));

	*data = c->block;
	return n != -1 ? n : sbx_fail(e, errno, "copy the image");
}

static void
amend_from_notes(void *notes, const char *path, struct sbx_attrs *attrs)
{
	sbx_note_restore(sbx_json_str(notes, path), attrs);
}

static int
unpack_copy(void *arg, struct sbx_error *e)
{
	struct copy *c = arg;
	SBX_AUTOROOTFS struct sbx_rootfs r = SBX_NO_ROOTFS;

	if (sbx_notes_gather_all(&c->variants, &r.notes.earlier, e) == -1)
		return -1;

	struct sbx_layer layer = { .read = read_block,
		.arg = c,
		.stored = true,
		.packed = true,
		.amend = amend_from_notes,
		.amend_arg = r.notes.earlier };
	if (sbx_rootfs_begin(&r, c->draft, "root", (struct sbx_tally){ .max_bytes = INT64_MAX }, e) == -1 ||
	    sbx_layer_apply(&r, &layer, e) == -1 || sbx_rootfs_finish(&r, c->draft, e) == -1 ||
	    sbx_summary_write(c->draft, e) == -1)
		return -1;
	return syncfs(c->draft) == 0 ? 0 : sbx_fail(e, errno, "copy the image");
}

static int
open_variants(int parent, int own, const struct sbx_idmap *ids, struct sbx_view *v, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sbx_stored_load(parent, SBX_IMAGE_FILE, "a layer", e);
	SBX_AUTOCLOSE int home = record != NULL ? sbx_home_open(".", e) : -1;
	struct sbx_stack below = { .ids = *ids };

	if (home == -1 || sbx_stack_read(&below, record, e) == -1)
		return -1;
	if (sbx_view_add(v, own, ".") == -1)
		return sbx_fail(e, errno, "open its files");
	return sbx_stack_open(&below, home, 0, below.count, ".", v, e);
}

int
sbx_variant_copy(int parent, const struct sbx_idmap *from, const struct sbx_idmap *to, struct sbx_error *e)
{
	char old[SBX_NAME_SIZE], new[SBX_NAME_SIZE];
	struct sbx_feeder feeder;
	struct sbx_error ignored;

	sbx_variant_name(from, old);
	sbx_variant_name(to, new);

	SBX_AUTOCLOSE int source = openat(parent, old, SBX_O_DIR);
	if (source == -1)
		return sbx_fail(e, errno, "open its files");
	if (sbx_lock(source, LOCK_EX, e) == -1)
		return -1;
	if (faccessat(parent, new, F_OK, 0) == 0)
		return 0;

	SBX_AUTOVIEW struct sbx_view variants = { 0 };
	if (open_variants(parent, source, from, &variants, e) == -1)
		return -1;

	SBX_AUTOCLOSE int draft = sbx_variant_begin(parent, e);
	if (draft == -1 || sbx_feeder_start(&feeder, source, "root", from, e) == -1)
		return -1;

	struct copy c = { .input = feeder.output, .draft = draft, .variants = variants };
	if (sbx_feeder_finish(&feeder, sbx_image_enter(to, unpack_copy, &c, e), e) == 0)
		return sbx_variant_commit(parent, draft, new, e);
	sbx_idmap_remove(parent, SBX_VARIANT_DRAFT, -1, 0, &ignored);
	return -1;
}
