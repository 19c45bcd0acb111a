/* An image's start and ready commands, for a sandbox that begins without processes. */
#include <poll.h>
#include <string.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "client/exec.h"
#include "image/config.h"
#include "sbx-boot/keeper/internal.h"
#include "wire/message.h"

enum { READY_MS = 600000, PROXY_TICK_MS = 5, SHOWN = 600 };
/* What the script's status is the sum of. */
enum { START_HAS_ENDED = 64, NOT_READY = 32 };

/* $1 is the ready command, and $2 the pid of the start command or empty. It prints nothing. */
static const char script[] =
    "exec >/dev/null 2>&1; tries=0\n"
    "has_ended() { [ -n \"$1\" ] && ! kill -0 \"$1\" && [ ! -e \"/proc/$1\" ]; }\n"
    "until /bin/sh -c \"$1\"; do\n"
    "	has_ended \"$2\" && exit 96\n"
    "	[ $((tries += 1)) -le 100 ] && sleep 0.05 || sleep 1\n"
    "done\n"
    "has_ended \"$2\" && exit 64\n"
    "exit 0\n";

struct service {
	struct sbx_keeper *k;
	bool attends; /* to the proxy, as the keeper's loop does not run yet */
	int64_t deadline, allowed_ms;
};

/* words follow "/bin/sh -c". */
static int
run_shell(const struct service *s, const char *const *words, bool detach, struct sbx_command *command,
    struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list argv = { 0 }, env = { 0 };
	SBX_AUTOPUT json_object *ignored = sbx_json_object();
	int agent = sbx_machine_dial(&s->k->machine, SBX_ROLE_CLIENT, e);

	sbx_list_add(&argv, "/bin/sh");
	sbx_list_add(&argv, "-c");
	for (; *words != NULL; words++)
		sbx_list_add(&argv, *words);
	return agent != -1 ? sbx_exec_start_on(agent, ignored,
				 &(struct sbx_exec){ &argv, &env, .detach = detach }, command, e) :
			     -1;
}

static int
await_answer(const struct service *s, int conn, struct sbx_error *e)
{
	for (int ready = 0; sbx_now() < s->deadline;) {
		int dials = s->attends ? s->k->proxy.dials : -1;

		if (dials != -1 && sbx_wait_fd(dials, POLLIN, 0) != -1)
			sbx_keeper_attend_proxy(s->k);
		ready = sbx_await_fd(s->k->machine.unwanted, conn,
		    dials != -1 ? sbx_now() + PROXY_TICK_MS : s->deadline, e);
		if (ready != 0)
			return ready == 1 ? 0 : -1;
	}
	return sbx_refuse(e, SBX_TIMEOUT, "the image's ready command has not succeeded within %.10g seconds",
	    (double)s->allowed_ms / 1000);
}

/* For a command that has ended, by the guest's word. Returns its status. */
static int
collect(int conn, json_object *result, struct sbx_error *e)
{
	struct sbx_command command = { .conn = conn, .timeout_ms = SBX_REPLY_MS };

	return sbx_exec_follow(&command, &(struct sbx_sink){ { -1, -1 }, .capture = true }, result, e) == 0 ?
	    (int)sbx_json_int(result, "exit_code", 0) :
	    -1;
}

/* Returns the script's status. */
static int
await_ready(const struct service *s, const char *ready, const char *pid, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *result = sbx_json_object();
	struct sbx_command command;

	if (run_shell(s, (const char *[]){ script, "sh", ready, pid, NULL }, false, &command, e) == -1)
		return -1;

	SBX_AUTOCLOSE int conn = command.conn;
	sbx_exec_feed(&command, "", 0);
	return await_answer(s, conn, e) == 0 ? collect(conn, result, e) : -1;
}

/* With status 0, it may have left a daemon. */
static int
check_ended_start(const struct service *s, int64_t pid, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("attach"), *result = sbx_json_object();
	SBX_AUTOCLOSE int conn = sbx_machine_dial(&s->k->machine, SBX_ROLE_CLIENT, e);
	SBX_AUTOBUF struct sbx_buf said = { 0 };

	sbx_json_set_int(request, "pid", pid);

	SBX_AUTOPUT json_object *reply = conn != -1 ? sbx_call(conn, request, 0, e) : NULL;
	int status = reply != NULL ? collect(conn, result, e) : -1;
	if (status <= 0)
		return status;
	sbx_buf_puts(&said, "");
	sbx_json_bytes(result, "stderr", &said, e);
	if (said.len == 0)
		sbx_json_bytes(result, "stdout", &said, e);
	while (said.len > 0 && said.data[said.len - 1] == '\n')
		sbx_buf_resize(&said, said.len - 1);
	return sbx_refuse(e, SBX_INVALID, "the image's start command ended with status %d%s%s", status,
	    said.len > 0 ? ": " : "", said.data + said.len - SBX_MIN(said.len, SHOWN));
}

static int
run_commands(const struct service *s, const char *start, const char *ready, struct sbx_error *e)
{
	struct sbx_command command = { .conn = -1 };
	char pid[24] = "";

	if (start != NULL) {
		if (run_shell(s, (const char *[]){ start, NULL }, true, &command, e) == -1)
			return sbx_refuse(e, e->code, "the image's start command: %s", e->msg);
		sbx_closep(&command.conn);
		sbx_decimal(pid, (unsigned)command.pid);
	}

	int status = ready != NULL ? await_ready(s, ready, pid, e) : 0;
	if (start != NULL && (status == START_HAS_ENDED || status == START_HAS_ENDED + NOT_READY)) {
		if (check_ended_start(s, command.pid, e) == -1)
			return -1;
		status = status == START_HAS_ENDED ? 0 : await_ready(s, ready, "", e);
	}
	return status <= 0 ?
	    status :
	    sbx_refuse(e, SBX_INVALID, "the wait for the image's ready command ended with status %d", status);
}

int
sbx_keeper_start_service(struct sbx_keeper *k, bool attends, struct sbx_error *e)
{
	json_object *config = sbx_json_get(k->settings, "config");
	const char *setting = sbx_setting("SBX_READY_TIMEOUT");
	struct service s = { .k = k, .attends = attends, .allowed_ms = READY_MS };

	if (!sbx_image_has_service(config))
		return 0;
	if (setting != NULL && sbx_parse_duration(setting, &s.allowed_ms, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "SBX_READY_TIMEOUT: %s", e->msg);
	s.deadline = sbx_now() + s.allowed_ms;
	if (run_commands(&s, sbx_image_command(config, SBX_LABEL_START),
		sbx_image_command(config, SBX_LABEL_READY), e) == 0)
		return 0;
	/* "unsupported" would bring on a weaker provider, which is not for a guest to ask for. */
	return e->code == SBX_UNSUPPORTED ? sbx_refuse(e, SBX_INVALID, "%s", e->msg) : -1;
}
