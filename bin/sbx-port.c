/* sbx-port: connect stdio, or a port of the host, to a port in a sandbox. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/units.h"
#include "cli/cancel.h"
#include "cli/cli.h"
#include "cli/stage.h"
#include "client/decoder.h"
#include "client/port.h"
#include "net/flow.h"
#include "record/reader.h"
#include "record/record.h"
#include "wire/message.h"

enum { LOOK_MS = 1000 };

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

static int
dial(json_object *record, int client, const void *port, struct sbx_error *e)
{
	return sbx_port_dial(record, *(const int *)port, NULL, e);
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
connect_stdio(json_object *record, int port, struct sbx_error *e)
{
	static struct sender sender;
	pthread_t thread;

	if ((sender.conn = sbx_port_dial(record, port, NULL, e)) == -1)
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

static int
open_listener(json_object *record, int port, const struct sbx_address *address, int host_port,
    struct sbx_error *e)
{
	char text[SBX_ADDRESS_SIZE];
	int fd = sbx_forward_open(record, address, &host_port, e);

	if (fd == -1)
		return -1;
	sbx_json_set_int(record, "port", port);
	sbx_json_set_str(record, "listen", sbx_endpoint_format(address, host_port, text));
	sbx_json_set_int(record, "host_port", host_port);
	return fd;
}

static int
forward(const struct sbx_cli *cli, int port, const struct sbx_address *address, int host_port)
{
	SBX_AUTOPUT json_object *record = cli->sandbox != NULL ? sbx_record_new(cli->sandbox) : NULL;
	SBX_AUTO(sbx_reader_free) struct sbx_reader reader;
	struct sbx_error e;
	int listener = -1;

	sbx_cancel_catch(record == NULL);
	sbx_reader_init(&reader, STDIN_FILENO, "id");

	int got = record != NULL ? 1 : sbx_reader_next(&reader, &record, &e);
	if (got == 0)
		return sbx_stage_starved(cli);
	if (got == -1)
		sbx_record_fail(record = sbx_json_object(), &e);
	else if (!sbx_record_failed(record) &&
	    (sbx_cancel_check(&e) == -1 ||
		(listener = open_listener(record, port, address, host_port, &e)) == -1))
		sbx_record_fail(record, &e);
	if (sbx_record_print(record, cli->output, &e) == -1)
		return sbx_cli_fail(&e, SBX_EXIT_FAILED);
	sbx_cancel_release();
	/* Whoever reads the record need not wait for our end. */
	close(STDOUT_FILENO);
	sbx_reserve_stdio();
	if (listener == -1)
		return SBX_EXIT_FAILED;
	return sbx_forward_run(record, listener, dial, &port, &e) == 0 ? SBX_EXIT_OK :
									 sbx_cli_fail(&e, SBX_EXIT_FAILED);
}

int
main(int argc, char *argv[])
{
	struct sbx_cli cli = { help, ":s:o:l:", long_options, .reads_records = false };
	struct sbx_address address = { 0 };
	struct sbx_error e;
	int host_port = -1;
	int64_t port = 0;

	sbx_distrust_agents();
	while (sbx_cli_next(&cli, argc, argv) != -1)
		sbx_cli_value(&cli, sbx_listen_parse(optarg, &address, &host_port, &e), &e);
	cli.reads_records = cli.seen['l'];
	if (argc - optind != 1 || sbx_parse_int(argv[optind], 1, UINT16_MAX, &port, &e) == -1)
		sbx_cli_reject(&cli, "give one PORT of the sandbox, from 1 to 65535");
	if (!cli.seen['l'] && (cli.sandbox == NULL || cli.output != NULL))
		sbx_cli_reject(&cli,
		    "without --listen, stdin and stdout are the connection: give -s, and no -o");
	sbx_cli_check(&cli);
	if (cli.seen['l'])
		return forward(&cli, (int)port, &address, host_port);

	SBX_AUTOPUT json_object *record = sbx_record_new(cli.sandbox);
	return connect_stdio(record, (int)port, &e) == 0 ? SBX_EXIT_OK :
	    e.errnum == EPIPE				 ? SBX_EXIT_FAILED :
							   sbx_cli_fail(&e, SBX_EXIT_FAILED);
}
