/* Numbers by number, in a tenth of the room that a JSON object would take. An absent key has the value 0. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct sbx_map {
	struct sbx_slot *slots;
	size_t len, cap;
	uint64_t seed;
};

uint32_t sbx_map_get(const struct sbx_map *t, uint64_t key);
void sbx_map_set(struct sbx_map *t, uint64_t key, uint32_t value);
/* A key for text. Two texts share one by a chance that their author cannot know. */
uint64_t sbx_map_key(struct sbx_map *t, const char *text, size_t len);
void sbx_map_free(struct sbx_map *t);
