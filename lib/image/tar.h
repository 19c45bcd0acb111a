/* An image as a root tarball with its true owners, for a container engine. */
#pragma once

#include "image/source.h"

/* Refuses a path that an engine would take for a whiteout, since it reads a root as a layer. */
int sbx_tar_check_name(const char *path, struct sbx_error *e);
/* A built-in image under the caller's own id takes no user namespace for this. */
int sbx_image_write_tar(const struct sbx_image_source *source, int fd, struct sbx_error *e);
