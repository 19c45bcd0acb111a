#include "sbx-batch/slurm.h"

#include <bsd/string.h>
#include <string.h>

#include "base/program.h"
#include "base/text.h"
#include "client/call.h"

static int
call(char *const argv[], struct sbx_outcome *o, struct sbx_error *e)
{
	char path[PATH_MAX];

	if (!sbx_find_program(argv[0], path))
		return sbx_refuse(e, SBX_UNSUPPORTED, "%s is not installed (Debian package slurm-client)",
		    argv[0]);
	sbx_buf_puts(&o->out, "");
	return sbx_call_program(path, argv, -1, -1, o, e);
}

void
sbx_slurm_clear_environment(void)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };

	for (char **v = environ; *v != NULL; v++)
		if (sbx_after(*v, "SQUEUE_") != NULL || sbx_after(*v, "SCANCEL_") != NULL)
			sbx_list_printf(&names, "%.*s", (int)strcspn(*v, "="), *v);
	for (size_t i = 0; i < names.len; i++)
		unsetenv(names.items[i]);
	unsetenv("SBATCH_WAIT");
}

int
sbx_slurm_check_option(const char *option, struct sbx_error *e)
{
	static const char *const taken[] = { "--array", "--cluster", "--clusters", "--job-name", "--requeue",
		"--test-only", "--wait", "--wrap" };
	size_t len = strcspn(option, "=");

	if (sbx_after(option, "--") == NULL || len == 2)
		return sbx_refuse(e, SBX_INVALID, "give one long option, such as --partition=short");
	for (size_t i = 0; i < SBX_COUNT(taken); i++)
		if (strlen(taken[i]) == len && strncmp(option, taken[i], len) == 0)
			return sbx_refuse(e, SBX_INVALID, "a batch could not follow its tasks with %s",
			    taken[i]);
	return 0;
}

static int64_t
number_after(const char *text, const char *name)
{
	const char *found = strcasestr(text, name);

	if (found == NULL)
		return INT64_MAX;
	found += strlen(name);
	return strtoll(found + strspn(found, " ="), NULL, 10);
}

int64_t
sbx_slurm_array_limit(struct sbx_error *e)
{
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };

	if (call((char *[]){ "scontrol", "show", "config", NULL }, &o, e) == -1)
		return -1;

	int64_t size = number_after(o.out.data, "\nMaxArraySize ");
	int64_t tasks = number_after(o.out.data, "max_array_tasks=");
	if (size < 1 || tasks < 1)
		return sbx_refuse(e, SBX_UNSUPPORTED, "this cluster allows no job arrays");
	return SBX_MIN(size, tasks);
}

/* Of two --exclude options only the last would count. */
static void
add_options(const struct sbx_array *array, struct sbx_list *argv)
{
	SBX_AUTOBUF struct sbx_buf excluded = { 0 };

	for (size_t i = 0; i < array->options->len; i++) {
		const char *nodes = sbx_after(array->options->items[i], "--exclude=");

		if (nodes != NULL)
			sbx_buf_printf(&excluded, ",%s", nodes);
		else
			sbx_list_add(argv, array->options->items[i]);
	}
	for (size_t i = 0; i < array->shunned->len; i++)
		sbx_buf_printf(&excluded, ",%s", array->shunned->items[i]);
	if (excluded.len > 0)
		sbx_list_printf(argv, "--exclude=%s", excluded.data + 1);
}

int64_t
sbx_slurm_submit(const struct sbx_array *array, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list argv = { 0 };
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };

	sbx_list_add(&argv, "sbatch");
	sbx_list_add(&argv, "--output=/dev/null");
	sbx_list_add(&argv, "--export=ALL");
	add_options(array, &argv);
	/* A requeue may be forbidden, and comes only after minutes. The caller submits what is left. */
	sbx_list_add(&argv, "--no-requeue");
	sbx_list_add(&argv, "--parsable");
	sbx_list_printf(&argv, "--job-name=%s", array->name);
	sbx_list_printf(&argv, "--array=0-%zu%%%lld", array->tasks - 1, (long long)array->at_once);
	for (const char *const *word = array->script; *word != NULL; word++)
		sbx_list_add(&argv, *word);
	if (call(argv.items, &o, e) == -1)
		return -1;

	/* A site's plugins may print lines before it. */
	const char *newline = strrchr(o.out.data, '\n');
	int64_t id = strtoll(newline != NULL ? newline + 1 : o.out.data, NULL, 10);
	return id > 0 ? id : sbx_refuse(e, SBX_INTERNAL, "sbatch printed no job id");
}

static void
select_batch(const char *program, const char *name, struct sbx_list *argv)
{
	sbx_list_add(argv, program);
	sbx_list_printf(argv, "--user=%u", getuid());
	sbx_list_printf(argv, "--name=%s", name);
}

static bool
is_end(const char *state)
{
	static const char *const ends[] = { "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED",
		"NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT" };

	for (size_t i = 0; i < SBX_COUNT(ends); i++)
		if (strcmp(state, ends[i]) == 0)
			return true;
	return false;
}

/* Tasks that have not started share a line, which has a range in place of the number. */
static void
take_line(char *line, int64_t id, struct sbx_array_state *state)
{
	const char *array = strsep(&line, "|"), *tasks = strsep(&line, "|"), *word = strsep(&line, "|");
	char *rest;

	if (line == NULL || strtoll(array, NULL, 10) != id)
		return;
	state->alive |= !is_end(word);
	state->cancelled |= strcmp(word, "CANCELLED") == 0;

	size_t task = strtoul(tasks, &rest, 10);
	if (rest == tasks || *rest != '\0' || task >= state->count)
		return;

	struct sbx_task_state *t = &state->tasks[task];
	strlcpy(t->end, is_end(word) ? word : "", sizeof(t->end));
	if (line[0] != '\0')
		strlcpy(t->node, line, sizeof(t->node));
}

int
sbx_slurm_look(const char *name, int64_t id, struct sbx_array_state *state, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list argv = { 0 };
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };

	select_batch("squeue", name, &argv);
	sbx_list_add(&argv, "--all");
	sbx_list_add(&argv, "--states=all");
	sbx_list_add(&argv, "--noheader");
	sbx_list_add(&argv, "--format=%F|%K|%T|%N");
	if (call(argv.items, &o, e) == -1)
		return -1;
	state->alive = false;
	for (char *rest = o.out.data; rest != NULL;)
		take_line(strsep(&rest, "\n"), id, state);
	return 0;
}

int
sbx_slurm_cancel(const char *name, bool only_pending, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list argv = { 0 };
	SBX_AUTOOUTCOME struct sbx_outcome o = { 0 };

	select_batch("scancel", name, &argv);
	if (only_pending)
		sbx_list_add(&argv, "--state=PENDING");
	return call(argv.items, &o, e);
}
