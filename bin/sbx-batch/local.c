/* Jobs on this host: a pipeline stage. This process owns every sandbox, so they all end with it. */
#include "batch.h"
#include "cli/stage.h"

static int
run_one(json_object *job, void *batch, struct sbx_error *e)
{
	struct batch *b = batch;
	SBX_AUTOPLAN struct sbx_plan plan = { 0 };

	if (!sbx_results_recall(&b->results, job)) {
		b->running++;
		if (sbx_job_plan(job, b->defaults, &plan, e) == -1 ||
		    sbx_job_run(job, &plan, &(struct sbx_job_host){ 0 }, e) == -1)
			fail_job(job, e);
		sbx_results_add(&b->results, job);
		b->running--;
	}
	count_result(b, job);
	return 0;
}

int
run_here(struct batch *b)
{
	show_progress(b);
	return sbx_stage_run(&b->cli,
	    &(struct sbx_stage){ .action = run_one, .arg = b, .key = "name", .arrived = admit });
}
