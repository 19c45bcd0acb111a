#pragma once

#include <stdatomic.h>

#include "batch/job.h"
#include "batch/key.h"
#include "batch/results.h"
#include "record/cli.h"

struct batch {
	struct sbx_cli cli;
	json_object *defaults;
	struct sbx_job_keys keys;
	struct sbx_results results;

	bool slurm;
	const char *shared, *node_home;
	struct sbx_list sbatch;
	int64_t per_task;

	atomic_size_t done, failed, running;
};

/* tally.c */

/* Makes a job of a record that has been read. They must come in the input's order. */
void admit(json_object *record, void *batch);
/* Says the error on stderr with the job's name, and stores it. */
void fail_job(json_object *job, const struct sbx_error *e);
void count_result(struct batch *b, json_object *result);
void show_progress(struct batch *b);

/* These return the exit status. */
int run_here(struct batch *b);
