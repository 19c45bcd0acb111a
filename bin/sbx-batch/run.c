/* One job, through the tools. They start the sandbox, since a keeper must not be forked among threads. */
#include <string.h>

#include "client/connect.h"
#include "record/record.h"
#include "sbx-batch/call.h"
#include "sbx-batch/job.h"

static const char *const verdict[] = { "reason", "exit_code", "signal", "stdout", "stdout_b64", "stderr",
	"stderr_b64", "truncated", "wall_ms", "cpu_ms", "max_rss_kb", "withheld" };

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
	SBX_AUTOBUF struct sbx_buf from = { 0 };

	if (plan->from.len > 0) {
		sbx_buf_printf(&from, "--from=%s", snapshot != NULL ? snapshot : plan->from.items[0]);
		sbx_list_add(&plan->boot, from.data);
	}
	if (sbx_call_stage(plan->boot.items, NULL, &record, e) == -1)
		return -1;
	if (sbx_json_str(record, "id") == NULL)
		return sbx_refuse(e, SBX_CORRUPT, "%s printed no id", plan->boot.items[0]);
	*sandbox = sbx_record_new(sbx_json_str(record, "id"));
	sbx_json_set(job, "sandbox", sbx_json_object());
	for (size_t i = 0; i < SBX_COUNT(shown); i++)
		sbx_json_copy(sbx_json_get(job, "sandbox"), record, shown[i]);
	return 0;
}

static int
copy(json_object *job, json_object *sandbox, const struct sbx_plan *plan, const char *verb, char **paths,
    struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = NULL;
	const char *argv[15] = { "sbx-fs", verb, "--json", "-s", sbx_json_str(sandbox, "id") },
		   **next = argv + 5;

	if (plan->user.len > 0) {
		*next++ = "-u";
		*next++ = plan->user.items[0];
	}
	if (strcmp(verb, "get") == 0)
		*next++ = "--rescue";
	for (size_t i = 0; strcmp(verb, "get") == 0 && i < plan->getting.len; i++)
		*next++ = plan->getting.items[i];
	memcpy(next, (const char *[]){ "--", paths[0], paths[1] }, 3 * sizeof(*next));

	int result = sbx_call_stage((char **)argv, NULL, &record, e);
	json_object *skipped = sbx_json_get(record, "skipped");
	for (size_t i = 0; i < sbx_json_length(skipped); i++) {
		if (sbx_json_get(job, "skipped") == NULL)
			sbx_json_set(job, "skipped", sbx_json_array());
		sbx_json_append(sbx_json_get(job, "skipped"),
		    json_object_get(json_object_array_get_idx(skipped, i)));
	}
	return result;
}

static int
prepare(json_object *job, json_object *sandbox, const struct sbx_plan *plan, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = NULL;

	if (plan->egress.len > 0 && sbx_call_stage(plan->egress.items, sandbox, &record, e) == -1)
		return -1;
	for (size_t i = 0; i < plan->puts.len; i += 2)
		if (copy(job, sandbox, plan, "put", plan->puts.items + i, e) == -1)
			return -1;
	return 0;
}

static int
execute(json_object *job, json_object *sandbox, const struct sbx_plan *plan, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = NULL;

	sbx_json_copy(plan->command, sandbox, "id");

	int result = sbx_call_stage(plan->exec.items, plan->command, &record, e);
	for (size_t i = 0; i < SBX_COUNT(verdict); i++)
		sbx_json_copy(job, record, verdict[i]);
	return result;
}

static bool
answers(json_object *sandbox)
{
	struct sbx_error e;
	SBX_AUTOCLOSE int conn = sbx_connect(sandbox, &e);

	return conn != -1;
}

/* The first error sticks, unless a later one is the reason why the job is not finished. */
static void
note_failure(int *result, struct sbx_error *e, const struct sbx_error *later)
{
	if (*result == 0 || (e->code == SBX_NOT_FOUND && later->code != SBX_NOT_FOUND))
		*e = *later;
	*result = -1;
}

int
sbx_job_run(json_object *job, struct sbx_plan *plan, const struct sbx_job_host *host, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *sandbox = NULL;
	struct sbx_error later;

	if (boot(job, plan, host->snapshot, &sandbox, e) == -1)
		return -1;

	int result = prepare(job, sandbox, plan, e) == 0 ? execute(job, sandbox, plan, e) : -1;
	bool collect = plan->gets.len > 0 && sbx_json_get(job, "exit_code") != NULL &&
	    (host->wanted == NULL || host->wanted(host->arg));
	for (size_t i = 0; collect && i < plan->gets.len; i += 2) {
		if (copy(job, sandbox, plan, "get", plan->gets.items + i, &later) == 0)
			continue;
		/* Only a missing file is the command's doing, and a missing sandbox has the same code. */
		if (later.code == SBX_NOT_FOUND && !answers(sandbox))
			later.code = SBX_DISCONNECTED;
		note_failure(&result, e, &later);
	}
	if (sbx_stop(sandbox, false, &later) == -1)
		note_failure(&result, e, &later);
	return result;
}
