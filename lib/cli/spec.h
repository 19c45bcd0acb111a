/* A spec from the command line. */
#pragma once

#include "cli/cli.h"
#include "spec/spec.h"

/* getopt's value for a field's long option is this, plus the number of its row. */
enum { SBX_OPT_FIELD = 0x200 };

struct sbx_spec_options {
	unsigned with,
	    without;	   /* the tool takes the fields that have all of the first, and none of the second */
	bool own_policy;   /* the tool is given the policy's options, as if they were its own */
	json_object *spec; /* whole once sbx_spec_next has returned -1 */
	bool drained;	   /* a pipe has been read, so the options cannot be read a second time */
	char early[32];	   /* an option that was given and is not SBX_AT_TAKE, or "" */
	struct sbx_list words; /* the options that set fields other than the policy, each as --NAME=VALUE */

	const char *own_letters, *file;
	struct sbx_list filed, rules;
	bool offline;
};

/* Adds the fields to cli's options and help. An option of the tool's own hides a field's of that name. */
void sbx_spec_add_options(struct sbx_cli *cli, unsigned with, unsigned without);
/* sbx_cli_next, for a tool that takes a spec. The first call adds the options. */
int sbx_spec_next(struct sbx_spec_options *o, struct sbx_cli *cli, int argc, char *argv[]);
/* After the options: the one argument, which is a name. */
char *sbx_spec_operand(struct sbx_cli *cli, int argc, char *argv[]);
void sbx_spec_options_free(struct sbx_spec_options *o);
/* Whether the words cannot be passed on as they were given, since they hold a spec or cannot be read again.
 */
bool sbx_spec_needs_rewording(const struct sbx_spec_options *o);
