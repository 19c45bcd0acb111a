/* Files of variables, as different editors save them. */
#include "../unit/tap.h"
#include "base/text.h"
#include "spec/env.h"

enum { ROUNDS = 5000 };

#define ANY(words) ((words)[below(SBX_COUNT(words))])

/* Stores what the file is to give in wanted, and returns the number of its lines. */
static size_t
random_file(struct sbx_buf *text, struct sbx_list *wanted)
{
	static const char *const ends[] = { "\n", "\r\n", "\r" };
	static const char *const starts[] = { "", "", " ", "\t ", "\xef\xbb\xbf" };
	static const char *const pieces[] = { "a", " ", "=", "#", "\"", "'", "\\", "$A", "\t", "\xc3\xa9" };
	const char *end = ANY(ends);
	size_t lines = below(12);

	sbx_buf_puts(text, "");
	for (size_t i = 0; i < lines; i++) {
		SBX_AUTOBUF struct sbx_buf line = { 0 };
		size_t kind = below(6);

		sbx_buf_printf(&line, "%sV%zu=", kind == 0 ? "#" : "", below(6));
		for (size_t n = below(6); n > 0; n--)
			sbx_buf_puts(&line, ANY(pieces));
		sbx_buf_printf(text, "%s%s%s", ANY(starts), kind == 1 ? "" : line.data, end);
		if (kind > 1)
			sbx_env_put(wanted, line.data);
	}
	return lines;
}

static void
values_survive(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		SBX_AUTOLIST struct sbx_list wanted = { 0 }, env = { 0 };
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		struct sbx_error e;

		if (random_file(&text, &wanted) > 0 && below(2))
			sbx_buf_resize(&text, text.len - 1);
		if (!CHECK(sbx_env_lines(&env, &text, &e) == 0 && env.len == wanted.len, text.data))
			continue;
		for (size_t i = 0; i < env.len; i++)
			CHECK(strcmp(env.items[i], wanted.items[i]) == 0, wanted.items[i]);
	}
}

static void
errors_name_the_line(void)
{
	static const char *const bad[] = { "A B=1", "=1", "A=\xff", "export A=1", "A\t" };

	for (int round = 0; round < ROUNDS; round++) {
		SBX_AUTOLIST struct sbx_list wanted = { 0 }, env = { 0 };
		SBX_AUTOBUF struct sbx_buf text = { 0 }, place = { 0 };
		struct sbx_error e = { 0 };

		sbx_buf_printf(&place, "line %zu: ", random_file(&text, &wanted) + 1);
		sbx_buf_printf(&text, "%s\nA=1\n", ANY(bad));
		CHECK(sbx_env_lines(&env, &text, &e) == -1 && sbx_after(e.msg, place.data) != NULL, e.msg);
	}
}

static void
damage_gives_only_variables(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		SBX_AUTOLIST struct sbx_list wanted = { 0 }, env = { 0 };
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		struct sbx_error e;

		random_file(&text, &wanted);
		mangle(&text, 1 + below(3));
		sbx_env_lines(&env, &text, &e);
		for (size_t i = 0; i < env.len; i++)
			CHECK(strchr(env.items[i] + 1, '=') != NULL && strpbrk(env.items[i], "\r\n") == NULL,
			    env.items[i]);
	}
}

static void
limits_hold(void)
{
	SBX_AUTOLIST struct sbx_list env = { 0 };
	SBX_AUTOBUF struct sbx_buf many = { 0 }, wide = { 0 };
	struct sbx_error e;

	sbx_buf_printf(&wide, "A=%*s", (128 << 10) - 2, "");
	CHECK(sbx_env_lines(&env, &wide, &e) == -1 && e.code == SBX_LIMIT, NULL);
	for (int i = 0; i < 5000; i++)
		sbx_buf_printf(&many, "V%d=\n", i);
	CHECK(sbx_env_lines(&env, &many, &e) == -1 && sbx_after(e.msg, "line 4097: ") != NULL, e.msg);
}

TESTS({ "values arrive as written, whatever the line ends", values_survive },
    { "an error names its line", errors_name_the_line },
    { "a damaged file gives nothing but variables", damage_gives_only_variables },
    { "a line too long and too many variables are refused", limits_hold })
