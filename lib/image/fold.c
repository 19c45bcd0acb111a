#include "image/fold.h"

#include <string.h>

#include "base/io.h"
#include "image/notes.h"

int
sbx_fold_open(struct sbx_fold *f, const struct sbx_stack *stack, int home, struct sbx_error *e)
{
	if (sbx_stack_open(stack, home, 0, stack->count, "root", &f->trees, e) == -1)
		return -1;
	return sbx_stack_open(stack, home, 0, stack->count, ".", &f->variants, e);
}

void
sbx_fold_close(struct sbx_fold *f)
{
	sbx_view_close(&f->trees);
	sbx_view_close(&f->variants);
}

struct sbx_view
sbx_fold_bottom(const struct sbx_view *v, size_t count)
{
	struct sbx_view bottom = { .count = count };

	memcpy(bottom.dirs, v->dirs + v->count - count, count * sizeof(int));
	return bottom;
}

static int
copy_note(void *out, const char *path, json_object *note, struct sbx_error *e)
{
	return sbx_note_write(out, note, e);
}

int
sbx_fold_copy(const struct sbx_fold *f, size_t kept, int variant, struct sbx_error *e)
{
	struct sbx_view top = f->trees, base = sbx_fold_bottom(&f->trees, kept);
	FILE *notes = sbx_notes_append(variant, e);
	int result = 0;

	if (notes == NULL)
		return -1;
	top.count -= kept;
	for (size_t i = top.count; result == 0 && i-- > 0;)
		result = sbx_notes_each(f->variants.dirs[i], copy_note, notes, e);
	if (fclose(notes) != 0 && result == 0)
		return sbx_fail(e, errno, "write the image");
	if (result == -1 || top.count == 0)
		return result;
	return sbx_view_merge(&(struct sbx_merge){ .layers = &top, .base = &base }, variant, "root", e);
}
