#include "sbx-image/builder/steps.h"

#include <bsd/unistd.h>
#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/text.h"
#include "record/reader.h"
#include "json/fields.h"

/* clang-format off */
#define FIELDS(...) { __VA_ARGS__, { "op", SBX_FIELD_TEXT }, { "line", SBX_FIELD_COUNT }, \
	{ "text", SBX_FIELD_TEXT }, { "expand", SBX_FIELD_TEXT }, { "no_cache", SBX_FIELD_BOOL } }
#define COMMAND { "argv", SBX_FIELD_TEXTS }, { "script", SBX_FIELD_TEXT }
#define TRANSFER { "dest", SBX_FIELD_TEXT }, { "sources", SBX_FIELD_TEXTS }, { "documents", SBX_FIELD_ARRAY }, \
	{ "chown", SBX_FIELD_TEXT }, { "chmod", SBX_FIELD_TEXT }

static const struct form {
	const char *op;
	size_t choices;	/* a step has exactly one of so many of the first fields */
	size_t expanded; /* so many of the first fields may have variables */
	struct sbx_field fields[13];
} forms[] = {
	{ "from", 1, 1, FIELDS({ "image", SBX_FIELD_TEXT }, { "as", SBX_FIELD_TEXT }) },
	{ "run", 3, 0, FIELDS(COMMAND, { "program", SBX_FIELD_TEXT }) },
	{ "copy", 1, 5, FIELDS(TRANSFER, { "from", SBX_FIELD_TEXT }, { "keep_links", SBX_FIELD_BOOL }) },
	{ "add", 1, 5, FIELDS(TRANSFER) },
	{ "env", 1, 1, FIELDS({ "pairs", SBX_FIELD_TEXTS }) },
	{ "arg", 1, 1, FIELDS({ "pairs", SBX_FIELD_TEXTS }) },
	{ "label", 1, 1, FIELDS({ "pairs", SBX_FIELD_TEXTS }) },
	{ "workdir", 2, 1, FIELDS({ "path", SBX_FIELD_TEXT }, { "unset", SBX_FIELD_TRUE }) },
	{ "user", 1, 1, FIELDS({ "user", SBX_FIELD_TEXT }) },
	{ "shell", 1, 0, FIELDS({ "argv", SBX_FIELD_TEXTS }) },
	{ "cmd", 2, 0, FIELDS(COMMAND) },
	{ "entrypoint", 2, 0, FIELDS(COMMAND) },
};
/* clang-format on */

json_object *
sbx_steps_read(int fd, struct sbx_error *e)
{
	SBX_AUTO(sbx_reader_free) struct sbx_reader reader;
	SBX_AUTOPUT json_object *steps = sbx_json_array();
	json_object *step = NULL;
	int more = 0;

	sbx_reader_init(&reader, fd, NULL);
	while (sbx_json_length(steps) <= SBX_MAX_STEPS && (more = sbx_reader_next(&reader, &step, e)) == 1) {
		sbx_json_append(steps, step);
		step = NULL;
	}
	return more != -1 ? json_object_get(steps) : NULL;
}

int
sbx_step_blame(json_object *steps, size_t index, struct sbx_error *e)
{
	int64_t line = sbx_json_int(json_object_array_get_idx(steps, index), "line", 0);

	return sbx_refuse(e, e->code, "%s %lld: %s", line > 0 ? "line" : "step",
	    line > 0 ? (long long)line : (long long)index + 1, e->msg);
}

bool
sbx_step_is(json_object *step, const char *op)
{
	return sbx_json_is(step, "op", op);
}

struct sbx_expansion
sbx_step_expansion(json_object *step, const struct sbx_list *vars)
{
	const char *escape = sbx_json_str(step, "expand");

	return (struct sbx_expansion){ .escape = *(escape != NULL ? escape : ""), .vars = vars };
}

const char *
sbx_step_word(json_object *step, const char *key, size_t i)
{
	return sbx_json_as_str(json_object_array_get_idx(sbx_json_get(step, key), i));
}

static bool
is_number(const char *s)
{
	return s[0] != '\0' && s[strspn(s, "0123456789")] == '\0';
}

ssize_t
sbx_steps_find_stage(json_object *steps, const char *name, bool by_number)
{
	long number = by_number && is_number(name) ? strtol(name, NULL, 10) : -1;

	for (size_t i = 0; i < sbx_json_length(steps); i++) {
		json_object *step = json_object_array_get_idx(steps, i);
		const char *as = sbx_json_str(step, "as");

		if (sbx_step_is(step, "from") && (number-- == 0 || (as != NULL && strcasecmp(as, name) == 0)))
			return (ssize_t)i;
	}
	return -1;
}

int
sbx_mode_change(const char *change, mode_t *mode, struct sbx_error *e)
{
	if (change[0] != '\0' && change[strspn(change, "01234567")] == '\0' &&
	    strtoul(change, NULL, 8) <= ALLPERMS) {
		*mode = (*mode & S_IFMT) | (mode_t)strtoul(change, NULL, 8);
		return 0;
	}

	mode_t mask = umask(0);
	SBX_AUTOFREE void *set = isdigit((unsigned char)change[0]) ? NULL : setmode(change);
	umask(mask);
	if (set == NULL)
		return sbx_refuse(e, SBX_INVALID, "--chmod=%.64s is no mode, as 755 and u+x are", change);
	*mode = (*mode & S_IFMT) | (getmode(set, *mode) & ALLPERMS);
	return 0;
}

static int
check_word(json_object *step, const char *word, bool document, struct sbx_error *e)
{
	struct sbx_expansion how = sbx_step_expansion(step, NULL);
	SBX_AUTOBUF struct sbx_buf unused = { 0 };

	how.document = document;
	return word == NULL ? 0 : sbx_expand(&how, word, &unused, e);
}

static int
check_fields(json_object *step, const struct form *form, struct sbx_error *e)
{
	const char *escape = sbx_json_str(step, "expand");
	SBX_AUTOBUF struct sbx_buf wanted = { 0 };
	size_t given = 0;

	if (sbx_fields_check(step, form->fields, true, e) == -1)
		return -1;
	for (size_t i = 0; i < form->choices; i++) {
		given += sbx_json_get(step, form->fields[i].key) != NULL;
		sbx_buf_printf(&wanted, "%s\"%s\"", i > 0 ? " or " : "", form->fields[i].key);
	}
	if (given != 1)
		return sbx_refuse(e, SBX_INVALID, "\"%s\" needs one %s", form->op, wanted.data);
	if (escape != NULL && strcmp(escape, "\\") != 0 && strcmp(escape, "`") != 0)
		return sbx_refuse(e, SBX_INVALID, "\"expand\" is a backslash or a backquote");
	for (size_t i = 0; i < form->expanded; i++) {
		const char *key = form->fields[i].key;

		if (check_word(step, sbx_json_str(step, key), false, e) == -1)
			return -1;
		for (size_t k = 0; k < sbx_json_length(sbx_json_get(step, key)); k++)
			if (check_word(step, sbx_step_word(step, key, k), false, e) == -1)
				return -1;
	}
	return 0;
}

static int
check_pairs(json_object *step, struct sbx_error *e)
{
	for (size_t i = 0; i < sbx_json_length(sbx_json_get(step, "pairs")); i++) {
		const char *pair = sbx_step_word(step, "pairs", i), *sign = strchr(pair, '=');
		SBX_AUTOFREE char *name = sbx_must(strndup(pair, strcspn(pair, "=")));

		if (name[0] == '\0' || (sign == NULL && !sbx_step_is(step, "arg")))
			return sbx_refuse(e, SBX_INVALID, "%.64s is not NAME=VALUE", pair);
		if (check_word(step, name, false, e) == -1)
			return -1;
	}
	return 0;
}

static int
check_documents(json_object *step, struct sbx_error *e)
{
	static const struct sbx_field fields[] = { { "name", SBX_FIELD_TEXT }, { "text", SBX_FIELD_TEXT },
		{ "quoted", SBX_FIELD_BOOL }, { NULL, SBX_FIELD_TEXT } };
	json_object *documents = sbx_json_get(step, "documents");

	for (size_t i = 0; i < sbx_json_length(documents); i++) {
		json_object *document = json_object_array_get_idx(documents, i);
		const char *name = sbx_json_str(document, "name"), *text = sbx_json_str(document, "text");

		if (name == NULL || text == NULL || name[strspn(name, ".")] == '\0' ||
		    strchr(name, '/') != NULL)
			return sbx_refuse(e, SBX_INVALID, "a document needs a file's name and a text");
		if (sbx_fields_check(document, fields, true, e) == -1 ||
		    (!sbx_json_bool(document, "quoted") && check_word(step, text, true, e) == -1))
			return -1;
	}
	return 0;
}

static int
check_transfer(json_object *steps, json_object *step, size_t stage, struct sbx_error *e)
{
	const char *from = sbx_json_str(step, "from"), *chmod = sbx_json_str(step, "chmod");
	size_t count = sbx_json_length(sbx_json_get(step, "sources"));
	ssize_t origin = from != NULL ? sbx_steps_find_stage(steps, from, true) : -1;

	if (count + sbx_json_length(sbx_json_get(step, "documents")) == 0)
		return sbx_refuse(e, SBX_INVALID, "it needs a source and a destination");
	if (origin >= (ssize_t)stage || (from != NULL && origin == -1 && is_number(from)))
		return sbx_refuse(e, SBX_INVALID, "--from=%.64s is no earlier stage", from);
	if (from != NULL && strchr(from, '$') != NULL)
		return sbx_refuse(e, SBX_INVALID,
		    "--from takes no variable: name a stage that starts FROM it");
	for (size_t i = 0; i < count; i++) {
		const char *source = sbx_step_word(step, "sources", i);

		if (strstr(source, "://") != NULL || sbx_after(source, "git@") != NULL)
			return sbx_refuse(e, SBX_UNSUPPORTED,
			    "only local files can be added: fetch %.100s with RUN, or " SBX_OTHER_BUILDERS,
			    source);
	}
	if (chmod != NULL && strpbrk(chmod, "$\"'") == NULL &&
	    sbx_mode_change(chmod, &(mode_t){ 0 }, e) == -1)
		return -1;
	return check_documents(step, e);
}

static int
check_stage(json_object *steps, size_t index, struct sbx_error *e)
{
	json_object *step = json_object_array_get_idx(steps, index);
	const char *as = sbx_json_str(step, "as"), *image = sbx_json_str(step, "image");

	if (sbx_steps_find_stage(steps, image, false) > (ssize_t)index)
		return sbx_refuse(e, SBX_INVALID, "%.64s is no earlier stage", image);
	if (as == NULL)
		return 0;
	for (const char *c = as; c == as || *c != '\0'; c++)
		if (!isalpha((unsigned char)*c) && (c == as || strchr("0123456789._-", *c) == NULL))
			return sbx_refuse(e, SBX_INVALID,
			    "a stage's name is a letter, and then letters, digits, '.', '_' and '-'");
	if (sbx_steps_find_stage(steps, as, false) != (ssize_t)index)
		return sbx_refuse(e, SBX_INVALID, "an earlier stage is called %.64s too", as);
	return 0;
}

/* stage is the index of the latest "from", or -1. */
static int
check_step(json_object *steps, size_t index, ssize_t stage, struct sbx_error *e)
{
	json_object *step = json_object_array_get_idx(steps, index), *argv = sbx_json_get(step, "argv");
	const char *program = sbx_json_str(step, "program"), *script = sbx_json_str(step, "script");
	size_t form = 0;

	while (form < SBX_COUNT(forms) && !sbx_step_is(step, forms[form].op))
		form++;
	if (form == SBX_COUNT(forms))
		return sbx_refuse(e, SBX_INVALID,
		    "\"op\" must name an instruction in lower case, such as \"run\"");
	if (check_fields(step, &forms[form], e) == -1)
		return -1;
	if (stage == -1 && !sbx_step_is(step, "arg"))
		return sbx_refuse(e, SBX_INVALID, "only ARG can come before the first FROM");
	if (argv != NULL && sbx_json_length(argv) == 0 &&
	    (sbx_step_is(step, "run") || sbx_step_is(step, "shell")))
		return sbx_refuse(e, SBX_INVALID, "it needs a program to run");
	if (program != NULL &&
	    (sbx_after(program, "#!") == NULL ||
		strchr("\n", program[2 + strspn(program + 2, " \t")]) != NULL))
		return sbx_refuse(e, SBX_INVALID, "a program starts with #! and an interpreter");
	if (script != NULL && strlen(script) > SBX_WORD_MAX_BYTES)
		return sbx_refuse(e, SBX_LIMIT, "a command has at most %d bytes", SBX_WORD_MAX_BYTES);
	if (sbx_step_is(step, "from"))
		return check_stage(steps, index, e);
	if (sbx_step_is(step, "copy") || sbx_step_is(step, "add"))
		return check_transfer(steps, step, (size_t)stage, e);
	return check_pairs(step, e);
}

int
sbx_steps_check(json_object *steps, struct sbx_error *e)
{
	size_t stages = 0;
	ssize_t stage = -1;

	for (size_t i = 0; i < sbx_json_length(steps); i++) {
		if (sbx_step_is(json_object_array_get_idx(steps, i), "from")) {
			stage = (ssize_t)i;
			stages++;
		}
		if (i == SBX_MAX_STEPS || stages > SBX_MAX_STAGES)
			sbx_error_set(e, SBX_LIMIT, "a build has at most %d steps and %d stages",
			    SBX_MAX_STEPS, SBX_MAX_STAGES);
		else if (check_step(steps, i, stage, e) == 0)
			continue;
		return sbx_step_blame(steps, i, e);
	}
	return stages > 0 ? 0 : sbx_refuse(e, SBX_INVALID, "there is no FROM");
}
