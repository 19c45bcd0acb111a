/* sbx-port: connect stdio, or a port of the host, to a port in a sandbox. */
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "client/connect.h"
#include "net/address.h"
#include "net/flow.h"
#include "record/cli.h"
#include "record/reader.h"
#include "record/record.h"
#include "record/stage.h"
#include "state/sandbox.h"
#include "wire/message.h"

enum { MAX_CONNECTIONS = 256, STACK_BYTES = 512 << 10, LOOK_MS = 1000 };

static const struct option long_options[] = {
	{ "listen", required_argument, NULL, 'l' },
	{ "sandbox", required_argument, NULL, 's' },
	SBX_OPTIONS_END,
};

static const char help[] =
    "usage: sbx-port -s ID PORT\n"
    "       sbx-port [-s ID] PORT --listen [ADDR:]PORT\n"
    "Connect stdin and stdout to a TCP port in a sandbox, as ssh's ProxyCommand needs. With --listen, print\n"
    "a record, and carry connections to that port until the sandbox ends.\n\n"
    "  -l, --listen [ADDR:]PORT  listen on the host, by default on 127.0.0.1; port 0 takes a free one\n"
    "  -s, --sandbox ID          this sandbox, in place of the record on stdin\n"
    "  -o, --output FIELDS       print one field as plain bytes, or several as CSV\n";

/* The record is kept as text, since threads cannot share an object. */
static const char *sandbox;
static int64_t port;
static sem_t vacancies;

static int
dial(bool to_port, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sbx_must(sbx_json_parse(sandbox, strlen(sandbox), e));
	SBX_AUTOPUT json_object *request = sbx_request_new("port");

	sbx_json_set_int(request, "port", port);
	return to_port ? sbx_ask_agent(record, request, NULL, e) : sbx_connect(record, e);
}

static int
copy(int from, int to)
{
	char chunk[SBX_FLOW_CHUNK];
	ssize_t n;

	while ((n = sbx_read_some(from, chunk, sizeof(chunk))) > 0)
		if (sbx_write_all(to, chunk, (size_t)n) == -1)
			return -1;
	return (int)n;
}

struct sender {
	int conn;
	atomic_bool done;
};

static void *
send_input(void *sender)
{
	struct sender *s = sender;

	s->done = copy(STDIN_FILENO, s->conn) == 0;
	shutdown(s->conn, SHUT_WR);
	return NULL;
}

/* Once the server has finished, stdout is closed, and what stdin has left still goes to it. */
static int
connect_stdio(struct sbx_error *e)
{
	static struct sender sender;
	pthread_t thread;

	if ((sender.conn = dial(true, e)) == -1)
		return -1;
	if ((errno = pthread_create(&thread, NULL, send_input, &sender)) != 0)
		return sbx_fail(e, errno, "start a thread");
	if (copy(sender.conn, STDOUT_FILENO) == -1)
		return errno == ECONNRESET ? sbx_wire_lost(e, errno) : sbx_fail(e, errno, "write to stdout");
	shutdown(STDOUT_FILENO, SHUT_WR);
	close(STDOUT_FILENO);
	while (!sender.done && !isatty(STDIN_FILENO) &&
	    sbx_wait_fd(sender.conn, 0, sbx_now() + LOOK_MS) == -1)
		continue;
	return 0;
}

static void *
carry(void *client)
{
	SBX_AUTOFREE int *fd = client;
	struct sbx_error e;
	int conn = dial(true, &e);

	if (conn != -1) {
		sbx_socket_no_delay(*fd);
		sbx_pair_run(conn, *fd);
	} else {
		sbx_cli_fail(&e, 0);
		sbx_socket_abort(fd);
	}
	sem_post(&vacancies);
	return NULL;
}

static void
admit(int listener, const pthread_attr_t *attributes)
{
	int *fd = sbx_must(malloc(sizeof(*fd)));
	pthread_t thread;

	if ((*fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) != -1 && sem_trywait(&vacancies) == 0) {
		if (pthread_create(&thread, attributes, carry, fd) == 0)
			return;
		sem_post(&vacancies);
	}
	if (*fd != -1)
		sbx_warn("a connection was refused: at most %d can be open", MAX_CONNECTIONS);
	sbx_socket_abort(fd);
	free(fd);
}

/* A paused one refuses for now. */
static int
check_sandbox(struct sbx_error *e)
{
	SBX_AUTOCLOSE int conn = dial(false, e);

	return conn != -1 || e->code == SBX_LIMIT || strstr(e->msg, SBX_IS_PAUSED) != NULL ? 0 : -1;
}

static int
serve(int listener)
{
	pthread_attr_t attributes;
	struct sbx_error e;

	sbx_allow_many_files();
	sem_init(&vacancies, 0, MAX_CONNECTIONS);
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	while (check_sandbox(&e) == 0)
		for (int64_t due = sbx_now() + LOOK_MS;
		     sbx_now() < due && sbx_wait_fd(listener, POLLIN, due) == 0;)
			admit(listener, &attributes);
	return e.code == SBX_NOT_FOUND || e.code == SBX_DISCONNECTED ? SBX_EXIT_OK :
								       sbx_cli_fail(&e, SBX_EXIT_FAILED);
}

/* A name becomes its id now, so that connections never go to a later sandbox of that name. */
static int
open_listener(json_object *record, struct sbx_address address, int host_port, struct sbx_error *e)
{
	char text[SBX_ADDRESS_SIZE], id[SBX_NAME_SIZE];
	union sbx_sockaddr bound = { 0 };

	if (sbx_sandbox_identify(record, id, e) == -1)
		return -1;
	sandbox = sbx_must(strdup(sbx_json_text(record, NULL)));

	int fd = check_sandbox(e) == 0 ? sbx_endpoint_listen(&address, host_port, SOCK_STREAM, e) : -1;
	if (fd == -1)
		return -1;
	getsockname(fd, &bound.any, &(socklen_t){ sizeof(bound) });
	host_port = sbx_sockaddr_read(&bound.any, &address);
	sbx_json_set_int(record, "port", port);
	sbx_json_set_str(record, "listen", sbx_endpoint_format(&address, host_port, text));
	sbx_json_set_int(record, "host_port", host_port);
	return fd;
}

static int
forward(const struct sbx_cli *cli, struct sbx_address address, int host_port)
{
	SBX_AUTOPUT json_object *record = cli->sandbox != NULL ? sbx_record_new(cli->sandbox) : NULL;
	SBX_AUTO(sbx_reader_free) struct sbx_reader reader;
	struct sbx_error e;
	int listener = -1;

	sbx_reader_init(&reader, STDIN_FILENO, "id");

	int got = record != NULL ? 1 : sbx_reader_next(&reader, &record, &e);
	if (got == 0)
		return sbx_stage_starved(cli);
	if (got == -1)
		sbx_record_fail(record = sbx_json_object(), &e);
	else if (!sbx_record_failed(record) &&
	    (listener = open_listener(record, address, host_port, &e)) == -1)
		sbx_record_fail(record, &e);
	if (sbx_record_print(record, cli->output, &e) == -1)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);
	/* Whoever reads the record need not wait for our end. */
	close(STDOUT_FILENO);
	sbx_reserve_stdio();
	return listener != -1 ? serve(listener) : SBX_EXIT_FAILED;
}

static int
parse_listen(const char *text, struct sbx_address *address, int *host_port, struct sbx_error *e)
{
	const char *local = sbx_after(text, "localhost:"),
		   *digits = local != NULL ? local : text + (text[0] == ':');
	int64_t number;

	*address = sbx_address_v4(INADDR_LOOPBACK);
	*host_port = sbx_parse_int(digits, 0, UINT16_MAX, &number, e) == 0 ? (int)number : -1;
	if (*host_port == -1 && sbx_endpoint_parse(text, address, host_port, e) == -1)
		return -1;
	return *host_port != -1 ? 0 : sbx_refuse(e, SBX_INVALID, "\"%.80s\" has no port", text);
}

int
main(int argc, char *argv[])
{
	struct sbx_cli cli = { help, ":s:o:l:", long_options, .reads_records = false };
	struct sbx_address address = { 0 };
	struct sbx_error e;
	int host_port = -1;

	while (sbx_cli_next(&cli, argc, argv) != -1)
		sbx_cli_value(&cli, parse_listen(optarg, &address, &host_port, &e), &e);
	cli.reads_records = cli.seen['l'];
	if (argc - optind != 1 || sbx_parse_int(argv[optind], 1, UINT16_MAX, &port, &e) == -1)
		sbx_cli_reject(&cli, "give one PORT of the sandbox, from 1 to 65535");
	if (!cli.seen['l'] && (cli.sandbox == NULL || cli.output != NULL))
		sbx_cli_reject(&cli,
		    "without --listen, stdin and stdout are the connection: give -s, and no -o");
	sbx_cli_check(&cli);
	if (cli.seen['l'])
		return forward(&cli, address, host_port);

	SBX_AUTOPUT json_object *record = sbx_record_new(cli.sandbox);
	sandbox = sbx_json_text(record, NULL);
	return connect_stdio(&e) == 0 ? SBX_EXIT_OK :
	    e.errnum == EPIPE	      ? SBX_EXIT_FAILED :
					sbx_cli_fail(&e, SBX_EXIT_FAILED);
}
