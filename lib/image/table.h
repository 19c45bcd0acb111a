/* Numbers by number, in a tenth of the room that a JSON object would take. An absent key has the value 0. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct sbx_table {
	struct sbx_slot *slots;
	size_t len, cap;
	uint64_t seed;
};

uint32_t sbx_table_get(const struct sbx_table *t, uint64_t key);
void sbx_table_set(struct sbx_table *t, uint64_t key, uint32_t value);
/* A key for text. Two texts share one by a chance that their author cannot know. */
uint64_t sbx_table_key(struct sbx_table *t, const char *text, size_t len);
void sbx_table_free(struct sbx_table *t);
