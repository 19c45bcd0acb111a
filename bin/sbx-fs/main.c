/* sbx-fs: files in, out and inside. */
#include <limits.h>
#include <string.h>

#include "base/progress.h"
#include "base/units.h"
#include "cli/stage.h"
#include "client/connect.h"
#include "client/decoder.h"
#include "client/host_disk.h"
#include "filter/filter.h"
#include "fs.h"
#include "record/record.h"
#include "state/history.h"

/* The capitals have no short form. */
static const struct option long_options[] = {
	{ "user", required_argument, NULL, 'u' },
	{ "json", no_argument, NULL, 'J' },
	{ "max-size", required_argument, NULL, 'M' },
	{ "with-git", no_argument, NULL, 'G' },
	{ "force", no_argument, NULL, 'F' },
	{ "rescue", no_argument, NULL, 'K' },
	{ "salvage", no_argument, NULL, 'S' },
	{ "mode", required_argument, NULL, 'm' },
	{ "recursive", no_argument, NULL, 'r' },
	{ "parents", no_argument, NULL, 'p' },
	{ "count", required_argument, NULL, 'C' },
	{ "timeout", required_argument, NULL, 'T' },
	{ "ready-fd", required_argument, NULL, 'R' },
	{ "exclude", required_argument, NULL, 'X' },
	{ "gitignore", no_argument, NULL, 'I' },
	{ "no-baseline", no_argument, NULL, 'N' },
	{ "keeper-fd", required_argument, NULL, 'Q' },
	{ "patch", no_argument, NULL, 'P' },
	{ "save", required_argument, NULL, 'V' },
	{ "from", required_argument, NULL, 'O' },
	{ "since", required_argument, NULL, 'E' },
	{ "amend", required_argument, NULL, 'A' },
	{ "dry-run", no_argument, NULL, 'D' },
	SBX_OPTIONS_STAGE,
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-fs put [-s ID] [options] SRC... DEST\n"
    "       sbx-fs get|mv [-s ID] [options] SRC DEST\n"
    "       sbx-fs diff [-s ID] [options] PATH\n"
    "       sbx-fs apply [-s ID] [options] PATH HOSTDIR\n"
    "       sbx-fs read|write|ls|stat|mkdir|rm|watch [-s ID] [options] PATH\n"
    "Work on the files of each sandbox on stdin, or of the one named by -s.\n"
    "Relative paths inside stay in the working directory. {FIELD} in a host path expands per record.\n\n"
    "  -u, --user USER      act as USER, not as the image's default account\n"
    "      --exclude PATTERN  put, diff, apply: leave out what matches, as in .gitignore\n"
    "      --gitignore      put, diff, apply: leave out what git ignores\n"
    "      --no-baseline    put: keep nothing for diff and apply\n"
    "      --patch          diff: print a patch for git apply\n"
    "      --save FILE      diff: also store the changes with their contents\n"
    "      --from FILE      diff, apply, read: take stored changes, in place of a sandbox\n"
    "      --since FILE     diff: leave out what is still as in those stored changes\n"
    "      --amend DIR      diff --from: take the new bytes of each file that DIR has from there\n"
    "      --dry-run        apply: only say what would happen\n"
    "      --max-size SIZE  get, read, diff, apply: refuse more than this (0 for no limit)\n"
    "      --with-git       get: take git's repositories too, whose hooks can run on the host\n"
    "      --force          get: replace files that were changed on the host meanwhile\n"
    "      --rescue         get: if files on the host are in the way, copy to a new directory\n"
    "      --salvage        get, diff, apply: also from a sandbox that a full disk on the host has ended\n"
    "  -m, --mode MODE      write: the file's mode, in octal\n"
    "  -r, --recursive      watch: also every directory below\n"
    "      --count N        watch: end after N events\n"
    "      --timeout TIME   watch: end after TIME\n"
    "      --ready-fd FD    watch: write a newline to FD once watching\n"
    "      --json           with -s: print a record\n" SBX_HELP_STAGE;

static int
parse_mode(const char *s, int64_t *mode, struct sbx_error *e)
{
	size_t len = strspn(s, "01234567");

	if (len == 0 || len > 4 || s[len] != '\0' || (*mode = strtol(s, NULL, 8)) > 0777)
		return sbx_refuse(e, SBX_INVALID, "\"%s\" is not an octal mode up to 0777", s);
	return 0;
}

static int
take_option(struct options *o, int ch, const char *arg, struct sbx_error *e)
{
	switch (ch) {
	case 'u':
		o->user = arg;
		return sbx_user_check(arg, e);
	case 'S':
		sbx_accept_damage();
		return 0;
	case 'M':
		return sbx_parse_size(arg, &o->max_size, e);
	case 'm':
		return parse_mode(arg, &o->mode, e);
	case 'C':
		return sbx_parse_int(arg, 1, INT64_MAX, &o->count, e);
	case 'T':
		return sbx_parse_duration(arg, &o->timeout_ms, e);
	case 'R':
		return sbx_parse_int(arg, 3, INT_MAX, &o->ready_fd, e);
	case 'Q':
		return sbx_parse_int(arg, 0, INT_MAX, &o->keeper_fd, e);
	case 'V':
		o->save = arg;
		return arg[0] != '\0' ? 0 : sbx_refuse(e, SBX_INVALID, "the path is empty");
	case 'O':
		o->from = arg;
		o->cli.reads_records = false;
		return 0;
	case 'E':
		o->since = arg;
		return 0;
	case 'A':
		o->amend = arg;
		return 0;
	case 'X':
		sbx_list_add(&o->exclude, arg);
		return sbx_filter_check(arg, e);
	default:
		o->gitignore |= ch == 'I';
		o->patch |= ch == 'P';
		o->dry_run |= ch == 'D';
		o->no_baseline |= ch == 'N';
		o->recursive |= ch == 'r';
		o->json |= ch == 'J';
		o->with_git |= ch == 'G';
		o->force |= ch == 'F';
		o->rescue |= ch == 'K';
		return 0;
	}
}

static void
check_stored_mode(struct options *o, int argc, char *argv[])
{
	bool reads = strcmp(o->verb->name, "read") == 0;

	o->path = o->from;
	o->to = argc > 1 ? argv[1] : NULL;
	if (reads && (argc != 2 || o->json || o->cli.output != NULL || o->max_size != -1))
		sbx_cli_reject(&o->cli, "with --from, read takes one PATH and no other option");
	if (!reads && argc != o->verb->arguments)
		sbx_cli_reject(&o->cli, "with --from, %s takes %s", o->verb->name,
		    o->verb->arguments == 2 ? "only HOSTDIR" : "no PATH");
	if (o->cli.sandbox != NULL || o->gitignore)
		sbx_cli_reject(&o->cli, "--from takes neither -s nor --gitignore");
}

static const char *
operands_of(const struct verb *verb)
{
	if (verb->run == do_apply)
		return "PATH and HOSTDIR";
	return verb->arguments == 2 ? "SRC and DEST" : "one PATH";
}

static void
take_arguments(struct options *o, int argc, char *argv[])
{
	const struct verb *verb = verbs;

	while (verb->name != NULL && (argc == 0 || strcmp(argv[0], verb->name) != 0))
		verb++;
	if (verb->name == NULL) {
		sbx_cli_reject(&o->cli,
		    "name one of put, get, diff, apply, mv, read, write, ls, stat, mkdir, rm and watch");
		return;
	}
	o->verb = verb;
	o->path = argc > 1 ? argv[1] : ".";
	o->to = argc > 2 ? argv[argc - 1] : NULL;
	o->sources = argv + 1;
	o->source_count = argc - 2;
	sbx_cli_only(&o->cli, verb->name, "MGFKSmrpCTRXINQPVOEDA", verb->options);
	if (o->from != NULL)
		check_stored_mode(o, argc, argv);
	else if (argc - 1 != verb->arguments && !(argc > 3 && verb->run == do_put) &&
	    !(argc == 1 && strcmp(verb->name, "ls") == 0))
		sbx_cli_reject(&o->cli, "%s takes %s", verb->name, operands_of(verb));
	for (int i = 1; i < argc; i++)
		if (argv[i][0] == '\0')
			sbx_cli_reject(&o->cli, "a path is empty");
	if (o->amend != NULL && o->from == NULL)
		sbx_cli_reject(&o->cli, "--amend needs --from");
	if (o->ready_fd != -1 && o->cli.sandbox == NULL)
		sbx_cli_reject(&o->cli, "--ready-fd needs -s");
}

static int
run_one(json_object *record, void *arg, struct sbx_error *e)
{
	const struct options *o = arg;
	int result = o->verb->run(record, o, e);

	sbx_progress_clear();
	if (result == -1)
		sbx_history_explain(record, e);
	if (result == -1 && (strcmp(o->verb->name, "put") == 0 || strcmp(o->verb->name, "write") == 0))
		sbx_host_disk_explain(sbx_json_str(record, "id"), e);
	return result;
}

static int
run_on_stored(const struct options *o)
{
	SBX_AUTOPUT json_object *record = sbx_json_object();
	struct sbx_error e;
	int result = o->verb->run(record, o, &e);

	if (!o->json)
		return result == 0 ? SBX_EXIT_OK : sbx_cli_fail_output(&e);
	if (result == -1)
		sbx_record_fail(record, &e);
	if (sbx_record_print(record, o->cli.output, &e) == -1)
		return sbx_cli_fail_output(&e);
	return result == 0 ? SBX_EXIT_OK : SBX_EXIT_FAILED;
}

int
main(int argc, char *argv[])
{
	struct options o = { .cli = { .help = help,
				 .short_options = ":s:o:j:u:m:rp",
				 .long_options = long_options,
				 .reads_records = true },
		.max_size = -1,
		.mode = -1,
		.count = -1,
		.timeout_ms = -1,
		.ready_fd = -1,
		.keeper_fd = -1 };
	struct sbx_error e;

	sbx_distrust_agents();
	for (int ch; (ch = sbx_cli_next(&o.cli, argc, argv)) != -1;)
		sbx_cli_value(&o.cli, take_option(&o, ch, optarg, &e), &e);
	take_arguments(&o, argc - optind, argv + optind);
	sbx_cli_check(&o.cli);
	if (o.verb == NULL)
		return SBX_EXIT_USAGE;

	if (strcmp(o.verb->name, "get") == 0)
		guard_signals();
	/* Not where it would get in among a file that is being shown or typed. */
	if (strcmp(o.verb->name, "write") == 0 ? !isatty(STDIN_FILENO) :
						 !(o.verb->prints && isatty(STDOUT_FILENO)))
		sbx_progress_start();
	/* -o picks from the entries where a verb prints those, and otherwise asks for the record. */
	o.json |= o.cli.output != NULL && (!o.verb->prints || strcmp(o.verb->name, "read") == 0);
	if (o.from != NULL)
		return run_on_stored(&o);
	if (o.cli.sandbox == NULL || o.json)
		return sbx_stage_run(&o.cli,
		    &(struct sbx_stage){ run_one, &o, o.verb->results, .ids = NULL });

	SBX_AUTOPUT json_object *record = sbx_record_new(o.cli.sandbox);
	if (run_one(record, &o, &e) == 0)
		return SBX_EXIT_OK;
	return sbx_cli_fail_output(&e);
}
