#include "image/source.h"

#include "base/io.h"
#include "image/builtin.h"
#include "image/fold.h"
#include "image/tree.h"
#include "state/home.h"

int
sbx_image_source_open(struct sbx_image_source *s, const char *name, const struct sbx_idmap *builtin_ids,
    struct sbx_error *e)
{
	SBX_AUTOVERSION struct sbx_version v = { .dir = -1 };

	if ((s->builtin = sbx_image_is_builtin(name)))
		return sbx_builtin_open(name, builtin_ids, &s->image, e);
	if (sbx_version_open(&v, name, e) == -1)
		return -1;

	struct sbx_idmap ids = sbx_record_ids(v.record);
	return sbx_version_use(&v, &ids, &s->image, e);
}

void
sbx_image_source_close(struct sbx_image_source *s)
{
	sbx_version_discard(&s->flat);
}

int
sbx_image_source_top(const struct sbx_image_source *s, struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	char path[PATH_MAX];

	sbx_stack_path(&s->image.stack, s->image.stack.count - 1, ".", path);

	int dir = home == -1 ? -1 : openat(home, path, SBX_O_DIR);
	return dir != -1 || home == -1 ? dir : sbx_fail(e, errno, "open %s", path);
}

struct copy {
	const struct sbx_fold *fold;
	int draft;
};

static int
copy_all(void *arg, struct sbx_error *e)
{
	const struct copy *c = arg;

	return sbx_fold_copy(c->fold, 0, c->draft, e);
}

int
sbx_image_source_flat(struct sbx_image_source *s, struct sbx_error *e)
{
	const struct sbx_stack *stack = &s->image.stack;
	SBX_AUTOFOLD struct sbx_fold fold = { 0 };

	if (stack->count == 1)
		return sbx_image_source_top(s, e);

	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	if (home == -1 || sbx_fold_open(&fold, stack, home, e) == -1 || sbx_version_draft(&s->flat, e) == -1)
		return -1;

	SBX_AUTOCLOSE int draft = sbx_variant_begin(s->flat.dir, e);
	if (draft == -1 || sbx_image_enter(&stack->ids, copy_all, &(struct copy){ &fold, draft }, e) == -1 ||
	    sbx_variant_commit(s->flat.dir, draft, "flat", e) == -1)
		return -1;
	return sbx_take_fd(&draft);
}
