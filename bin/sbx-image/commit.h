/* A running sandbox as an image. */
#pragma once

#include "sbx-image/maker.h"

/* Gives a new maker the sandbox's files as they are now, and its settings as a configuration. */
int sbx_commit_take(struct sbx_maker *m, json_object *sandbox, struct sbx_error *e);
int sbx_image_commit(json_object *sandbox, const char *name, struct sbx_error *e);
