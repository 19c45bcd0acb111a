/* The OCI runtime configuration with which runsc starts the agent. */
#pragma once

#include "sbx-boot/boot.h"

/* Where runsc finds them. */
#define SBX_GVISOR_ROOT "/root"
#define SBX_GVISOR_AGENT "/agent"

json_object *sbx_gvisor_spec(const char *hostname, const struct sbx_limits *limits, int64_t shm_bytes);
