#pragma once

#include "cli/spec.h"
#include "snapshot/snapshot.h"

extern const char help[];

/* Reads a spec and a name from main's own arguments, and returns the name. Exits on a usage error. */
const char *parse_start(struct sbx_spec_options *o, struct sbx_cli *cli, int argc, char *argv[]);

/* These take main's own arguments, and return the exit status. */
int restore(int argc, char *argv[]);
int fork_sandboxes(int argc, char *argv[]);
int boot_afresh(int argc, char *argv[]);

/* Fails if the snapshot holds the value of one of these variables of ours. */
int refuse_values(const struct sbx_snapshot *snapshot, const struct sbx_list *names, struct sbx_error *e);
