/*
 * raw agent|keeper ID: sends stdin to a sandbox's agent or keeper as it is, and prints the answer.
 * raw noise ID SEED COUNT: sends the agent that many mangled requests.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "../unit/random.h"
#include "base/io.h"
#include "base/units.h"
#include "cli/cli.h"
#include "client/connect.h"
#include "record/record.h"
#include "state/sandbox.h"
#include "wire/unix.h"

static int
exchange(json_object *record, bool keeper, const struct sbx_buf *bytes, int out, int patience_ms)
{
	struct sbx_error e;
	SBX_AUTOCLOSE int dir = keeper ? sbx_sandbox_open(sbx_json_str(record, "id"), &e) : -1;
	SBX_AUTOCLOSE int fd = keeper ? sbx_unix_connect(dir, SBX_SOCKET_FILE) : sbx_connect(record, &e);
	char answer[4096];

	if (fd == -1)
		return keeper ? 1 : sbx_cli_fail(&e, 1);
	sbx_write_all(fd, bytes->data, bytes->len);
	for (ssize_t n; sbx_wait_fd(fd, POLLIN, sbx_now() + patience_ms) == 0 &&
	     (n = read(fd, answer, sizeof(answer))) > 0;)
		if (out != -1)
			sbx_write_all(out, answer, (size_t)n);
	return 0;
}

static int
make_noise(json_object *record, long count)
{
	static const char *const requests[] = {
		"{\"v\":1,\"op\":\"exec\",\"argv\":[\"true\",{\"b64\":\"/w==\"}],\"env\":[\"A=b\"],\"cwd\":\".\"}\n",
		"{\"v\":1,\"op\":\"exec\",\"argv\":[\"true\"],\"tty\":{\"rows\":1},\"timeout_ms\":99}\niAAAAjunk",
		"{\"v\":1,\"op\":\"fs\",\"verb\":\"put\",\"path\":\"noise\",\"name\":\"n\"}\nd\1\1\1\1top",
		"{\"v\":1,\"op\":\"fs\",\"verb\":\"stat\",\"path_b64\":\"Lg==\",\"user\":\"0:0\"}\n",
		"{\"v\":1,\"op\":\"signal\",\"pid\":1,\"signal\":9}\n",
		"{\"v\":1,\"op\":\"attach\",\"pid\":-1,\"offset\":-9223372036854775808}\n",
		"{\"v\":1,\"op\":\"list\"}\n",
	};

	for (long i = 0; i < count; i++) {
		SBX_AUTOBUF struct sbx_buf bytes = { 0 };

		sbx_buf_puts(&bytes, requests[below(SBX_COUNT(requests))]);
		mangle(&bytes, below(4));
		if (exchange(record, false, &bytes, -1, 2) != 0)
			return 1;
	}
	return 0;
}

int
main(int argc, char *argv[])
{
	SBX_AUTOPUT json_object *record = sbx_record_new(argc > 2 ? argv[2] : "");
	SBX_AUTOBUF struct sbx_buf bytes = { 0 };
	struct sbx_error e;

	signal(SIGPIPE, SIG_IGN);
	if (argc == 5) {
		random_state = strtoull(argv[3], NULL, 10);
		return make_noise(record, strtol(argv[4], NULL, 10));
	}
	if (argc != 3 || sbx_read_fd(STDIN_FILENO, "stdin", 64 << 20, &bytes, &e) == -1)
		return 2;
	return exchange(record, strcmp(argv[1], "keeper") == 0, &bytes, STDOUT_FILENO, 20000);
}
