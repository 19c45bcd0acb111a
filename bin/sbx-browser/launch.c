/* Starting and ending the browser. */
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/embed.h"
#include "base/io.h"
#include "base/units.h"
#include "client/exec.h"
#include "client/port.h"
#include "egress/listeners.h"
#include "sbx-browser/browser.h"
#include "wire/frame.h"

#define PROFILE "/tmp/.sbx-browser"

/* The first two are start.sh's. */
enum { NOT_INSTALLED = 69, BUSY = 75, LEAST_START_MS = 120000, KEPT_BYTES = 300 };

SBX_EMBED(sbx_browser_script, "bin/sbx-browser/start.sh");

int
sbx_browser_dial(struct sbx_devtools *d, json_object *record, bool *absent, struct sbx_error *e)
{
	int fd = sbx_port_dial(record, SBX_DEVTOOLS_PORT, absent, e);

	if (fd == -1)
		return -1;
	sbx_devtools_open(d, fd);
	return 0;
}

/* Takes words up to a NULL. */
static int
start_command(json_object *record, const char *const words[], struct sbx_exec spec,
    struct sbx_command *command, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list argv = { 0 }, env = { 0 };
	/* A failure to run it would leave an exit code in the record. */
	SBX_AUTOPUT json_object *copy = sbx_json_object();

	for (; *words != NULL; words++)
		sbx_list_add(&argv, *words);
	spec.argv = &argv;
	spec.env = &env;
	sbx_json_merge(copy, record);
	return sbx_exec_start(copy, &spec, command, e);
}

static int
spawn(json_object *record, struct sbx_command *command, struct sbx_error *e)
{
	char port[8], proxy[8];
	const char *const words[] = { "sh", "-c", sbx_browser_script, "sbx-browser", PROFILE, port, proxy,
		NULL };

	snprintf(port, sizeof(port), "%d", SBX_DEVTOOLS_PORT);
	snprintf(proxy, sizeof(proxy), "%d", SBX_PROXY_PORT);
	if (start_command(record, words, (struct sbx_exec){ .detach = true }, command, e) == -1)
		return -1;
	sbx_closep(&command->conn);
	return sbx_exec_attach(record, command->pid, 0, command, e);
}

static int
explain_exit(json_object *end, const struct sbx_buf *said, struct sbx_error *e)
{
	int64_t status = sbx_json_int(end, "exit_code", -1);

	if (status == BUSY)
		return 0;
	if (status == NOT_INSTALLED)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the sandbox has no Chromium: boot the image \"browser\" of examples/images, "
		    "or -i host where the Debian package chromium is installed");
	if (sbx_json_is(end, "reason", "oom"))
		return sbx_refuse(e, SBX_LIMIT, "Chromium ran out of memory: boot with more --memory");
	return sbx_refuse(e, SBX_INTERNAL, "Chromium ended with status %lld as it started: %s",
	    (long long)status, said->data);
}

/* Returns once it is worth dialling again. */
static int
launch(json_object *record, int64_t deadline, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf said = { 0 };
	struct sbx_command command;
	struct sbx_frame f;

	if (spawn(record, &command, e) == -1)
		return -1;

	SBX_AUTOCLOSE int conn = command.conn;
	setsockopt(conn, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 30, 0 }, sizeof(struct timeval));
	for (sbx_buf_puts(&said, ""); sbx_now() < deadline && sbx_wait_fd(conn, POLLIN, deadline) == 0;) {
		if (sbx_frame_next(conn, &f, e) == -1)
			return -1;
		if (f.type == SBX_FRAME_END) {
			SBX_AUTOPUT json_object *end = sbx_frame_object(conn, &f, SBX_FRAME_END, e);

			return end != NULL ? explain_exit(end, &said, e) : -1;
		}
		if (sbx_frame_read(conn, &f, &said, e) == -1)
			return -1;
		if (memmem(said.data, said.len, "DevTools listening", strlen("DevTools listening")) != NULL)
			break;
		sbx_buf_drop(&said, said.len - SBX_MIN(said.len, KEPT_BYTES));
	}
	return 0;
}

/* Ours is sure to open one, however slow the sandbox is. */
static int
await_tab(struct sbx_devtools *d, struct sbx_error *e)
{
	for (;;) {
		SBX_AUTOPUT json_object *tabs = sbx_tabs_list(d, e);

		if (tabs == NULL || sbx_json_length(tabs) > 0)
			return tabs != NULL ? 0 : -1;
	}
}

int
sbx_browser_reach(struct sbx_devtools *d, json_object *record, struct sbx_error *e)
{
	int64_t left = d->deadline - sbx_now();
	bool absent = false;

	if (sbx_browser_dial(d, record, &absent, e) == 0)
		return 0;
	d->deadline = sbx_now() + (left > LEAST_START_MS ? left : LEAST_START_MS);
	do {
		if (sbx_now() >= d->deadline)
			return sbx_refuse(e, SBX_TIMEOUT, "Chromium did not start in time");
		if (!absent || launch(record, d->deadline, e) == -1)
			return -1;
	} while (sbx_browser_dial(d, record, &absent, e) == -1);
	if (await_tab(d, e) == -1)
		return -1;
	d->deadline = sbx_now() + left;
	return 0;
}

/* The port closes before the cookies are saved, and the lock comes free after. */
int
sbx_browser_quit(struct sbx_devtools *d, json_object *record, struct sbx_error *e)
{
	static const char *const words[] = { "flock", PROFILE "/lock", "true", NULL };
	SBX_AUTOPUT json_object *result = sbx_json_object();
	struct sbx_command command;

	if (sbx_devtools_attach(d, NULL, e) == -1 ||
	    (sbx_devtools_do(d, "Browser.close", NULL, e) == -1 && e->code != SBX_DISCONNECTED))
		return -1;

	int64_t left = d->deadline - sbx_now();
	if (start_command(record, words, (struct sbx_exec){ .timeout_ms = left > 0 ? left : 1 }, &command,
		e) == -1)
		return -1;

	SBX_AUTOCLOSE int conn = command.conn;
	if (sbx_exec_follow(&command, &(struct sbx_sink){ { -1, -1 }, .capture = true }, result, e) == -1)
		return -1;
	return sbx_json_is(result, "reason", "timeout") ?
	    sbx_refuse(e, SBX_TIMEOUT, "the browser did not end in time") :
	    0;
}
