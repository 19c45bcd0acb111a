/* The data that waits in sockets, which is memory that no process shows. */
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "net_table.h"
#include "usage.h"

/* Its pid. It may have made another network namespace since the watcher started. */
enum { AGENT = 1 };
enum { MANY_SOCKETS = 128 };

static int diag = -1;

/* Only those of TCP and UDP. */
int64_t
sockets_on_host(void)
{
	static _Thread_local struct proc_file sockstat = { .name = "net/sockstat" };
	int64_t pages = 0;

	for (const char *at = proc_reread(&sockstat); (at = strstr(at, " mem ")) != NULL; at++)
		pages += strtoll(at + strlen(" mem "), NULL, 10);
	return pages * sysconf(_SC_PAGESIZE);
}

/* To list a table, the kernel goes through all sockets of the host. That is done only if they hold much. */
static int64_t
internet_bytes(void)
{
	static const char *const tables[] = { "net/tcp", "net/tcp6", "net/udp", "net/udp6" };
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	const char *columns[NET_COLUMNS];
	int64_t sum = 0;

	if (sockets_on_host() < watcher.memory / 16)
		return 0;
	for (size_t i = 0; i < SBX_COUNT(tables); i++) {
		proc_read(AGENT, tables[i], &text);
		for (char *rest = text.data; net_table_next(&rest, columns);) {
			const char *received = strchr(columns[NET_QUEUES], ':');

			if (received != NULL)
				sum += strtoll(columns[NET_QUEUES], NULL, 16) +
				    strtoll(received + 1, NULL, 16);
		}
	}
	return sum;
}

int
sockets_open_diag(void)
{
	return socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
}

void
sockets_use_diag(int fd)
{
	sbx_closep(&diag);
	diag = fd;
}

/* What has been sent counts for the sender. Once that is closed, it shows only at the receiver. */
static int64_t
bytes_of_unix_socket(struct nlmsghdr *message)
{
	struct unix_diag_msg *about = NLMSG_DATA(message);
	int64_t left = (int64_t)message->nlmsg_len - (int64_t)NLMSG_LENGTH(sizeof(*about)), sent = 0,
		received = 0;
	bool has_peer = false;

	for (struct rtattr *a = (struct rtattr *)(about + 1); RTA_OK(a, left); a = RTA_NEXT(a, left)) {
		const uint32_t *figures = RTA_DATA(a);

		if (a->rta_type == UNIX_DIAG_MEMINFO)
			sent = figures[SK_MEMINFO_WMEM_ALLOC];
		else if (a->rta_type == UNIX_DIAG_RQLEN)
			received = figures[0];
		else if (a->rta_type == UNIX_DIAG_PEER)
			has_peer = figures[0] != 0;
	}
	return sent + (has_peer ? 0 : received);
}

static int64_t
unix_bytes(void (*many)(void *arg), void *arg)
{
	static alignas(struct nlmsghdr) char answer[32 << 10];
	struct {
		struct nlmsghdr head;
		struct unix_diag_req body;
	} ask = {
		.head = { .nlmsg_len = sizeof(ask),
		    .nlmsg_type = SOCK_DIAG_BY_FAMILY,
		    .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP },
		.body = { .sdiag_family = AF_UNIX,
		    .udiag_states = UINT32_MAX,
		    .udiag_show = UDIAG_SHOW_MEMINFO | UDIAG_SHOW_RQLEN | UDIAG_SHOW_PEER },
	};
	int64_t sum = 0, count = 0;

	if (diag == -1)
		diag = sockets_open_diag();
	if (send(diag, &ask, sizeof(ask), 0) == -1)
		return 0;
	/* The kernel queues each part of its answer before the call for the last one returns. */
	for (ssize_t left; (left = recv(diag, answer, sizeof(answer), 0)) > 0;)
		for (struct nlmsghdr *m = (struct nlmsghdr *)answer; NLMSG_OK(m, left);
		     m = NLMSG_NEXT(m, left)) {
			sum += m->nlmsg_type == SOCK_DIAG_BY_FAMILY ? bytes_of_unix_socket(m) : 0;
			if (++count % MANY_SOCKETS == 0)
				many(arg);
		}
	return sum;
}

int64_t
sockets_in_sandbox(void (*many)(void *arg), void *arg)
{
	return internet_bytes() + unix_bytes(many, arg);
}
