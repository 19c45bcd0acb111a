/* The options and usage errors that all tools share. Unlike the rest of the library, this exits. */
#pragma once

#include <getopt.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "record/record.h"

enum { SBX_EXIT_OK, SBX_EXIT_FAILED, SBX_EXIT_USAGE };
/* For a tool whose status is otherwise its command's. */
enum { SBX_EXIT_OWN_FAILURE = 125 };

enum {
	SBX_OPT_HELP = 0x100,
	SBX_OPT_VERSION,
	SBX_OPT_ALWAYS,
	SBX_OPT_IF_ANY,
	SBX_OPT_TOOL, /* the first value for a tool's own long options */
};

/* clang-format off */
/* Ends every tool's table of long options. */
#define SBX_OPTIONS_END \
	{ "output", required_argument, NULL, 'o' }, \
	{ "help", no_argument, NULL, SBX_OPT_HELP }, \
	{ "version", no_argument, NULL, SBX_OPT_VERSION }, \
	{ NULL, 0, NULL, 0 }
/* For tools that read records. */
#define SBX_OPTIONS_STAGE \
	{ "sandbox", required_argument, NULL, 's' }, \
	{ "jobs", required_argument, NULL, 'j' }, \
	{ "always", no_argument, NULL, SBX_OPT_ALWAYS }, \
	{ "if-any", no_argument, NULL, SBX_OPT_IF_ANY }
/* clang-format on */

#define SBX_HELP_STAGE \
	"  -s, --sandbox ID     work on this sandbox and read no records\n" \
	"  -o, --output FIELDS  print one field as plain bytes, or several as CSV\n" \
	"  -j, --jobs N         work on N records at once, keeping their order\n" \
	"      --always         also work on records that have failed\n" \
	"      --if-any         succeed even if no record arrives\n"

struct sbx_cli {
	const char *help;
	const char *short_options;
	const struct option *long_options;
	bool reads_records;		  /* so a usage error passes stdin's records on as failed */
	const struct sbx_column *columns; /* of the table that sbx_named_run shows on a terminal, or NULL */

	bool no_records; /* stdout is a command's, so a failure to start shows only on stderr */
	/* May replace the first of the words that are left, which is an option, before it is read. Or NULL.
	 */
	void (*respell)(struct sbx_cli *cli, char *words[]);

	const char *sandbox, *output;
	int64_t jobs;
	bool always, if_any;

	bool rejected;
	struct sbx_error usage;
	bool seen[128]; /* the options given, by their letters */
	char given[32]; /* the latest option, as it was written */
};

/*
 * Returns the tool's next own option with optarg set, or -1. Long options must be spelled in full,
 * so that a new option never changes what a script means.
 */
int sbx_cli_next(struct sbx_cli *cli, int argc, char *argv[]);
/* Notes a usage error. The first one counts. */
void sbx_cli_reject(struct sbx_cli *cli, const char *fmt, ...) SBX_PRINTF(2, 3);
/* Notes e as the latest option's usage error if result is -1. */
void sbx_cli_value(struct sbx_cli *cli, int result, const struct sbx_error *e);
/* Rejects those options among special that were given, but that are not among verb's own. */
void sbx_cli_only(struct sbx_cli *cli, const char *verb, const char *special, const char *own);
/* Exits with status 2 if there was a usage error. */
void sbx_cli_check(struct sbx_cli *cli);
/* Passes stdin's records on, with this error in those that have not failed yet. */
void sbx_cli_fail_input(const struct sbx_cli *cli, const struct sbx_error *failure);
/* Says e on stderr and returns status. */
int sbx_cli_fail(const struct sbx_error *e, int status);
/* The same with status 1, but silent if the reader of stdout has left. */
int sbx_cli_fail_output(const struct sbx_error *e);

/* report.c */
/* Says the error on stderr, and stores it unless an earlier one is there. */
void sbx_record_fail(json_object *record, const struct sbx_error *e);
/* Writes the record's line to stdout. */
int sbx_record_print(json_object *record, const char *fields, struct sbx_error *e);
