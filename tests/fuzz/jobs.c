/* Jobs, their results, what Slurm says, and what the state directory holds. */
#include "../../bin/sbx-batch/slurm.c"
#include "../../bin/sbx-serve/serve.h"
#include "fuzz.h"
#include "sbx-batch/job.h"
#include "sbx-batch/key.h"
#include "sbx-batch/results.h"
#include "sbx-ls/metrics.h"
#include "spec/spec.h"
#include "state/home.h"

/* No field becomes more than the value of one option. */
static void
plan_job(struct bytes in)
{
	SBX_AUTOPUT json_object *job = sbx_json_parse(in.data, in.len, &e), *defaults = sbx_json_object();
	SBX_AUTO(sbx_job_keys_free) struct sbx_job_keys keys = { defaults };
	SBX_AUTOPLAN struct sbx_plan plan = { 0 };

	if (!GOT(job))
		return;
	sbx_job_keys_assign(&keys, job);
	REQUIRE(strlen(sbx_json_str(job, "job_key")) < SBX_JOB_KEY_SIZE);
	if (!OK(sbx_job_plan(job, defaults, &plan, &e)))
		return;
	REQUIRE(plan.steps.puts.len % 2 == 0 && plan.steps.gets.len % 2 == 0 && plan.from.len <= 1);
	for (size_t i = 1; i < plan.boot.len; i++)
		REQUIRE(sbx_after(plan.boot.items[i], "--") != NULL);
}

/* A file that opens has been mended, and so opens again. */
static void
open_results(struct bytes in)
{
	SBX_AUTOPUT json_object *job = SBX_OBJECT(SBX_STR("job_key", "a-1"));
	bool opened = false;

	write_file("results", in);
	for (int i = 0; i < 2; i++) {
		struct sbx_results results = SBX_NO_RESULTS;
		bool again = OK(sbx_results_open(&results, "results", &e));

		REQUIRE(i == 0 || again == opened);
		if ((opened = again) && sbx_results_recall(&results, job))
			REQUIRE(sbx_job_finished(job));
		sbx_results_close(&results);
	}
}

static void
read_queue(struct bytes in)
{
	struct sbx_task_state tasks[2] = { 0 };
	struct sbx_array_state state = { tasks, SBX_COUNT(tasks) };

	while (in.len > 0)
		take_line(cut(&in, '\n').data, 7, &state);
	REQUIRE(tasks[0].end[0] == '\0' || is_end(tasks[0].end));
}

static void
apply_settings(struct bytes in)
{
	SBX_AUTOPUT json_object *settings = sbx_json_parse(in.data, in.len, &e);

	if (!GOT(settings) || !OK(sbx_spec_check_stored(settings, &e)))
		return;
	sbx_spec_drop_loose_limits(settings);
	REQUIRE(OK(sbx_spec_check_stored(settings, &e)));
}

static void
describe_sandbox(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 }, text = { 0 };
	SBX_AUTOPUT json_object *all = sbx_json_array(), *record = NULL, *detail = NULL;

	sbx_buf_printf(&path, "%s/sandboxes/" SANDBOX, sbx_home_path());
	REQUIRE(OK(sbx_make_dirs(AT_FDCWD, path.data, 0700, &e)));
	sbx_buf_puts(&path, "/" SBX_RECORD_FILE);
	write_file(path.data, in);
	if (!GOT(record = sbx_sandbox_describe(SANDBOX, &e)))
		return;
	REQUIRE(sbx_json_get(record, "token_hash") == NULL);
	check_printable(detail = describe_detail(record));
	sbx_json_append(all, json_object_get(record));
	REQUIRE(OK(sbx_metrics_format(all, NULL, &text, &e)));
}

TARGET("jobs", NULL, { 'j', plan_job }, { 'r', open_results }, { 'q', read_queue }, { 's', apply_settings },
    { 'b', describe_sandbox })
