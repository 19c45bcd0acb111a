/* The layers from which an image's other forms are made. */
#pragma once

#include "image/store.h"

struct sbx_image_source {
	struct sbx_image image;
	bool builtin;
	struct sbx_version flat; /* a passing copy, if one was needed */
};

#define SBX_AUTOSOURCE SBX_AUTO(sbx_image_source_close)
#define SBX_NO_SOURCE \
	{ \
		.flat.dir = -1 \
	}

/* An imported image has the ids of its import, and a built-in one gets those given. */
int sbx_image_source_open(struct sbx_image_source *s, const char *name, const struct sbx_idmap *builtin_ids,
    struct sbx_error *e);
/* The image itself stays locked until this process ends. */
void sbx_image_source_close(struct sbx_image_source *s);
/* Opens the variant of its top layer, which stands for all of its files and so keeps their disk. */
int sbx_image_source_top(const struct sbx_image_source *s, struct sbx_error *e);
/* Opens a variant that has all of its files in one tree. Several layers are copied for that. */
int sbx_image_source_flat(struct sbx_image_source *s, struct sbx_error *e);
