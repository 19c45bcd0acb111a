/*
 * Tells one command's processes from all others where there are neither namespaces nor cgroups to do it. The
 * mark is the hard RLIMIT_RSS, which no kernel enforces, every child inherits, and a filter keeps as it is.
 */
#pragma once

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* Whether the container came with all of a command's filters. mark_self fails if that proves untrue. */
bool runtime_filters(void);
/* mark is above 0. */
int mark_self(int64_t mark, struct sbx_error *e);
/* 0 for a process without one, and -1 if it is gone. */
int64_t mark_of(pid_t pid);
/* The next pid in /proc, which may be NULL, or 0 at the end. */
pid_t next_process(DIR *proc);
