/*
 * A variant is an image's files under one set of ids: a directory with the tree, "root", and beside it
 * SBX_NOTES_FILE and the disk.
 */
#pragma once

#include <sys/stat.h>

#include "image/image.h"

typedef int sbx_task(void *arg, struct sbx_error *e);

/* sbx_idmap_enter, but the files of a lone id look like root's, and programs that fn runs keep its power. */
int sbx_image_enter(const struct sbx_idmap *ids, sbx_task *fn, void *arg, struct sbx_error *e);

void sbx_variant_name(const struct sbx_idmap *ids, char name[SBX_NAME_SIZE]);
/* Returns an empty directory in parent, in which the root of any ids can write. One at a time. */
int sbx_variant_begin(int parent, struct sbx_error *e);
int sbx_variant_commit(int parent, int draft, const char *name, struct sbx_error *e);
/* Makes the variant for to, unless it is there, out of the one for from. */
int sbx_variant_copy(int parent, const struct sbx_idmap *from, const struct sbx_idmap *to,
    struct sbx_error *e);

struct sbx_visit {
	int dir;
	const char *name, *path; /* the path starts with a slash */
	struct stat st;
};
typedef int sbx_visitor(void *arg, const struct sbx_visit *file, struct sbx_error *e);
/* Calls fn for everything below root, which must be of a bounded depth. */
int sbx_tree_walk(int root, sbx_visitor *fn, void *arg, struct sbx_error *e);

/* A child that writes a directory as a tar archive, with SBX_TOP for its name. */
struct sbx_feeder {
	int output;
	pid_t pid;
	struct sbx_error *error; /* shared with it */
};

/* It reads path in dir as the root of ids, or as the caller if ids is NULL. */
int sbx_feeder_start(struct sbx_feeder *f, int dir, const char *path, const struct sbx_idmap *ids,
    struct sbx_error *e);
/* Takes the reader's result and returns that of both. */
int sbx_feeder_finish(struct sbx_feeder *f, int result, struct sbx_error *e);
