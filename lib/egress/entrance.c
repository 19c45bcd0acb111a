#include "egress/entrance.h"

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
sbx_entrance_open(struct sbx_entrance *n, struct sbx_error *e)
{
	static const int ports[SBX_DOORS] = { SBX_PROXY_PORT, SBX_REDIRECT_PORT, SBX_STUB_PORT };
	struct sbx_address loopback = sbx_address_v4(INADDR_LOOPBACK);
	bool good = true;

	for (int i = 0; i < SBX_DOORS; i++) {
		n->doors[i] = good ? sbx_endpoint_listen(&loopback, ports[i],
					 i == SBX_DOOR_STUB ? SOCK_DGRAM : SOCK_STREAM, e) :
				     -1;
		good = n->doors[i] != -1;
		sbx_socket_no_delay(n->doors[i]);
	}
	if (!good)
		sbx_entrance_close(n);
	return good ? 0 : sbx_refuse(e, e->code, "in the sandbox: %s", e->msg);
}

void
sbx_entrance_close(struct sbx_entrance *n)
{
	for (int i = 0; i < SBX_DOORS; i++)
		sbx_closep(&n->doors[i]);
}

int
sbx_entrance_accept(const struct sbx_entrance *n, int door, struct sbx_destination *to)
{
	struct sockaddr_in meant = { AF_INET, htons(SBX_REDIRECT_PORT), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int fd = accept4(n->doors[door], NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	char text[SBX_ADDRESS_SIZE];
	struct sbx_address address;

	if (fd == -1)
		return -1;
	to->host[0] = '\0';
	if (door == SBX_DOOR_PROXY)
		return fd;
	getsockopt(fd, SOL_IP, ORIGINAL_DESTINATION, &meant, &(socklen_t){ sizeof(meant) });
	to->port = sbx_sockaddr_read((struct sockaddr *)&meant, &address);

	const char *name = sbx_stub_name(n->stub, ntohl(meant.sin_addr.s_addr));
	strlcpy(to->host, name != NULL ? name : sbx_address_format(&address, text), sizeof(to->host));
	return fd;
}

void
sbx_entrance_answer(const struct sbx_entrance *n)
{
	for (int i = 0; i < QUERIES_AT_ONCE; i++) {
		uint8_t packet[SBX_DNS_PACKET_SIZE];
		union sbx_sockaddr from;
		socklen_t size = sizeof(from);
		ssize_t got = recvfrom(n->doors[SBX_DOOR_STUB], packet, sizeof(packet), 0, &from.any, &size);

		if (got == -1)
			return;

		size_t len = sbx_stub_answer(n->stub, packet, (size_t)got);
		if (len > 0)
			sendto(n->doors[SBX_DOOR_STUB], packet, len, 0, &from.any, size);
	}
}
