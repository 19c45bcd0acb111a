/* The two images that need no download. Each is a directory tree that is made on first use. */
#pragma once

#include <limits.h>

#include "base/buf.h"
#include "image/config.h"
#include "jail/idmap.h"
#include "state/sandbox.h"

struct sbx_image {
	char tree[PATH_MAX]; /* relative to $SBX_HOME */
	bool host_usr;	     /* the host's /usr and sbx_host_parts are to be mounted in it */
	int dir;	     /* holds the tree, and is locked against removal until this process ends */
	char version[SBX_NAME_SIZE]; /* [a-z0-9], and another whenever the content may be */
	json_object *config;	     /* as image/config.h describes it, or NULL */
};

/* Besides /usr. The tree has a mount point for each. */
extern const char *const sbx_host_parts[];

/* Finds or makes the tree whose files belong to these ids. */
int sbx_image_open(const char *name, const struct sbx_idmap *ids, struct sbx_image *image,
    struct sbx_error *e);
/* Whether a path such as "home/user" belongs to the account "user". The rest is root's. */
bool sbx_image_is_users(const char *path);
/* The name and release of the host's system, whose /usr the host image is. */
void sbx_image_host_system(struct sbx_buf *out);

/* Whether there is such an image. */
int sbx_image_check(const char *name, struct sbx_error *e);
/* "" if there is no such image, or it is not made yet. */
void sbx_image_version(const char *name, char version[SBX_NAME_SIZE]);
/* Removes the trees and disks of an image that is not in use. They are made again when they are needed. */
int sbx_image_remove(const char *name, struct sbx_error *e);
