/*
 * A provider that is a program, sbx-provider-NAME. "probe" prints what it gives, and "start" runs the agent
 * behind its boundary, on its own stdin and stdout. "pause" and "resume" are optional. See sbx-provider(7).
 */
#include <bsd/string.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/provider/carrier.h"
#include "sbx-boot/provider/provider.h"
#include "wire/message.h"

enum { MAX_ANSWER = 64 << 10, FAREWELL_MS = 10000 };

static struct {
	char name[SBX_NAME_SIZE], path[PATH_MAX];
	json_object *answer;	  /* to the probe */
	struct sbx_limits limits; /* those that it enforces */
	struct sbx_list env;
	pid_t pid;
	int socket;
} outside;

static void
add_variable(const char *name, const char *value)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	if (value == NULL)
		return;
	sbx_buf_printf(&text, "%s=%s", name, value);
	sbx_list_add(&outside.env, text.data);
}

/* The agent may inherit this, so it has nothing of the caller's that could be secret. */
static int
make_environment(const char *image, const char *id, struct sbx_error *e)
{
	static const char *const passed[] = { "PATH", "HOME", "USER", "LOGNAME", "XDG_RUNTIME_DIR" };
	SBX_AUTOPUT json_object *spec = SBX_OBJECT(SBX_STR("image", image), { "limits", sbx_json_object() });
	char agent[PATH_MAX];

	if (sbx_find_sibling("sbx-agent", agent, e) == -1)
		return -1;
	sbx_list_free(&outside.env);
	for (size_t i = 0; i < SBX_COUNT(passed); i++)
		add_variable(passed[i], getenv(passed[i]));
	sbx_limits_describe(&outside.limits, sbx_json_get(spec, "limits"));
	add_variable("SBX_SPEC", sbx_json_text(spec, NULL));
	add_variable("SBX_AGENT", agent);
	add_variable("SBX_ID", id);
	return 0;
}

/* Runs the program for a verb that returns, and adds what it prints to text. */
static int
run(char *verb, struct sbx_buf *text, struct sbx_error *e)
{
	SBX_AUTOCLOSE int out = sbx_memory_file("", e);
	SBX_AUTOCLOSE int err = sbx_memory_file("", e);
	struct sbx_spawn plan = { .path = outside.path,
		.argv = (char *[]){ outside.path, verb, NULL },
		.env = outside.env.items,
		.stdio = { SBX_DEV_NULL, out, err },
		.close_others = true };
	pid_t pid = out != -1 && err != -1 ? sbx_spawn(&plan, e) : -1;

	if (pid == -1)
		return -1;

	SBX_AUTOCLOSE int pidfd = sbx_pidfd_open(pid);
	if (pidfd != -1 && sbx_wait_fd(pidfd, POLLIN, sbx_now() + SBX_REPLY_MS) == -1)
		kill(pid, SIGKILL);

	int status = sbx_wait_status(pid);
	if (sbx_memory_file_read(status == 0 ? out : err, MAX_ANSWER, text, e) == -1)
		return -1;
	sbx_buf_puts(text, "");
	if (status != 0)
		return sbx_refuse(e, SBX_UNSUPPORTED, "provider %s: %s ended with status %d: %.*s",
		    outside.name, verb, status, (int)strcspn(text->data, "\n"), text->data);
	return 0;
}

static int
ask(const struct sbx_boot *boot, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	if (make_environment(boot->image, NULL, e) == -1 || run("probe", &text, e) == -1)
		return -1;
	sbx_json_putp(&outside.answer);
	if ((outside.answer = sbx_json_parse(text.data, text.len, e)) == NULL)
		return sbx_refuse(e, SBX_INVALID, "%s probe: %s", outside.path, e->msg);
	return 0;
}

static int
settle_limit(struct sbx_limit *limit, const char *name, struct sbx_error *e)
{
	if (sbx_json_bool(sbx_json_get(outside.answer, "limits"), name))
		return 0;
	if (limit->asked && limit->value != 0)
		return sbx_refuse(e, SBX_UNSUPPORTED, "--%s: provider %s cannot enforce it", name,
		    outside.name);
	limit->value = 0;
	return 0;
}

static int
probe(const struct sbx_boot *boot, bool named, enum sbx_isolation *isolation, struct sbx_error *e)
{
	struct sbx_limits *limits = &outside.limits;

	*limits = boot->limits;
	if (ask(boot, e) == -1 || settle_limit(&limits->millicpus, "cpus", e) == -1 ||
	    settle_limit(&limits->memory, "memory", e) == -1 ||
	    settle_limit(&limits->pids, "pids", e) == -1 || settle_limit(&limits->disk, "disk", e) == -1)
		return -1;
	for (*isolation = SBX_CONTAINER; *isolation <= SBX_VM; (*isolation)++)
		if (sbx_json_is(outside.answer, "isolation", sbx_isolations[*isolation]))
			return 0;
	return sbx_refuse(e, SBX_INVALID, "%s probe: \"isolation\" is not container, user-kernel or vm",
	    outside.path);
}

static _Noreturn void
become_program(pid_t keeper, int socket, int errors)
{
	sbx_reset_signals();
	if (dup2(socket, STDIN_FILENO) != -1 && dup2(socket, STDOUT_FILENO) != -1 &&
	    dup2(errors, STDERR_FILENO) != -1 && setpgid(0, 0) == 0 &&
	    prctl(PR_SET_PDEATHSIG, SIGTERM) == 0 && getppid() == keeper) {
		sbx_close_others(NULL, 0);
		execve(outside.path, (char *[]){ outside.path, "start", NULL }, outside.env.items);
	}
	perror(outside.path);
	_exit(127);
}

/* The program is not waited for before the last of these, so its pid stays its own. */
static void
cut(void)
{
	shutdown(outside.socket, SHUT_RDWR);
	kill(-outside.pid, SIGTERM);
	kill(-outside.pid, SIGCONT);
}

static int
start(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	pid_t keeper = getpid();
	int pair[2], errors[2];

	if (make_environment(boot->image, m->id, e) == -1)
		return -1;
	/* What the program leaves behind becomes our child, for halt to wait for. */
	if (prctl(PR_SET_CHILD_SUBREAPER, 1L) == -1 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1 ||
	    pipe2(errors, O_CLOEXEC) == -1 || (outside.pid = fork()) == -1)
		return sbx_fail(e, errno, "start %s", outside.path);
	if (outside.pid == 0)
		become_program(keeper, pair[1], errors[1]);
	setpgid(outside.pid, 0);
	close(pair[1]);
	close(errors[1]);
	outside.socket = pair[0];
	sbx_limits_describe(&outside.limits, sbx_json_get(m->record, "limits"));
	sbx_json_set_str(m->record, "accounts",
	    sbx_json_is(outside.answer, "accounts", "separate") ? "separate" : "shared");
	sbx_json_set_str(m->record, "pause", sbx_json_str(outside.answer, "pause"));

	struct sbx_carrier_plan plan = { .console = errors[0],
		.cut = cut,
		.messages = { .unstarted = "the provider could not start the sandbox",
		    .ended = "the provider's program ended" } };
	if (sbx_leftover_process(m->dir, outside.pid, e) == -1)
		return -1;
	return sbx_carrier_start_piped(m, &plan, outside.socket, e);
}

static int
set_paused(struct sbx_machine *m, bool paused, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf ignored = { 0 };

	if (sbx_json_str(outside.answer, "pause") == NULL)
		return sbx_refuse(e, SBX_UNSUPPORTED, "provider %s can neither pause nor save", outside.name);
	return run(paused ? "pause" : "resume", &ignored, e);
}

static int
save(struct sbx_machine *m, int data, json_object *meta, bool last, struct sbx_error *e)
{
	return sbx_refuse(e, SBX_UNSUPPORTED, "provider %s has no snapshots", outside.name);
}

/* The program gets time to remove what it has made. */
static void
halt(struct sbx_machine *m)
{
	int64_t deadline = sbx_now() + FAREWELL_MS;
	pid_t reaped;

	if (outside.pid <= 0)
		return;
	sbx_carrier_expect_end();
	cut();
	sbx_carrier_halt();
	while ((reaped = waitpid(-1, NULL, WNOHANG)) != -1 && sbx_now() < deadline)
		usleep(reaped == 0 ? 2000 : 0);
	/* A child in the group keeps its number from being used again. */
	if (waitpid(-outside.pid, NULL, WNOHANG) == 0)
		kill(-outside.pid, SIGKILL);
	outside.pid = 0;
}

const struct sbx_provider *
sbx_provider_outside(const char *name)
{
	static const struct sbx_provider provider = { .name = outside.name,
		.probe = probe,
		.start = start,
		.dial = sbx_carrier_dial,
		.set_paused = set_paused,
		.save = save,
		.interrupt = sbx_carrier_interrupt,
		.halt = halt,
		.own_images = true };
	char program[16 + SBX_NAME_SIZE];

	strlcpy(outside.name, name, sizeof(outside.name));
	snprintf(program, sizeof(program), "sbx-provider-%s", name);
	return sbx_find_program(program, outside.path) ? &provider : NULL;
}
