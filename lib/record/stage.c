#include "record/stage.h"

#include <pthread.h>
#include <string.h>

#include "base/io.h"
#include "base/progress.h"
#include "record/record.h"

/* How far the other workers may run ahead of a slow record. */
enum { WINDOW = 4096, MAX_WAITING_BYTES = 64 << 20 };

struct finished {
	bool ready;
	struct sbx_buf line;
};

struct run {
	const struct sbx_cli *cli;
	const struct sbx_stage *stage;
	const struct sbx_list *ids;

	pthread_mutex_t input; /* guards the next four */
	struct sbx_reader reader;
	size_t taken;
	pthread_t *threads;
	int64_t thread_count;

	pthread_mutex_t output; /* guards the rest */
	pthread_cond_t progress;
	struct finished *window;
	size_t window_size, printed, waiting_bytes;
	bool failed, broken;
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
		if (run->thread_count + 1 < run->cli->jobs &&
		    pthread_create(&run->threads[run->thread_count], NULL, work, run) == 0)
			run->thread_count++;
	}
	pthread_mutex_unlock(&run->input);
	return record;
}

static void
act(const struct run *run, json_object *record)
{
	static const char *const verdict[] = { "reason", "exit_code", "signal" };
	SBX_AUTOPUT json_object *first = sbx_json_object();
	bool failed = sbx_record_failed(record);
	struct sbx_error e;

	if (failed && (!run->cli->always || sbx_json_get(record, run->reader.bare_key) == NULL))
		return;
	for (size_t i = 0; failed && i < SBX_COUNT(verdict); i++)
		sbx_json_copy(first, record, verdict[i]);
	for (const char *const *key = run->stage->results; key != NULL && *key != NULL; key++)
		sbx_json_unset(record, *key);
	if (run->stage->bails && run->failed) {
		sbx_error_set(&e, SBX_INVALID, "skipped, as an earlier line has failed");
		sbx_record_fail(record, &e);
	} else if (run->stage->action(record, run->stage->arg, &e) == -1) {
		sbx_record_fail(record, &e);
	}

	/* The first failure sticks. */
	if (sbx_record_failed(first)) {
		for (size_t i = 0; i < SBX_COUNT(verdict); i++)
			sbx_json_unset(record, verdict[i]);
		sbx_json_merge(record, first);
	}
}

/* When nobody reads the output any more, only a stage that cleans up has reason to go on. */
static void
write_line(struct run *run, const struct sbx_buf *line)
{
	sbx_progress_yield();
	if (run->broken || sbx_write_all(STDOUT_FILENO, line->data, line->len) == 0)
		return;
	if (errno != EPIPE)
		sbx_warn("write to stdout: %s", strerror(errno));
	if (!run->cli->always)
		_exit(SBX_EXIT_FAILED);
	run->broken = run->failed = true;
}

static void
deliver(struct run *run, size_t ticket, json_object *record)
{
	struct finished done = { .ready = true };

	sbx_record_format(record, run->cli->output, &done.line);
	pthread_mutex_lock(&run->output);
	run->failed |= sbx_record_failed(record);
	run->window[ticket % run->window_size] = done;
	run->waiting_bytes += done.line.len;
	for (struct finished *f; (f = &run->window[run->printed % run->window_size])->ready;) {
		write_line(run, &f->line);
		run->waiting_bytes -= f->line.len;
		sbx_buf_free(&f->line);
		f->ready = false;
		run->printed++;
	}
	pthread_cond_broadcast(&run->progress);
	pthread_mutex_unlock(&run->output);
}

static void *
work(void *arg)
{
	size_t ticket = 0;

	for (json_object *record; (record = take(arg, &ticket)) != NULL; json_object_put(record)) {
		act(arg, record);
		deliver(arg, ticket, record);
	}
	return NULL;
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
		.window_size = cli->jobs > 1 ? WINDOW : 1 };

	if (cli->sandbox != NULL) {
		sbx_list_add(&named, cli->sandbox);
		run.ids = &named;
	}
	if (cli->jobs > 1)
		sbx_allow_many_files();
	run.window = sbx_must(calloc(run.window_size, sizeof(*run.window)));
	run.threads = sbx_must(calloc((size_t)cli->jobs, sizeof(*run.threads)));
	sbx_reader_init(&run.reader, STDIN_FILENO, stage->key != NULL ? stage->key : "id");
	run.reader.shortcut = stage->shortcut;

	/* Once this returns the input has ended, so no further thread starts. */
	work(&run);
	for (int64_t i = 0; i < run.thread_count; i++)
		pthread_join(run.threads[i], NULL);
	sbx_reader_free(&run.reader);
	free(run.threads);
	free(run.window);

	if (run.taken == 0 && run.ids == NULL && (stage->shortcut == NULL || stage->shortcut->taken == 0))
		return sbx_stage_starved(cli);
	return run.failed ? SBX_EXIT_FAILED : SBX_EXIT_OK;
}
