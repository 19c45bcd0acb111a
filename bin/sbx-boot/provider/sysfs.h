/* The /sys of a sandbox on the host's kernel: the machine's shape, and its own cgroups and interfaces. */
#pragma once

#include "base/error.h"

/*
 * Mounts it in root, while the host's /sys can still be reached. The cgroups of sandbox id must have been
 * made. work is a detached view of its v2 group, or -1.
 */
int sbx_mount_sys(int root, const char *id, int work, struct sbx_error *e);
