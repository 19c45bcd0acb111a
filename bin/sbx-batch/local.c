/* Jobs on this host: a pipeline stage. This process owns every sandbox, so they all end with it. */
#include <malloc.h>

#include "batch.h"
#include "cli/stage.h"

/* So that memory does not grow with -j, one large result at a time is made and handed on. */
static pthread_mutex_t room = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool has_room;

static void
take_room(void *unused)
{
	pthread_mutex_lock(&room);
	has_room = true;
}

static void
leave_room(void *unused)
{
	if (has_room)
		pthread_mutex_unlock(&room);
	has_room = false;
}

static bool
recall(const struct batch *b, json_object *job)
{
	take_room(NULL);

	bool found = sbx_results_recall(&b->results, job);
	if (!found)
		leave_room(NULL);
	return found;
}

static int
run_one(json_object *job, void *batch, struct sbx_error *e)
{
	struct batch *b = batch;
	SBX_AUTOPLAN struct sbx_plan plan = { 0 };

	if (!recall(b, job)) {
		b->running++;
		if (sbx_job_plan(job, b->defaults, &plan, e) == -1 ||
		    sbx_job_run(job, &plan, &(struct sbx_job_host){ .grows = take_room }, e) == -1)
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
	/* Otherwise each thread would keep the memory of the largest result that it has made. */
	mallopt(M_MMAP_THRESHOLD, 128 << 10);
	show_progress(b);
	return sbx_stage_run(&b->cli,
	    &(struct sbx_stage){ .action = run_one,
		.arg = b,
		.key = "name",
		.arrived = admit,
		.left = leave_room,
		.spills = true });
}
