/*
 * images/NAME is a link to a version, images/.store/ID, which holds SBX_IMAGE_FILE and, if it is a layer, a
 * tree for each set of ids. It is private, as set-id files lie below. See state/versions.h.
 */
#pragma once

#include "image/image.h"
#include "state/versions.h"

/* In its record: true if it has no layer of its own, and what chain.h and placeholders.h of sbx-image
 * describe. */
#define SBX_IMAGE_EMPTY "empty"
#define SBX_IMAGE_CHAIN "chain"
#define SBX_IMAGE_BLOBS "blobs"

struct sbx_version {
	int dir;
	char id[SBX_NAME_SIZE], name[SBX_NAME_SIZE];
	json_object *record; /* as it is stored */
};

#define SBX_AUTOVERSION SBX_AUTO(sbx_version_close)
void sbx_version_close(struct sbx_version *v);

int sbx_version_check(const char *name, struct sbx_error *e);
int sbx_version_open(struct sbx_version *v, const char *name, struct sbx_error *e);
/* Takes a path as in SBX_BELOW, or any other text or none. Returns 1, or 0 if there is no such version. */
int sbx_version_open_path(struct sbx_version *v, const char *path, struct sbx_error *e);
/* A new, empty one. */
int sbx_version_draft(struct sbx_version *v, struct sbx_error *e);
/* Closes one that has no name, and removes it unless another lies on it. */
void sbx_version_discard(struct sbx_version *v);
/* Stores its record, as that of a version which lies on stack. flags are those of sbx_publish. */
int sbx_version_store(struct sbx_version *v, const struct sbx_stack *stack, int flags, struct sbx_error *e);
/* Then puts it and its layers on disk for good, and gives it the name. */
int sbx_version_publish(struct sbx_version *v, const char *name, struct sbx_error *e);
/* Only gives it the name, and without sync that may not outlast a power cut. */
int sbx_version_name(struct sbx_version *v, const char *name, bool sync, struct sbx_error *e);
int sbx_version_unname(const char *name, struct sbx_error *e);

/* The ids under which a version was made. Its other trees, and the disk, are made from that one. */
struct sbx_idmap sbx_record_ids(json_object *record);
/* Fills image with its layers, which are copied if these ids are others, and hands it the lock. */
int sbx_version_use(struct sbx_version *v, const struct sbx_idmap *ids, struct sbx_image *image,
    struct sbx_error *e);
