/* What sbx's two FUSE servers share: that of a machine's layered files, and that of a mount. */
#pragma once

#include <linux/fuse.h>
#include <stddef.h>

#include "base/error.h"

#define SBX_FUSE_MINOR 31
/* Seconds for which the kernel may keep what never changes. */
#define SBX_FUSE_FOREVER (1 << 30)

/* Returns a detached mount: of a file for the caller alone, or of a directory for its whole user namespace.
 */
int sbx_fuse_mount_file(int device, struct sbx_error *e);
int sbx_fuse_mount_tree(int device, struct sbx_error *e);

/* Waits for a request that takes an answer. Returns -1 with errno set, to ENODEV once the mount is gone. */
int sbx_fuse_receive(int device, struct fuse_in_header *request, size_t room);

/* The body is sent only if errnum is 0. A request that was given up meanwhile takes no answer, which does no
 * harm. */
void sbx_fuse_answer(int device, const struct fuse_in_header *request, int errnum, const void *body,
    size_t len);

#define SBX_FUSE_ANSWER(device, request, type, ...) \
	sbx_fuse_answer(device, request, 0, &(struct type){ __VA_ARGS__ }, sizeof(struct type))
