/*
 * A mirror is the process that shows a host directory to one sandbox, read-only and filtered. It runs in
 * $SBX_HOME, and reads its order from stdin:
 *
 *   "id"           the sandbox
 *   "source"       the directory
 *   "exclude"      patterns, and "gitignore"
 *   "path"         for a copy-on-write mount: where it is inside. The mirror then writes a baseline
 *   "pooled"       the sandbox waits in a pool, so what the host changes meanwhile is not late
 *   "copy"         without FUSE: a directory to make in the sandbox's, and to copy the tree into
 *   "system"       in place of all those: the host's root, with only the directories of the host image, and
 *                  the contents of only what every account may read
 *
 * Its stdout is a socket. It answers there once, with the top directory's "mode" or an error. Unless it has
 * made a copy, it then waits for a struct sbx_mirror_owner, along with a mounted FUSE device, and serves
 * that.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

#define SBX_MIRROR_OPTION "--mirror"

/* Whose the files appear to be, in the sandbox's ids. */
struct sbx_mirror_owner {
	uid_t uid;
	gid_t gid;
};

struct sbx_tree;

int sbx_mirror_main(void);
/* Returns once the file system is gone. */
int sbx_mirror_serve(struct sbx_tree *t, int device, struct sbx_mirror_owner owner);
/* Makes name in dir. Every account can read the copy, since none inside owns it. */
int sbx_mirror_copy(struct sbx_tree *t, int dir, const char *name, struct sbx_error *e);
