/*
 * What the proxy may hold for a sandbox, which is half of the sandbox's memory. Most of that is the kernel's
 * buffers of its sockets. Half of it goes to the least that each connection needs, and a quarter each to two
 * larger sizes for the connections that come first, since a distant server is only as fast as they allow.
 */
#include <sys/socket.h>

#include "base/units.h"
#include "sbx-egress/connection.h"

enum { FEWEST_CONNECTIONS = 16 };

/* The kernel doubles the size that is asked for. With 0 it tunes that itself. */
static const struct {
	int64_t cost;
	int buffer;
} sizes[SBX_SIZES] = {
	[SBX_SIZE_TUNED] = { 32 * SBX_MIB, 0 },
	[SBX_SIZE_LARGE] = { 2 * SBX_MIB, 208 << 10 },
	[SBX_SIZE_SMALL] = { SBX_MIB / 2, 32 << 10 },
};

int64_t
sbx_allowance_connections(const struct sbx_proxy *p)
{
	int64_t most = p->allowance / 2 / sizes[SBX_SIZE_SMALL].cost;

	if (p->allowance == 0)
		return INT64_MAX;
	return most > FEWEST_CONNECTIONS ? most : FEWEST_CONNECTIONS;
}

void
sbx_allowance_take(struct sbx_connection *c)
{
	struct sbx_proxy *p = c->proxy;

	c->size = SBX_SIZE_TUNED;
	while (p->allowance != 0 && c->size != SBX_SIZE_SMALL &&
	    p->of_size[c->size] >= p->allowance / 4 / sizes[c->size].cost)
		c->size++;
	p->of_size[c->size]++;
}

void
sbx_allowance_return(struct sbx_connection *c)
{
	c->proxy->of_size[c->size]--;
}

void
sbx_allowance_apply(const struct sbx_connection *c, int fd)
{
	int buffer = sizes[c->size].buffer;

	if (buffer == 0)
		return;
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &buffer, sizeof(buffer));
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer, sizeof(buffer));
}
