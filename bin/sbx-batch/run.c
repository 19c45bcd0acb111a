/* One job, and its result. The tools start its sandbox and its command. */
#include "base/io.h"
#include "client/call.h"
#include "record/record.h"
#include "sbx-batch/job.h"
#include "sbx-batch/output.h"

static const char *const verdict[] = { "reason", "exit_code", "signal", "stdout", "stdout_b64", "stderr",
	"stderr_b64", "truncated", "wall_ms", "cpu_ms", "max_rss_kb", "oom_kills", "host_disk_full",
	"end_reason", "withheld" };

void
sbx_job_reset(json_object *job)
{
	static const char *const others[] = { "job_key", "sandbox", "node", "skipped" };

	for (size_t i = 0; i < SBX_COUNT(verdict); i++)
		sbx_json_unset(job, verdict[i]);
	for (size_t i = 0; i < SBX_COUNT(others); i++)
		sbx_json_unset(job, others[i]);
}

/* A program that cannot be run, or a file that the command did not make, would be the same next time. */
bool
sbx_job_finished(json_object *result)
{
	int64_t status = sbx_json_int(result, "exit_code", -1);
	struct sbx_error e;

	return status != -1 &&
	    (sbx_json_error(result, &e) == 0 || e.code == SBX_NOT_FOUND ||
		(e.code == SBX_DENIED && status == 126));
}

static int
boot(json_object *job, struct sbx_plan *plan, const char *snapshot, json_object **sandbox,
    struct sbx_error *e)
{
	static const char *const shown[] = { "id", "provider", "isolation", "image", "limits", "labels",
		"passed_over" };
	SBX_AUTOPUT json_object *record = NULL;

	if (plan->from.len > 0)
		sbx_list_printf(&plan->boot, "--from=%s", snapshot != NULL ? snapshot : plan->from.items[0]);
	if (sbx_call_for_record(plan->boot.items, -1, &record, e) == -1)
		return -1;
	if (sbx_json_str(record, "id") == NULL)
		return sbx_refuse(e, SBX_CORRUPT, "%s printed no id", plan->boot.items[0]);
	*sandbox = sbx_record_new(sbx_json_str(record, "id"));
	sbx_json_set(job, "sandbox", sbx_json_object());
	for (size_t i = 0; i < SBX_COUNT(shown); i++)
		sbx_json_copy(sbx_json_get(job, "sandbox"), record, shown[i]);
	return 0;
}

struct running {
	json_object *job;
	const struct sbx_plan *plan;
	const struct sbx_job_host *host;
	struct sbx_job_output *output;
};

static int
execute(json_object *sandbox, void *running, struct sbx_error *e)
{
	const struct running *r = running;
	SBX_AUTOPUT json_object *record = NULL;

	sbx_json_copy(r->plan->command, sandbox, "id");

	SBX_AUTOCLOSE int input = sbx_memory_file(sbx_json_text(r->plan->command, NULL), e);
	int result = input != -1 ? sbx_job_output_collect(r->output, r->plan->exec.items, input, &record, e) :
				   -1;
	for (size_t i = 0; i < SBX_COUNT(verdict); i++)
		sbx_json_copy(r->job, record, verdict[i]);
	return result;
}

static bool
wants_files(void *running)
{
	const struct running *r = running;

	return (sbx_json_get(r->job, "exit_code") != NULL || sbx_json_is(r->job, "end_reason", "ttl")) &&
	    (r->host->wanted == NULL || r->host->wanted(r->host->arg));
}

/* Without any, what sbx-exec has put in the record stands. */
static int
add_output(json_object *job, struct sbx_job_output *output, const struct sbx_job_host *host,
    struct sbx_error *e)
{
	uint64_t total = output->streams[0].total + output->streams[1].total;

	if (total > SBX_STASH_SMALL && host->grows != NULL)
		host->grows(host->arg);
	return total > 0 ? sbx_capture_finish_both(output->streams, job, e) : 0;
}

int
sbx_job_run(json_object *job, struct sbx_plan *plan, const struct sbx_job_host *host, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *sandbox = NULL;
	SBX_AUTOOUTPUT struct sbx_job_output output = { 0 };
	struct sbx_run steps = plan->steps;

	if (boot(job, plan, host->snapshot, &sandbox, e) == -1)
		return -1;
	steps.result = job;
	steps.execute = execute;
	steps.wants_files = wants_files;
	steps.arg = &(struct running){ .job = job, .plan = plan, .host = host, .output = &output };

	int result = sbx_run_steps(&steps, sandbox, &(struct sbx_held){ .keeper = -1, .agent = -1 }, e);
	return add_output(job, &output, host, e) == 0 ? result : -1;
}
