/* Verbs that work on stored things by name, and read no records. */
#pragma once

#include "cli/cli.h"
#include "cli/table.h"

typedef json_object *sbx_named_action(const char *name, void *arg, struct sbx_error *e);

/*
 * Prints each name's record, or its name and its error, and returns the exit status. With no names it takes
 * all that this directory of $SBX_HOME has, and passes over those that vanish.
 */
int sbx_named_run(const struct sbx_cli *cli, char *const names[], const char *directory,
    sbx_named_action *action, void *arg);
/* The same for names that were listed and not given, which is a NULL-ended array or NULL. */
int sbx_named_run_listed(const struct sbx_cli *cli, char *const names[], sbx_named_action *action, void *arg);
/* A record with a name and a state. */
json_object *sbx_named_state(const char *name, const char *state);
