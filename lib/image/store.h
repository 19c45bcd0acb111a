/*
 * images/NAME is a link to a version, images/.store/ID, which holds SBX_IMAGE_FILE and a tree for each set of
 * ids. Whoever uses or builds a version holds a shared lock on it. It is private, as set-id files lie below.
 */
#pragma once

#include "image/image.h"
#include "state/versions.h"

#define SBX_IMAGE_STORE SBX_VERSIONS
#define SBX_IMAGE_FILE "image.json"

struct sbx_version {
	int dir;
	char id[SBX_NAME_SIZE], name[SBX_NAME_SIZE];
	json_object *record; /* as it is stored */
};

#define SBX_AUTOVERSION SBX_AUTO(sbx_version_close)
void sbx_version_close(struct sbx_version *v);

int sbx_version_check(const char *name, struct sbx_error *e);
int sbx_version_open(struct sbx_version *v, const char *name, struct sbx_error *e);
/* A new, empty one. */
int sbx_version_draft(struct sbx_version *v, struct sbx_error *e);
/* Stores its record, and gives it the name. */
int sbx_version_publish(struct sbx_version *v, const char *name, struct sbx_error *e);
int sbx_version_unname(const char *name, struct sbx_error *e);

/* The ids of the tree that was imported. Other trees, and the disk, are made from that one. */
void sbx_version_set_ids(struct sbx_version *v, const struct sbx_idmap *ids);
struct sbx_idmap sbx_version_ids(const struct sbx_version *v);
/* Fills image with that tree, or with a copy for other ids, and hands it the lock. */
int sbx_version_use(struct sbx_version *v, const struct sbx_idmap *ids, struct sbx_image *image,
    struct sbx_error *e);
