/* What an image asks of its commands: {"env":["K=V"],"workdir":"/app","user":"1234:5"}, each optional. */
#pragma once

#include "json/json.h"

/* Takes Env, WorkingDir and User from the "config" of an OCI image configuration, which may be NULL. */
json_object *sbx_image_config_of(json_object *oci_config, struct sbx_error *e);
