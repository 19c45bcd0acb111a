/* Record mode: a command per record, with its output captured. */
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#include "archive/draft.h"
#include "cli/stage.h"
#include "exec.h"
#include "record/record.h"
#include "spec/env.h"
#include "state/sandbox.h"

struct job {
	struct sbx_exec spec;
	struct sbx_list argv, env;
	struct sbx_buf cwd, input, path, output;
	struct sbx_command command;
};

static void
free_job(struct job *job)
{
	sbx_closep(&job->command.conn);
	sbx_list_free(&job->argv);
	sbx_list_free(&job->env);
	sbx_buf_free(&job->cwd);
	sbx_buf_free(&job->input);
	sbx_buf_free(&job->path);
	sbx_buf_free(&job->output);
}

/* A record never names a variable of the host's: every value is its own. */
static int
read_env(json_object *record, struct sbx_list *env, struct sbx_error *e)
{
	json_object *given = sbx_json_get(record, "env");

	if (!json_object_is_type(given, json_type_object) && sbx_json_words(record, "env", env, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "\"env\" must be an object, or an array of NAME=VALUE");
	for (size_t i = 0; i < env->len; i++)
		if (strchr(env->items[i], '=') == NULL || env->items[i][0] == '=')
			return sbx_refuse(e, SBX_INVALID, "item %zu of \"env\" is not NAME=VALUE", i + 1);

	SBX_JSON_EACH(given, variable) {
		SBX_AUTOBUF struct sbx_buf assignment = { 0 };
		const char *value = sbx_json_as_str(variable.val);
		json_type type = json_object_get_type(variable.val);

		if (type == json_type_int || type == json_type_double || type == json_type_boolean)
			value = sbx_json_text(variable.val, NULL);
		if (value == NULL || variable.key[0] == '\0' || strchr(variable.key, '=') != NULL)
			return sbx_refuse(e, SBX_INVALID,
			    "\"%.64s\" in \"env\" needs a name without '=', and text without NUL",
			    variable.key);
		sbx_buf_printf(&assignment, "%s=%s", variable.key, value);
		sbx_list_add(env, assignment.data);
	}
	return 0;
}

/* Options beat the record's fields. */
static int
read_job(json_object *record, const struct options *o, struct job *job, struct sbx_error *e)
{
	if (sbx_json_words(record, "argv", &job->argv, e) == -1 || read_env(record, &job->env, e) == -1 ||
	    sbx_json_bytes(record, "cwd", &job->cwd, e) == -1 ||
	    sbx_json_bytes(record, "stdin", &job->input, e) == -1)
		return -1;
	if (job->argv.len == 0 && !o->command.exec.entrypoint)
		return sbx_refuse(e, SBX_INVALID, "no command was given, and the record has no \"argv\"");
	if (job->cwd.len > 0 && strlen(job->cwd.data) != job->cwd.len)
		return sbx_refuse(e, SBX_INVALID, "\"cwd\" holds a NUL");
	if (job->input.len > 0 && o->command.exec.detach)
		return sbx_refuse(e, SBX_INVALID, "a detached command takes no \"stdin\"");
	for (size_t i = 0; i < o->command.env.len; i++)
		sbx_env_put(&job->env, o->command.env.items[i]);
	job->spec.argv = &job->argv;
	job->spec.env = &job->env;
	if (job->spec.cwd == NULL)
		job->spec.cwd = job->cwd.data;
	return 0;
}

static void *
feed(void *arg)
{
	const struct job *job = arg;

	sbx_exec_feed(&job->command, job->input.data, job->input.len);
	return NULL;
}

static int
follow(json_object *record, const struct options *o, struct job *job, struct sbx_error *e)
{
	int live = o->command.stream ? STDERR_FILENO : -1, why;
	struct sbx_sink sink = { { live, live }, .capture = true,
		.whole = o->save != NULL ? &job->output : NULL, .framed = o->frames };
	bool threaded = job->input.len > 0;
	pthread_t feeder;

	if (!threaded)
		feed(job);
	else if ((why = pthread_create(&feeder, NULL, feed, job)) != 0)
		return sbx_fail(e, why, "start a thread");

	int result = sbx_exec_follow(&job->command, &sink, record, e);
	if (threaded) {
		shutdown(job->command.conn, SHUT_RDWR);
		pthread_join(feeder, NULL);
	}
	if (result == -1 || o->save == NULL || sbx_json_int(record, "exit_code", -1) != 0)
		return result;
	return sbx_save_file(job->path.data, &job->output, e);
}

static int
find_path(json_object *record, const char *pattern, struct job *job, struct sbx_error *e)
{
	char id[SBX_NAME_SIZE];

	return sbx_sandbox_identify(record, id, e) == 0 ?
	    sbx_record_expand(record, pattern, true, &job->path, e) :
	    -1;
}

static int
run_one(json_object *record, void *arg, struct sbx_error *e)
{
	const struct options *o = arg;
	SBX_AUTO(free_job) struct job job = { .spec = o->command.exec, .command.conn = -1 };
	json_object *withheld = NULL;

	/* json-c's reference counts are not for sharing between threads. */
	if (o->command.withheld != NULL && json_object_deep_copy(o->command.withheld, &withheld, NULL) == 0)
		sbx_json_set(record, "withheld", withheld);
	if ((o->command.argv.len == 0 && read_job(record, o, &job, e) == -1) ||
	    (o->save != NULL && find_path(record, o->save, &job, e) == -1) ||
	    sbx_exec_start(record, &job.spec, &job.command, e) == -1)
		return -1;
	if (!o->command.exec.detach)
		return follow(record, o, &job, e);
	sbx_json_set_int(record, "pid", job.command.pid);
	return 0;
}

int
run_records(struct options *o)
{
	return sbx_stage_run(&o->cli, &(struct sbx_stage){ run_one, o, sbx_exec_results, .ids = NULL });
}
