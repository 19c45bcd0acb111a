/* What libFuzzer calls. The target is named by --target=NAME, which it leaves to us. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>

#include "fuzz.h"
#include "net/address.h"
#include "json/check.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t len, size_t max, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t len, size_t max);

static const struct target *targets[32], *chosen;
static size_t target_count;

void
add_target(const struct target *t)
{
	REQUIRE(target_count < SBX_COUNT(targets));
	targets[target_count++] = t;
}

int
LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = *argc > 1 ? sbx_after((*argv)[1], "--target=") : NULL;

	for (size_t i = 0; name != NULL && i < target_count; i++)
		if (strcmp(name, targets[i]->name) == 0)
			chosen = targets[i];
	for (size_t i = 0; chosen == NULL && i < target_count; i++)
		puts(targets[i]->name);
	if (chosen == NULL)
		exit(*argc > 1 ? 2 : 0);

	report_fd = dup(STDERR_FILENO);
	signal(SIGPIPE, SIG_IGN);
	/* The usual hash has a random seed, so no two runs would be alike. */
	json_global_set_string_hash(JSON_C_STR_HASH_PERLLIKE);
	confine();
	/* This opens a socket for good, which would count as a leak. */
	sbx_address_is_public(&(struct sbx_address){ { 0x20 } });
	if (chosen->prepare != NULL)
		chosen->prepare();
	return 0;
}

static int
closed_descriptors(void)
{
	struct pollfd fds[64];
	int closed = 0;

	for (int i = 0; i < (int)SBX_COUNT(fds); i++)
		fds[i] = (struct pollfd){ .fd = i };
	while (poll(fds, SBX_COUNT(fds), 0) == -1)
		continue;
	for (size_t i = 0; i < SBX_COUNT(fds); i++)
		closed += fds[i].revents == POLLNVAL;
	return closed;
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	const struct parser *p = chosen->parsers;

	while (len > 0 && p->letter != '\0' && p->letter != (char)data[0])
		p++;
	if (len == 0 || p->letter == '\0')
		return 0;
	int closed = closed_descriptors();
	succeeded(true);
	p->run(begin_run(data + 1, len - 1));
	end_run();
	REQUIRE(closed_descriptors() == closed);
	return 0;
}

/* Finds the first member's value from some place on, and returns its length or 0. */
static size_t
find_value(const char *text, size_t len, size_t *at)
{
	const char *colon = memmem(text + *at, len - *at, "\":", 2);
	struct sbx_error ignored;

	if (colon == NULL)
		return 0;
	*at = (size_t)(colon + 2 - text);
	struct sbx_json_source src = { .data = text, .len = len, .pos = *at };
	return sbx_json_check(&src, &ignored) == 0 ? src.pos - *at : 0;
}

/* Changed bytes seldom leave JSON whole, so every third change replaces one of its values. */
size_t
LLVMFuzzerCustomMutator(uint8_t *data, size_t len, size_t max, unsigned seed)
{
	static const char *const values[] = { "null", "true", "false", "0", "-1", "2147483648",
		"9223372036854775807", "-9223372036854775808", "1e999", "0.5", "\"\"", "\"\\u0000\"",
		"\"\\n\\u001b\\u009b\\u2028\"", "\"../..\"", "[]", "[null]", "[[]]", "[1,\"a\",{}]", "{}",
		"{\"a\":null}", "{\"b64\":\"/w\"}" };
	char *text = (char *)data;

	if (len == 0 || rand_r(&seed) % 3 != 0)
		return LLVMFuzzerMutate(data, len, max);
	size_t at = (size_t)rand_r(&seed) % len, from = (size_t)rand_r(&seed) % len;
	size_t old = find_value(text, len, &at), borrowed = find_value(text, len, &from);
	const char *value = values[(size_t)rand_r(&seed) % SBX_COUNT(values)];
	SBX_AUTOFREE char *fresh =
	    sbx_must(borrowed > 0 && rand_r(&seed) % 3 == 0 ? strndup(text + from, borrowed) : strdup(value));
	size_t size = strlen(fresh);

	if (old == 0 || len - old + size > max)
		return LLVMFuzzerMutate(data, len, max);
	memmove(text + at + size, text + at + old, len - at - old);
	memcpy(text + at, fresh, size);
	return len - old + size;
}
