/*
 * Which processors a sandbox with --cpus runs on. A quota alone is invisible to most programs, which start a
 * thread for each processor that they may use.
 */
#pragma once

#include <sched.h>
#include <stdint.h>

#include "base/error.h"

/* As many as Linux can have. */
#define SBX_MAX_PROCESSORS 8192

struct sbx_processors {
	cpu_set_t set[SBX_MAX_PROCESSORS / CPU_SETSIZE];
};

/* Takes those of the caller's that the fewest sandboxes have, until this process ends. 0 takes all. The count
 * is kept in the working directory. */
int sbx_processors_take(struct sbx_processors *p, int64_t millicpus, struct sbx_error *e);
/* The lowest number among them. */
int64_t sbx_processors_first(const struct sbx_processors *p);
/* For a machine that may not be the one on which they were taken: as many of the caller's, from that place
 * on. */
int sbx_processors_pick(struct sbx_processors *p, int64_t millicpus, int64_t first, struct sbx_error *e);
/* Keeps the calling thread, and what it starts, on them. */
int sbx_processors_keep_to(const struct sbx_processors *p, struct sbx_error *e);
