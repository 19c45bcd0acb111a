/* The image's ENTRYPOINT and CMD, from which a client makes the command that it then starts. */
#pragma once

#include "agent.h"

/* config is the image's, or NULL. */
void entrypoint_keep(json_object *config);
operation op_entrypoint;
