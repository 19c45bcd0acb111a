#include "cli/cli.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/cancel.h"
#include "config.h"
#include "record/reader.h"
#include "record/record.h"

enum { MAX_JOBS = 1024 };

void
sbx_cli_reject(struct sbx_cli *cli, const char *fmt, ...)
{
	char text[sizeof(cli->usage.msg)];
	va_list ap;

	if (cli->rejected)
		return;
	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	sbx_error_set(&cli->usage, SBX_INVALID, "%s", text);
	cli->rejected = true;
}

void
sbx_cli_value(struct sbx_cli *cli, int result, const struct sbx_error *e)
{
	if (result == -1)
		sbx_cli_reject(cli, "%s: %s", cli->given, e->msg);
}

void
sbx_cli_only(struct sbx_cli *cli, const char *verb, const char *special, const char *own)
{
	for (; *special != '\0'; special++) {
		const struct option *option = cli->long_options;

		if (!cli->seen[(size_t)*special] || strchr(own, *special) != NULL)
			continue;
		while (option->name != NULL && option->val != *special)
			option++;
		sbx_cli_reject(cli, "%s takes no --%s", verb, option->name);
	}
}

static _Noreturn void
print_and_exit(const char *first, const char *second)
{
	printf("%s%s", first, second);
	exit(fflush(stdout) == 0 ? SBX_EXIT_OK : SBX_EXIT_FAILED);
}

/* Returns whether it was one of the shared options. */
static bool
take_shared(struct sbx_cli *cli, int ch)
{
	struct sbx_error e;

	switch (ch) {
	case SBX_OPT_HELP:
		print_and_exit(cli->help, "");
	case SBX_OPT_VERSION:
		print_and_exit(program_invocation_short_name, " " PACKAGE_VERSION "\n");
	case SBX_OPT_ALWAYS:
		cli->always = true;
		return true;
	case SBX_OPT_IF_ANY:
		cli->if_any = true;
		return true;
	case 's':
		cli->sandbox = optarg;
		return true;
	case 'j':
		sbx_cli_value(cli, sbx_parse_int(optarg, 1, MAX_JOBS, &cli->jobs, &e), &e);
		return true;
	case 'o':
		if (sbx_fields_valid(optarg))
			cli->output = optarg;
		else
			sbx_cli_reject(cli, "-o needs a field, or fields between commas");
		return true;
	default:
		return false;
	}
}

/* Stores the option that getopt just read in cli->given, without any "=value". */
static void
note_option(struct sbx_cli *cli, char *argv[], int ch, int index)
{
	bool separate = index != -1 && optarg != NULL && optarg == argv[optind - 1];
	const char *word = argv[optind - 1 - separate];
	bool failed = ch == '?' || ch == ':';

	if (index != -1 || (failed && sbx_after(word, "--") != NULL))
		snprintf(cli->given, sizeof(cli->given), "%.*s", (int)strcspn(word, "="), word);
	else
		snprintf(cli->given, sizeof(cli->given), "-%c", failed ? optopt : ch);
}

/* After a mistyped option getopt may stop short of -s, which says that stdin holds no records. */
static void
find_direct_mode(struct sbx_cli *cli, int argc, char *argv[])
{
	for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++)
		if ((strcmp(argv[i], "-s") == 0 && i + 1 < argc) || sbx_after(argv[i], "--sandbox") != NULL)
			cli->reads_records = false;
}

int
sbx_cli_next(struct sbx_cli *cli, int argc, char *argv[])
{
	if (cli->jobs == 0) {
		cli->jobs = 1;
		opterr = 0;
		sbx_reserve_stdio();
		/* What a tool makes, it must be able to use. */
		umask(umask(0) & 077);
		signal(SIGPIPE, SIG_IGN);
		signal(SIGXFSZ, SIG_IGN);
		signal(SIGCHLD, SIG_DFL);
	}
	for (;;) {
		if (cli->respell != NULL && optind < argc && argv[optind][0] == '-')
			cli->respell(cli, argv + optind);

		int index = -1;
		int ch = getopt_long(argc, argv, cli->short_options, cli->long_options, &index);

		if (ch == -1) {
			if (cli->seen['?'])
				find_direct_mode(cli, argc, argv);
			return -1;
		}
		note_option(cli, argv, ch, index);
		if (ch < (int)SBX_COUNT(cli->seen))
			cli->seen[ch] = true;
		if (ch == ':')
			sbx_cli_reject(cli, "%s needs a value", cli->given);
		else if (ch == '?' && optopt != 0 && cli->given[1] == '-' &&
		    strchr(argv[optind - 1], '=') != NULL)
			sbx_cli_reject(cli, "%s takes no value", cli->given);
		else if (ch == '?' ||
		    (index != -1 && strcmp(cli->given + 2, cli->long_options[index].name) != 0))
			sbx_cli_reject(cli, "unknown option %s", cli->given);
		else if (!take_shared(cli, ch))
			return ch;
	}
}

void
sbx_cli_fail_input(const struct sbx_cli *cli, const struct sbx_error *failure)
{
	SBX_AUTO(sbx_reader_free) struct sbx_reader reader;
	struct sbx_error e;

	sbx_cancel_catch(true);
	sbx_reader_init(&reader, STDIN_FILENO, "id");
	for (;;) {
		SBX_AUTOPUT json_object *record = NULL;
		int got = sbx_reader_next(&reader, &record, &e);

		if (got == 0)
			return;
		if (got == -1)
			record = sbx_json_object();
		if (!sbx_record_failed(record))
			sbx_json_set_error(record, failure);
		if (sbx_record_print(record, cli->output, &e) == -1)
			return;
	}
}

void
sbx_cli_check(struct sbx_cli *cli)
{
	bool reads = cli->reads_records && cli->sandbox == NULL;
	struct stat st;

	if (reads && isatty(STDIN_FILENO))
		sbx_cli_reject(cli, "name a sandbox with -s, or pipe records in");
	if (!cli->rejected)
		return;
	sbx_warn("%s (see %s --help)", cli->usage.msg, program_invocation_short_name);
	/* So that a later "sbx-ctl stop" still cleans up. */
	sbx_error_set(&cli->usage, SBX_INVALID, "%s: %s", program_invocation_short_name, cli->usage.msg);
	if (reads && fstat(STDIN_FILENO, &st) == 0 && (S_ISFIFO(st.st_mode) || S_ISSOCK(st.st_mode)))
		sbx_cli_fail_input(cli, &cli->usage);
	exit(SBX_EXIT_USAGE);
}

int
sbx_cli_fail(const struct sbx_error *e, int status)
{
	sbx_warn("%s: %s", sbx_code_name(e->code), e->msg);
	return status;
}

int
sbx_cli_fail_output(const struct sbx_error *e)
{
	return e->errnum == EPIPE ? SBX_EXIT_FAILED : sbx_cli_fail(e, SBX_EXIT_FAILED);
}
