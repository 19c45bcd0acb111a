/* The tree from which an image's other forms are made. */
#pragma once

#include "image/image.h"

struct sbx_image_source {
	struct sbx_image image;
	struct sbx_idmap ids;
	bool builtin;
};

/* An imported image has the ids of its import, and a built-in one gets those given. */
int sbx_image_source_open(struct sbx_image_source *s, const char *name, const struct sbx_idmap *builtin_ids,
    struct sbx_error *e);
/* Opens the directory that has the tree, "root", and its notes. */
int sbx_image_source_dir(const struct sbx_image_source *s, struct sbx_error *e);
