/* sbx-run: one command in a fresh sandbox. */
#pragma once

#include "cli/direct.h"
#include "cli/run.h"
#include "cli/spec.h"

struct run_options {
	struct sbx_cli cli;
	struct sbx_spec_options sandbox;
	struct sbx_command_options command;
	const char *pool;
	struct sbx_run steps;
	const char *doubtful; /* the command's first word, if that may have been meant as the image */
	int status;	      /* the command's, or -1 if it has not been tried */
};

/* Exits on a usage error. */
void run_parse(struct run_options *o, int argc, char *const argv[]);
