/* A rate for each peer, in fixed memory. An IPv6 peer is its /64. Threads may share one. */
#pragma once

#include <stdatomic.h>

#include "net/address.h"

struct sbx_throttle {
	int64_t burst, interval_ms;
	uint64_t key; /* random, so that nobody can aim at another's slot */
	_Atomic int64_t paid_until[1 << 16];
};

bool sbx_throttle_allows(struct sbx_throttle *t, const struct sbx_address *peer, int64_t now);
void sbx_throttle_charge(struct sbx_throttle *t, const struct sbx_address *peer, int64_t now);
