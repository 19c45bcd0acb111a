#include "sbx-serve/throttle.h"

static _Atomic int64_t *
slot(struct sbx_throttle *t, const struct sbx_address *peer)
{
	size_t len = sbx_address_is_v4(peer) ? 16 : 8;
	uint64_t hash = t->key;

	for (size_t i = 0; i < len; i++) {
		hash = (hash ^ peer->bytes[i]) * 0x9e3779b97f4a7c15U;
		hash ^= hash >> 29;
	}
	return &t->paid_until[hash >> 48];
}

bool
sbx_throttle_allows(struct sbx_throttle *t, const struct sbx_address *peer, int64_t now)
{
	return *slot(t, peer) - now <= (t->burst - 1) * t->interval_ms;
}

void
sbx_throttle_charge(struct sbx_throttle *t, const struct sbx_address *peer, int64_t now)
{
	_Atomic int64_t *paid = slot(t, peer);
	int64_t before = *paid;

	while (!atomic_compare_exchange_weak(paid, &before, (before > now ? before : now) + t->interval_ms))
		continue;
}
