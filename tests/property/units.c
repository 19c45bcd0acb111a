/* Sizes and durations, against sums that are worked out here. */
#include <ctype.h>

#include "../unit/tap.h"
#include "base/units.h"

enum { ROUNDS = 20000 };

static const struct {
	const char *unit;
	int64_t ms;
} times[] = { { "d", 86400000 }, { "h", 3600000 }, { "m", 60000 }, { "s", 1000 }, { "ms", 1 } };

static void
spellings_agree(void)
{
	static const char *const endings[] = { "", "B", "iB" };

	for (int round = 0; round < ROUNDS; round++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		size_t power = below(4), quarters = below(4097);
		struct sbx_error e;
		int64_t bytes;

		sbx_buf_printf(&text, "%g%c%s", (double)quarters / 4, "KMGT"[power], endings[below(3)]);
		for (size_t i = 0; i < text.len; i++)
			text.data[i] = (char)(below(2) ? tolower(text.data[i]) : toupper(text.data[i]));
		CHECK(sbx_parse_size(text.data, &bytes, &e) == 0 &&
			bytes == (int64_t)quarters << (8 + 10 * power),
		    text.data);
	}
}

/* Returns the milliseconds that it stands for. */
static int64_t
random_duration(struct sbx_buf *text)
{
	size_t chosen = 1 + below(31);
	int64_t sum = 0;

	for (size_t i = 0; i < SBX_COUNT(times); i++) {
		size_t halves = below(200);

		if (!(chosen >> i & 1))
			continue;
		sbx_buf_printf(text, "%g%s", (double)halves / 2, times[i].unit);
		sum += ((int64_t)halves * times[i].ms + 1) / 2;
	}
	return sum;
}

static void
parts_add_up(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		int64_t sum = random_duration(&text), ms;
		struct sbx_error e;

		CHECK(sbx_parse_duration(text.data, &ms, &e) == 0 && ms == sum, text.data);
		sbx_buf_puts(&text, below(2) ? "30" : "1d");
		CHECK(sbx_parse_duration(text.data, &ms, &e) == -1, text.data);
	}
}

static void
damage_stays_in_range(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		struct sbx_error e;
		int64_t n;

		random_duration(&text);
		mangle(&text, 1 + below(4));
		CHECK(sbx_parse_duration(text.data, &n, &e) == -1 || (n >= 0 && n <= SBX_DURATION_MAX),
		    text.data);
		CHECK(sbx_parse_size(text.data, &n, &e) == -1 || (n >= 0 && n <= SBX_GIB << 20), text.data);
	}
}

static void
unclear_is_refused(void)
{
	static const char *const durations[] = { "", "h", "1h30", "30m1h", "1m1m", "1h 30m", "1h-5m", "1H",
		"1hm", "3650d1ms", "1h.m", "1:30", "99999999999999999d1h" };
	static const char *const sizes[] = { "", "MB", "1G512M", "1MBB", "1iB", "1,5G", "1025TB", "1MB " };
	struct sbx_error e;
	int64_t n;

	for (size_t i = 0; i < SBX_COUNT(durations); i++)
		CHECK(sbx_parse_duration(durations[i], &n, &e) == -1, durations[i]);
	for (size_t i = 0; i < SBX_COUNT(sizes); i++)
		CHECK(sbx_parse_size(sizes[i], &n, &e) == -1, sizes[i]);
}

TESTS({ "a size is the same in every spelling", spellings_agree },
    { "a duration is the sum of its parts, in falling order", parts_add_up },
    { "damaged text is refused or in range", damage_stays_in_range },
    { "what could mean two things is refused", unclear_is_refused })
