/* What sbx-build reads: Dockerfiles, steps, variables and .dockerignore. */
#include "sbx-image/builder/dockerfile.h"

#include "fuzz.h"
#include "sbx-image/builder/ignore.h"
#include "sbx-image/builder/steps.h"

/* Steps that pass the check are printed by --print-steps, and must pass again when they are read back. */
static void
check_steps(json_object *steps)
{
	SBX_AUTOBUF struct sbx_buf printed = { 0 };

	if (!GOT(steps) || !OK(sbx_steps_check(steps, &e)))
		return;
	for (size_t i = 0; i < sbx_json_length(steps); i++)
		sbx_buf_printf(&printed, "%s\n", sbx_json_text(json_object_array_get_idx(steps, i), NULL));

	SBX_AUTOPUT json_object *again = sbx_steps_read(as_file(kept(&printed)), &e);
	REQUIRE(GOT(again) && OK(sbx_steps_check(again, &e)) &&
	    sbx_json_length(again) == sbx_json_length(steps));
}

static void
parse_dockerfile(struct bytes in)
{
	SBX_AUTOPUT json_object *steps = sbx_dockerfile_parse(exact(in), in.len, &e);

	check_steps(steps);
}

static void
read_steps(struct bytes in)
{
	SBX_AUTOPUT json_object *steps = sbx_steps_read(as_file(in), &e);

	check_steps(steps);
}

/* What expands with some variables has passed the check without them. */
static void
expand_word(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf out = { 0 }, checked = { 0 };
	SBX_AUTOLIST struct sbx_list vars = { 0 };
	struct sbx_expansion how = { .escape = '\\', .vars = &vars, .document = below(4) == 0 };
	const char *word = PART(in).data;

	sbx_list_printf(&vars, "A=%.64s", in.data);
	if (!OK(sbx_expand(&how, word, &out, &e)))
		return;
	how.vars = NULL;
	REQUIRE(strlen(out.data) == out.len);
	REQUIRE(OK(sbx_expand(&how, word, &checked, &e)) || failure.code == SBX_LIMIT);
}

static void
judge_path(struct bytes in)
{
	SBX_AUTOLIST struct sbx_list patterns = { 0 };
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	struct bytes text = PART(in);

	sbx_path_within_root(in.data, &path);
	if (!OK(sbx_ignore_parse(exact(text), text.len, &patterns, &e)) || path.len == 0 ||
	    sbx_ignore_judge(&patterns, path.data + 1) != SBX_IGNORED)
		return;
	sbx_buf_puts(&path, "/a");
	REQUIRE(sbx_ignore_judge(&patterns, path.data + 1) != SBX_KEPT);
}

TARGET("dockerfile", NULL, { 'd', parse_dockerfile }, { 's', read_steps }, { 'x', expand_word },
    { 'i', judge_path })
