/* sbx-batch: sbx-run once for each job record, here or on Slurm. */
#include <string.h>

#include "base/io.h"
#include "base/progress.h"
#include "base/text.h"
#include "base/units.h"
#include "batch.h"
#include "cli/spec.h"
#include "client/call.h"
#include "record/record.h"
#include "sbx-batch/slurm.h"
#include "spec/env.h"

enum {
	OPT_RESULTS = SBX_OPT_TOOL,
	OPT_SLURM,
	OPT_SBATCH,
	OPT_SHARED,
	OPT_NODE_HOME,
	OPT_TASKS,
	OPT_TASK,
};

static const struct option own_options[] = {
	{ "results", required_argument, NULL, OPT_RESULTS },
	{ "slurm", no_argument, NULL, OPT_SLURM },
	{ "sbatch", required_argument, NULL, OPT_SBATCH },
	{ "shared", required_argument, NULL, OPT_SHARED },
	{ "node-home", required_argument, NULL, OPT_NODE_HOME },
	{ "tasks", required_argument, NULL, OPT_TASKS },
	{ "task", required_argument, NULL, OPT_TASK },
	{ "jobs", required_argument, NULL, 'j' },
	{ "if-any", no_argument, NULL, SBX_OPT_IF_ANY },
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-batch [-j N] [--results FILE] [--slurm] [options] [JOBS]\n"
    "Run each job in a sandbox of its own, and print one result record for each, in order.\n"
    "A job is a record such as {\"name\":\"a\",\"argv\":[\"echo\",\"hi\"],\"memory\":\"64M\"}.\n\n"
    "  -j, --jobs N         have at most N sandboxes at once (default 1)\n"
    "      --results FILE   keep finished jobs there, and do not run those again\n"
    "  -o, --output FIELDS  print one field as plain bytes, or several as CSV\n"
    "      --if-any         succeed even if there is no job\n"
    "      --slurm          run them as a Slurm job array, with these options:\n"
    "      --sbatch OPTION  pass on one of sbatch's long options, with = before its value\n"
    "      --shared DIR     a directory that all nodes see (default: the working directory)\n"
    "      --node-home DIR  SBX_HOME on the nodes; {node} expands\n"
    "      --tasks N        divide the jobs among at most N array tasks (default 1024)\n"
    "      --with-git       let each get copy .git too\n"
    "      --force          let each get replace files that were changed on the host meanwhile\n"
    "These set defaults, and a job's fields have their long names. {FIELD} in a host path expands:\n"
    "      --put SRC[:DEST]  copy in first\n"
    "      --get SRC[:DEST]  copy out afterwards\n"
    "      --pool NAME       take the sandbox from this pool\n"
    "from sbx-exec:  -c -u -w -e -t --entrypoint --env-file --inherit-env --timeout\n"
    "These are defaults too, and describe the sandbox:\n";

/* The spec's options bring their own help. */
static void
add_options(struct sbx_cli *cli)
{
	static struct option all[SBX_JOB_MAX_OPTIONS];
	struct option *next = all;

	for (const struct sbx_job_option *o = sbx_job_options; o->name != NULL; o++)
		if (!o->of_spec)
			*next++ = (struct option){
				.name = o->name, .has_arg = o->type != SBX_JOB_FLAG, .val = o->value
			};
	memcpy(next, own_options, sizeof(own_options));
	cli->long_options = all;
	sbx_spec_add_options(cli, 0, SBX_NOT_FOR_JOBS);
}

static int
check_node_home(const char *pattern, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *fields = SBX_OBJECT(SBX_STR("node", "any"));
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	if (pattern[0] != '/')
		return sbx_refuse(e, SBX_INVALID, "give an absolute path");
	return sbx_record_expand(fields, pattern, true, &path, e);
}

/* A file is read once, so all jobs get the same, and a change in it changes their keys. */
static int
take_default(struct batch *b, const struct sbx_job_option *option, const char *arg, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list env = { 0 };

	if (option->type != SBX_JOB_ENV_FILE) {
		sbx_settings_add(b->defaults, option, arg);
		return 0;
	}
	if (sbx_json_words(b->defaults, option->name, &env, e) == -1 || sbx_env_file(&env, arg, e) == -1)
		return -1;
	sbx_json_set(b->defaults, option->name, sbx_json_words_of(&env));
	return 0;
}

static int
take_option(struct batch *b, int ch, const char *arg, struct sbx_error *e)
{
	switch (ch) {
	case OPT_RESULTS:
		b->results.path = arg;
		return 0;
	case OPT_SLURM:
		b->slurm = true;
		return 0;
	case OPT_SBATCH:
		sbx_list_add(&b->sbatch, arg);
		return sbx_slurm_check_option(arg, e);
	case OPT_SHARED:
		b->shared = arg;
		return 0;
	case OPT_NODE_HOME:
		b->node_home = arg;
		return check_node_home(arg, e);
	case OPT_TASKS:
		return sbx_parse_int(arg, 1, MAX_TASKS, &b->tasks, e);
	case OPT_TASK:
		b->array_path = arg;
		return 0;
	default:
		for (const struct sbx_job_option *o = sbx_job_options; o->name != NULL; o++)
			if (o->value == ch)
				return take_default(b, o, arg, e);
		sbx_cli_reject(&b->cli, "%s cannot be given here", b->cli.given);
		return 0;
	}
}

/* A wrong default is one usage error, and not a failure of every job. Given this word, the tool only checks.
 */
static void
check_defaults(struct batch *b, enum sbx_job_step step, const char *tool, const char *word)
{
	SBX_AUTOLIST struct sbx_list argv = { 0 };
	SBX_AUTOOUTCOME struct sbx_outcome outcome = { 0 };
	struct sbx_error e;

	sbx_list_add(&argv, tool);
	sbx_list_add(&argv, word);
	sbx_step_arguments(b->defaults, step, &argv);
	if (argv.len == 2)
		return;
	/* A policy needs a rule that allows, which may be left to each job. */
	if (step == SBX_STEP_POLICY)
		sbx_list_add(&argv, "--allow=*");
	if (sbx_call_tool(argv.items, -1, -1, &outcome, &e) == -1)
		sbx_cli_reject(&b->cli, "%s", e.msg);
}

static void
check_cluster_options(struct batch *b)
{
	if (!b->slurm && (b->sbatch.len > 0 || b->shared != NULL || b->node_home != NULL || b->tasks != 0))
		sbx_cli_reject(&b->cli, "--sbatch, --shared, --node-home and --tasks need --slurm");
	if (b->slurm && sbx_setting("SBX_SEED") != NULL)
		sbx_cli_reject(&b->cli, "Slurm would store SBX_SEED with the job: use SBX_SEED_FILE instead");
	if (b->tasks == 0)
		b->tasks = MAX_TASKS;
}

static int
open_jobs(const char *path, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

	return fd != -1 && dup2(fd, STDIN_FILENO) != -1 ? 0 : sbx_fail(e, errno, "open %s", path);
}

int
main(int argc, char *argv[])
{
	static struct batch b = { .cli = { .help = help, .short_options = ":j:o:c:u:w:e:t" },
		.results = SBX_NO_RESULTS };
	struct sbx_error e;

	/* A token from the environment is some other sandbox's. */
	unsetenv("SBX_TOKEN");
	unsetenv("SBX_ENDPOINT");
	sbx_job_options_init();
	add_options(&b.cli);
	b.keys.defaults = b.defaults = sbx_json_object();
	for (int ch; (ch = sbx_cli_next(&b.cli, argc, argv)) != -1;)
		sbx_cli_value(&b.cli, take_option(&b, ch, optarg, &e), &e);
	if (b.array_path != NULL && argc == 3)
		return run_task(b.array_path);
	if (b.array_path != NULL)
		sbx_cli_reject(&b.cli, "unknown option --task");

	const char *jobs = optind < argc && strcmp(argv[optind], "-") != 0 ? argv[optind] : NULL;
	if (optind + 1 < argc)
		sbx_cli_reject(&b.cli, "name one file of jobs; a command for all of them follows -c");
	if (jobs == NULL && isatty(STDIN_FILENO))
		sbx_cli_reject(&b.cli, "name a file of jobs, or pipe them in");
	check_cluster_options(&b);
	check_defaults(&b, SBX_STEP_EXEC, "sbx-exec", "--if-any");
	check_defaults(&b, SBX_STEP_BOOT, "sbx-boot", "--print-spec");
	check_defaults(&b, SBX_STEP_POLICY, "sbx-egress", "print");
	sbx_cli_check(&b.cli);
	if ((jobs != NULL && open_jobs(jobs, &e) == -1) ||
	    (b.results.path != NULL && sbx_results_open(&b.results, b.results.path, &e) == -1))
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);

	int status = b.slurm ? run_on_slurm(&b) : run_here(&b);
	sbx_progress_stop();
	sbx_job_keys_free(&b.keys);
	return sbx_results_close(&b.results) ? status : SBX_EXIT_FAILED;
}
