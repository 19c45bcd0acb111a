/* Mounts handled by descriptor, for building a jail's root. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/mount.h>

#include "base/error.h"

/* Returns a new, detached mount. options is a NULL-ended list of keys, each with a value or "". */
int sbx_mount_new(const char *type, const char *const *options, unsigned attributes, struct sbx_error *e);
/* Returns a detached copy of what is at path, with the mounts below it. */
int sbx_mount_clone(const char *path, struct sbx_error *e);
/* The same, read-only and without devices. */
int sbx_mount_view(const char *path, struct sbx_error *e);
/* Attaches a detached mount at name in dir, or on dir if name is "". A link is not followed. */
int sbx_mount_attach(int mount, int dir, const char *name, struct sbx_error *e);
/* Both, for a path that the host may lack. */
int sbx_mount_expose(const char *path, int dir, const char *name, struct sbx_error *e);
/* Makes sure that name in dir is a directory, and no link to one. */
int sbx_mount_point(int dir, const char *name, struct sbx_error *e);
/* Takes over a detached mount of a file, which is -1 after a failure, and attaches it at a new path. */
int sbx_mount_file(int mount, int root, const char *path, struct sbx_error *e);

/* Mounts a minimal /dev, with a /dev/shm of this size, and /proc in root. */
int sbx_mount_system(int root, int64_t shm_bytes, struct sbx_error *e);
/* Makes dev/fd, dev/stdin and the like below the working directory. */
int sbx_mount_fd_links(struct sbx_error *e);
/* Makes root the root, and drops every other mount. */
int sbx_mount_pivot(int root, struct sbx_error *e);
/* Mounts the caller's pid namespace on /proc, with whatever tells of the host hidden. */
int sbx_mount_masked_proc(struct sbx_error *e);

/* The kernel wants the device opened in the user namespace that mounts it. Returns -1 with errno set. */
int sbx_fuse_open(void);
bool sbx_has_fuse(void);
