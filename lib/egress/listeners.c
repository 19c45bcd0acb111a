#include "egress/listeners.h"

#include <bsd/string.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/scope.h"
#include "net/address.h"
#include "net/flow.h"

/* As linux/netfilter_ipv4.h has it, which clashes with the C library's headers. */
enum { ORIGINAL_DESTINATION = 80 };
enum { QUERIES_AT_ONCE = 16 };

int
sbx_listeners_open(struct sbx_listeners *n, struct sbx_error *e)
{
	static const int ports[SBX_LISTENERS] = { SBX_PROXY_PORT, SBX_REDIRECT_PORT, SBX_STUB_PORT };
	struct sbx_address loopback = sbx_address_v4(INADDR_LOOPBACK);

	for (int i = 0; i < SBX_LISTENERS; i++)
		n->fds[i] = -1;
	for (int i = 0; i < SBX_LISTENERS; i++) {
		n->fds[i] = sbx_endpoint_listen(&loopback, ports[i],
		    i == SBX_LISTENER_DNS ? SOCK_DGRAM : SOCK_STREAM, e);
		if (n->fds[i] == -1) {
			sbx_listeners_close(n);
			return sbx_refuse(e, e->code, "in the sandbox: %s", e->msg);
		}
		sbx_socket_no_delay(n->fds[i]);
	}
	return 0;
}

void
sbx_listeners_close(struct sbx_listeners *n)
{
	for (int i = 0; i < SBX_LISTENERS; i++)
		sbx_closep(&n->fds[i]);
}

int
sbx_listeners_accept(const struct sbx_listeners *n, int which, struct sbx_destination *to)
{
	struct sockaddr_in meant = { .sin_family = AF_INET,
		.sin_port = htons(SBX_REDIRECT_PORT),
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int fd = accept4(n->fds[which], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	char text[SBX_ADDRESS_SIZE];
	struct sbx_address address;

	if (fd == -1)
		return -1;
	to->host[0] = '\0';
	if (which == SBX_LISTENER_PROXY)
		return fd;
	getsockopt(fd, SOL_IP, ORIGINAL_DESTINATION, &meant, &(socklen_t){ sizeof(meant) });
	to->port = sbx_sockaddr_read((struct sockaddr *)&meant, &address);

	const char *name = sbx_stub_name(n->stub, ntohl(meant.sin_addr.s_addr));
	strlcpy(to->host, name != NULL ? name : sbx_address_format(&address, text), sizeof(to->host));
	return fd;
}

void
sbx_listeners_answer_dns(const struct sbx_listeners *n)
{
	for (int i = 0; i < QUERIES_AT_ONCE; i++) {
		uint8_t packet[SBX_DNS_PACKET_SIZE];
		union sbx_sockaddr from;
		socklen_t size = sizeof(from);
		ssize_t got = recvfrom(n->fds[SBX_LISTENER_DNS], packet, sizeof(packet), 0, &from.any, &size);

		if (got == -1)
			return;

		size_t len = sbx_stub_answer(n->stub, packet, (size_t)got);
		if (len > 0)
			sendto(n->fds[SBX_LISTENER_DNS], packet, len, 0, &from.any, size);
	}
}
