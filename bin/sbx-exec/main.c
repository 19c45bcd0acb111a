/* sbx-exec: run a command in a sandbox, or list, attach to or signal those that run there. */
#include <limits.h>

#include "base/units.h"
#include "boot/env.h"
#include "client/connect.h"
#include "exec.h"

enum {
	OPT_TIMEOUT = SBX_OPT_TOOL,
	OPT_ENTRYPOINT,
	OPT_ENV_FILE,
	OPT_INHERIT_ENV,
	OPT_JSON,
	OPT_STREAM,
	OPT_SAVE,
	OPT_STOP,
	OPT_LIST,
	OPT_ATTACH,
	OPT_OFFSET,
	OPT_SIGNAL,
};

static const struct option long_options[] = {
	{ "command", required_argument, NULL, 'c' },
	{ "user", required_argument, NULL, 'u' },
	{ "workdir", required_argument, NULL, 'w' },
	{ "env", required_argument, NULL, 'e' },
	{ "env-file", required_argument, NULL, OPT_ENV_FILE },
	{ "entrypoint", no_argument, NULL, OPT_ENTRYPOINT },
	{ "interactive", no_argument, NULL, 'i' },
	{ "tty", no_argument, NULL, 't' },
	{ "no-stdin", no_argument, NULL, 'n' },
	{ "timeout", required_argument, NULL, OPT_TIMEOUT },
	{ "inherit-env", no_argument, NULL, OPT_INHERIT_ENV },
	{ "detach", no_argument, NULL, 'd' },
	{ "json", no_argument, NULL, OPT_JSON },
	{ "stream", no_argument, NULL, OPT_STREAM },
	{ "save", required_argument, NULL, OPT_SAVE },
	{ "stop", no_argument, NULL, OPT_STOP },
	{ "list", no_argument, NULL, OPT_LIST },
	{ "attach", required_argument, NULL, OPT_ATTACH },
	{ "offset", required_argument, NULL, OPT_OFFSET },
	{ "signal", required_argument, NULL, OPT_SIGNAL },
	SBX_OPTIONS_STAGE,
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-exec [-s ID] [options] [-c SCRIPT | -- COMMAND...]\n"
    "       sbx-exec -s ID --list | --attach PID [--offset N] | --signal NAME PID\n"
    "Run a command in each sandbox on stdin, or like ssh in the one named by -s.\n"
    "With no command, each record's own \"argv\", \"env\", \"cwd\" and \"stdin\" are used.\n\n"
    "  -c, --command SCRIPT  run SCRIPT with /bin/sh\n"
    "      --entrypoint     run the command, or else the image's CMD, through its ENTRYPOINT\n"
    "  -u, --user USER      run as USER, not as the image's account\n"
    "  -w, --workdir DIR    run in DIR\n"
    "  -e, --env NAME[=VALUE]  set a variable\n"
    "      --env-file FILE  set one for each line of FILE\n"
    "      --inherit-env    pass the host's environment, less what looks secret\n"
    "      --timeout TIME   kill the command and all that it started after TIME\n"
    "  -t, --tty            give the command a terminal\n"
    "  -i, --interactive    change nothing, so that -it works as in Docker\n"
    "  -n, --no-stdin       with -s: leave stdin unread\n"
    "  -d, --detach         return at once, with the command's pid\n"
    "      --json           with -s: print a record, not the output\n"
    "      --stream         also copy output to stderr as it comes\n"
    "      --save FILE      without -s: put stdout in FILE, which may hold {FIELD}\n"
    "      --stop           with -s: stop the sandbox afterwards\n" SBX_HELP_STAGE;

static int
set_mode(struct options *o, unsigned mode, struct sbx_error *e)
{
	if (o->mode != RUN)
		return sbx_refuse(e, SBX_INVALID, "--list, --attach and --signal exclude each other");
	o->mode = mode;
	return 0;
}

static int
take_option(struct options *o, struct sbx_list *filed, int ch, const char *arg, struct sbx_error *e)
{
	switch (ch) {
	case 'c':
		sbx_list_free(&o->argv);
		sbx_list_add(&o->argv, "/bin/sh");
		sbx_list_add(&o->argv, "-c");
		sbx_list_add(&o->argv, arg);
		return 0;
	case 'u':
		o->spec.user = arg;
		return sbx_user_check(arg, e);
	case 'w':
		o->spec.cwd = arg;
		return 0;
	case 'e':
		return sbx_env_option(&o->env, arg, e);
	case OPT_ENV_FILE:
		return sbx_env_file(filed, arg, e);
	case OPT_TIMEOUT:
		return sbx_parse_duration(arg, &o->spec.timeout_ms, e);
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
		o->spec.tty |= ch == 't';
		o->spec.detach |= ch == 'd';
		o->spec.entrypoint |= ch == OPT_ENTRYPOINT;
		o->no_stdin |= ch == 'n';
		o->inherit_env |= ch == OPT_INHERIT_ENV;
		o->json |= ch == OPT_JSON;
		o->stream |= ch == OPT_STREAM;
		o->stop |= ch == OPT_STOP;
		return 0;
	}
}

static void
take_arguments(struct options *o, int argc, char *argv[])
{
	struct sbx_cli *cli = &o->cli;
	struct sbx_error e;

	if (o->mode == SIGNAL && (argc != 1 || sbx_parse_int(argv[0], 1, INT_MAX, &o->pid, &e) == -1))
		sbx_cli_reject(cli, "--signal NAME needs one PID");
	/* As with "sh -c", words after a script are its $0, $1 and so on. */
	for (int i = 0; o->mode != SIGNAL && i < argc; i++)
		sbx_list_add(&o->argv, argv[i]);

	if (o->mode != RUN && (o->argv.len > 0 || o->spec.detach || o->spec.entrypoint))
		sbx_cli_reject(cli, "--list, --attach and --signal take no command");
	if ((o->mode != RUN || o->stop) && cli->sandbox == NULL)
		sbx_cli_reject(cli, "--list, --attach, --signal and --stop need -s");
	if (o->mode == RUN && cli->sandbox != NULL && o->argv.len == 0 && !o->spec.entrypoint)
		sbx_cli_reject(cli, "give a command after --, or a script with -c");
	if (o->offset != 0 && o->mode != ATTACH)
		sbx_cli_reject(cli, "--offset needs --attach");
	if (o->save != NULL && (cli->sandbox != NULL || o->spec.detach))
		sbx_cli_reject(cli, "--save goes with neither -s nor --detach");
	if (o->stop && o->spec.detach)
		sbx_cli_reject(cli, "--stop would end a detached command at once");
}

int
main(int argc, char *argv[])
{
	static struct options o = {
		.cli = { help, "+:s:o:j:c:u:w:e:ditn", long_options, .reads_records = true },
		.spec = { .argv = &o.argv, .env = &o.env },
	};
	SBX_AUTOLIST struct sbx_list filed = { 0 };
	struct sbx_error e;

	for (int ch; (ch = sbx_cli_next(&o.cli, argc, argv)) != -1;)
		sbx_cli_value(&o.cli, take_option(&o, &filed, ch, optarg, &e), &e);
	sbx_env_fill(&o.env, &filed);
	take_arguments(&o, argc - optind, argv + optind);
	sbx_cli_check(&o.cli);

	if (o.inherit_env)
		o.withheld = sbx_env_inherit(&o.env);
	return o.cli.sandbox != NULL ? run_direct(&o) : run_records(&o);
}
