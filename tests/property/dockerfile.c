/* Dockerfiles, their variables, and .dockerignore. */
#include <ctype.h>
#include <fnmatch.h>

#include "../unit/tap.h"
#include "base/text.h"
#include "sbx-image/builder/dockerfile.h"
#include "sbx-image/builder/ignore.h"
#include "sbx-image/builder/steps.h"

#define PICK(array) (array)[below(SBX_COUNT(array))]

/* A line may be continued after each space. */
static const char *const instructions[] = { "RUN echo \"a b\" '#' >c", "RUN [\"a\", \"b c\"]",
	"RUN <<E\n#!/bin/sh\n\n# kept\nE", "RUN cat <<-'A' >a\n\t$x\n\tA",
	"COPY --chown=1:2 --chmod=644 a* b /c/", "COPY <<E /f\n${a:-b}\nE", "ADD [\"a b\", \"/c\"]",
	"ENV A=\"b c\" D=${E:+f}", "ENV A b c", "ARG A B=c", "LABEL \"a.b\"=\xc3\xa9", "WORKDIR /a b",
	"USER a:b", "SHELL [\"sh\", \"-c\"]", "CMD a b", "ENTRYPOINT []", "FROM a:1" };

static void
add_as_saved(struct sbx_buf *text, const char *instruction, const char *end)
{
	bool keyword = true, document = false;

	sbx_buf_printf(text, "%s%s", below(3) == 0 ? "  # a comment \\\t" : "", end);
	sbx_buf_puts(text, below(3) == 0 ? " \t" : "");
	for (const char *c = instruction; *c != '\0'; c++) {
		keyword &= *c != ' ';
		document |= *c == '\n';
		if (*c == '\n')
			sbx_buf_puts(text, end);
		else
			sbx_buf_printf(text, "%c", keyword && below(2) == 0 ? tolower(*c) : *c);
		if (*c == ' ' && !document && below(3) == 0)
			sbx_buf_printf(text, "\\%s%s%s%s", below(2) == 0 ? " " : "", end,
			    below(2) == 0 ? " # caf\xe9" : "", end);
	}
}

/* Without what tells how the file was written. */
static json_object *
meaning(const struct sbx_buf *text)
{
	struct sbx_error e = { 0 };
	json_object *steps = sbx_dockerfile_parse(text->data, text->len, &e);

	CHECK(steps != NULL && sbx_steps_check(steps, &e) == 0, e.msg);
	for (size_t i = 0; i < sbx_json_length(steps); i++) {
		sbx_json_unset(json_object_array_get_idx(steps, i), "line");
		sbx_json_unset(json_object_array_get_idx(steps, i), "text");
	}
	return steps;
}

static void
saved_forms_agree(void)
{
	static const char *const ends[] = { "\n", "\r\n", "\r" };

	for (int round = 0; round < 500; round++) {
		SBX_AUTOBUF struct sbx_buf plain = { 0 }, saved = { 0 };
		const char *end = PICK(ends);
		size_t count = 1 + below(8);

		sbx_buf_puts(&saved, below(2) == 0 ? "\xef\xbb\xbf" : "");
		for (size_t i = 0; i < count; i++) {
			const char *instruction = i == 0 ? "FROM a AS first" : PICK(instructions);

			sbx_buf_printf(&plain, "%s\n", instruction);
			add_as_saved(&saved, instruction, end);
			sbx_buf_puts(&saved, i + 1 < count || below(2) == 0 ? end : "");
		}

		SBX_AUTOPUT json_object *one = meaning(&plain), *other = meaning(&saved);
		CHECK(sbx_json_length(one) == count && json_object_equal(one, other), saved.data);
	}
}

static void
errors_name_the_line(void)
{
	for (int round = 0; round < 2000; round++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 }, wanted = { 0 };
		size_t line = 1;
		struct sbx_error e;

		sbx_buf_puts(&text, "FROM a\n");
		for (size_t i = below(4); i > 0; i--) {
			add_as_saved(&text, PICK(instructions), "\n");
			sbx_buf_puts(&text, "\n");
		}
		for (const char *c = text.data; *c != '\0'; c++)
			line += *c == '\n';
		sbx_buf_puts(&text, "VOLUME \\\n/a\n");
		sbx_buf_printf(&wanted, "line %zu: VOLUME", line);
		CHECK(sbx_dockerfile_parse(text.data, text.len, &e) == NULL &&
			sbx_after(e.msg, wanted.data) != NULL,
		    e.msg);

		sbx_buf_resize(&text, text.len - strlen("VOLUME \\\n/a\n"));
		mangle(&text, 1 + below(4));

		SBX_AUTOPUT json_object *steps = sbx_dockerfile_parse(text.data, text.len, &e);
		if (steps == NULL || sbx_steps_check(steps, &e) == -1)
			CHECK(sbx_after(e.msg, "line ") != NULL || strstr(e.msg, "NUL") != NULL ||
				strstr(e.msg, "no FROM") != NULL,
			    e.msg);
	}
}

static void
variables_expand(void)
{
	static const char *const cases[][2] = { { "$A$NONE${A}x$Ax", "aax" }, { "'$A'\"$A\"\\$A", "$Aa$A" },
		{ "\"\\a\\\"\\\\\"", "\\a\"\\" }, { "a$ $/", "a$ $/" },
		{ "${EMPTY:-x}${EMPTY-y}${NONE-$A}", "xa" }, { "${EMPTY:+x}${EMPTY+y}${NONE+z}", "y" },
		{ "${A:?}${EMPTY?}", "a" }, { "${NONE:-${NONE:-'}'}}", "}" },
		{ "${S#f*b} ${S##f*b}", "arbaz az" }, { "${S%b*} ${S%%b*}", "foobar foo" },
		{ "${S/ba/fo} ${S//ba/fo}", "fooforbaz fooforfoz" },
		{ "${S#[f]} ${S%\\*} ${S#?}", "foobarbaz foobarbaz oobarbaz" }, { "${EMPTY:?}", NULL },
		{ "${NONE?why}", NULL }, { "${}", NULL }, { "${A", NULL }, { "${A:#a}", NULL },
		{ "'a", NULL } };
	struct sbx_list vars = { (char *[]){ "A=a", "EMPTY=", "S=foobarbaz", NULL }, 3 };

	for (size_t i = 0; i < SBX_COUNT(cases); i++) {
		SBX_AUTOBUF struct sbx_buf out = { 0 };
		struct sbx_error e;
		int result = sbx_expand(&(struct sbx_expansion){ .escape = '\\', .vars = &vars }, cases[i][0],
		    &out, &e);

		CHECK(cases[i][1] == NULL ? result == -1 : result == 0 && strcmp(out.data, cases[i][1]) == 0,
		    cases[i][0]);
	}
}

static void
expansion_is_bounded(void)
{
	SBX_AUTOBUF struct sbx_buf deep = { 0 }, out = { 0 };
	SBX_AUTOLIST struct sbx_list vars = { 0 };
	struct sbx_expansion how = { .escape = '\\', .vars = &vars };
	struct sbx_error e;

	sbx_list_printf(&vars, "A=%70000s", "");
	CHECK(sbx_expand(&how, "$A$A", &out, &e) == -1 && e.code == SBX_LIMIT, NULL);
	for (int i = 0; i < 100000; i++)
		sbx_buf_puts(&deep, "${a:-");
	CHECK(sbx_expand(&how, deep.data, &out, &e) == -1 && e.code == SBX_LIMIT, NULL);
}

static void
add_path(struct sbx_buf *out, const char *const *parts, size_t count)
{
	for (size_t i = 1 + below(3); i > 0; i--)
		sbx_buf_printf(out, "%s%s", parts[below(count)], i > 1 ? "/" : "");
}

/* Whether the pattern matches the path or a directory above it, with "**" as any number of directories. */
static bool
model_matches(const char *pattern, const char *path)
{
	SBX_AUTOFREE char *head = strndup(pattern, strcspn(pattern, "/"));
	SBX_AUTOFREE char *name = strndup(path, strcspn(path, "/"));
	const char *more = strchr(pattern, '/'), *below_name = strchr(path, '/');

	if (strcmp(head, "**") == 0 && more != NULL)
		return model_matches(more + 1, path) ||
		    (below_name != NULL && model_matches(pattern, below_name + 1));
	return fnmatch(head, name, 0) == 0 &&
	    (more == NULL || (below_name != NULL && model_matches(more + 1, below_name + 1)));
}

static void
ignoring_follows_a_model(void)
{
	static const char *const names[] = { "a", "b", "ab", "a.c" };
	static const char *const parts[] = { "a", "b", "*", "**", "?", "a*", "*.c", "[a-b]", "[^a]", "\\a" };

	for (int round = 0; round < 5000; round++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 }, path = { 0 };
		SBX_AUTOLIST struct sbx_list patterns = { 0 };
		bool ignored = false;
		struct sbx_error e;

		add_path(&path, names, SBX_COUNT(names));
		for (size_t i = 1 + below(4); i > 0; i--) {
			SBX_AUTOBUF struct sbx_buf pattern = { 0 };
			bool exception = below(3) == 0;

			add_path(&pattern, parts, SBX_COUNT(parts));
			sbx_buf_printf(&text, "%s%s%s\r\n", exception ? "!" : "", below(4) == 0 ? "./" : "",
			    pattern.data);
			ignored = model_matches(pattern.data, path.data) ? !exception : ignored;
		}
		CHECK(sbx_ignore_parse(text.data, text.len, &patterns, &e) == 0, text.data);
		sbx_buf_printf(&text, "on %s", path.data);
		CHECK((sbx_ignore_judge(&patterns, path.data) != SBX_KEPT) == ignored, text.data);
		/* A walk must get to each file that is kept. */
		for (char *slash; !ignored && (slash = strrchr(path.data, '/')) != NULL;) {
			*slash = '\0';
			CHECK(sbx_ignore_judge(&patterns, path.data) != SBX_IGNORED, text.data);
		}
	}
}

TESTS({ "a Dockerfile means the same however it is saved", saved_forms_agree },
    { "an error names its line, also in a damaged file", errors_name_the_line },
    { "variables and quotes expand as Docker documents them", variables_expand },
    { "expansion is bounded in size and depth", expansion_is_bounded },
    { "a .dockerignore agrees with a model, and hides no directory above what it keeps",
	ignoring_follows_a_model })
