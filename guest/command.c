/* The "exec" operation, and what supervising a command involves whether or not it is detached. */
#include "command.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "diagnose.h"
#include "spec/env.h"
#include "trust.h"
#include "wire/frame.h"
#include "wire/message.h"

/* Even with every byte escaped, this much of argv fits in an announcement, along with a note. */
enum { LISTED_WORDS = 32, LISTED_WORD_BYTES = 256 };
/* More than a terminal holds. A background writer could otherwise keep it from ever running dry. */
enum { TERMINAL_BACKLOG = 256 << 10 };

static void
put_variable(struct sbx_list *env, const char *name, const char *value)
{
	SBX_AUTOBUF struct sbx_buf assignment = { 0 };

	sbx_buf_printf(&assignment, "%s=%s", name, value);
	sbx_env_put(env, assignment.data);
}

void
add_sandbox_variables(struct sbx_list *env, const struct sbx_list *own, const struct call *call)
{
	for (size_t i = 0; i < agent.env.len; i++)
		sbx_env_put(env, agent.env.items[i]);
	if (call->online)
		network_add_variables(env, own);
}

static int
build_env(struct program *p, const struct call *call, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list own = { 0 };

	sbx_env_put(&p->env, "PATH=" SBX_SYSTEM_PATH);
	sbx_env_put(&p->env, "LANG=C.UTF-8");
	put_variable(&p->env, "HOME", p->account.pw.home);
	put_variable(&p->env, "USER", p->account.pw.name);
	put_variable(&p->env, "LOGNAME", p->account.pw.name);
	if (p->tty)
		sbx_env_put(&p->env, "TERM=xterm");
	if (sbx_json_words(call->request, "env", &own, e) == -1)
		return -1;
	add_sandbox_variables(&p->env, &own, call);
	for (size_t i = 0; i < own.len; i++)
		sbx_env_put(&p->env, own.items[i]);
	trust_add_variables(&p->env);
	return 0;
}

static unsigned short
dimension(json_object *o, const char *key, unsigned short otherwise)
{
	int64_t n = sbx_json_int(o, key, 0);

	return n > 0 && n <= USHRT_MAX ? (unsigned short)n : otherwise;
}

static int
read_program(struct program *p, const struct call *call, struct sbx_error *e)
{
	json_object *request = call->request;
	SBX_AUTOBUF struct sbx_buf cwd = { 0 };
	json_object *tty = sbx_json_get(request, "tty");

	p->detached = sbx_json_bool(request, "detach");
	p->fed = sbx_json_bool(request, "stdin");
	p->last = sbx_json_bool(request, "last");
	p->tty = tty != NULL;
	p->rows = dimension(tty, "rows", 24);
	p->cols = dimension(tty, "cols", 80);
	if (sbx_json_words(request, "argv", &p->argv, e) == -1 ||
	    sbx_json_bytes(request, "cwd", &cwd, e) == -1)
		return -1;
	if (p->argv.len == 0)
		return sbx_refuse(e, SBX_INVALID, "there is no command to run");
	if (strlen(sbx_json_text(sbx_json_get(request, "note"), NULL)) > SBX_MAX_NOTE)
		return sbx_refuse(e, SBX_LIMIT, "the note is too long");
	if (account_of(request, &p->account, e) == -1)
		return -1;
	if (starts_at_home(request) && cwd.len == 0)
		account_expand(&p->account, agent.workdir != NULL ? agent.workdir : "~", &p->cwd);
	else if (starts_at_home(request))
		account_expand(&p->account, cwd.data, &p->cwd);
	else if (cwd.len > 0 && cwd.data[0] == '/')
		sbx_buf_puts(&p->cwd, cwd.data);
	else
		sbx_buf_printf(&p->cwd, "%s/%s", agent.fs_root, cwd.len > 0 ? cwd.data : "");
	return build_env(p, call, e);
}

static void
program_free(struct program *p)
{
	sbx_list_free(&p->argv);
	sbx_list_free(&p->env);
	sbx_buf_free(&p->cwd);
}

static void
command_release(const struct command *c)
{
	if (platform.release_command != NULL)
		platform.release_command(c);
}

struct command
command_new(void)
{
	return (struct command){ .cgroup_ns = -1,
		.group = -1,
		.input = -1,
		.output = { -1, -1 },
		.signaller = { -1, -1 },
		.terminal = -1,
		.alarm = SBX_NEVER,
		.resume = SBX_NEVER };
}

void
command_abandon(struct command *c)
{
	command_release(c);
	sbx_closep(&c->group);
	sbx_closep(&c->input);
	sbx_closep(&c->output[0]);
	sbx_closep(&c->output[1]);
}

static json_object *
describe(const struct command *c, const struct program *p)
{
	json_object *info = sbx_json_object(), *argv = sbx_json_array();
	char word[LISTED_WORD_BYTES];

	for (size_t i = 0; i < p->argv.len && i < LISTED_WORDS; i++) {
		sbx_escape(word, sizeof(word), p->argv.items[i], strlen(p->argv.items[i]));
		sbx_json_add_word(argv, word);
	}
	sbx_json_set_int(info, "pid", c->inner_pid);
	sbx_json_set(info, "argv", argv);
	sbx_json_set_str(info, "user", p->account.pw.name);
	sbx_json_set_time(info, "started", sbx_wall_clock() / 1000);
	sbx_json_set_bool(info, "detached", p->detached);
	sbx_json_set_str(info, "state", "running");
	return info;
}

int
op_exec(struct call *call, struct sbx_error *e)
{
	SBX_AUTO(program_free) struct program p = { 0 };
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	int64_t timeout = sbx_json_int(call->request, "timeout_ms", 0);
	SBX_AUTO(command_release) struct command c = command_new();

	c.program = &p;
	c.number = call->number;
	c.control = call->control;
	c.started = sbx_now();
	c.oom_kills = sbx_cgroup_oom_kills(agent.oom);
	c.children = child_signals();
	if (c.children == -1)
		return sbx_fail(e, errno, "signalfd");
	if (workload_has_expired())
		return sbx_wire_lost(e, 0);
	c.deadline = timeout > 0 && timeout <= SBX_DURATION_MAX ? workload_clock() + timeout : SBX_NEVER;

	int status = read_program(&p, call, e) == 0 ? spawn(&c, &p, call->conn, e) : -1;
	if (status == -1)
		return -1;
	if (status != 0) {
		sbx_json_set_int(reply, "exit_code", status);
		sbx_json_set_str(reply, "message", e->msg);
		sbx_reply(call->conn, reply);
		return 0;
	}

	c.info = describe(&c, &p);
	sbx_json_copy(c.info, call->request, "note");
	jobs_announce(c.control, c.info);
	sbx_json_set_int(reply, "pid", c.inner_pid);
	if (platform.note_account != NULL)
		platform.note_account(&p.account, reply);
	sbx_reply(call->conn, reply);
	if (p.detached) {
		if (!sbx_json_bool(call->request, "follow"))
			sbx_closep(&call->conn);
		keep_detached(&c, call->conn);
	} else {
		relay_foreground(&c, call->conn);
		call->leaves_nothing = c.result != NULL && !p.tty;
	}
	json_object_put(c.info);
	json_object_put(c.result);
	return 0;
}

static json_object *
judge(const struct command *c, int status, const struct rusage *usage)
{
	json_object *result = sbx_json_object();
	int sig = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	int code = sig != 0 ? 128 + sig : WEXITSTATUS(status);
	int64_t oom_kills = sbx_cgroup_oom_kills(agent.oom) - c->oom_kills;
	/* A shell whose child was killed exits with 137 itself. */
	bool oom = code == 128 + SIGKILL && oom_kills > 0;

	if (c->timed_out)
		sbx_json_set_str(result, "reason", "timeout");
	else if (oom)
		sbx_json_set_str(result, "reason", "oom");
	else
		sbx_json_set_str(result, "reason", sig != 0 ? "signal" : "exit");
	sbx_json_set_int(result, "exit_code", c->timed_out ? 124 : code);
	if (sig != 0)
		sbx_json_set_int(result, "signal", sig);
	sbx_json_set_int(result, "wall_ms", sbx_now() - c->started);
	sbx_json_set_int(result, "cpu_ms",
	    (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000 +
		(usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) / 1000);
	sbx_json_set_int(result, "max_rss_kb", usage->ru_maxrss);
	if (oom_kills > 0)
		sbx_json_set_int(result, "oom_kills", oom_kills);
	return result;
}

static void
remark(struct command *c, const char *text)
{
	snprintf(c->remark, sizeof(c->remark), "sbx: %s%s", text, c->terminal != -1 ? "\r\n" : "\n");
}

char
command_remark_frame(const struct command *c)
{
	return c->terminal != -1 ? SBX_FRAME_STDOUT : SBX_FRAME_STDERR;
}

static void
reap(struct command *c)
{
	struct signalfd_siginfo info;
	struct rusage usage;
	int status;

	while (read(c->children, &info, sizeof(info)) > 0)
		continue;
	if (c->result != NULL || wait4(c->pid, &status, WNOHANG | WUNTRACED, &usage) != c->pid)
		return;
	if (WIFSTOPPED(status)) {
		session_note_stop(c, WSTOPSIG(status));
		return;
	}
	c->result = judge(c, status, &usage);
	sbx_closep(&c->input);
	sbx_closep(&c->signaller[1]);
	sbx_json_set_str(c->info, "state", "exited");
	sbx_json_merge(c->info, c->result);
	jobs_announce(c->control, c->info);
}

static bool
has_writers(const struct command *c)
{
	struct pollfd fds[] = { { c->output[0], POLLIN, 0 }, { c->output[1], POLLIN, 0 } };
	bool any = false;

	poll(fds, 2, 0);
	for (size_t i = 0; i < 2; i++)
		any |= fds[i].fd != -1 && !(fds[i].revents & POLLHUP);
	return any;
}

/* What is in the pipes now is the command's. Whatever comes later is from the background. */
static void
settle(struct command *c)
{
	struct sbx_error cause;
	int queued;

	c->settled = true;
	c->deadline = SBX_NEVER;
	for (size_t i = 0; i < 2; i++)
		if (c->output[i] != -1 && ioctl(c->output[i], FIONREAD, &queued) == 0)
			c->owed[i] = c->terminal != -1 ? TERMINAL_BACKLOG : (size_t)queued;
	session_hang_up(c);
	if (diagnose_exit(c->program, (int)sbx_json_int(c->result, "exit_code", 0), &cause))
		remark(c, cause.msg);
	else if (c->linger.abandoned)
		remark(c,
		    "output may be missing: gave up on a process that looks like a filter, as its input is a pipe");
}

static bool
lingers(const struct command *c)
{
	return c->result != NULL && !c->settled;
}

static bool
awaits_filter(struct command *c, bool late)
{
	if (c->timed_out || !has_writers(c))
		return false;
	/* gVisor's terminals always seem to have one. */
	if (c->terminal != -1 && kill(-c->pid, 0) == -1)
		return false;
	if (c->linger.leader == 0)
		linger_start(&c->linger, c->inner_pid, c->output, c->program->last);
	return linger_continues(&c->linger, late);
}

int
poll_until(struct pollfd *fds, size_t count, int64_t deadline)
{
	return poll(fds, count, sbx_poll_timeout(deadline));
}

/* The command gets no status, as if the whole sandbox had ended. */
static void
leave_if_expired(const struct command *c)
{
	if (c->result != NULL || !workload_has_expired())
		return;
	kill_tree(c);
	_exit(0);
}

void
command_wait(struct command *c, struct pollfd *fds, size_t count)
{
	bool excused = lingers(c) && c->held_up && linger_excuses_client(&c->linger);
	int64_t began = sbx_now(), look = lingers(c) && !excused ? c->linger.next_look : SBX_NEVER;

	leave_if_expired(c);
	fds[0] = (struct pollfd){ .fd = c->children, .events = POLLIN };
	fds[1] = (struct pollfd){ .fd = c->control, .events = POLLIN };
	if (platform.poll(fds, count,
		SBX_MIN(SBX_MIN(workload_clock_due(c->deadline), c->alarm),
		    SBX_MIN(look, workload_clock_due(c->resume)))) == -1)
		for (size_t i = 0; i < count; i++)
			fds[i].revents = 0;
	if (excused)
		c->linger.epoch += sbx_now() - began;
	leave_if_expired(c);
	if (fds[0].revents != 0)
		reap(c);
	session_resume(c);

	bool late = c->deadline != SBX_NEVER && workload_clock() >= c->deadline;
	if (late && c->result == NULL) {
		c->timed_out = true;
		c->deadline = SBX_NEVER;
		kill_tree(c);
	}
	if (lingers(c) && !awaits_filter(c, late))
		settle(c);
}

void
command_note_read(struct command *c, size_t i, ssize_t n)
{
	/* A terminal says EIO once nobody has it open. */
	if (n == 0 || (n == -1 && errno != EAGAIN && errno != EINTR))
		sbx_closep(&c->output[i]);
	c->owed[i] = n > 0 ? c->owed[i] - SBX_MIN(c->owed[i], (size_t)n) : 0;
	if (n > 0 && lingers(c))
		linger_note_output(&c->linger, (size_t)n);
}

static int
control(struct command *c, json_object *request, struct sbx_error *e)
{
	struct winsize size = { .ws_row = dimension(request, "rows", 24),
		.ws_col = dimension(request, "cols", 80) };
	int64_t sig = sbx_json_int(request, "signal", 0);

	if (sbx_json_is(request, "op", "attach") || sbx_json_is(request, "op", "input"))
		return sbx_refuse(e, SBX_INVALID, "command %d is not detached", c->inner_pid);
	if (c->result != NULL)
		return sbx_refuse(e, SBX_NOT_FOUND, "command %d has exited", c->inner_pid);
	if (sbx_json_is(request, "op", "resize")) {
		if (ioctl(c->terminal, TIOCSWINSZ, &size) == -1)
			return sbx_refuse(e, SBX_INVALID, "command %d has no terminal", c->inner_pid);
		signaller_send(c, SIGWINCH);
		return 0;
	}
	if (sig < 1 || sig >= NSIG)
		return sbx_refuse(e, SBX_INVALID, "there is no such signal");
	c->signalled = true;
	return kill(-c->pid, (int)sig) == 0 ? 0 : sbx_fail(e, errno, "signal %d", c->inner_pid);
}

void
command_answer(struct command *c, int conn, json_object *request)
{
	struct sbx_error e;

	if (control(c, request, &e) == -1)
		sbx_reply_error(conn, &e);
	else
		sbx_reply(conn, NULL);
}
