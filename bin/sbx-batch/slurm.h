/* Job arrays, through Slurm's own commands. All arrays of one batch have one name. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

#define SBX_NODE_SIZE 256

struct sbx_array {
	const char *name;
	size_t tasks;
	int64_t at_once;
	const struct sbx_list *options; /* for sbatch */
	const struct sbx_list *shunned; /* nodes */
	const char *const *script;	/* its path and arguments */
};

struct sbx_task_state {
	char end[16]; /* Slurm's word for it, or "" until it has ended */
	char node[SBX_NODE_SIZE];
};

struct sbx_array_state {
	struct sbx_task_state *tasks;
	size_t count;
	bool alive, cancelled;
};

/* Unsets the variables that would make the commands hide tasks, spare them or wait. */
void sbx_slurm_clear_environment(void);
/* Refuses an option for sbatch that would not work, or have no effect. */
int sbx_slurm_check_option(const char *option, struct sbx_error *e);
/* How many tasks an array may have on this cluster. */
int64_t sbx_slurm_array_limit(struct sbx_error *e);
/* Returns the array's id. */
int64_t sbx_slurm_submit(const struct sbx_array *array, struct sbx_error *e);
/* Updates state. Slurm forgets a task some minutes after its end, but state does not. */
int sbx_slurm_look(const char *name, int64_t id, struct sbx_array_state *state, struct sbx_error *e);
int sbx_slurm_cancel(const char *name, bool only_pending, struct sbx_error *e);
