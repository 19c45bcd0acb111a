#include "base/map.h"

#include <stdbool.h>

#include "base/buf.h"

struct sbx_slot {
	uint64_t key;
	uint32_t value;
	bool used;
};

static uint64_t
mix(uint64_t n)
{
	n *= 0x9e3779b97f4a7c15;
	return n ^ n >> 32;
}

static struct sbx_slot *
slot_of(const struct sbx_map *t, uint64_t key)
{
	size_t at = mix(key) & (t->cap - 1);

	while (t->slots[at].used && t->slots[at].key != key)
		at = (at + 1) & (t->cap - 1);
	return &t->slots[at];
}

uint32_t
sbx_map_get(const struct sbx_map *t, uint64_t key)
{
	return t->cap > 0 ? slot_of(t, key)->value : 0;
}

static void
grow(struct sbx_map *t)
{
	SBX_AUTOFREE struct sbx_slot *old = t->slots;
	size_t count = t->cap;

	t->cap = count > 0 ? 2 * count : 256;
	t->slots = sbx_must(calloc(t->cap, sizeof(*old)));
	for (size_t i = 0; i < count; i++)
		if (old[i].used)
			*slot_of(t, old[i].key) = old[i];
}

void
sbx_map_set(struct sbx_map *t, uint64_t key, uint32_t value)
{
	if (value == sbx_map_get(t, key))
		return;
	if (t->len >= t->cap / 4 * 3)
		grow(t);

	struct sbx_slot *slot = slot_of(t, key);
	t->len += !slot->used;
	*slot = (struct sbx_slot){ .key = key, .value = value, .used = true };
}

uint64_t
sbx_map_key(struct sbx_map *t, const char *text, size_t len)
{
	if (t->seed == 0)
		arc4random_buf(&t->seed, sizeof(t->seed));

	uint64_t key = t->seed;
	for (size_t i = 0; i < len; i++)
		key = mix(key ^ (unsigned char)text[i]);
	return key;
}

void
sbx_map_free(struct sbx_map *t)
{
	free(t->slots);
	*t = (struct sbx_map){ 0 };
}
