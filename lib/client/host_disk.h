/* A program inside sees only ENOSPC. These tell the sandbox's owner when the host's disk is the cause. */
#pragma once

#include "json/json.h"

/* For just after a command has failed. */
bool sbx_host_disk_is_full(const char *id);
/* If a write inside has found no space, and the host has less than the sandbox may use, adds that to e. */
void sbx_host_disk_explain(const char *id, struct sbx_error *e);
