/* fc-snap: snapshots, for every provider. */
#include <stdio.h>
#include <string.h>

#include "base/progress.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/named.h"
#include "cli/stage.h"
#include "client/save.h"
#include "image/chore.h"
#include "record/record.h"
#include "snap.h"

const char help[] =
    "usage: fc-snap save [-s ID] [--note TEXT] [--without VARIABLE] NAME\n"
    "       fc-snap restore [-n COUNT] [options of sbx-boot] NAME\n"
    "       fc-snap list|verify [NAME...]\n"
    "       fc-snap remove NAME...\n"
    "       fc-snap export NAME >FILE\n"
    "       fc-snap import [--max-size SIZE] NAME <FILE\n"
    "Save sandboxes as snapshots, and start any number of clones from them.\n\n"
    "      --note TEXT      up to 256 bytes, which list shows\n"
    "      --without VARIABLE  keep no snapshot that holds this variable's value\n"
    "      --max-size SIZE  refuse an archive that takes more space (default 100G; 0 for no limit)\n" SBX_HELP_STAGE;

static const struct option long_options[] = {
	{ "note", required_argument, NULL, 'N' },
	{ "without", required_argument, NULL, 'W' },
	{ "max-size", required_argument, NULL, 'M' },
	SBX_OPTIONS_STAGE,
	SBX_OPTIONS_END,
};

static const struct sbx_column columns[] = {
	{ "NAME", "name", false },
	{ "KIND", "kind", false },
	{ "PROVIDER", "provider", false },
	{ "IMAGE", "image", false },
	{ "SIZE", "bytes", true },
	{ "CREATED", "created", false },
	{ "ERROR", "error.code", false },
	{ "NOTE", "note", false },
	{ NULL, NULL, false },
};

struct options {
	struct sbx_cli cli;
	const char *name, *note;
	struct sbx_list without;
	int64_t max_size;
};

static int
save(json_object *record, void *arg, struct sbx_error *e)
{
	const struct options *o = arg;
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;
	SBX_AUTOBUF struct sbx_buf name = { 0 };
	char id[SBX_NAME_SIZE];

	if (sbx_sandbox_identify(record, id, e) == -1 ||
	    sbx_record_expand(record, o->name, true, &name, e) == -1 || sbx_name_check(name.data, e) == -1 ||
	    sbx_save(record, &s, NULL, e) == -1 || refuse_values(&s, &o->without, e) == -1)
		return -1;
	sbx_json_set_str(s.meta, "note", o->note);
	if (sbx_snapshot_seal(&s, SBX_SEAL_HASH | SBX_SEAL_SYNC, e) == -1 ||
	    sbx_snapshot_publish(&s, name.data, e) == -1)
		return -1;
	sbx_json_set_str(record, "snapshot", name.data);
	sbx_json_copy(record, s.meta, "kind");
	return 0;
}

static json_object *
list(const char *name, void *arg, struct sbx_error *e)
{
	return sbx_snapshot_describe(name, e);
}

static json_object *
verify(const char *name, void *arg, struct sbx_error *e)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;

	return sbx_snapshot_open(&s, name, e) == 0 && sbx_snapshot_verify(&s, e) == 0 ?
	    sbx_named_state(name, "intact") :
	    NULL;
}

static json_object *
remove_one(const char *name, void *arg, struct sbx_error *e)
{
	return sbx_snapshot_remove(name, e) == 0 ? sbx_named_state(name, "removed") : NULL;
}

/* This program is static and so must not hold libarchive. Export and import go on in sbx-image. */
static int
transfer(const char *verb, const struct options *o)
{
	char path[PATH_MAX], size[24];
	char *argv[] = { program_invocation_short_name, SBX_TRANSFER_OPTION, (char *)verb, (char *)o->name,
		size, (char *)o->cli.output, NULL };
	struct sbx_error e;

	snprintf(size, sizeof(size), "%lld", (long long)o->max_size);
	if (sbx_find_sibling("sbx-image", path, &e) == 0 && execv(path, argv) == -1)
		sbx_error_sys(&e, errno, "run %s", path);
	return sbx_cli_fail(&e, SBX_EXIT_FAILED);
}

static const struct verb {
	const char *name, *options;
	int least, most;
	sbx_named_action *action;
	int archive; /* the descriptor that carries one, or -1 */
} verbs[] = {
	{ "save", "NWsj", 1, 1, NULL, -1 },
	{ "list", "", 0, INT32_MAX, list, -1 },
	{ "verify", "", 0, INT32_MAX, verify, -1 },
	{ "remove", "", 1, INT32_MAX, remove_one, -1 },
	{ "export", "", 1, 1, NULL, STDOUT_FILENO },
	{ "import", "M", 1, 1, NULL, STDIN_FILENO },
};

static const struct verb *
take_arguments(struct options *o, int argc, char *argv[])
{
	const struct verb *verb = NULL;
	struct sbx_error e;

	for (size_t i = 0; i < SBX_COUNT(verbs) && argc > 0; i++)
		verb = strcmp(argv[0], verbs[i].name) == 0 ? &verbs[i] : verb;
	if (verb == NULL) {
		sbx_cli_reject(&o->cli,
		    "start with one of save, restore, list, verify, remove, export and import");
		return NULL;
	}
	o->cli.reads_records &= verb == &verbs[0];
	if (argc - 1 < verb->least || argc - 1 > verb->most)
		sbx_cli_reject(&o->cli, "%s takes %s NAME", verb->name, verb->most == 1 ? "one" : "a");
	else if (verb == &verbs[0] && strchr(argv[1], '{') == NULL && sbx_name_check(argv[1], &e) == -1)
		sbx_cli_reject(&o->cli, "%s", e.msg);
	if (isatty(verb->archive))
		sbx_cli_reject(&o->cli, "%s needs a file or a pipe, not a terminal", verb->name);
	if (o->note != NULL && (strlen(o->note) > 256 || !sbx_utf8_valid(o->note, strlen(o->note))))
		sbx_cli_reject(&o->cli, "--note takes up to 256 bytes of UTF-8");
	if (o->cli.always)
		sbx_cli_reject(&o->cli, "a failed record is never saved, so there is no --always");
	sbx_cli_only(&o->cli, verb->name, "NWMsj", verb->options);
	return verb;
}

int
main(int argc, char *argv[])
{
	static const char *const results[] = { "snapshot", "kind", NULL };
	static struct options o = { { help, ":s:o:j:", long_options, .reads_records = true },
		.max_size = 100 * SBX_GIB };
	struct sbx_error e;

	if (argc > 1 && strcmp(argv[1], "restore") == 0)
		return restore(argc, argv);
	if (argc > 1 && strcmp(argv[1], "fork") == 0)
		return fork_sandboxes(argc, argv);
	if (argc > 1 && strcmp(argv[1], "afresh") == 0)
		return boot_afresh(argc, argv);
	for (int ch; (ch = sbx_cli_next(&o.cli, argc, argv)) != -1;) {
		if (ch == 'N')
			o.note = optarg;
		else if (ch == 'W' && getenv(optarg) == NULL)
			sbx_cli_reject(&o.cli, "--without takes the name of a variable that is set");
		else if (ch == 'W')
			sbx_list_add(&o.without, optarg);
		else
			sbx_cli_value(&o.cli, sbx_parse_size(optarg, &o.max_size, &e), &e);
	}

	const struct verb *verb = take_arguments(&o, argc - optind, argv + optind);
	sbx_cli_check(&o.cli);
	if (verb == NULL)
		return SBX_EXIT_USAGE;
	o.name = argv[optind + 1];
	if (verb->archive != -1)
		return transfer(verb->name, &o);
	sbx_progress_start();
	o.cli.columns = verb->action == list ? columns : NULL;
	if (verb->action != NULL)
		return sbx_named_run(&o.cli, argv + optind + 1, "snapshots", verb->action, &o);
	return sbx_stage_run(&o.cli, &(struct sbx_stage){ save, &o, results, .ids = NULL });
}
