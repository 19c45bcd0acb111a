/* A test program is a list of functions, reported in TAP. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>

#include "random.h"

struct test {
	const char *name;
	void (*run)(void);
};

static int check_failures;

static inline bool
check(bool good, const char *text, const char *file, int line, const char *about)
{
	if (!good && check_failures++ < 10)
		printf("# %s:%d: %s (%.200s)\n", file, line, text, about != NULL ? about : "");
	return good;
}

/* about is text that tells which case failed. */
#define CHECK(condition, about) check(condition, #condition, __FILE__, __LINE__, about)

static inline int
run_tests(const struct test *tests, size_t count)
{
	const char *seed = getenv("SBX_TEST_SEED");
	int failed = 0;

	signal(SIGPIPE, SIG_IGN);
	setvbuf(stdout, NULL, _IOLBF, 0);
	printf("1..%zu\n", count);
	for (size_t i = 0; i < count; i++) {
		random_state = seed != NULL ? strtoull(seed, NULL, 10) : 1;
		check_failures = 0;
		tests[i].run();
		printf("%sok %zu %s\n", check_failures > 0 ? "not " : "", i + 1, tests[i].name);
		failed |= check_failures > 0;
	}
	return failed;
}

#define TESTS(...) \
	int main(void) \
	{ \
		static const struct test tests[] = { __VA_ARGS__ }; \
		return run_tests(tests, SBX_COUNT(tests)); \
	}
