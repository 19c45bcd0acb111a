/* What happens to a job before and after it runs, wherever that is. */
#include <signal.h>
#include <stdio.h>

#include "base/progress.h"
#include "batch.h"
#include "cli/choice.h"
#include "record/record.h"

void
admit(json_object *record, void *batch)
{
	struct batch *b = batch;

	sbx_json_unset(record, "token");
	if (sbx_record_failed(record)) {
		count_result(b, record);
		return;
	}
	sbx_job_reset(record);
	sbx_job_keys_assign(&b->keys, record);
}

void
warn_job(json_object *job, const char *what, const char *text)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 };
	const char *node = sbx_json_str(job, "node");

	if (!sbx_record_field(job, "name", &name) && !sbx_record_field(job, "id", &name))
		sbx_record_field(job, "job_key", &name);
	sbx_warn("%.60s%s%s: %s: %s", name.len > 0 ? name.data : "a job", node != NULL ? " on " : "",
	    node != NULL ? node : "", what, text);
}

void
fail_job(json_object *job, const struct sbx_error *e)
{
	warn_job(job, sbx_code_name(e->code), e->msg);
	sbx_json_set_error(job, e);
}

void
count_result(struct batch *b, json_object *result)
{
	sbx_record_warn_of_choice(sbx_json_get(result, "sandbox"));
	b->failed += sbx_record_failed(result);
	b->done++;
}

static void
describe(void *batch, char *text, size_t size)
{
	struct batch *b = batch;

	snprintf(text, size, "%zu done, %zu failed, %zu running", b->done, b->failed, b->running);
}

/* A handler must interrupt the work, so the thread that draws takes no signal. */
void
show_progress(struct batch *b)
{
	sigset_t all, former;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &former);
	sbx_progress_watch(describe, b);
	pthread_sigmask(SIG_SETMASK, &former, NULL);
}
