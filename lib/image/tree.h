/*
 * A variant is a layer's files under one set of ids: a directory with the tree, "root", and beside it
 * SBX_NOTES_FILE, SBX_SUMMARY_FILE and the disk.
 */
#pragma once

#include <sys/stat.h>

#include "image/image.h"

#define SBX_VARIANT_DRAFT ".new"

typedef int sbx_task(void *arg, struct sbx_error *e);

/* sbx_idmap_enter, but the files of a lone id look like root's, and programs that fn runs keep its power. */
int sbx_image_enter(const struct sbx_idmap *ids, sbx_task *fn, void *arg, struct sbx_error *e);
/* The same, and first can still follow the caller's paths. */
int sbx_image_enter_after(const struct sbx_idmap *ids, sbx_task *first, sbx_task *fn, void *arg,
    struct sbx_error *e);

/* Returns an empty directory in parent, in which the root of any ids can write. One at a time. */
int sbx_variant_begin(int parent, struct sbx_error *e);
int sbx_variant_commit(int parent, int draft, const char *name, struct sbx_error *e);

struct sbx_visit {
	int dir;
	const char *name, *path; /* the path starts with a slash */
	struct stat st;
};
typedef int sbx_visitor(void *arg, const struct sbx_visit *file, struct sbx_error *e);
/* Calls fn for everything below root, which must be of a bounded depth. */
int sbx_tree_walk(int root, sbx_visitor *fn, void *arg, struct sbx_error *e);
