/* sbx-browser: drive Chromium in a sandbox. */
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "cli/stage.h"
#include "client/decoder.h"
#include "desktop/reader.h"
#include "record/record.h"
#include "steps.h"

enum { OPT_FIELD = SBX_OPT_TOOL, OPT_FLAG, OPT_JSON, OPT_ARG, OPT_BAIL };

/* All but the last two give the field of their name. */
static const struct option long_options[] = {
	{ "timeout", required_argument, NULL, OPT_FIELD },
	{ "tab", required_argument, NULL, OPT_FIELD },
	{ "accept", no_argument, NULL, OPT_FLAG },
	{ "answer", required_argument, NULL, OPT_FIELD },
	{ "until", required_argument, NULL, OPT_FIELD },
	{ "new-tab", no_argument, NULL, OPT_FLAG },
	{ "button", required_argument, NULL, OPT_FIELD },
	{ "double", no_argument, NULL, OPT_FLAG },
	{ "append", no_argument, NULL, OPT_FLAG },
	{ "dx", required_argument, NULL, OPT_JSON },
	{ "dy", required_argument, NULL, OPT_JSON },
	{ "gone", no_argument, NULL, OPT_FLAG },
	{ "url-has", required_argument, NULL, OPT_FIELD },
	{ "time", required_argument, NULL, OPT_FIELD },
	{ "max-size", required_argument, NULL, OPT_FIELD },
	{ "nodes", no_argument, NULL, OPT_FLAG },
	{ "target", required_argument, NULL, OPT_FIELD },
	{ "full-page", no_argument, NULL, OPT_FLAG },
	{ "set", required_argument, NULL, OPT_JSON },
	{ "clear", no_argument, NULL, OPT_FLAG },
	{ "all", no_argument, NULL, OPT_FLAG },
	{ "port", required_argument, NULL, OPT_JSON },
	{ "arg", required_argument, NULL, OPT_ARG },
	{ "bail", no_argument, NULL, OPT_BAIL },
	SBX_OPTIONS_STAGE,
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-browser [-s ID] [options] VERB [ARGUMENT...]\n"
    "       sbx-browser [-s ID] [--bail] <STEPS\n"
    "Drive Chromium in each sandbox on stdin. Without a verb, each line is a step such as\n"
    "{\"op\":\"click\",\"target\":\"#ok\"}. A TARGET is a CSS selector, text=WORDS, or @REFERENCE from snapshot.\n\n"
    "  goto URL [--new-tab]      back\n"
    "  click TARGET [--button left|middle|right] [--double]\n"
    "  type [TARGET] TEXT [--append]\n"
    "  press [TARGET] KEY        select TARGET OPTION...\n"
    "  scroll [TARGET] [--dx PIXELS] [--dy PIXELS]\n"
    "  wait [TARGET [--gone]] [--url-has TEXT] [--time TIME]\n"
    "  text [TARGET]             html [TARGET]\n"
    "  eval SCRIPT [--arg TEXT]...\n"
    "  snapshot [--nodes]        the accessibility tree\n"
    "  screenshot [FILE] [--full-page | --target TARGET]\n"
    "  pdf [FILE]                cookies [--clear] [--set JSON]\n"
    "  tabs [TAB]                close [TAB | --all]\n"
    "  start                     cdp [--port PORT]\n\n"
    "      --timeout TIME   for each step (default 30s)\n"
    "      --tab TAB        first make this tab the current one\n"
    "      --until parsed   do not wait for a new page's images and frames\n"
    "      --accept         accept dialogs, in place of failing\n"
    "      --answer TEXT    the same, with this answer to a prompt\n"
    "      --max-size SIZE  of text and values (default 4M, at most 8M)\n"
    "      --bail           skip the steps after one that fails\n" SBX_HELP_STAGE;

struct options {
	struct sbx_cli cli;
	const char *sandbox; /* for lines that are steps */
	const char *given;   /* the command line's fields as text, since threads cannot share an object */
	bool bail;
};

static json_object *
text_of(struct sbx_cli *cli, const char *word)
{
	if (sbx_utf8_valid(word, strlen(word)))
		return sbx_json_string(word);
	sbx_cli_reject(cli, "\"%.64s\" is not UTF-8", word);
	return NULL;
}

static void
append(json_object *fields, const char *key, json_object *item)
{
	if (sbx_json_get(fields, key) == NULL)
		sbx_json_set(fields, key, sbx_json_array());
	sbx_json_append(sbx_json_get(fields, key), item);
}

static void
take_option(struct options *o, int ch, json_object *fields)
{
	SBX_AUTOFREE char *key = sbx_must(strdup(o->cli.given + 2));
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error e;

	for (char *dash; (dash = strchr(key, '-')) != NULL;)
		*dash = '_';
	o->bail |= ch == OPT_BAIL;
	if (ch == OPT_FLAG)
		sbx_json_set_bool(fields, key, true);
	if (ch == OPT_FIELD)
		sbx_json_set(fields, key, text_of(&o->cli, optarg));
	if (ch == OPT_ARG)
		append(fields, "args", text_of(&o->cli, optarg));
	if (ch != OPT_JSON)
		return;

	struct sbx_json_source src = { .data = optarg, .len = strlen(optarg) };
	json_object *value = NULL;
	if (sbx_json_read(&src, &value, &e) == -1 ||
	    optarg[src.pos + strspn(optarg + src.pos, " \t\r\n")] != '\0')
		sbx_cli_reject(&o->cli, "%s takes %s", o->cli.given,
		    strcmp(key, "set") == 0 ? "a JSON array" : "a number");
	sbx_json_set(fields, key, value);
}

static void
take_operands(struct sbx_cli *cli, json_object *fields, char *words[], size_t count)
{
	struct sbx_error e;
	const struct verb *v = verb_find(words[0], &e);

	if (v == NULL) {
		sbx_cli_reject(cli, "%s", e.msg);
		return;
	}
	SBX_JSON_EACH(fields, it)
		if (!verb_takes(v, it.key))
			sbx_cli_reject(cli, "%s takes no \"%s\"", v->name, it.key);

	size_t skipped = count == 2 && v->operands[1] != NULL && strcmp(v->required, v->operands[1]) == 0;
	for (size_t i = 0; i + 1 < count; i++) {
		if (i + skipped < SBX_COUNT(v->operands) && v->operands[i + skipped] != NULL)
			sbx_json_set(fields, v->operands[i + skipped], text_of(cli, words[i + 1]));
		else if (verb_takes(v, "options"))
			append(fields, "options", text_of(cli, words[i + 1]));
		else
			sbx_cli_reject(cli, "unexpected argument \"%.64s\"", words[i + 1]);
	}
	sbx_json_set_str(fields, "op", v->name);
	if (step_check(fields, &e) == -1)
		sbx_cli_reject(cli, "%s", e.msg);
}

static int
act(json_object *record, void *options, struct sbx_error *e)
{
	const struct options *o = options;
	SBX_AUTOPUT json_object *fields = sbx_must(sbx_json_parse(o->given, strlen(o->given), e));
	SBX_AUTOPUT json_object *place = sbx_json_object();

	if (sbx_json_get(fields, "op") == NULL)
		sbx_json_merge(fields, record);
	if (o->cli.jobs > 1 && sbx_json_is(fields, "op", "cdp"))
		return sbx_refuse(e, SBX_INVALID, "cdp takes no -j");
	/* A step's own "id" is the caller's label for it. */
	sbx_json_set_str(place, "id", o->sandbox);

	return step_run(&(struct step){ .record = o->sandbox != NULL ? place : record,
			    .result = record,
			    .strict = o->sandbox == NULL && o->cli.sandbox == NULL,
			    .e = e },
	    fields);
}

static int
write_to_stdout(const char *sandbox, json_object *fields)
{
	SBX_AUTOPUT json_object *record = sbx_record_new(sandbox);
	struct sbx_error e;
	struct step s = { .record = record, .result = record, .to_stdout = true, .e = &e };

	return step_run(&s, fields) == 0 ? SBX_EXIT_OK : sbx_cli_fail(&e, SBX_EXIT_FAILED);
}

int
main(int argc, char *argv[])
{
	static struct options o = { .cli = { help, ":s:o:j:", long_options, .reads_records = true } };

	if (argc == 2 && strcmp(argv[1], SBX_READER_OPTION) == 0)
		sbx_devtools_reader_main();
	sbx_distrust_agents();

	SBX_AUTOPUT json_object *fields = sbx_json_object();
	for (int ch; (ch = sbx_cli_next(&o.cli, argc, argv)) != -1;)
		take_option(&o, ch, fields);
	if (optind < argc)
		take_operands(&o.cli, fields, argv + optind, (size_t)(argc - optind));

	bool steps = optind == argc && o.cli.sandbox != NULL, raw = sbx_json_is(fields, "path", "-");
	if (o.cli.jobs > 1 && (steps || o.bail))
		sbx_cli_reject(&o.cli, "steps are taken in turn, so there is no -j");
	if (raw && (o.cli.sandbox == NULL || o.cli.output != NULL))
		sbx_cli_reject(&o.cli, "a FILE of - is stdout: give -s, and no -o");
	sbx_cli_check(&o.cli);
	if (raw)
		return write_to_stdout(o.cli.sandbox, fields);
	o.given = sbx_json_text(fields, NULL);
	if (steps) {
		o.sandbox = o.cli.sandbox;
		o.cli.sandbox = NULL;
	}
	return sbx_stage_run(&o.cli,
	    &(struct sbx_stage){ act, &o, step_results, .key = steps ? "op" : NULL, .bails = o.bail });
}
