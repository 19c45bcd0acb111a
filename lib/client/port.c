#include "client/port.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "client/connect.h"
#include "net/flow.h"
#include "record/record.h"
#include "state/sandbox.h"
#include "wire/message.h"

enum { MAX_CONNECTIONS = 256, STACK_BYTES = 512 << 10, LOOK_MS = 1000 };

/* A process forwards for one sandbox. Its record is kept as text, since threads cannot share an object. */
static struct {
	const char *record;
	sbx_forward_dialer *dial;
	const void *arg;
	sem_t vacancies;
} forward;

int
sbx_port_dial(json_object *record, int port, bool *closed, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("port");

	sbx_json_set_int(request, "port", port);

	int fd = sbx_ask_agent(record, request, NULL, e);
	if (closed != NULL)
		*closed = fd == -1 && e->code == SBX_NOT_FOUND &&
		    sbx_after(e->msg, SBX_NOTHING_LISTENS) != NULL;
	return fd;
}

int
sbx_listen_parse(const char *text, struct sbx_address *address, int *port, struct sbx_error *e)
{
	const char *local = sbx_after(text, "localhost:"),
		   *digits = local != NULL ? local : text + (text[0] == ':');
	int64_t number;

	*address = sbx_address_v4(INADDR_LOOPBACK);
	*port = sbx_parse_int(digits, 0, UINT16_MAX, &number, e) == 0 ? (int)number : -1;
	if (*port == -1 && sbx_endpoint_parse(text, address, port, e) == -1)
		return -1;
	return *port != -1 ? 0 : sbx_refuse(e, SBX_INVALID, "\"%.80s\" has no port", text);
}

/* A paused one refuses for now. */
static int
check_sandbox(json_object *record, struct sbx_error *e)
{
	SBX_AUTOCLOSE int conn = sbx_connect(record, e);

	return conn != -1 || e->code == SBX_LIMIT || strstr(e->msg, SBX_IS_PAUSED) != NULL ? 0 : -1;
}

int
sbx_forward_open(json_object *record, const struct sbx_address *address, int *port, struct sbx_error *e)
{
	union sbx_sockaddr bound = { 0 };
	struct sbx_address same;
	int fd = check_sandbox(record, e) == 0 ? sbx_endpoint_listen(address, *port, SOCK_STREAM, e) : -1;

	if (fd == -1)
		return -1;
	getsockname(fd, &bound.any, &(socklen_t){ sizeof(bound) });
	*port = sbx_sockaddr_read(&bound.any, &same);
	return fd;
}

static void *
carry(void *client)
{
	SBX_AUTOFREE int *fd = client;
	struct sbx_error e;
	json_object *record = sbx_must(sbx_json_parse(forward.record, strlen(forward.record), &e));
	int conn = forward.dial(record, *fd, forward.arg, &e);

	json_object_put(record);
	if (conn != -1) {
		sbx_socket_no_delay(*fd);
		sbx_pair_run(conn, *fd);
	} else {
		sbx_warn("%s: %s", sbx_code_name(e.code), e.msg);
		sbx_socket_abort(fd);
	}
	sem_post(&forward.vacancies);
	return NULL;
}

static void
admit(int listener, const pthread_attr_t *attributes)
{
	int *fd = sbx_must(malloc(sizeof(*fd)));
	pthread_t thread;

	if ((*fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) != -1 &&
	    sem_trywait(&forward.vacancies) == 0) {
		if (pthread_create(&thread, attributes, carry, fd) == 0)
			return;
		sem_post(&forward.vacancies);
	}
	if (*fd != -1)
		sbx_warn("a connection was refused: at most %d can be open", MAX_CONNECTIONS);
	sbx_socket_abort(fd);
	free(fd);
}

int
sbx_forward_run(json_object *record, int listener, sbx_forward_dialer *dial, const void *arg,
    struct sbx_error *e)
{
	pthread_attr_t attributes;

	forward.record = sbx_must(strdup(sbx_json_text(record, NULL)));
	forward.dial = dial;
	forward.arg = arg;
	sbx_allow_many_files();
	sem_init(&forward.vacancies, 0, MAX_CONNECTIONS);
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	while (check_sandbox(record, e) == 0)
		for (int64_t due = sbx_now() + LOOK_MS;
		     sbx_now() < due && sbx_wait_fd(listener, POLLIN, due) == 0;)
			admit(listener, &attributes);
	return e->code == SBX_NOT_FOUND || e->code == SBX_DISCONNECTED ? 0 : -1;
}
