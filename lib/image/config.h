/*
 * What an image asks of its commands: {"env":["K=V"],"workdir":"/app","user":"1234:5"}, each optional, and
 * the arrays "entrypoint" and "cmd". Where those two are absent they are not known, which is not the same as
 * empty. For sbx-build it may also have the array "shell" and the object "labels".
 */
#pragma once

#include "json/json.h"

#define SBX_IMAGE_LABEL_BYTES (64 << 10)
/* Labels with shell text: what each sandbox runs as it starts, and what says that it is ready. */
#define SBX_LABEL_START "sbx.start"
#define SBX_LABEL_READY "sbx.ready"

/* Whether it has a start or a ready command. config may be NULL. */
bool sbx_image_has_service(json_object *config);
/* The command in one of those labels, or NULL. */
const char *sbx_image_command(json_object *config, const char *label);

/* Takes them from the "config" of an OCI image configuration, which may be NULL. */
json_object *sbx_image_config_of(json_object *oci_config, struct sbx_error *e);
/* The reverse. config may be NULL, for an image that has none. */
json_object *sbx_image_config_to_oci(json_object *config, struct sbx_error *e);
