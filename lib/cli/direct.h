/* One command in one sandbox, with the caller's stdin, stdout and signals, as with ssh. */
#pragma once

#include "cli/cli.h"
#include "client/exec.h"

enum {
	SBX_OPT_TIMEOUT = SBX_OPT_TOOL,
	SBX_OPT_ENTRYPOINT,
	SBX_OPT_ENV_FILE,
	SBX_OPT_INHERIT_ENV,
	SBX_OPT_JSON,
	SBX_OPT_STREAM,
	SBX_OPT_NO_STDIN,
	SBX_OPT_AFTER_COMMAND, /* the first value for a tool's own long options */
};

/* clang-format off */
#define SBX_COMMAND_LETTERS "c:u:w:e:t"
#define SBX_OPTIONS_COMMAND \
	{ "command", required_argument, NULL, 'c' }, \
	{ "user", required_argument, NULL, 'u' }, \
	{ "workdir", required_argument, NULL, 'w' }, \
	{ "env", required_argument, NULL, 'e' }, \
	{ "tty", no_argument, NULL, 't' }, \
	{ "env-file", required_argument, NULL, SBX_OPT_ENV_FILE }, \
	{ "entrypoint", no_argument, NULL, SBX_OPT_ENTRYPOINT }, \
	{ "no-stdin", no_argument, NULL, SBX_OPT_NO_STDIN }, \
	{ "timeout", required_argument, NULL, SBX_OPT_TIMEOUT }, \
	{ "inherit-env", no_argument, NULL, SBX_OPT_INHERIT_ENV }, \
	{ "json", no_argument, NULL, SBX_OPT_JSON }, \
	{ "stream", no_argument, NULL, SBX_OPT_STREAM }
/* clang-format on */

#define SBX_HELP_COMMAND \
	"  -c, --command SCRIPT     run SCRIPT with /bin/sh\n" \
	"      --entrypoint         run the command, or else the image's CMD, through its ENTRYPOINT\n" \
	"  -u, --user USER          run as USER, not as the image's account\n" \
	"  -w, --workdir DIR        run in DIR\n" \
	"  -e, --env NAME[=VALUE]   set a variable\n" \
	"      --env-file FILE      set one for each line of FILE\n" \
	"      --inherit-env        pass the host's environment, less what looks secret\n" \
	"      --timeout TIME       kill the command and all that it started after TIME\n" \
	"  -t, --tty                give the command a terminal\n" \
	"      --stream             with a record, also copy output to stderr as it comes\n"

struct sbx_command_options {
	struct sbx_exec exec;
	struct sbx_list argv, env, filed;
	json_object *withheld;
	bool timeout_given, inherit_env, json, stream, no_stdin;
};

/* command.c */
int sbx_command_option(struct sbx_command_options *o, int ch, const char *arg, struct sbx_error *e);
/* Adds the words after the options. As with "sh -c", those after a script are its $0, $1 and so on. */
void sbx_command_add_words(struct sbx_command_options *o, char *const words[]);
/* Once the options are known to be good. */
void sbx_command_finish(struct sbx_command_options *o);

/* direct.c. These set the result's fields in record. agent is a connection to take over, or -1. */
int sbx_direct_run(struct sbx_command_options *o, json_object *record, int agent, struct sbx_error *e);
int sbx_direct_attach(const struct sbx_command_options *o, json_object *record, int64_t pid, int64_t offset,
    struct sbx_error *e);
/* Reports what came of either, and returns the exit status. failure is NULL if there was none. */
int sbx_direct_conclude(const struct sbx_command_options *o, json_object *record, const char *fields,
    const struct sbx_error *failure);

/* hint.c: says so if a command that was not found names a program of the host's that no image shows. */
void sbx_hint_host_program(const struct sbx_list *argv, bool started);
