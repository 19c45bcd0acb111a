/*
 * Requests are HTTP/1.0, so an answer is never chunked and ends with its connection. A local socket is
 * dialled directly. For all else (TCP, TLS, SSH, contexts) the docker program is the connection.
 */
#include "sbx-boot/provider/engine.h"

#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "net/http.h"
#include "wire/unix.h"
#include "json/check.h"

#define CONTEXT "context://"

enum { MAX_ANSWER = 16 << 20, PATIENCE_S = 120, SLOW_PATIENCE_S = 3600 };

/* A keeper clears its environment, which the docker program needs. */
static struct sbx_list environment;
static char program[PATH_MAX];

static json_object *
client_config(void)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 }, text = { 0 };
	struct sbx_error e;

	if (sbx_setting("DOCKER_CONFIG") != NULL)
		sbx_buf_printf(&path, "%s/config.json", sbx_setting("DOCKER_CONFIG"));
	else
		sbx_buf_printf(&path, "%s/.docker/config.json",
		    sbx_setting("HOME") != NULL ? sbx_setting("HOME") : "");
	return sbx_read_file(AT_FDCWD, path.data, MAX_ANSWER, &text, &e) == 0 ?
	    sbx_json_parse(text.data, text.len, &e) :
	    NULL;
}

static void
note_environment(void)
{
	if (environment.len > 0)
		return;
	sbx_list_add(&environment, "LC_ALL=C");
	for (char **entry = environ; entry != NULL && *entry != NULL; entry++)
		if (sbx_after(*entry, "SBX_") == NULL && sbx_after(*entry, "DOCKER_HOST=") == NULL &&
		    sbx_after(*entry, "DOCKER_CONTEXT=") == NULL)
			sbx_list_add(&environment, *entry);
	if (!sbx_find_program("docker", program))
		program[0] = '\0';
}

int
sbx_engine_address(char address[SBX_ENGINE_ADDRESS_SIZE], struct sbx_error *e)
{
	const char *host = sbx_setting("DOCKER_HOST"), *context = sbx_setting("DOCKER_CONTEXT");
	SBX_AUTOPUT json_object *config = host == NULL && context == NULL ? client_config() : NULL;

	if (context == NULL)
		context = sbx_json_str(config, "currentContext");
	if (host == NULL && (context == NULL || context[0] == '\0' || strcmp(context, "default") == 0))
		host = "unix:///var/run/docker.sock";
	if (sbx_format(address, SBX_ENGINE_ADDRESS_SIZE, e, "%s%s", host != NULL ? "" : CONTEXT,
		host != NULL ? host : context) == -1 ||
	    strchr(address, '\n') != NULL || (sbx_after(address, "unix://") != NULL && address[7] != '/'))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "DOCKER_HOST is no address such as unix:///PATH or ssh://HOST");
	return 0;
}

static int
unreachable(const char *address, const char *why, struct sbx_error *e)
{
	return sbx_refuse(e, SBX_UNSUPPORTED,
	    "no Docker engine answers at %s (%s): start one (Debian package docker.io) that you may use, or "
	    "set DOCKER_HOST",
	    address, why);
}

static int
dial_through_client(struct sbx_engine_call *c, const char *address, int errors, struct sbx_error *e)
{
	const char *context = sbx_after(address, CONTEXT);
	const char *argv[] = { "docker", context != NULL ? "--context" : "--host",
		context != NULL ? context : address, "system", "dial-stdio", NULL };
	int pair[2];

	note_environment();
	if (program[0] == '\0')
		return unreachable(address, "that needs the docker program", e);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == -1)
		return sbx_fail(e, errno, "socketpair");
	c->fd = pair[0];

	SBX_AUTOCLOSE int far = pair[1];
	struct sbx_spawn plan = { .path = program,
		.argv = (char *const *)argv,
		.env = environment.items,
		.stdio = { far, far, errors } };
	c->client = sbx_spawn(&plan, e);
	return c->client != -1 ? 0 : -1;
}

/* The engine may answer with an error before it has read it all, so a failure here is not the last word. */
static void
send_request(int fd, const struct sbx_engine_request *r)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	const char *body = r->body != NULL ? sbx_json_text(r->body, NULL) : "";
	off_t size = r->archive != 0 ? lseek(r->archive, 0, SEEK_END) : (off_t)strlen(body);
	void (*former)(int) = signal(SIGPIPE, SIG_IGN);

	sbx_buf_printf(&text, "%s %s HTTP/1.0\r\nHost: docker\r\nContent-Type: application/%s\r\n", r->method,
	    r->path, r->archive != 0 ? "x-tar" : "json");
	sbx_buf_printf(&text, "Content-Length: %lld\r\n\r\n%s", (long long)size, body);
	if (send(fd, text.data, text.len, 0) == (ssize_t)text.len)
		for (off_t at = 0;
		     r->archive != 0 && at < size && sendfile(fd, r->archive, &at, SBX_MIB) > 0;)
			continue;
	signal(SIGPIPE, former);
}

/* Returns the last of the JSON values that the answer holds. One that reports an error ends them. */
static json_object *
read_answer(const struct sbx_engine_call *c, int64_t deadline, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	SBX_AUTOPUT json_object *last = sbx_json_object();

	for (ssize_t n = 1; n > 0 && text.len <= MAX_ANSWER; sbx_buf_resize(&text, text.len + (size_t)n)) {
		if (sbx_wait_fd(c->fd, POLLIN, deadline) == -1 ||
		    ((n = read(c->fd, sbx_buf_room(&text, 65536), 65536)) == -1 && errno != ECONNRESET)) {
			sbx_error_sys(e, errno, "read the Docker engine's answer");
			return NULL;
		}
		n = n > 0 ? n : 0;
	}

	struct sbx_json_source source = { .data = text.data, .len = text.len };
	while (sbx_json_str(last, "error") == NULL &&
	    (source.pos += strspn(text.data + source.pos, " \r\n")) < text.len) {
		sbx_json_putp(&last);
		if (sbx_json_read(&source, &last, e) == -1 || last == NULL) {
			sbx_error_set(e, SBX_INTERNAL, "the Docker engine said: %.300s", text.data);
			return NULL;
		}
	}
	return json_object_get(last);
}

static int64_t
deadline_of(const struct sbx_engine_request *r)
{
	return sbx_now() + (int64_t)(r->slow ? SLOW_PATIENCE_S : PATIENCE_S) * 1000;
}

static int
refused(const struct sbx_engine_call *c, const struct sbx_engine_request *r, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *answer = read_answer(c, deadline_of(r), e);
	const char *message = sbx_json_str(answer, "message");
	enum sbx_code code = SBX_INTERNAL;

	if (c->status == 400)
		code = SBX_INVALID;
	else if (c->status == 404)
		code = SBX_NOT_FOUND;
	else if (c->status == 409)
		code = SBX_EXISTS;
	if (message == NULL)
		message = answer == NULL ? e->msg : "a request was refused";
	return sbx_refuse(e, code, "Docker: %s", message);
}

int
sbx_engine_open(struct sbx_engine_call *c, const struct sbx_engine_request *r, struct sbx_error *e)
{
	const char *local = sbx_after(r->address, "unix://");
	SBX_AUTOCLOSE int errors = local == NULL ? memfd_create("errors", MFD_CLOEXEC) : -1;
	struct timeval patience = { .tv_sec = r->slow ? SLOW_PATIENCE_S : PATIENCE_S };
	char said[400] = "";

	if (local != NULL && (c->fd = sbx_unix_connect(AT_FDCWD, local)) == -1)
		return unreachable(r->address, strerror(errno), e);
	if (local == NULL && dial_through_client(c, r->address, errors, e) == -1)
		return -1;
	fcntl(c->fd, F_SETFL, 0);
	setsockopt(c->fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	send_request(c->fd, r);

	int status = sbx_http_read_answer(c->fd, deadline_of(r), &(int64_t){ 0 }, e);
	if (status != -1) {
		c->status = status;
		return status < 400 ? 0 : refused(c, r, e);
	}
	if (errors == -1 || pread(errors, said, sizeof(said) - 1, 0) <= 0)
		snprintf(said, sizeof(said), "%.300s",
		    e->code == SBX_DISCONNECTED ? "the connection ended" : e->msg);
	said[strcspn(said, "\n")] = '\0';
	return unreachable(r->address, said, e);
}

void
sbx_engine_close(struct sbx_engine_call *c)
{
	sbx_closep(&c->fd);
	if (c->client > 0 && kill(c->client, SIGKILL) == 0)
		sbx_wait(c->client);
	c->client = 0;
}

json_object *
sbx_engine_ask(const struct sbx_engine_request *r, struct sbx_error *e)
{
	SBX_AUTOCALL struct sbx_engine_call c = SBX_NO_CALL;
	json_object *answer = sbx_engine_open(&c, r, e) == 0 ? read_answer(&c, deadline_of(r), e) : NULL;

	if (sbx_json_str(answer, "error") != NULL) {
		sbx_error_set(e, SBX_INTERNAL, "Docker: %s", sbx_json_str(answer, "error"));
		sbx_json_putp(&answer);
	}
	return answer;
}

int
sbx_engine_tell(const char *address, const char *method, struct sbx_error *e, const char *path, ...)
{
	char text[1024];
	va_list ap;

	va_start(ap, path);
	vsnprintf(text, sizeof(text), path, ap);
	va_end(ap);

	SBX_AUTOPUT json_object *answer =
	    sbx_engine_ask(&(struct sbx_engine_request){ .address = address, .method = method, .path = text },
		e);
	return answer != NULL ? 0 : -1;
}
