#include "sbx-image/builder/dockerfile.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "sbx-image/builder/lines.h"
#include "sbx-image/builder/steps.h"

struct parser {
	struct sbx_lines lines;
	char escape;
	struct sbx_error *e;

	/* The instruction at hand. */
	json_object *step;
	char *rest;
};

static int
check_encoding(const struct parser *p, const char *line)
{
	return sbx_utf8_valid(line, strlen(line)) ?
	    0 :
	    sbx_refuse(p->e, SBX_INVALID, "it is not UTF-8: save the file in that encoding");
}

/* Blanks end a word unless they are quoted or escaped. The quotes and escapes stay in it. */
static void
split_words(const char *s, char escape, struct sbx_list *words)
{
	for (size_t len; *(s += strspn(s, SBX_BLANKS)) != '\0'; s += len) {
		char quote = 0;

		len = sbx_after(s, "<<") != NULL ? 2 + (s[2] == '-') : 0;
		len += len > 0 ? strspn(s + len, SBX_BLANKS) : 0;
		for (; s[len] != '\0' && (quote != 0 || strchr(SBX_BLANKS, s[len]) == NULL); len++) {
			if (s[len] == escape && quote != '\'' && s[len + 1] != '\0')
				len++;
			else if (s[len] == quote)
				quote = 0;
			else if (quote == 0 && (s[len] == '"' || s[len] == '\''))
				quote = s[len];
		}
		sbx_list_printf(words, "%.*s", (int)len, s);
	}
}

static char *
take_word(struct parser *p)
{
	char *word = p->rest;

	p->rest += strcspn(word, SBX_BLANKS);
	if (*p->rest != '\0')
		*p->rest++ = '\0';
	p->rest += strspn(p->rest, SBX_BLANKS);
	return word;
}

/* Returns 1 with the words of a JSON array, or 0 for anything else, which is then a shell's to read. */
static int
parse_array(const struct parser *p, struct sbx_list *words)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error not_json;

	if (p->rest[0] != '[')
		return 0;
	sbx_buf_printf(&text, "{\"\":%s}", p->rest);

	SBX_AUTOPUT json_object *wrapped = sbx_json_parse(text.data, text.len, &not_json);
	json_object *array = sbx_json_get(wrapped, "");
	if (wrapped == NULL || json_object_object_length(wrapped) != 1)
		return 0;
	for (size_t i = 0; i < sbx_json_length(array); i++) {
		const char *word = sbx_json_as_str(json_object_array_get_idx(array, i));

		if (word == NULL)
			return sbx_refuse(p->e, SBX_INVALID, "item %zu of the array is not a string", i + 1);
		sbx_list_add(words, word);
	}
	return 1;
}

struct document {
	struct sbx_buf name, text;
	bool quoted, indented;
};

static void
free_document(struct document *d)
{
	sbx_buf_free(&d->name);
	sbx_buf_free(&d->text);
}

/* Whether a word such as <<EOF or 3<<-"EOF" opens a here-document. That of $((1 << n)) does not. */
static bool
opens_document(const char *word, struct document *d)
{
	const char *name = sbx_after(word + strspn(word, "0123456789"), "<<");

	if (name == NULL || strpbrk(name, "<)") != NULL)
		return false;
	d->indented = *name == '-';
	name += d->indented;
	name += strspn(name, SBX_BLANKS);
	if (isdigit((unsigned char)*name) || *name == '$')
		return false;
	d->quoted = strpbrk(name, "\"'") != NULL;
	for (; *name != '\0'; name++)
		if (strchr("\"'\\", *name) == NULL)
			sbx_buf_add(&d->name, name, 1);
	return d->name.len > 0;
}

static int
read_document(struct parser *p, struct document *d)
{
	sbx_buf_puts(&d->text, "");
	for (char *line; (line = sbx_lines_next(&p->lines)) != NULL;) {
		line += d->indented ? strspn(line, "\t") : 0;
		if (strcmp(line, d->name.data) == 0)
			return check_encoding(p, d->text.data);
		sbx_buf_printf(&d->text, "%s\n", line);
	}
	return sbx_refuse(p->e, SBX_INVALID, "the here-document never ends: no line is just %.64s",
	    d->name.data);
}

static int
parse_command(struct parser *p)
{
	SBX_AUTOLIST struct sbx_list words = { 0 };
	int array = parse_array(p, &words);

	if (array == 1)
		sbx_json_set(p->step, "argv", sbx_json_words_of(&words));
	else if (array == 0)
		sbx_json_set_str(p->step, "script", p->rest);
	return array == -1 ? -1 : 0;
}

static int
parse_shell(struct parser *p)
{
	if (parse_command(p) == -1)
		return -1;
	return sbx_json_get(p->step, "argv") != NULL ?
	    0 :
	    sbx_refuse(p->e, SBX_INVALID, "SHELL takes a JSON array, such as [\"/bin/bash\", \"-c\"]");
}

/* A here-document that stands alone is the script. Any other is left to the shell. */
static int
parse_run(struct parser *p)
{
	SBX_AUTOLIST struct sbx_list words = { 0 };
	SBX_AUTOBUF struct sbx_buf script = { 0 };

	if (parse_command(p) == -1)
		return -1;
	if (sbx_json_get(p->step, "argv") != NULL)
		return 0;
	sbx_json_unset(p->step, "script");
	sbx_buf_puts(&script, p->rest);
	split_words(p->rest, '\\', &words);
	for (size_t i = 0; i < words.len; i++) {
		SBX_AUTO(free_document) struct document d = { 0 };

		if (!opens_document(words.items[i], &d))
			continue;
		if (read_document(p, &d) == -1)
			return -1;
		if (words.len == 1) {
			sbx_json_set_str(p->step, sbx_after(d.text.data, "#!") != NULL ? "program" : "script",
			    d.text.data);
			return 0;
		}
		sbx_buf_printf(&script, "\n%s%s", d.text.data, d.name.data);
	}
	sbx_json_set_str(p->step, "script", script.data);
	return 0;
}

static int
parse_transfer(struct parser *p)
{
	SBX_AUTOLIST struct sbx_list words = { 0 };
	SBX_AUTOPUT json_object *sources = sbx_json_array(), *documents = sbx_json_array();
	int array = parse_array(p, &words);

	if (array == -1)
		return -1;
	if (array == 0)
		split_words(p->rest, p->escape, &words);
	if (words.len < 2)
		return sbx_refuse(p->e, SBX_INVALID, "it needs a source and a destination");
	for (size_t i = 0; i < words.len; i++) {
		SBX_AUTO(free_document) struct document d = { 0 };
		bool opens = array == 0 && opens_document(words.items[i], &d), last = i == words.len - 1;

		if (opens && last)
			return sbx_refuse(p->e, SBX_INVALID, "a here-document cannot be the destination");
		if (opens && read_document(p, &d) == -1)
			return -1;
		if (opens)
			sbx_json_append(documents,
			    SBX_OBJECT(SBX_STR("name", d.name.data), SBX_STR("text", d.text.data),
				SBX_BOOL("quoted", d.quoted)));
		else if (!last)
			sbx_json_add_word(sources, words.items[i]);
	}
	sbx_json_set(p->step, "sources", json_object_get(sources));
	if (sbx_json_length(documents) > 0)
		sbx_json_set(p->step, "documents", json_object_get(documents));
	sbx_json_set_str(p->step, "dest", words.items[words.len - 1]);
	return 0;
}

static int
parse_from(struct parser *p)
{
	sbx_json_set_str(p->step, "image", take_word(p));
	if (p->rest[0] == '\0')
		return 0;

	bool named = strcasecmp(take_word(p), "as") == 0 && p->rest[0] != '\0';
	sbx_json_set_str(p->step, "as", take_word(p));
	return named && p->rest[0] == '\0' ? 0 : sbx_refuse(p->e, SBX_INVALID, "write FROM IMAGE [AS NAME]");
}

/* In the older form, "ENV NAME some text", the value is the rest of the line. */
static int
parse_pairs(struct parser *p)
{
	SBX_AUTOLIST struct sbx_list words = { 0 };

	split_words(p->rest, p->escape, &words);
	if (!sbx_step_is(p->step, "arg") && words.len > 1 && strchr(words.items[0], '=') == NULL) {
		const char *name = take_word(p);

		sbx_list_free(&words);
		sbx_list_printf(&words, "%s=%s", name, p->rest);
	}
	sbx_json_set(p->step, "pairs", sbx_json_words_of(&words));
	return 0;
}

static int
parse_text(struct parser *p)
{
	sbx_json_set_str(p->step, sbx_step_is(p->step, "user") ? "user" : "path", p->rest);
	return 0;
}

static const struct instruction {
	const char *op;
	int (*parse)(struct parser *p);
	bool expands;
	const char *options[4];
} instructions[] = {
	{ "from", parse_from, true, { NULL } },
	{ "run", parse_run, false, { NULL } },
	{ "copy", parse_transfer, true, { "from", "chown", "chmod" } },
	{ "add", parse_transfer, true, { "chown", "chmod" } },
	{ "env", parse_pairs, true, { NULL } },
	{ "arg", parse_pairs, true, { NULL } },
	{ "label", parse_pairs, true, { NULL } },
	{ "workdir", parse_text, true, { NULL } },
	{ "user", parse_text, true, { NULL } },
	{ "shell", parse_shell, false, { NULL } },
	{ "cmd", parse_command, false, { NULL } },
	{ "entrypoint", parse_command, false, { NULL } },
};

static int
parse_options(struct parser *p, const struct instruction *known)
{
	while (sbx_after(p->rest, "--") != NULL) {
		char *value = take_word(p) + 2;
		const char *name = strsep(&value, "="), *const *option = known->options;

		if (name[0] == '\0' && value == NULL)
			break;
		while (*option != NULL && strcmp(*option, name) != 0)
			option++;
		if (*option == NULL)
			return sbx_refuse(p->e, SBX_UNSUPPORTED,
			    "--%.64s is not supported here: leave it out, or " SBX_OTHER_BUILDERS, name);
		if (value == NULL || value[0] == '\0' || sbx_json_get(p->step, name) != NULL)
			return sbx_refuse(p->e, SBX_INVALID, "write --%s=VALUE, and only once", name);
		sbx_json_set_str(p->step, name, value);
	}
	return 0;
}

static int
parse_instruction(struct parser *p, size_t line)
{
	if (check_encoding(p, p->rest) == -1)
		return -1;

	SBX_AUTOFREE char *text = sbx_must(strdup(p->rest));
	const char *name = take_word(p);
	for (const struct instruction *known = instructions; known < instructions + SBX_COUNT(instructions);
	     known++) {
		if (strcasecmp(name, known->op) != 0)
			continue;
		sbx_json_set_str(p->step, "op", known->op);
		sbx_json_set_int(p->step, "line", (int64_t)line);
		sbx_json_set_str(p->step, "text", text);
		sbx_json_set_str(p->step, "expand", known->expands ? (char[]){ p->escape, '\0' } : NULL);
		if (parse_options(p, known) == -1)
			return -1;
		return p->rest[0] != '\0' ? known->parse(p) :
					    sbx_refuse(p->e, SBX_INVALID, "%s needs an argument", name);
	}
	if (strstr(name, "\xc2\xa0") != NULL)
		return sbx_refuse(p->e, SBX_INVALID, "it has a no-break space where a plain one must be");
	return sbx_refuse(p->e, SBX_UNSUPPORTED,
	    "%.64s is not supported: leave it out, or " SBX_OTHER_BUILDERS, name);
}

/* Takes a line such as "# escape=`". Returns 0 for any other, after which there can be no more of these. */
static int
parse_directive(struct parser *p, char *line)
{
	char *value = line + 1;

	if (line[0] != '#' || strchr(line, '=') == NULL)
		return 0;

	const char *name = sbx_trim(strsep(&value, "="));
	value = sbx_trim(value);
	if (strcasecmp(name, "escape") == 0) {
		if (strcmp(value, "\\") != 0 && strcmp(value, "`") != 0)
			return sbx_refuse(p->e, SBX_INVALID,
			    "the escape character is a backslash or a backquote");
		p->escape = value[0];
		return 1;
	}
	if (strcasecmp(name, "syntax") == 0 && strstr(value, "docker/dockerfile") == NULL)
		return sbx_refuse(p->e, SBX_UNSUPPORTED,
		    "only Docker's own syntax is supported: " SBX_OTHER_BUILDERS);
	return strcasecmp(name, "syntax") == 0 || strcasecmp(name, "check") == 0;
}

static bool
is_passed_over(const char *line)
{
	return strchr("#", line[strspn(line, SBX_BLANKS)]) != NULL;
}

/* Adds a line and those that continue it, between which there may be comments and empty lines. */
static void
join_lines(struct parser *p, const char *line, struct sbx_buf *joined)
{
	for (; line != NULL; line = sbx_lines_next(&p->lines)) {
		size_t len = strlen(line);

		if (is_passed_over(line))
			continue;
		while (strchr(SBX_BLANKS, line[len - 1]) != NULL)
			len--;

		bool continued = line[len - 1] == p->escape && (len == 1 || line[len - 2] != p->escape);
		sbx_buf_add(joined, line, len - continued);
		if (!continued)
			break;
	}
}

json_object *
sbx_dockerfile_parse(const char *text, size_t len, struct sbx_error *e)
{
	struct parser p = { .escape = '\\', .e = e };
	SBX_AUTOPUT json_object *steps = sbx_json_array();
	int result = sbx_lines_open(&p.lines, text, len, e), directive = 1;

	for (char *line; result == 0 && sbx_json_length(steps) <= SBX_MAX_STEPS &&
	     (line = sbx_lines_next(&p.lines)) != NULL;) {
		SBX_AUTOBUF struct sbx_buf joined = { 0 };
		size_t first = p.lines.number;

		line += strspn(line, SBX_BLANKS);
		if (directive == 1 && (directive = parse_directive(&p, line)) == -1) {
			result = -1;
		} else if (!is_passed_over(line)) {
			join_lines(&p, line, &joined);
			sbx_json_append(steps, p.step = sbx_json_object());
			p.rest = sbx_trim(joined.data);
			result = parse_instruction(&p, first);
		}
		if (result == -1)
			sbx_error_set(e, e->code, "line %zu: %s", first, e->msg);
	}
	sbx_lines_free(&p.lines);
	return result == 0 ? json_object_get(steps) : NULL;
}
