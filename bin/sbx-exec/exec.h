#pragma once

#include "client/exec.h"
#include "record/cli.h"

struct options {
	struct sbx_cli cli;
	enum { RUN, LIST, ATTACH, SIGNAL } mode;
	struct sbx_exec spec;
	struct sbx_list argv, env;
	json_object *withheld;
	const char *save;
	bool inherit_env, json, stream, stop, no_stdin;
	int64_t pid, offset, signal;
};

/* Both return the exit status. */
int run_records(struct options *o);
int run_direct(struct options *o);

/* Says so if a command that was not found names a program of the host's that no image shows. */
void hint_host_program(const struct sbx_list *argv, bool started);
