/* envd's process service. Its commands are detached ones, so they outlast a connection and this process. */
#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/events.h"
#include "sbx-serve/envelope.h"
#include "settings.h"
#include "wire/message.h"

enum { MAX_LISTED_BYTES = 32 << 20, MAX_TAG = 256 };

static const struct sbx_field selecting[] = { { "process", SBX_FIELD_OBJECT }, { "input", SBX_FIELD_OBJECT },
	{ "pty", SBX_FIELD_OBJECT }, { 0 } };

static int
add_end(struct exchange *x, json_object *result, struct sbx_buf *text)
{
	int64_t sig = sbx_json_int(result, "signal", 0), code = sbx_json_int(result, "exit_code", 0) & 255;
	const char *name = sig > 0 && sig < NSIG ? sigdescr_np((int)sig) : NULL;
	char status[80];

	sbx_events_late_exit(x->id, x->pid, result);
	if (sbx_json_is(result, "reason", "timeout"))
		return sbx_refuse(&x->e, SBX_TIMEOUT, "the command's timeout has run out");
	name = name != NULL ? name : "unknown";
	if (sig != 0)
		snprintf(status, sizeof(status), "signal: %c%s", tolower((unsigned char)name[0]), name + 1);
	else
		snprintf(status, sizeof(status), "exit status %d", (int)code);
	sbx_buf_printf(text, "{\"event\":{\"end\":{\"exitCode\":%d,\"exited\":%s,\"status\":\"%s\"",
	    sig != 0 ? -1 : (int)code, sig != 0 ? "false" : "true", status);
	if (sig != 0 || code != 0)
		sbx_buf_printf(text, ",\"error\":\"%s%s\"", status,
		    sbx_json_is(result, "reason", "oom") ? " (out of memory)" : "");
	sbx_buf_puts(text, "}}}");
	return 0;
}

static void
add_output(const char *stream, const struct sbx_buf *bytes, struct sbx_buf *text)
{
	sbx_buf_printf(text, "{\"event\":{\"data\":{\"%s\":\"", stream);
	sbx_base64_encode(text, bytes->data, bytes->len);
	sbx_buf_puts(text, "\"}}}");
}

/* envd has no event for that, so it is said where the client looks for errors. */
static void
add_gap(int64_t lost, bool tty, struct sbx_buf *text)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	sbx_buf_printf(&line, "sbx: the first %lld bytes of this command's output are no longer kept%s",
	    (long long)lost, tty ? "\r\n" : "\n");
	add_output(tty ? "pty" : "stderr", &line, text);
}

static int
add_event(struct exchange *x, const struct sbx_frame *f, bool tty, struct sbx_buf *text)
{
	const char *output = tty ? "pty" : "stdout";

	if (f->type != SBX_FRAME_STDOUT && f->type != SBX_FRAME_STDERR) {
		SBX_AUTOPUT json_object *object = agent_object(x, f);

		if (object == NULL)
			return -1;
		if (f->type == SBX_FRAME_ITEM && sbx_json_int(object, "lost", 0) > 0)
			add_gap(sbx_json_int(object, "lost", 0), tty, text);
		return f->type == SBX_FRAME_END ? add_end(x, object, text) : 1;
	}
	x->body.len = 0;
	if (sbx_frame_read(x->agent, f, &x->body, &x->e) == -1)
		return -1;
	add_output(f->type == SBX_FRAME_STDOUT ? output : "stderr", &x->body, text);
	return 1;
}

static int
add_pipe_event(struct exchange *x, const struct sbx_frame *f, struct sbx_buf *text)
{
	return add_event(x, f, false, text);
}

static int
add_terminal_event(struct exchange *x, const struct sbx_frame *f, struct sbx_buf *text)
{
	return add_event(x, f, true, text);
}

static int
follow(struct exchange *x, int64_t pid, bool tty)
{
	char first[64];

	x->pid = pid;
	snprintf(first, sizeof(first), "{\"event\":{\"start\":{\"pid\":%u}}}", (unsigned)pid);
	return rpc_stream(x, first, tty ? add_terminal_event : add_pipe_event,
	    "{\"event\":{\"keepalive\":{}}}");
}

/* What List is to show. If that is too long, the variables go, and then the arguments, for the agent's own
 * brief. */
static json_object *
note_of(json_object *message)
{
	static const char *const keys[] = { "cwd", "cmd", "args", "envs" };
	json_object *note = sbx_json_object();
	size_t len;

	sbx_json_copy(note, message, "tag");
	for (size_t i = 0; i < SBX_COUNT(keys); i++) {
		sbx_json_copy(note, sbx_json_get(message, "process"), keys[i]);
		sbx_json_text(note, &len);
		if (len > SBX_MAX_NOTE)
			sbx_json_unset(note, keys[i]);
	}
	return note;
}

static int
describe_program(struct exchange *x, json_object *request)
{
	static const struct sbx_field fields[] = { { "cmd", SBX_FIELD_TEXT }, { "args", SBX_FIELD_TEXTS },
		{ "envs", SBX_FIELD_MAP }, { "cwd", SBX_FIELD_TEXT }, { 0 } };
	json_object *process = sbx_json_get(x->json, "process"), *args = sbx_json_get(process, "args");
	json_object *argv = sbx_json_array(), *pty = sbx_json_get(x->json, "pty"), *env;
	const char *tag = sbx_json_str(x->json, "tag");
	int64_t timeout;

	sbx_json_set(request, "argv", argv);
	if (sbx_fields_check(process, fields, false, &x->e) == -1 || rpc_timeout(x, &timeout) == -1)
		return -1;
	if (sbx_json_str(process, "cmd") == NULL || (tag != NULL && strlen(tag) > MAX_TAG))
		return sbx_refuse(&x->e, SBX_INVALID,
		    "a process needs \"cmd\", and its tag has at most %d bytes", MAX_TAG);
	if ((env = sbx_fields_env(sbx_json_get(process, "envs"), &x->e)) == NULL)
		return -1;
	sbx_json_set(request, "env", env);
	keep_proxy_variables(env, sbx_json_get(process, "envs"));
	sbx_json_add_word(argv, sbx_json_str(process, "cmd"));
	for (size_t i = 0; i < sbx_json_length(args); i++)
		sbx_json_append(argv, json_object_get(json_object_array_get_idx(args, i)));
	sbx_json_set_str(request, "cwd", sbx_json_str(process, "cwd"));
	sbx_json_set_int(request, "timeout_ms", timeout);
	sbx_json_set_bool(request, "stdin",
	    sbx_json_get(x->json, "stdin") == NULL || sbx_json_bool(x->json, "stdin"));
	sbx_json_set(request, "note", note_of(x->json));
	if (pty != NULL) {
		sbx_json_set(request, "tty", sbx_json_object());
		sbx_json_copy(sbx_json_get(request, "tty"), sbx_json_get(pty, "size"), "rows");
		sbx_json_copy(sbx_json_get(request, "tty"), sbx_json_get(pty, "size"), "cols");
	}
	return 0;
}

static int
start(struct exchange *x)
{
	static const struct sbx_field fields[] = { { "process", SBX_FIELD_OBJECT },
		{ "pty", SBX_FIELD_OBJECT }, { "stdin", SBX_FIELD_BOOL }, { "tag", SBX_FIELD_TEXT }, { 0 } };
	SBX_AUTOPUT json_object *request = rpc_read(x, fields) == 0 ? request_as_user(x, "exec") : NULL;
	SBX_AUTOPUT json_object *reply = NULL;

	if (request == NULL || describe_program(x, request) == -1)
		return -1;
	sbx_json_set_bool(request, "detach", true);
	sbx_json_set_bool(request, "follow", true);
	if (agent_call(x, request, &reply) == -1) {
		x->e.code = x->e.code == SBX_NOT_FOUND ? SBX_INVALID : x->e.code;
		return -1;
	}

	const char *why = sbx_json_str(reply, "message");
	if (sbx_json_int(reply, "pid", 0) <= 0)
		return sbx_refuse(&x->e, SBX_INVALID, "%s", why != NULL ? why : "the command did not start");

	SBX_AUTOLIST struct sbx_list argv = { 0 };
	if (sbx_json_words(request, "argv", &argv, &x->e) == 0)
		sbx_events_command(x->id, &argv, sbx_json_int(reply, "pid", 0));
	return follow(x, sbx_json_int(reply, "pid", 0), sbx_json_get(request, "tty") != NULL);
}

/* A command that the tools started has no note. */
static json_object *
describe(json_object *job)
{
	static const struct sbx_field fields[] = { { "tag", SBX_FIELD_TEXT }, { "cwd", SBX_FIELD_TEXT },
		{ "cmd", SBX_FIELD_TEXT }, { "args", SBX_FIELD_TEXTS }, { "envs", SBX_FIELD_MAP }, { 0 } };
	json_object *process = sbx_json_object(), *shown = sbx_json_object(), *args = sbx_json_array();
	json_object *note = sbx_json_get(job, "note"), *argv = sbx_json_get(job, "argv");
	struct sbx_error e;

	sbx_json_set_int(process, "pid", sbx_json_int(job, "pid", 0) & INT32_MAX);
	sbx_json_set(process, "config", shown);
	sbx_json_set(shown, "args", args);
	for (size_t i = 0; i < sbx_json_length(argv); i++) {
		const char *word = sbx_json_as_str(json_object_array_get_idx(argv, i));

		if (i == 0)
			sbx_json_set_str(shown, "cmd", word);
		else if (word != NULL)
			sbx_json_add_word(args, word);
	}
	if (sbx_fields_check(note, fields, true, &e) == 0) {
		sbx_json_merge(shown, note);
		sbx_json_unset(shown, "tag");
		sbx_json_set_str(process, "tag", sbx_json_str(note, "tag"));
	}
	return process;
}

/* Adds the running commands to text, or with a tag stores the pid of the last that has it. */
static int
survey(struct exchange *x, struct sbx_buf *text, const char *tag, int64_t *pid)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("list"), *job = NULL;
	int more = agent_call(x, request, NULL) == 0 ? 1 : -1;

	while (more == 1 && (more = agent_next(x, &job)) == 1) {
		if (!sbx_json_is(job, "state", "running"))
			continue;

		SBX_AUTOPUT json_object *process = describe(job);
		if (tag != NULL && sbx_json_is(process, "tag", tag))
			*pid = sbx_json_int(process, "pid", 0);
		sbx_buf_printf(text, "%s%s", text->len > 0 ? "," : "", sbx_json_text(process, NULL));
		if (text->len > MAX_LISTED_BYTES)
			return sbx_refuse(&x->e, SBX_LIMIT, "the list of commands is over 32 MiB");
	}
	return more;
}

static int
list(struct exchange *x)
{
	SBX_AUTOBUF struct sbx_buf processes = { 0 }, text = { 0 };

	sbx_buf_puts(&processes, "");
	if (rpc_read(x, selecting) == -1 || survey(x, &processes, NULL, NULL) == -1)
		return -1;
	sbx_buf_printf(&text, "{\"processes\":[%s]}", processes.data);
	return reply_bytes(x, MHD_HTTP_OK, "application/json", text.data, text.len);
}

/* Starts a request about the command that message selects. */
static json_object *
request_about(struct exchange *x, const char *op, json_object *message)
{
	SBX_AUTOBUF struct sbx_buf unused = { 0 };
	const char *tag = sbx_json_str(sbx_json_get(message, "process"), "tag");
	int64_t pid = sbx_json_int(sbx_json_get(message, "process"), "pid", 0);

	if (tag != NULL && survey(x, &unused, tag, &pid) == -1)
		return NULL;
	if (tag != NULL && pid == 0) {
		sbx_error_set(&x->e, SBX_NOT_FOUND, "no command has the tag %.64s", tag);
		return NULL;
	}

	json_object *request = sbx_request_new(op);
	sbx_json_set_int(request, "pid", pid);
	return request;
}

static json_object *
read_request(struct exchange *x, const char *op)
{
	return rpc_read(x, selecting) == 0 ? request_about(x, op, x->json) : NULL;
}

/* Output that was sent may not have been read, and no client says what it has, so each gets the whole log. */
static int
attach(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = read_request(x, "attach"), *reply = NULL;

	if (request == NULL)
		return -1;
	sbx_json_set_bool(request, "follow", true);
	if (agent_call(x, request, &reply) == -1)
		return -1;
	return follow(x, sbx_json_int(request, "pid", 0), sbx_json_bool(reply, "tty"));
}

static int
acknowledge(struct exchange *x, int result)
{
	return result == 0 ? reply_json(x, MHD_HTTP_OK, sbx_json_object()) : -1;
}

static int
send_signal(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = read_request(x, "signal");
	int64_t sig = sbx_json_is(x->json, "signal", "SIGNAL_SIGKILL") ? SIGKILL :
	    sbx_json_is(x->json, "signal", "SIGNAL_SIGTERM")	       ? SIGTERM :
									 sbx_json_int(x->json, "signal", 0);

	if (request == NULL)
		return -1;
	sbx_json_set_int(request, "signal", sig);
	return acknowledge(x, agent_call(x, request, NULL));
}

static int
update(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = read_request(x, "resize");
	json_object *size = sbx_json_get(sbx_json_get(x->json, "pty"), "size");

	if (request == NULL)
		return -1;
	sbx_json_set_int(request, "rows", sbx_json_int(size, "rows", 0));
	sbx_json_set_int(request, "cols", sbx_json_int(size, "cols", 0));
	return acknowledge(x, size != NULL ? agent_call(x, request, NULL) : 0);
}

/* Returns once the command's pipe or terminal has taken it all. */
static int
give_input(struct exchange *x, json_object *request, json_object *input)
{
	SBX_AUTOBUF struct sbx_buf bytes = { 0 };
	SBX_AUTOPUT json_object *end = NULL;
	const char *text = sbx_json_str(input, sbx_json_get(input, "pty") != NULL ? "pty" : "stdin");

	if (input != NULL && (text == NULL || !sbx_base64_decode(&bytes, text, strlen(text))))
		return sbx_refuse(&x->e, SBX_INVALID, "the input is not \"stdin\" or \"pty\" in base64");
	sbx_json_set_int(request, "bytes", (int64_t)bytes.len);
	x->patience = LONG_STALL_MS;
	if (agent_call(x, request, NULL) == -1 ||
	    (connection_send(x, x->agent, bytes.data, bytes.len) == -1 && x->e.code != SBX_DISCONNECTED))
		return -1;
	return agent_next(x, &end) == -1 ? -1 : 0;
}

static int
send_input(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = read_request(x, "input");

	return request != NULL ? acknowledge(x, give_input(x, request, sbx_json_get(x->json, "input"))) : -1;
}

static int
close_stdin(struct exchange *x)
{
	SBX_AUTOPUT json_object *request = read_request(x, "input");

	if (request == NULL)
		return -1;
	sbx_json_set_bool(request, "close", true);
	return acknowledge(x, give_input(x, request, NULL));
}

/* x->json is the request for the agent, once the first message has selected a command. */
static int
take_input(struct exchange *x, const char *data, size_t len)
{
	sbx_buf_add(&x->body, data, len);
	for (;;) {
		SBX_AUTOPUT json_object *message = NULL;
		int got = sbx_envelope_take(&x->body, MAX_MESSAGE, &message, &x->e);
		json_object *first = sbx_json_get(message, "start"),
			    *input = sbx_json_get(sbx_json_get(message, "data"), "input");

		if (got != 1)
			return got;
		if (first != NULL ? x->json != NULL : input != NULL && x->json == NULL)
			return sbx_refuse(&x->e, SBX_INVALID,
			    "a stream of input has one \"start\", before its data");
		if (first != NULL && (x->json = request_about(x, "input", first)) == NULL)
			return -1;
		if (input != NULL && give_input(x, x->json, input) == -1)
			return -1;
	}
}

static int
end_input(struct exchange *x)
{
	SBX_AUTOBUF struct sbx_buf frames = { 0 };

	if (x->body.len > 0)
		return sbx_refuse(&x->e, SBX_INVALID, "the request ends within a message");
	sbx_envelope_add(&frames, SBX_ENVELOPE_MESSAGE, "{}", 2);
	add_last_envelope(&frames, NULL);
	return reply_bytes(x, MHD_HTTP_OK, "application/connect+json", frames.data, frames.len);
}

static int
stream_input(struct exchange *x)
{
	x->take = take_input;
	x->finish = end_input;
	x->patience = LONG_STALL_MS;
	return 0;
}

const struct route process_routes[] = {
	{ "POST /process.Process/Start", start, STREAM },
	{ "POST /process.Process/Connect", attach, STREAM },
	{ "POST /process.Process/List", list, 0 },
	{ "POST /process.Process/SendSignal", send_signal, 0 },
	{ "POST /process.Process/Update", update, 0 },
	{ "POST /process.Process/SendInput", send_input, 0 },
	{ "POST /process.Process/CloseStdin", close_stdin, 0 },
	{ "POST /process.Process/StreamInput", stream_input, STREAM | AT_ONCE },
	{ NULL, NULL, 0 },
};
