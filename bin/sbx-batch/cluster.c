/* Jobs on Slurm: one array for all that are open, and another for what that one leaves. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "batch.h"
#include "cli/stage.h"
#include "config.h"
#include "sbx-batch/slurm.h"
#include "token/seed.h"

enum { MAX_LOSSES = 3, MAX_IDLE_ARRAYS = 5 };
enum { TICK_MS = 100, LOOK_LEAST_MS = 250, LOOK_MOST_MS = 10000, LINGER_MS = 3000 };

struct cluster {
	struct ledger ledger;
	char program[PATH_MAX];
	size_t max_tasks;
	struct sbx_list shunned;
	struct sbx_error trouble; /* the latest with a node or a task */
};

struct array {
	int64_t id;
	struct sbx_place *places;
	size_t count;
	struct sbx_array_state state;
	bool cut_short; /* by us */
	bool unheard;	/* the controller did not answer last time */
};

static void
array_free(struct array *a)
{
	free(a->places);
	free(a->state.tasks);
}

/* A task runs one job at a time. */
static struct entry *
job_in_hand(struct cluster *c, const struct array *a, size_t task)
{
	size_t end = sbx_spool_share(a->count, a->state.count, task + 1);

	for (size_t i = sbx_spool_share(a->count, a->state.count, task); i < end; i++)
		if (c->ledger.entries[a->places[i].number].state == RUNNING)
			return &c->ledger.entries[a->places[i].number];
	return NULL;
}

static bool
is_shunned(const struct cluster *c, const char *node)
{
	for (size_t i = 0; i < c->shunned.len; i++)
		if (strcmp(c->shunned.items[i], node) == 0)
			return true;
	return false;
}

static void
shun(struct cluster *c, size_t task, const char *node)
{
	SBX_AUTOBUF struct sbx_buf words = { 0 };

	if (!sbx_spool_last_words(&c->ledger.spool, task, &words))
		sbx_buf_printf(&words, "its task did not start, or cannot write to %s (see --shared)",
		    c->ledger.spool.path);

	const char *said = words.len > 0 ? words.data : "its task failed";
	const char *own = sbx_after(said, "sbx-batch: ");
	sbx_error_set(&c->trouble, SBX_DENIED, "node %s refuses: %s", node, own != NULL ? own : said);
	sbx_warn("%s", c->trouble.msg);
	sbx_list_add(&c->shunned, node);
}

/* A node whose tasks fail at once is always free, so it would be given most of the array. */
static void
find_refusals(struct cluster *c, struct array *a)
{
	size_t before = c->shunned.len;
	struct sbx_error drains_by_itself;

	for (size_t task = 0; task < a->state.count; task++) {
		const struct sbx_task_state *t = &a->state.tasks[task];

		if (strcmp(t->end, "FAILED") == 0 && t->node[0] != '\0' && !is_shunned(c, t->node) &&
		    job_in_hand(c, a, task) == NULL)
			shun(c, task, t->node);
	}
	if (c->shunned.len > before && a->state.alive && !a->state.cancelled) {
		a->cut_short = true;
		sbx_slurm_cancel(sbx_spool_name(&c->ledger.spool), true, &drains_by_itself);
	}
}

/* The inbox is read after the states, so it has all that a task which has ended has reported. */
static void
look(struct cluster *c, struct array *a)
{
	struct sbx_error e;
	bool heard = sbx_slurm_look(sbx_spool_name(&c->ledger.spool), a->id, &a->state, &e) == 0;

	if (!heard && !a->unheard)
		sbx_warn("note: waiting for Slurm: %s", e.msg);
	a->unheard = !heard;
	ledger_update(&c->ledger);
	find_refusals(c, a);
}

/* The controller is asked less often as time goes by. Tasks that have reported all get a moment to end. */
static void
follow(struct cluster *c, struct array *a)
{
	int64_t began = sbx_now(), due = began + LOOK_LEAST_MS, deadline = SBX_NEVER;

	while (a->state.alive && !c->ledger.deaf && sbx_now() < deadline) {
		usleep(TICK_MS * 1000);
		ledger_update(&c->ledger);
		if (c->ledger.open == 0 && deadline == SBX_NEVER) {
			due = began = sbx_now();
			deadline = began + LINGER_MS;
		}
		if (sbx_now() >= due) {
			look(c, a);
			due = sbx_now() + SBX_MIN(LOOK_LEAST_MS + (sbx_now() - began) / 10, LOOK_MOST_MS);
		}
	}
}

static void
lose(struct cluster *c, const struct array *a, size_t task, struct entry *entry)
{
	const struct sbx_task_state *t = &a->state.tasks[task];
	struct sbx_error e;
	SBX_AUTOPUT json_object *job = sbx_spool_job(&c->ledger.spool, &entry->place, &e);
	SBX_AUTOBUF struct sbx_buf words = { 0 };

	sbx_spool_last_words(&c->ledger.spool, task, &words);
	sbx_error_set(&e, SBX_DISCONNECTED, "its task on %s ended as %s%s%s",
	    t->node[0] != '\0' ? t->node : "a node", t->end[0] != '\0' ? t->end : "unknown",
	    words.len > 0 ? ": " : "", words.len > 0 ? words.data : "");
	c->ledger.batch->running--;
	entry->state = WAITING;
	if (++entry->losses < MAX_LOSSES) {
		warn_job(job, "lost", e.msg);
		return;
	}
	sbx_error_set(&e, e.code, "it was lost %d times; at last %s", MAX_LOSSES, e.msg);
	warn_job(job, sbx_code_name(e.code), e.msg);
	ledger_give_up(&c->ledger, entry, &e);
}

/* Returns how many jobs its tasks had begun and not ended. */
static size_t
count_losses(struct cluster *c, const struct array *a)
{
	size_t lost = 0;

	for (size_t task = 0; task < a->state.count; task++) {
		const char *end = a->state.tasks[task].end;

		for (struct entry *entry; (entry = job_in_hand(c, a, task)) != NULL; lost++)
			lose(c, a, task, entry);
		if (c->shunned.len == 0 && end[0] != '\0' && strcmp(end, "COMPLETED") != 0)
			sbx_error_set(&c->trouble, SBX_DISCONNECTED, "a task ended as %s", end);
	}
	return lost;
}

static int
submit(struct cluster *c, struct array *a, int ordinal, struct sbx_error *e)
{
	struct ledger *l = &c->ledger;
	char script[PATH_MAX];

	a->places = sbx_must(calloc(l->open, sizeof(*a->places)));
	for (size_t i = 0; i < l->count; i++)
		if (l->entries[i].state == WAITING)
			a->places[a->count++] = l->entries[i].place;
	a->state.count = SBX_MIN(a->count, c->max_tasks);
	a->state.tasks = sbx_must(calloc(c->max_tasks, sizeof(*a->state.tasks)));
	if (sbx_format(script, sizeof(script), e, "%s/script", l->spool.path) == -1 ||
	    sbx_spool_begin_array(&l->spool, ordinal, a->places, a->count, e) == -1)
		return -1;
	guard_expect_tasks(true);

	struct sbx_array array = { .name = sbx_spool_name(&l->spool),
		.tasks = a->state.count,
		.at_once = l->batch->cli.jobs,
		.options = &l->batch->sbatch,
		.shunned = &c->shunned,
		.script = (const char *[]){ script, c->program, l->spool.array_path, NULL } };
	a->id = sbx_slurm_submit(&array, e);
	if (a->id == -1 && c->shunned.len > 0)
		return sbx_refuse(e, c->trouble.code, "%s; and without it: %s", c->trouble.msg, e->msg);
	a->state.alive = true;
	return a->id == -1 ? -1 : 0;
}

/* Returns whether any job began. */
static int
run_array(struct cluster *c, int ordinal, struct sbx_error *e)
{
	SBX_AUTO(array_free) struct array a = { 0 };

	if (submit(c, &a, ordinal, e) == -1)
		return -1;
	follow(c, &a);
	if (a.state.alive)
		return 1;
	guard_expect_tasks(false);

	size_t lost = count_losses(c, &a);
	sbx_spool_end_array(&c->ledger.spool);
	if (c->ledger.open > 0 && a.state.cancelled && !a.cut_short)
		return sbx_refuse(e, SBX_DISCONNECTED, "job array %lld was cancelled", (long long)a.id);
	return lost > 0 || c->ledger.open < a.count;
}

static int
describe(struct cluster *c, json_object *description, struct sbx_error *e)
{
	const struct batch *b = c->ledger.batch;
	SBX_AUTOFREE char *cwd = get_current_dir_name();
	char fingerprint[SBX_FINGERPRINT_SIZE];

	if (cwd == NULL)
		return sbx_fail(e, errno, "find the working directory");
	if (sbx_seed_configured(fingerprint, e) == -1)
		return -1;
	sbx_json_set_str(description, "version", PACKAGE_VERSION);
	sbx_json_set_str(description, "fingerprint", fingerprint);
	sbx_json_set_bytes(description, "cwd", cwd, strlen(cwd));
	if (b->node_home != NULL)
		sbx_json_set_bytes(description, "home", b->node_home, strlen(b->node_home));
	sbx_json_set(description, "defaults", json_object_get(b->defaults));
	sbx_json_set(description, "snapshots", json_object_get(c->ledger.snapshots));
	return realpath("/proc/self/exe", c->program) != NULL ? 0 : sbx_fail(e, errno, "find this program");
}

static int
run_arrays(struct cluster *c, json_object *description, struct sbx_error *e)
{
	int64_t limit = sbx_slurm_array_limit(e);

	if (limit == -1 || sbx_spool_seal(&c->ledger.spool, description, e) == -1)
		return -1;
	c->max_tasks = (size_t)SBX_MIN(limit, c->ledger.batch->tasks);
	sbx_error_set(&c->trouble, SBX_DISCONNECTED, "Slurm does not say why");
	for (int ordinal = 1, idle = 0; c->ledger.open > 0 && !c->ledger.deaf; ordinal++) {
		int began = run_array(c, ordinal, e);

		if (began == -1)
			return -1;
		if ((idle = began ? 0 : idle + 1) == MAX_IDLE_ARRAYS)
			return sbx_refuse(e, c->trouble.code, "%d arrays in a row ran no job: %s", idle,
			    c->trouble.msg);
	}
	return 0;
}

static int
run_ledger(struct cluster *c, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *description = sbx_json_object();
	struct ledger *l = &c->ledger;
	struct batch *b = l->batch;

	if (describe(c, description, e) == -1 ||
	    sbx_spool_create(&l->spool, b->shared != NULL ? b->shared : ".", e) == -1 ||
	    guard_start(&l->spool, e) == -1)
		return sbx_cli_fail(e, SBX_EXIT_FAILED);
	show_progress(b);
	if (ledger_fill(l, e) == -1)
		return sbx_cli_fail(e, SBX_EXIT_FAILED);
	if (l->count == 0)
		return sbx_stage_starved(&b->cli);
	if (l->open > 0 && run_arrays(c, description, e) == -1) {
		sbx_warn("%s: %s; %zu of the jobs did not finish", sbx_code_name(e->code), e->msg, l->open);
		for (size_t i = 0; i < l->count; i++)
			if (l->entries[i].state == WAITING)
				ledger_give_up(l, &l->entries[i], e);
	}
	ledger_update(l);
	return b->failed > 0 || l->deaf ? SBX_EXIT_FAILED : SBX_EXIT_OK;
}

int
run_on_slurm(struct batch *b)
{
	struct cluster c = { .ledger = { b, SBX_NO_SPOOL, sbx_json_object() } };
	struct sbx_error e;

	sbx_slurm_clear_environment();

	int status = run_ledger(&c, &e);
	ledger_free(&c.ledger);
	sbx_list_free(&c.shunned);
	guard_finish();
	return status;
}
