/* --since: what an earlier diff has found, and is still so, is no change. */
#include <string.h>

#include "change/saved.h"
#include "diff.h"

/* Returns 1 if the path is as it was then. */
static int
is_as_then(const struct sbx_changes *now, const struct sbx_change *c, const struct sbx_changes *then)
{
	const struct sbx_change *old = find_change(then, c->path);
	SBX_AUTOSPAN struct sbx_span a = SBX_NO_SPAN, b = SBX_NO_SPAN;

	if (old == NULL || old->after.mode != c->after.mode || old->after.size != c->after.size)
		return 0;
	if (!sbx_has_bytes(c->after.mode))
		return 1;
	if (sbx_span_of_side(&a, now, c->path, &c->after) == -1 ||
	    sbx_span_of_side(&b, then, c->path, &old->after) == -1)
		return -1;
	return sbx_span_equal(&a, &b);
}

/* It goes backwards, since a directory stays for as long as a change within it does. */
int
diff_drop_earlier(struct diff *d, const char *file, struct sbx_error *e)
{
	SBX_AUTO(diff_free) struct diff then = NO_DIFF;
	struct sbx_changes *now = &d->changes;
	size_t first = now->count;

	if (sbx_changes_load(file, &then.changes, &then.found, &then.added, e) == -1)
		return -1;
	for (size_t i = now->count; i-- > 0;) {
		const struct sbx_change *c = &now->all[i];
		bool holds_one = first < now->count && sbx_path_below(now->all[first].path, c->path) != NULL;
		int same = holds_one ? 0 : is_as_then(now, c, &then.changes);

		if (same == -1)
			return sbx_fail(e, errno, "compare %s with %s", c->path, file);
		if (same == 0)
			now->all[--first] = *c;
	}
	now->count -= first;
	if (first > 0)
		now->all += first;
	return 0;
}
