#include "cli/stage.h"

#include <pthread.h>
#include <string.h>

#include "base/io.h"
#include "base/progress.h"
#include "cli/cancel.h"
#include "cli/cli.h"
#include "cli/handover.h"
#include "state/stash.h"

/* How far the other workers may run ahead of a slow record. */
enum { WINDOW = 4096, MAX_WAITING_BYTES = 64 << 20 };

/* So that a sandbox that is stuck holds up no others in the time that a signal leaves. */
enum { CLEANING_JOBS = 32 };

struct slot {
	char *arrived; /* the text of the record, while an action that a signal may abandon has it */
	bool ready;
	struct sbx_handover out;
	struct sbx_stash stashed; /* its line instead, unless this is empty */
};

struct run {
	const struct sbx_cli *cli;
	const struct sbx_stage *stage;
	const struct sbx_list *ids;
	bool catches;

	pthread_mutex_t input; /* guards the next four */
	struct sbx_reader reader;
	size_t taken;
	pthread_t *threads;
	int64_t thread_count;

	pthread_mutex_t output; /* guards the rest */
	pthread_cond_t progress;
	struct slot *window;
	size_t window_size, printed, waiting_bytes;
	bool failed, broken;
	int cancelled; /* the signal that an earlier tool got */
};

static void *work(void *arg);

/* Returns NULL at the end. Input that is no record becomes a record with only an error. */
static json_object *
read_record(struct run *run)
{
	json_object *record = NULL;
	struct sbx_error e;

	if (run->ids != NULL && run->taken < run->ids->len) {
		const char *word = run->ids->items[run->taken];

		if (run->stage->key == NULL)
			return sbx_record_new(word);
		sbx_json_set_bytes(record = sbx_json_object(), run->stage->key, word, strlen(word));
	} else if (run->ids == NULL && sbx_reader_next(&run->reader, &record, &e) == -1) {
		record = sbx_json_object();
		sbx_record_fail(record, &e);
	}
	return record;
}

static int64_t
most_workers(const struct run *run)
{
	return run->cli->jobs + (run->stage->cleans_up && sbx_cancel_signal() != 0 ? CLEANING_JOBS : 0);
}

static json_object *
take(struct run *run, size_t *ticket)
{
	pthread_mutex_lock(&run->input);
	pthread_mutex_lock(&run->output);
	while (run->taken - run->printed == run->window_size || run->waiting_bytes > MAX_WAITING_BYTES)
		pthread_cond_wait(&run->progress, &run->output);
	pthread_mutex_unlock(&run->output);

	json_object *record = read_record(run);
	if (record != NULL) {
		*ticket = run->taken++;
		if (run->stage->arrived != NULL)
			run->stage->arrived(record, run->stage->arg);
		/* Each record brings one more worker, up to -j. Without it the rest carry on. */
		if (run->thread_count + 1 < most_workers(run) &&
		    pthread_create(&run->threads[run->thread_count], NULL, work, run) == 0)
			run->thread_count++;
	}
	pthread_mutex_unlock(&run->input);
	return record;
}

static struct slot *
slot_of(const struct run *run, size_t ticket)
{
	return &run->window[ticket % run->window_size];
}

enum { ABANDONED = 1 };

/* Returns as the action does, or ABANDONED if the copy has been passed on in the record's place. */
static int
attempt(struct run *run, size_t ticket, json_object *record, struct sbx_error *e)
{
	if (!run->catches || run->stage->cleans_up)
		return run->stage->action(record, run->stage->arg, e);

	/* A copy of the values themselves would double the memory that a record takes. */
	char *copy = sbx_must(strdup(sbx_json_text(record, NULL)));
	pthread_mutex_lock(&run->output);

	int result = sbx_cancel_check(e);
	slot_of(run, ticket)->arrived = result == 0 ? copy : NULL;
	pthread_mutex_unlock(&run->output);
	if (result == 0) {
		result = run->stage->action(record, run->stage->arg, e);
		pthread_mutex_lock(&run->output);
		if (sbx_cancel_signal() != 0)
			result = ABANDONED;
		else
			slot_of(run, ticket)->arrived = NULL;
		pthread_mutex_unlock(&run->output);
	}
	if (result != ABANDONED)
		free(copy);
	return result;
}

/* Returns whether the record is still to be printed. */
static bool
act(struct run *run, size_t ticket, json_object *record)
{
	static const char *const verdict[] = { "reason", "exit_code", "signal" };
	SBX_AUTOPUT json_object *first = sbx_json_object();
	bool failed = sbx_record_failed(record);
	struct sbx_error e;

	if (failed && (!run->cli->always || sbx_json_get(record, run->reader.bare_key) == NULL))
		return true;
	for (size_t i = 0; failed && i < SBX_COUNT(verdict); i++)
		sbx_json_copy(first, record, verdict[i]);
	for (const char *const *key = run->stage->results; key != NULL && *key != NULL; key++)
		sbx_json_unset(record, *key);

	int result = run->stage->bails && run->failed && sbx_cancel_signal() == 0 ?
	    sbx_refuse(&e, SBX_INVALID, "skipped, as an earlier line has failed") :
	    attempt(run, ticket, record, &e);
	if (result == ABANDONED)
		return false;
	if (result == -1)
		sbx_record_fail(record, &e);

	/* The first failure sticks. */
	if (sbx_record_failed(first)) {
		for (size_t i = 0; i < SBX_COUNT(verdict); i++)
			sbx_json_unset(record, verdict[i]);
		sbx_json_merge(record, first);
	}
	return true;
}

/* When nobody reads the output any more, only a stage that cleans up or is cancelled has reason to go on. */
static void
write_line(struct run *run, const struct sbx_handover *out)
{
	bool cancelled = sbx_cancel_signal() != 0 || run->cancelled != 0;

	sbx_progress_yield();
	if ((run->broken && !cancelled) || sbx_handover_write(out, cancelled && !run->stage->cleans_up) == 0)
		return;
	if (errno != EPIPE && !run->broken)
		sbx_warn("write to stdout: %s", strerror(errno));
	if (!run->cli->always && !cancelled) {
		sbx_cancel_release();
		_exit(SBX_EXIT_FAILED);
	}
	run->broken = run->failed = true;
}

static void
print_slot(struct run *run, struct slot *f)
{
	struct sbx_error e;

	run->waiting_bytes -= f->out.line.len + f->stashed.len;
	if (f->stashed.len == 0 || sbx_stash_take(&f->stashed, &f->out.line, &e) == 0) {
		write_line(run, &f->out);
	} else {
		sbx_warn("a result is lost: %s", e.msg);
		run->failed = true;
	}
	sbx_buf_free(&f->out.line);
	f->ready = false;
}

static void
deliver(struct run *run, size_t ticket, json_object *record)
{
	struct slot done = { .ready = true };

	sbx_record_format(record, run->cli->output, &done.out.line);
	sbx_handover_note(&done.out, record);
	pthread_mutex_lock(&run->output);
	run->failed |= sbx_record_failed(record);
	if (run->cancelled == 0)
		run->cancelled = sbx_record_cancelled(record, 0);
	run->waiting_bytes += done.out.line.len;
	if (run->stage->spills && ticket != run->printed && done.out.line.len > SBX_STASH_SMALL) {
		done.stashed.spills = true;
		sbx_stash_write(&done.stashed, 0, done.out.line.data, done.out.line.len);
		sbx_buf_free(&done.out.line);
	}
	*slot_of(run, ticket) = done;
	for (struct slot *f; (f = slot_of(run, run->printed))->ready; run->printed++)
		print_slot(run, f);
	pthread_cond_broadcast(&run->progress);
	pthread_mutex_unlock(&run->output);
}

static void *
work(void *arg)
{
	struct run *run = arg;
	size_t ticket = 0;

	for (json_object *record; (record = take(run, &ticket)) != NULL;) {
		if (act(run, ticket, record))
			deliver(run, ticket, record);
		json_object_put(record);
		if (run->stage->left != NULL)
			run->stage->left(run->stage->arg);
	}
	return NULL;
}

/* After a signal, no worker takes its copy back or leaves a new one. */
static void
abandon_actions(struct run *run, const struct sbx_error *why)
{
	pthread_mutex_lock(&run->output);

	size_t first = run->printed;
	for (size_t ticket = first; ticket < first + run->window_size; ticket++) {
		SBX_AUTOFREE char *text = slot_of(run, ticket)->arrived;

		if (text == NULL)
			continue;
		pthread_mutex_unlock(&run->output);

		SBX_AUTOPUT json_object *record = sbx_json_parse(text, strlen(text),
		    &(struct sbx_error){ 0 });
		if (record == NULL)
			record = sbx_json_object();
		sbx_record_fail(record, why);
		deliver(run, ticket, record);
		pthread_mutex_lock(&run->output);
	}
	pthread_mutex_unlock(&run->output);
}

/* For when the input has ended. It does not return if a signal has come. */
static void
finish(struct run *run)
{
	pthread_mutex_lock(&run->output);
	while (run->printed < run->taken)
		pthread_cond_wait(&run->progress, &run->output);
	pthread_mutex_unlock(&run->output);
	sbx_cancel_release();
}

/* All workers may be stuck in their actions, so this thread becomes one more. */
static void *
await_signal(void *arg)
{
	struct run *run = arg;
	struct sbx_error why;

	sbx_cancel_await(-1, &why);
	abandon_actions(run, &why);
	work(run);
	finish(run);
	return NULL;
}

static void
catch_signals(struct run *run)
{
	pthread_t thread;

	sbx_cancel_catch(true);
	run->catches = true;
	if (pthread_create(&thread, NULL, await_signal, run) == 0) {
		pthread_detach(thread);
		return;
	}
	run->catches = false;
	sbx_cancel_release();
}

int
sbx_stage_starved(const struct sbx_cli *cli)
{
	if (!cli->if_any)
		sbx_warn("no record arrived on stdin (--if-any allows that)");
	return cli->if_any ? SBX_EXIT_OK : SBX_EXIT_FAILED;
}

int
sbx_stage_run(const struct sbx_cli *cli, const struct sbx_stage *stage)
{
	SBX_AUTOLIST struct sbx_list named = { 0 };
	struct run run = { .cli = cli,
		.stage = stage,
		.ids = stage->ids,
		.input = PTHREAD_MUTEX_INITIALIZER,
		.output = PTHREAD_MUTEX_INITIALIZER,
		.progress = PTHREAD_COND_INITIALIZER,
		.window_size = cli->jobs > 1 || stage->cleans_up ? WINDOW : 1 };

	if (cli->sandbox != NULL) {
		sbx_list_add(&named, cli->sandbox);
		run.ids = &named;
	}
	if (cli->jobs > 1)
		sbx_allow_many_files();
	run.window = sbx_must(calloc(run.window_size, sizeof(*run.window)));
	run.threads = sbx_must(calloc((size_t)cli->jobs + CLEANING_JOBS, sizeof(*run.threads)));
	sbx_reader_init(&run.reader, STDIN_FILENO, stage->key != NULL ? stage->key : "id");
	run.reader.shortcut = stage->shortcut;
	if (run.ids == NULL && stage->key == NULL)
		catch_signals(&run);

	/* Once this returns the input has ended, so no further thread starts. */
	work(&run);
	for (int64_t i = 0; i < run.thread_count; i++)
		pthread_join(run.threads[i], NULL);
	finish(&run);
	sbx_reader_free(&run.reader);
	free(run.threads);
	free(run.window);

	if (run.taken == 0 && run.ids == NULL && (stage->shortcut == NULL || stage->shortcut->taken == 0))
		return sbx_stage_starved(cli);
	if (run.cancelled != 0)
		return 128 + run.cancelled;
	return run.failed ? SBX_EXIT_FAILED : SBX_EXIT_OK;
}
