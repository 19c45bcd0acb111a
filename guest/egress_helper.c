/*
 * The helper that holds the listeners where the proxy cannot. It sends the proxy a byte for each connection
 * that arrives. The proxy then dials in to fetch one, and the helper carries its bytes.
 */
#include <string.h>
#include <sys/socket.h>

#include "agent.h"
#include "base/io.h"
#include "base/units.h"
#include "net/flow.h"
#include "wire/message.h"
#include "wire/unix.h"

enum { MAX_WAITING = 64, MAX_PAIRS = 1024, PATIENCE_MS = 60000 };
enum { PROXY = SBX_LISTENERS, AGENT, PAIRS };

static struct {
	int fd;
	int64_t deadline;
	struct sbx_destination to;
} waiting[MAX_WAITING];
static struct sbx_pair pairs[MAX_PAIRS];
static struct pollfd fds[PAIRS + 2 * MAX_PAIRS];
static size_t waiting_count, pair_count;

static bool
has_room(void)
{
	return waiting_count < MAX_WAITING && waiting_count + pair_count < MAX_PAIRS;
}

static void
admit(const struct sbx_listeners *listeners, int which)
{
	while (has_room() &&
	    (waiting[waiting_count].fd = sbx_listeners_accept(listeners, which,
		 &waiting[waiting_count].to)) != -1) {
		waiting[waiting_count++].deadline = sbx_now() + PATIENCE_MS;
		sbx_write_all(fds[PROXY].fd, "+", 1);
	}
}

static void
forget_first(void)
{
	sbx_socket_abort(&waiting[0].fd);
	memmove(waiting, waiting + 1, --waiting_count * sizeof(waiting[0]));
}

static void
hand_over(void)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	SBX_AUTOCLOSE int conn = -1;
	char byte;

	if (sbx_recv_fds(fds[AGENT].fd, &byte, 1, &conn, 1) != 1 || conn == -1 || waiting_count == 0)
		return;
	if (waiting[0].to.host[0] != '\0') {
		sbx_json_set_str(reply, "host", waiting[0].to.host);
		sbx_json_set_int(reply, "port", waiting[0].to.port);
	}
	sbx_reply(conn, reply);
	pairs[pair_count++] = (struct sbx_pair){ .fds = { sbx_take_fd(&conn), sbx_take_fd(&waiting[0].fd) } };
	forget_first();
}

static void
await_events(const struct sbx_listeners *listeners)
{
	for (int i = 0; i < SBX_LISTENERS; i++)
		fds[i] = (struct pollfd){ i == SBX_LISTENER_DNS || has_room() ? listeners->fds[i] : -1,
			POLLIN, 0 };
	for (size_t i = 0; i < pair_count; i++)
		sbx_pair_watch(&pairs[i], fds + PAIRS + 2 * i);
	fds[PROXY].revents = fds[AGENT].revents = 0;
	poll(fds, PAIRS + 2 * pair_count,
	    sbx_poll_timeout(waiting_count > 0 ? waiting[0].deadline : SBX_NEVER));
}

void
egress_helper_run(struct sbx_listeners *listeners, int proxy, int line)
{
	int keep[] = { listeners->fds[0], listeners->fds[1], listeners->fds[2], proxy, line };

	sbx_close_others(keep, SBX_COUNT(keep));
	fds[PROXY] = (struct pollfd){ proxy, POLLIN, 0 };
	fds[AGENT] = (struct pollfd){ line, POLLIN, 0 };
	for (await_events(listeners); fds[PROXY].revents == 0; await_events(listeners)) {
		for (size_t i = pair_count; i-- > 0;)
			if (!sbx_pair_step(&pairs[i], fds + PAIRS + 2 * i))
				pairs[i] = pairs[--pair_count];
		if (fds[AGENT].revents != 0)
			hand_over();
		if (waiting_count > 0 && sbx_now() >= waiting[0].deadline)
			forget_first();
		for (int which = 0; which < SBX_LISTENER_DNS; which++)
			if (fds[which].revents != 0)
				admit(listeners, which);
		if (fds[SBX_LISTENER_DNS].revents != 0)
			sbx_listeners_answer_dns(listeners);
	}
	/* The ports are free by the time that the agent sees the line close. */
	sbx_listeners_close(listeners);
	for (size_t i = 0; i < pair_count; i++)
		sbx_socket_abort(&pairs[i].fds[1]);
	_exit(0);
}
