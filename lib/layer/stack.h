/*
 * A root file system as a list of layers that never change. Each lies in a version of an image or a
 * snapshot, whose record lists under SBX_BELOW the versions that it lies on. See sbx-layers(7).
 */
#pragma once

#include "jail/idmap.h"
#include "layer/view.h"

/* In a version of an image: a directory for each set of ids, which has the tree and what describes it. */
void sbx_variant_name(const struct sbx_idmap *ids, char name[SBX_NAME_SIZE]);
/* In a version of a snapshot, the same for the one set that it has. */
#define SBX_SNAPSHOT_DATA "data"

/* From the bottom up. Those of images come first. */
struct sbx_stack {
	size_t count;
	char versions[SBX_MAX_LAYERS][SBX_VERSION_PATH_SIZE]; /* relative to $SBX_HOME */
	struct sbx_idmap ids;
};

/* Takes the layers that record lies on. */
int sbx_stack_read(struct sbx_stack *s, json_object *record, struct sbx_error *e);
int sbx_stack_push(struct sbx_stack *s, const char *version, struct sbx_error *e);
/* Notes in record that it lies on the lowest count of them, and so which format it has. */
void sbx_stack_note(const struct sbx_stack *s, size_t count, json_object *record);
/* How many are layers of images. */
size_t sbx_stack_images(const struct sbx_stack *s);

/* The path of part, which may be ".", in the directory that has a layer's tree for the stack's ids. */
void sbx_stack_path(const struct sbx_stack *s, size_t layer, const char *part, char path[PATH_MAX]);
/* Adds a part of the layers from first up to end, below what v has. "usr" may be missing. */
int sbx_stack_open(const struct sbx_stack *s, int home, size_t first, size_t end, const char *part,
    struct sbx_view *v, struct sbx_error *e);
