#include "image/source.h"

#include <string.h>

#include "base/io.h"
#include "image/builtin.h"
#include "image/store.h"
#include "state/home.h"

int
sbx_image_source_open(struct sbx_image_source *s, const char *name, const struct sbx_idmap *builtin_ids,
    struct sbx_error *e)
{
	SBX_AUTOVERSION struct sbx_version v = { .dir = -1 };

	if ((s->builtin = sbx_image_is_builtin(name))) {
		s->ids = *builtin_ids;
		return sbx_builtin_open(name, &s->ids, &s->image, e);
	}
	if (sbx_version_open(&v, name, e) == -1)
		return -1;
	s->ids = sbx_version_ids(&v);
	return sbx_version_use(&v, &s->ids, &s->image, e);
}

int
sbx_image_source_dir(const struct sbx_image_source *s, struct sbx_error *e)
{
	const char *tree = s->image.tree;
	SBX_AUTOFREE char *path = sbx_must(strndup(tree, (size_t)(strrchr(tree, '/') - tree)));
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	int dir = home == -1 ? -1 : openat(home, path, SBX_O_DIR);

	return dir != -1 || home == -1 ? dir : sbx_fail(e, errno, "open %s", path);
}
