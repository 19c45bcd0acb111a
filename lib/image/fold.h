/* The upper layers of a stack as one, with their notes. */
#pragma once

#include "layer/stack.h"

struct sbx_fold {
	struct sbx_view trees, variants; /* of every layer */
};

#define SBX_AUTOFOLD SBX_AUTO(sbx_fold_close)
/* For the caller, who alone can follow the paths. */
int sbx_fold_open(struct sbx_fold *f, const struct sbx_stack *stack, int home, struct sbx_error *e);
void sbx_fold_close(struct sbx_fold *f);
/* The lowest count of v's layers. The descriptors stay v's. */
struct sbx_view sbx_fold_bottom(const struct sbx_view *v, size_t count);
/* For the root of the stack's ids: fills a new variant with all but the lowest kept layers. */
int sbx_fold_copy(const struct sbx_fold *f, size_t kept, int variant, struct sbx_error *e);
