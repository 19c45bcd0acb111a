#pragma once

#include "serve.h"

/* Holds places for sandboxes that are about to start. They are released once those have records. */
int reserve(struct exchange *x, int64_t count);
void release(int64_t count);
