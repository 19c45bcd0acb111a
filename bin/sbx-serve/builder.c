/*
 * The process that runs one build. It leads a process group, with a guard in it that ends the group when this
 * process dies, its time is up, or its template is deleted. The build's sandboxes end with their owners.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "builds.h"
#include "cli/cli.h"
#include "client/call.h"
#include "client/connect.h"
#include "image/image.h"
#include "image/steps.h"
#include "snapshot/snapshot.h"
#include "spec/limits.h"
#include "state/home.h"

enum { MAX_JOB = 32 << 20, LOOK_MS = 250, SHOWN_OUTPUT = 1000 };

struct builder {
	json_object *job;
	int dir;
	struct build_log log;

	json_object *result; /* of sbx-build */
	const char *origin;  /* the client's name for the step at hand */
	bool saved;
};

/* Sandboxes that run from it keep their layers. */
static int
drop(const char *name, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *pool = sbx_call_with((char *[]){ "sbx-pool", "drain", (char *)name, NULL },
	    NULL, e);

	if (sbx_snapshot_release(name, e) == -1 && e->code != SBX_NOT_FOUND)
		return -1;
	if (sbx_image_remove(name, e) == 0 || e->code == SBX_NOT_FOUND)
		return 0;
	if (e->code != SBX_DENIED)
		return -1;
	sbx_step_forget(name);
	return 0;
}

static bool
is_deleted(const struct builder *b)
{
	return faccessat(b->dir, BUILD_LOG_FILE, F_OK, 0) == -1 && errno == ENOENT;
}

static int
start_guard(const struct builder *b, struct sbx_error *e)
{
	int64_t deadline = sbx_now() + BUILD_MS;
	int pair[2];
	pid_t pid = pipe2(pair, O_CLOEXEC) == 0 ? fork() : -1;

	if (pid == -1)
		return sbx_fail(e, errno, "start the build");
	close(pair[pid == 0]);
	if (pid != 0)
		return 0;

	struct pollfd life = { pair[0], POLLIN, 0 };
	while (poll(&life, 1, LOOK_MS) <= 0 && sbx_now() < deadline && !is_deleted(b))
		continue;
	signal(SIGTERM, SIG_IGN);
	kill(0, SIGTERM);
	poll(&life, 1, -1);
	if (is_deleted(b))
		drop(sbx_json_str(b->job, "image"), e);
	_exit(0);
}

/* Keeps a lock on one of so many files until this process ends. */
static int
await_place(struct builder *b, const char *prefix, int64_t count, struct sbx_error *e)
{
	SBX_AUTOCLOSE int places = sbx_home_open("builds", e);
	char name[2 * SBX_NAME_SIZE];

	for (bool told = false; places != -1; told = true) {
		for (int64_t i = 0; i < count; i++) {
			snprintf(name, sizeof(name), "%s%lld", prefix, (long long)i);

			int fd = openat(places, name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
			if (fd == -1)
				return sbx_fail(e, errno, "wait for other builds");
			if (flock(fd, LOCK_EX | LOCK_NB) == 0)
				return 0;
			close(fd);
		}
		if (!told)
			build_log_add(&b->log, "info", "Waiting for other builds to finish");
		poll(NULL, 0, LOOK_MS);
	}
	return -1;
}

/* One team gets half of the places at most. */
static int
await_turn(struct builder *b, struct sbx_error *e)
{
	int64_t at_once = sbx_json_int(b->job, "at_once", 1);
	char prefix[SBX_NAME_SIZE + 1];

	snprintf(prefix, sizeof(prefix), "%s+", sbx_json_str(b->job, "team"));
	return await_place(b, prefix, (at_once + 1) / 2, e) == 0 ? await_place(b, "", at_once, e) : -1;
}

json_object *
build_boot(json_object *job, json_object *spec, struct sbx_error *e)
{
	sbx_json_copy(spec, job, "team");
	sbx_json_set_int(spec, "owner", getpid());
	sbx_json_set_int(spec, "ttl_ms", BUILD_MS);
	return sbx_call_with((char *[]){ "sbx-boot", "--spec=-", NULL }, spec, e);
}

int64_t
build_max_bytes(json_object *job)
{
	int64_t disk = sbx_limits_of(sbx_json_get(job, "spec")).disk.value;

	return disk != 0 ? disk : 32 * SBX_GIB;
}

static int
provide_base(struct builder *b, struct sbx_error *e)
{
	const char *base = sbx_json_str(b->job, "base"), *reference = sbx_json_str(b->job, "reference");
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	if (reference == NULL)
		return 0;

	bool cached = !sbx_json_bool(b->job, "force") && sbx_image_check(base, e) == 0;
	sbx_buf_printf(&line, "FROM %s%s", reference, cached ? " (cached)" : "");
	build_log_add(&b->log, "info", line.data);
	sbx_step_touch(base);
	return cached ? 0 : fetch_base(b->job, e);
}

static int
write_steps(const struct builder *b, struct sbx_error *e)
{
	json_object *steps = sbx_json_get(b->job, "steps");
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	for (size_t i = 0; i < sbx_json_length(steps); i++)
		sbx_buf_printf(&text, "%s\n", sbx_json_text(json_object_array_get_idx(steps, i), NULL));
	return sbx_create_file(b->dir, BUILD_INPUTS "/steps", 0600, text.data, e);
}

/* The spec may have an upstream proxy's password, so it goes by stdin. */
static pid_t
start_sbx_build(const struct builder *b, int printed, int said, struct sbx_error *e)
{
	SBX_AUTOCLOSE int spec = sbx_memory_file(sbx_json_text(sbx_json_get(b->job, "spec"), NULL), e);
	SBX_AUTOLIST struct sbx_list argv = { 0 };
	SBX_AUTOBUF struct sbx_buf inputs = { 0 };

	sbx_buf_printf(&inputs, "%s/teams/%s/builds/%s/" BUILD_INPUTS, sbx_home_path(),
	    sbx_json_str(b->job, "team"), sbx_json_str(b->job, "id"));
	sbx_list_add(&argv, "sbx-build");
	sbx_list_add(&argv, "--spec=-");
	sbx_list_add(&argv, "--stream");
	sbx_list_add(&argv, "--no-pull");
	sbx_list_printf(&argv, "--steps=%s/steps", inputs.data);
	sbx_list_printf(&argv, "--cache-scope=%s", sbx_json_str(b->job, "team"));
	sbx_list_printf(&argv, "--max-size=%lld", (long long)build_max_bytes(b->job));
	if (sbx_json_bool(b->job, "force"))
		sbx_list_add(&argv, "--no-cache");
	sbx_list_add(&argv, sbx_json_str(b->job, "image"));
	sbx_list_add(&argv, inputs.data);
	if (spec == -1 || write_steps(b, e) == -1)
		return -1;
	return sbx_spawn(&(struct sbx_spawn){ .tool = "sbx-build",
			     .argv = argv.items,
			     .stdio = { spec, printed, said } },
	    e);
}

/* sbx-build's own number of the step, and the path of the steps, mean nothing to the client. */
static int
blame(struct builder *b, struct sbx_error *e)
{
	const char *at = sbx_after(e->msg, "step "), *in_file = strstr(e->msg, "/steps: step ");
	char *rest = NULL;

	at = at != NULL || in_file == NULL ? at : in_file + strlen("/steps: step ");

	unsigned long number = at != NULL ? strtoul(at, &rest, 10) : 0;
	if (number == 0 || sbx_after(rest, ": ") == NULL)
		return -1;
	b->origin = sbx_json_as_str(json_object_array_get_idx(sbx_json_get(b->job, "origins"), number - 1));
	return sbx_refuse(e, e->code, "%s", rest + 2);
}

static int
run_steps(struct builder *b, struct sbx_error *e)
{
	SBX_AUTOCLOSE int printed = sbx_memory_file("", e);
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	char chunk[16 << 10];
	int pair[2];

	b->origin = NULL;
	if (printed == -1 || (pipe2(pair, O_CLOEXEC) == -1 && sbx_fail(e, errno, "make a pipe")))
		return -1;

	SBX_AUTOCLOSE int said = pair[0];
	pid_t pid = start_sbx_build(b, printed, pair[1], e);
	close(pair[1]);
	if (pid == -1)
		return -1;
	for (ssize_t n; (n = sbx_read_some(said, chunk, sizeof(chunk))) > 0;)
		build_log_feed(&b->log, chunk, (size_t)n);
	build_log_feed(&b->log, "", 0);

	int status = sbx_wait_status(pid);
	if (sbx_memory_file_read(printed, MAX_JOB, &text, e) == -1 ||
	    sbx_call_take_record("sbx-build", 0, &text, &b->result, e) == -1)
		return blame(b, e);
	return status == 0 ? 0 : sbx_refuse(e, SBX_INTERNAL, "sbx-build ended with status %d", status);
}

/* A machine is saved with the process running. One that cannot be, as with a volume, starts it each time. */
static int
try_start(struct builder *b, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *spec = sbx_json_object();
	char *image = (char *)sbx_json_str(b->job, "image");
	struct sbx_error ignored;

	if (!sbx_image_has_service(sbx_json_get(b->result, "config")))
		return 0;
	b->origin = "finalize";
	build_log_add(&b->log, "info", "Running the start command, and waiting for the ready command");
	sbx_json_merge(spec, sbx_json_get(b->job, "spec"));
	sbx_json_set_str(spec, "image", image);

	SBX_AUTOPUT json_object *sandbox = build_boot(b->job, spec, e), *snapshot = NULL;
	if (sandbox == NULL)
		return -1;

	bool machine = sbx_json_get(sandbox, "kernel") != NULL;
	if (machine)
		snapshot = sbx_call_with((char *[]){ "fc-snap", "save", "-s",
					     (char *)sbx_json_str(sandbox, "id"), image, NULL },
		    NULL, e);
	sbx_stop(sandbox, false, &ignored);
	b->saved = snapshot != NULL;
	return !machine || b->saved || e->code == SBX_UNSUPPORTED ? 0 : -1;
}

static void
explain(const struct builder *b, const struct sbx_error *e, struct sbx_buf *message)
{
	const char *said = sbx_json_str(b->result, "stderr");

	said = said != NULL ? said : sbx_json_str(b->result, "stdout");
	sbx_buf_puts(message, e->msg);
	if (said == NULL)
		return;
	for (said += strlen(said) - SBX_MIN(strlen(said), SHOWN_OUTPUT); (*said & 0xc0) == 0x80;)
		said++;
	sbx_buf_printf(message, "\n%s", said);
}

static int64_t
added_bytes(const struct builder *b)
{
	struct sbx_error absent;
	SBX_AUTOPUT json_object *base = sbx_json_get(b->job, "reference") == NULL ?
	    sbx_image_describe(sbx_json_str(b->job, "base"), &absent) :
	    NULL;
	int64_t added = sbx_json_int(b->result, "size", 0) - sbx_json_int(base, "size", 0);

	return added > 0 ? added : 0;
}

/* If this cannot be stored, the next look at the template finds the build interrupted. */
static void
report(struct builder *b, const struct sbx_error *failure)
{
	SBX_AUTOBUILT struct built template = NO_BUILT;
	SBX_AUTOBUF struct sbx_buf message = { 0 }, line = { 0 };
	struct sbx_error e;

	if (failure != NULL)
		explain(b, failure, &message);
	sbx_buf_printf(&line, "%s%s", failure != NULL ? "Build failed: " : "Build finished, as the image ",
	    failure != NULL ? failure->msg : sbx_json_str(b->job, "image"));
	build_log_add(&b->log, failure != NULL ? "error" : "info", line.data);
	built_open(&template, sbx_json_str(b->job, "team"), sbx_json_str(b->job, "template"), &e);

	json_object *build = built_build(template.record, sbx_json_str(b->job, "id"));
	if (build == NULL)
		return;
	if (failure == NULL) {
		sbx_json_set_bool(build, "saved", b->saved);
		sbx_json_set_int(build, "added_bytes", added_bytes(b));
	}
	built_finish(&template, build, message.data, failure != NULL ? b->origin : NULL);
	built_store(&template, &e);
}

/* Returns in a new process, once the caller has been let go. */
static int
detach(struct builder *b, struct sbx_error *e)
{
	SBX_AUTOSECRET struct sbx_buf text = { 0 };

	sbx_close_others(NULL, 0);
	if (sbx_read_fd(STDIN_FILENO, "the job", MAX_JOB, &text, e) == -1 ||
	    (b->job = sbx_json_parse(text.data, text.len, e)) == NULL)
		return -1;
	if ((b->dir = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)) == -1 ||
	    (b->log.fd = openat(b->dir, BUILD_LOG_FILE, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) ==
		-1)
		return sbx_fail(e, errno, "open the build's log");

	pid_t pid = fork();
	if (pid > 0)
		_exit(0);
	sbx_reset_signals();
	return pid == 0 && setsid() != -1 ? sbx_drop_stdio(e) : sbx_fail(e, errno, "start the build");
}

bool
is_builder(int argc, char *argv[])
{
	return (argc == 2 && strcmp(argv[1], BUILD_OPTION) == 0) ||
	    (argc == 3 && strcmp(argv[1], DROP_OPTION) == 0 && sbx_catalog_is_store_name(argv[2]));
}

int
builder_main(char *argv[])
{
	static struct builder b = { .origin = "base" };
	struct sbx_error e;

	if (argv[2] != NULL)
		return drop(argv[2], &e) == 0 ? SBX_EXIT_OK : sbx_cli_fail(&e, SBX_EXIT_FAILED);
	if (detach(&b, &e) == -1)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);

	bool built = start_guard(&b, &e) == 0 && await_turn(&b, &e) == 0 && provide_base(&b, &e) == 0 &&
	    run_steps(&b, &e) == 0 && try_start(&b, &e) == 0;
	report(&b, built ? NULL : &e);
	return built ? SBX_EXIT_OK : SBX_EXIT_FAILED;
}
