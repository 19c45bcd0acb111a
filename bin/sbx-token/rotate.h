#pragma once

#include "token/seed.h"

/* Changes the seed, and gives every running or paused sandbox the hash of its new token. */
int sbx_rotate(struct sbx_seed *seed, int64_t *rekeyed, struct sbx_error *e);
