/*
 * A pool is a directory, pools/NAME: pool.json, counts, and in ready/ a link for each member, which says what
 * it was started from. Members' keepers make and remove those links. See sbx-pool(1).
 */
#pragma once

#include "json/json.h"

#define SBX_POOL_FILE "pool.json"

struct sbx_pool {
	int dir, ready;
	const char *name;
	json_object *config;
};

#define SBX_AUTOPOOL SBX_AUTO(sbx_pool_close)
#define SBX_NO_POOL \
	{ \
		.dir = -1, .ready = -1 \
	}

/* With lock, it waits until no fill or drain is at work. With damaged, there may be no config. */
enum { SBX_POOL_LOCK = 1, SBX_POOL_MAKE = 2, SBX_POOL_DAMAGED = 4 };

int sbx_pool_open(struct sbx_pool *p, const char *name, int flags, struct sbx_error *e);
void sbx_pool_close(struct sbx_pool *p);
/* SBX_DENIED if some pool is filled "from" this snapshot, or from this "image", or is to "keep" it. */
int sbx_pool_check_unused(const char *key, const char *name, struct sbx_error *e);
