/* Seeded randomness for property tests. SBX_TEST_SEED picks another seed. */
#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/buf.h"

static uint64_t random_state = 1;

/* SplitMix64 */
static inline uint64_t
random_bits(void)
{
	uint64_t z = random_state += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

static inline size_t
below(size_t n)
{
	return n > 0 ? (size_t)(random_bits() % n) : 0;
}

/* For a test whose rounds are slow: all of them under "make check-all", and otherwise fewer. */
static inline int
rounds(int all, int fewer)
{
	return getenv("SBX_TEST_ALL_ROUNDS") != NULL ? all : fewer;
}

static inline void
add_random_bytes(struct sbx_buf *b, size_t len)
{
	sbx_buf_add(b, "", 0);
	for (size_t i = 0; i < len; i++)
		sbx_buf_add(b, &(char){ (char)random_bits() }, 1);
}

/* Overwrites, removes or repeats a few bytes. */
static inline void
mangle(struct sbx_buf *b, size_t times)
{
	static const char telling[] = "{}[]\",:\\0-9e.\n\xff\xc3u";

	for (; times > 0 && b->len > 1; times--) {
		size_t at = below(b->len - 1), how = below(4);

		if (how == 0)
			b->data[at] = (char)random_bits();
		else if (how == 1)
			b->data[at] = telling[below(sizeof(telling))];
		else if (how == 2)
			memmove(b->data + at, b->data + at + 1, b->len-- - at);
		else
			memmove(b->data + at + 1, b->data + at, b->len - at - 1);
	}
}
