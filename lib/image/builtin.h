/* The two images that need no download. images/NAME has a link to a layer for each set of ids,
 * which is made on first use. */
#pragma once

#include "image/image.h"

/* Besides /usr. The tree has a mount point for each. */
extern const char *const sbx_host_parts[];

bool sbx_image_is_builtin(const char *name);
/* The name and release of the host's system, whose /usr the host image is. */
void sbx_image_host_system(struct sbx_buf *out);

/* Their share of image/image.h. */
int sbx_builtin_open(const char *name, const struct sbx_idmap *ids, struct sbx_image *image,
    struct sbx_error *e);
int sbx_builtin_remove(const char *name, struct sbx_error *e);

/* A link in images/NAME, whose text is the version. */
#define SBX_VERSION_LINK ".version"
