/* Root file systems by name: the built-in ones, and those that were imported. See sbx-image(1). */
#pragma once

#include <limits.h>

#include "image/config.h"
#include "layer/stack.h"

/* An image has at most the first number of layers. One that would get more is cut back to the second. */
enum { SBX_IMAGE_LAYERS = 24, SBX_IMAGE_LAYERS_CUT = 16 };

struct sbx_image {
	struct sbx_stack stack;
	bool host_usr; /* the host's /usr and sbx_host_parts are to be mounted in it */
	int dir;       /* its version, which is locked against removal until this process ends */
	char version[SBX_NAME_SIZE]; /* [a-z0-9], and another whenever the content may be */
	json_object *config;	     /* as image/config.h describes it, or NULL */
};

/* Finds or makes the layers whose files belong to these ids. */
int sbx_image_open(const char *name, const struct sbx_idmap *ids, struct sbx_image *image,
    struct sbx_error *e);
/* Whether there is such an image. */
int sbx_image_check(const char *name, struct sbx_error *e);
/* "" if there is no such image, or it is not made yet. */
int sbx_image_resolve(const char *name, char version[SBX_NAME_SIZE], struct sbx_error *e);
/* The same, but the one that this process has opened, even if the name now means another. */
void sbx_image_version_used(const char *name, char version[SBX_NAME_SIZE]);
/* For a keeper whose sandbox is gone: these let go of that one, and remove it if it was replaced. */
void sbx_image_release(void);
void sbx_image_collect_used(void);
/* The built-in names, and then the others but for cached steps. */
int sbx_image_names(struct sbx_list *names, struct sbx_error *e);
/* Adds the paths of the versions that a name leads to. A built-in image has one for each set of ids. */
int sbx_image_versions(int home, const char *name, struct sbx_list *paths, struct sbx_error *e);
json_object *sbx_image_describe(const char *name, struct sbx_error *e);
/* Removes an image that is not in use. A built-in one is made again when it is needed. */
int sbx_image_remove(const char *name, struct sbx_error *e);
