/* The installed runsc: where it is, what it can do, and whether it has worked. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

/* Recent releases keep their kernel and other parts in a directory of this name beside runsc. */
#define SBX_RUNSC_PARTS "gvisor-bin"

struct sbx_runsc {
	char program[PATH_MAX];
	char parts[PATH_MAX]; /* or "" */
	bool setuid;	      /* it has --allow-suid */
};

/* Whether there is one, or the user has said that there is. */
bool sbx_runsc_installed(void);
/* A relative SBX_RUNSC is taken from the working directory. */
int sbx_runsc_find(struct sbx_runsc *r, struct sbx_error *e);

/* Whether it has started a sandbox since the host booted. */
bool sbx_runsc_has_worked(const struct sbx_runsc *r);
void sbx_runsc_note_success(const struct sbx_runsc *r);
