#pragma once

#include "cli/direct.h"

struct options {
	struct sbx_cli cli;
	enum { RUN, LIST, ATTACH, SIGNAL } mode;
	struct sbx_command_options command;
	const char *save;
	bool stop, frames;
	int64_t pid, offset, signal;
};

/* Both return the exit status. */
int run_records(struct options *o);
int run_direct(struct options *o);
