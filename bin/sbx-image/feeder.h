#pragma once

#include "image/tree.h"

/* A child that writes a directory as a tar archive, with SBX_TOP for its name. */
struct sbx_feeder {
	int output;
	pid_t pid;
	struct sbx_error *error; /* shared with it */
};

/* It reads path in dir as the root of ids, or as the caller if ids is NULL. */
int sbx_feeder_start(struct sbx_feeder *f, int dir, const char *path, const struct sbx_idmap *ids,
    struct sbx_error *e);
/* The same for a child that writes anything else. It has no descriptors but these two. */
typedef int sbx_feed(int dir, int output, void *arg, struct sbx_error *e);
int sbx_feeder_start_with(struct sbx_feeder *f, int dir, sbx_feed *fn, void *arg, struct sbx_error *e);
/* Takes the reader's result and returns that of both. */
int sbx_feeder_finish(struct sbx_feeder *f, int result, struct sbx_error *e);
