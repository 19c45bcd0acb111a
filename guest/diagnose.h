/* Why a program does not run, where the kernel's answer misleads or there is none. */
#pragma once

#include "command.h"

/* Adds the cause and the remedy to e, after execve(2) has failed with why. */
void diagnose_start(const struct program *p, int why, struct sbx_error *e);
/* Returns whether there is something to say about a command that ended with this status, and says it in e. */
bool diagnose_exit(const struct program *p, int status, struct sbx_error *e);
/* Puts the next place to try for name in path, or returns false. *dirs starts as the value of PATH. */
bool next_candidate(const char **dirs, const char *name, char path[PATH_MAX]);
