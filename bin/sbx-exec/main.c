/* sbx-exec: run a command in a sandbox, or list, attach to or signal those that run there. */
#include <limits.h>
#include <string.h>

#include "base/units.h"
#include "client/decoder.h"
#include "exec.h"

enum { OPT_SAVE = SBX_OPT_AFTER_COMMAND, OPT_STOP, OPT_LIST, OPT_ATTACH, OPT_OFFSET, OPT_SIGNAL, OPT_FRAMES };

static const struct option long_options[] = {
	SBX_OPTIONS_COMMAND,
	{ "interactive", no_argument, NULL, 'i' },
	{ "detach", no_argument, NULL, 'd' },
	{ "save", required_argument, NULL, OPT_SAVE },
	{ "stop", no_argument, NULL, OPT_STOP },
	{ "list", no_argument, NULL, OPT_LIST },
	{ "attach", required_argument, NULL, OPT_ATTACH },
	{ "offset", required_argument, NULL, OPT_OFFSET },
	{ "signal", required_argument, NULL, OPT_SIGNAL },
	{ SBX_FRAMES_OPTION, no_argument, NULL, OPT_FRAMES },
	SBX_OPTIONS_STAGE,
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-exec [-s ID] [options] [-c SCRIPT | -- COMMAND...]\n"
    "       sbx-exec -s ID --list | --attach PID [--offset N] | --signal NAME PID\n"
    "Run a command in each sandbox on stdin, or like ssh in the one named by -s.\n"
    "With no command, each record's own \"argv\", \"env\", \"cwd\" and \"stdin\" are used.\n\n" SBX_HELP_COMMAND
    "  -i, --interactive        change nothing, so that -it works as in Docker\n"
    "  -n, --no-stdin           with -s: leave stdin unread\n"
    "  -d, --detach             return at once, with the command's pid\n"
    "      --json               with -s: print a record, not the output\n"
    "      --save FILE          without -s: put stdout in FILE, which may hold {FIELD}\n"
    "      --stop               with -s: stop the sandbox afterwards\n" SBX_HELP_STAGE;

static int
set_mode(struct options *o, unsigned mode, struct sbx_error *e)
{
	if (o->mode != RUN)
		return sbx_refuse(e, SBX_INVALID, "--list, --attach and --signal exclude each other");
	o->mode = mode;
	return 0;
}

static int
take_option(struct options *o, int ch, const char *arg, struct sbx_error *e)
{
	switch (ch) {
	case OPT_SAVE:
		o->save = arg;
		return 0;
	case OPT_LIST:
		return set_mode(o, LIST, e);
	case OPT_ATTACH:
		return set_mode(o, ATTACH, e) == 0 ? sbx_parse_int(arg, 1, INT_MAX, &o->pid, e) : -1;
	case OPT_OFFSET:
		return sbx_parse_size(arg, &o->offset, e);
	case OPT_SIGNAL:
		return set_mode(o, SIGNAL, e) == 0 ? sbx_parse_signal(arg, &o->signal, e) : -1;
	default:
		o->command.exec.detach |= ch == 'd';
		o->stop |= ch == OPT_STOP;
		o->frames |= ch == OPT_FRAMES;
		return sbx_command_option(&o->command, ch == 'n' ? SBX_OPT_NO_STDIN : ch, arg, e);
	}
}

static void
take_arguments(struct options *o, int argc, char *argv[])
{
	struct sbx_cli *cli = &o->cli;
	struct sbx_error e;

	if (o->mode == SIGNAL && (argc != 1 || sbx_parse_int(argv[0], 1, INT_MAX, &o->pid, &e) == -1))
		sbx_cli_reject(cli, "--signal NAME needs one PID");
	if (o->mode != SIGNAL)
		sbx_command_add_words(&o->command, argv);
	if (o->mode != RUN &&
	    (o->command.argv.len > 0 || o->command.exec.detach || o->command.exec.entrypoint))
		sbx_cli_reject(cli, "--list, --attach and --signal take no command");
	if ((o->mode != RUN || o->stop) && cli->sandbox == NULL)
		sbx_cli_reject(cli, "--list, --attach, --signal and --stop need -s");
	if (o->mode == RUN && cli->sandbox != NULL && o->command.argv.len == 0 && !o->command.exec.entrypoint)
		sbx_cli_reject(cli, "give a command after --, or a script with -c");
	if (o->offset != 0 && o->mode != ATTACH)
		sbx_cli_reject(cli, "--offset needs --attach");
	if (o->save != NULL && (cli->sandbox != NULL || o->command.exec.detach))
		sbx_cli_reject(cli, "--save goes with neither -s nor --detach");
	if (o->stop && o->command.exec.detach)
		sbx_cli_reject(cli, "--stop would end a detached command at once");
}

int
main(int argc, char *argv[])
{
	static struct options o = {
		.cli = { .help = help,
		    .short_options = "+:s:o:j:din" SBX_COMMAND_LETTERS,
		    .long_options = long_options,
		    .reads_records = true },
	};
	struct sbx_error e;

	if (argc == 2 && strcmp(argv[1], SBX_DECODER_OPTION) == 0)
		sbx_decoder_main();
	sbx_distrust_agents();
	for (int ch; (ch = sbx_cli_next(&o.cli, argc, argv)) != -1;)
		sbx_cli_value(&o.cli, take_option(&o, ch, optarg, &e), &e);
	take_arguments(&o, argc - optind, argv + optind);
	sbx_cli_check(&o.cli);

	sbx_command_finish(&o.command);
	o.command.exec.last = o.stop || o.frames;
	return o.cli.sandbox != NULL ? run_direct(&o) : run_records(&o);
}
