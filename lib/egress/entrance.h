/*
 * The sockets on a sandbox's loopback interface at which its connections arrive. The proxy holds them itself
 * where it shares the sandbox's kernel, and elsewhere a helper of the agent does.
 */
#pragma once

#include "base/error.h"
#include "egress/stub.h"

/* Starts the file name of a module that a virtual machine loads only for the redirect. It sorts after the
 * others. */
#define SBX_LATER_MODULE "later-"

#define SBX_PROXY_PORT 15080
#define SBX_REDIRECT_PORT 15081
#define SBX_STUB_PORT 15053

enum { SBX_DOOR_PROXY, SBX_DOOR_REDIRECT, SBX_DOOR_STUB, SBX_DOORS };

struct sbx_entrance {
	int doors[SBX_DOORS];
	struct sbx_stub *stub;
};

/* Where a redirected connection was headed. One that came to the proxy's own port has no host. */
struct sbx_destination {
	char host[SBX_DNS_NAME_SIZE];
	int port;
};

/* entrance.c */

int sbx_entrance_open(struct sbx_entrance *n, struct sbx_error *e);
void sbx_entrance_close(struct sbx_entrance *n);
/* Returns a non-blocking connection from one of the first two doors, or -1 if none waits. */
int sbx_entrance_accept(const struct sbx_entrance *n, int door, struct sbx_destination *to);
/* Answers some of the queries that wait at the third. */
void sbx_entrance_answer(const struct sbx_entrance *n);

/* redirect.c */

/*
 * Makes this network namespace send outgoing TCP and all DNS queries to those doors, and drop the rest. It
 * may be repeated.
 */
int sbx_redirect_install(struct sbx_error *e);
