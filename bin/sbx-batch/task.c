/* One task of an array, on a node. If it fails with no job in hand, the node has refused. */
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "batch.h"
#include "client/call.h"
#include "config.h"
#include "record/record.h"
#include "sbx-batch/slurm.h"
#include "sbx-batch/travel.h"
#include "state/home.h"
#include "token/seed.h"

struct task {
	struct sbx_spool spool;
	json_object *batch;
	const char *node;
	struct sbx_snapshot snapshot; /* the latest job's, held so that nobody removes it */
	json_object *unusable;	      /* for each snapshot that did not import, an object with the "error" */
};

static int
slurm_number(const char *name, int64_t min, int64_t max, int64_t *value, struct sbx_error *e)
{
	const char *text = getenv(name);

	if (text == NULL || sbx_parse_int(text, min, max, value, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "--task is for Slurm to run: %s is missing or wrong", name);
	return 0;
}

static int
settle_in(const struct task *t, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *fields = SBX_OBJECT(SBX_STR("node", t->node));
	SBX_AUTOBUF struct sbx_buf cwd = { 0 }, pattern = { 0 }, home = { 0 };

	if (!sbx_json_is(t->batch, "version", PACKAGE_VERSION))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "it has sbx " PACKAGE_VERSION ", and the batch another");
	/* Slurm would go on in /tmp. */
	if (sbx_json_path(t->batch, "cwd", &cwd, e) == -1)
		return -1;
	if (chdir(cwd.data) == -1)
		return sbx_fail(e, errno, "enter the working directory %s", cwd.data);
	if (sbx_json_bytes(t->batch, "home", &pattern, e) != 1)
		return 0;
	if (sbx_record_expand(fields, pattern.data, true, &home, e) == -1)
		return -1;
	return setenv("SBX_HOME", home.data, 1) == 0 ? 0 : sbx_fail(e, errno, "set SBX_HOME");
}

/* The comparison comes first, since a fresh home would adopt the wrong seed. */
static int
check_seed(const struct task *t, struct sbx_error *e)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	const char *wanted = sbx_json_str(t->batch, "fingerprint");
	char found[SBX_FINGERPRINT_SIZE];

	if (sbx_seed_configured(found, e) == -1)
		return -1;
	if (!sbx_json_is(t->batch, "fingerprint", found))
		return sbx_refuse(e, SBX_UNAUTHENTICATED,
		    "its seed in SBX_SEED_FILE has fingerprint %s, but the batch's has %s",
		    found[0] != '\0' ? found : "none", wanted != NULL && wanted[0] != '\0' ? wanted : "none");
	return sbx_seed_load(&seed, e);
}

/* One node cannot see another's locks on a shared home, and would collect its sandboxes as dead. */
static int
reserve_home(const struct task *t, struct sbx_error *e)
{
	SBX_AUTOCLOSE int dir = sbx_home_open("batch", e);
	char owner[SBX_NODE_SIZE] = "";

	if (dir == -1)
		return -1;
	if ((symlinkat(t->node, dir, "node") == -1 && errno != EEXIST) ||
	    readlinkat(dir, "node", owner, sizeof(owner) - 1) == -1)
		return sbx_fail(e, errno, "mark %s as this node's", sbx_home_path());
	if (strcmp(owner, t->node) != 0)
		return sbx_refuse(e, SBX_DENIED,
		    "%s is the SBX_HOME of node %s: give --node-home a local directory, "
		    "or remove batch/node there if the node was renamed",
		    sbx_home_path(), owner);
	return 0;
}

static bool
is_wanted(void *spool)
{
	return sbx_spool_is_current(spool);
}

static int
fetch_snapshot(struct task *t, const char *name, struct sbx_error *e)
{
	json_object *sent = sbx_json_get(sbx_json_get(t->batch, "snapshots"), name);
	const char *version = sbx_json_str(sent, "version");
	struct sbx_snapshot fresh = SBX_NO_SNAPSHOT;

	if (sbx_json_error(sbx_json_get(t->unusable, name), e) == -1)
		return -1;
	if (version == NULL)
		return sbx_refuse(e, SBX_CORRUPT, "the batch has no snapshot %s", name);

	int result = sbx_travel_receive(t->spool.dir, name, version, &fresh, e);
	sbx_snapshot_close(&t->snapshot);
	t->snapshot = fresh;
	if (result == -1) {
		sbx_json_set(t->unusable, name, sbx_json_object());
		sbx_json_set_error(sbx_json_get(t->unusable, name), e);
	}
	return result;
}

/* Slurm ends a task by signalling its processes one by one. What comes of that is not the job's result. */
static bool
may_be_slurms_doing(json_object *result)
{
	struct sbx_error e;

	return sbx_json_is(result, "reason", "signal") ||
	    (sbx_json_error(result, &e) == -1 && (e.code == SBX_DISCONNECTED || e.code == SBX_INTERNAL));
}

static int
explain(struct sbx_error *e)
{
	if (strstr(e->msg, "no such image") != NULL)
		sbx_error_set(e, e->code,
		    "%s; images do not travel: import it on each node, or start from a snapshot", e->msg);
	return -1;
}

/*
 * A node that fails every start is always free, so it would fail most of the batch. It is fit if it can start
 * what the defaults ask for.
 */
static int
check_fitness(struct task *t, struct sbx_error *e)
{
	json_object *defaults = sbx_json_get(t->batch, "defaults");
	SBX_AUTOLIST struct sbx_list argv = { 0 }, from = { 0 };
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };

	sbx_list_add(&argv, "sbx-run");
	sbx_step_arguments(defaults, SBX_STEP_BOOT, &argv);
	sbx_json_words(defaults, "from", &from, e);
	/* If every job names a start of its own, the default snapshot has not been sent. */
	if (from.len > 0 &&
	    sbx_json_str(sbx_json_get(sbx_json_get(t->batch, "snapshots"), from.items[0]), "version") !=
		NULL) {
		if (fetch_snapshot(t, from.items[0], e) == -1)
			return -1;
		sbx_list_printf(&argv, "--from=%s", t->snapshot.name);
	}
	sbx_list_add(&argv, "true");
	return sbx_call_tool(argv.items, -1, -1, &o, e) == 0 || o.status != SBX_EXIT_OWN_FAILURE ? 0 : -1;
}

static int
run_job(struct task *t, const struct sbx_place *place, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *job = sbx_spool_job(&t->spool, place, e);
	SBX_AUTOPLAN struct sbx_plan plan = { 0 };
	struct sbx_job_host host = { .snapshot = t->snapshot.name, .wanted = is_wanted, .arg = &t->spool };
	struct sbx_error failure;

	if (job == NULL || sbx_spool_report(&t->spool, place->number, SBX_BEGAN, NULL, e) == -1)
		return -1;
	if (sbx_job_plan(job, sbx_json_get(t->batch, "defaults"), &plan, &failure) == -1 ||
	    (plan.from.len > 0 && fetch_snapshot(t, plan.from.items[0], &failure) == -1) ||
	    sbx_job_run(job, &plan, &host, &failure) == -1) {
		if (sbx_json_get(job, "sandbox") == NULL && failure.code != SBX_INVALID &&
		    check_fitness(t, e) == -1) {
			sbx_spool_report(&t->spool, place->number, SBX_DECLINED, NULL, &failure);
			return explain(e);
		}
		explain(&failure);
		sbx_json_set_error(job, &failure);
	}
	sbx_json_set_str(job, "node", t->node);
	if (may_be_slurms_doing(job))
		sleep(1);
	return sbx_spool_report(&t->spool, place->number, SBX_RESULT, job, e);
}

static int
run_share(struct task *t, const char *array_path, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf share = { 0 };
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };
	int64_t tasks, task;

	if (slurm_number("SLURM_ARRAY_TASK_COUNT", 1, MAX_TASKS, &tasks, e) == -1 ||
	    slurm_number("SLURM_ARRAY_TASK_ID", 0, tasks - 1, &task, e) == -1)
		return -1;
	if (t->node == NULL)
		return sbx_refuse(e, SBX_INVALID, "SLURMD_NODENAME is not set");
	if ((t->batch = sbx_spool_join(&t->spool, array_path, e)) == NULL || settle_in(t, e) == -1 ||
	    check_seed(t, e) == -1 || reserve_home(t, e) == -1 ||
	    sbx_spool_read_share(&t->spool, (size_t)tasks, (size_t)task, &share, e) == -1)
		return -1;
	/* Nobody else may ever clear away what a killed task or a crash has left here. */
	sbx_call_tool((char *[]){ "sbx-ctl", "gc", NULL }, -1, -1, &o, e);
	for (size_t at = 0; at < share.len; at += sizeof(struct sbx_place)) {
		struct sbx_place place;

		memcpy(&place, share.data + at, sizeof(place));
		if (run_job(t, &place, e) == -1)
			return -1;
	}
	return 0;
}

int
run_task(const char *array_path)
{
	struct task t = { .spool = SBX_NO_SPOOL,
		.node = getenv("SLURMD_NODENAME"),
		.snapshot = SBX_NO_SNAPSHOT,
		.unusable = sbx_json_object() };
	struct sbx_error e;
	int status = run_share(&t, array_path, &e) == 0 ? SBX_EXIT_OK : sbx_cli_fail(&e, SBX_EXIT_FAILED);

	sbx_snapshot_close(&t.snapshot);
	sbx_json_putp(&t.batch);
	sbx_json_putp(&t.unusable);
	sbx_spool_close(&t.spool);
	return status;
}
