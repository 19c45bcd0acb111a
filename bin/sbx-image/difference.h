/* Makes a tree show what a container's archive holds, and writes only what differs. */
#pragma once

#include "sbx-image/rootfs.h"

/* archive points to the descriptor of what the engine exported. This is an sbx_filler. */
int sbx_difference_apply(struct sbx_rootfs *r, void *archive, struct sbx_error *e);
