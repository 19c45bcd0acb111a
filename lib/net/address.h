/* IP addresses and their ranges. An IPv4 address is kept in its IPv4-mapped form. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct sbx_address {
	uint8_t bytes[16];
};

struct sbx_prefix {
	struct sbx_address base;
	unsigned bits; /* of all 128 */
};

union sbx_sockaddr {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* Room for an address, with brackets and a port too. */
#define SBX_ADDRESS_SIZE 48

/* address.c */

struct sbx_address sbx_address_v4(uint32_t number);
bool sbx_address_is_v4(const struct sbx_address *a);
bool sbx_address_is_loopback(const struct sbx_address *a);
/* Takes only the plain spellings: four decimal parts, or IPv6 without brackets. */
bool sbx_address_parse(const char *text, size_t len, struct sbx_address *a);
char *sbx_address_format(const struct sbx_address *a, char text[SBX_ADDRESS_SIZE]);
/* As the URL standard writes IPv6, even for a mapped address. */
char *sbx_address_format_v6(const struct sbx_address *a, char text[SBX_ADDRESS_SIZE]);
/* A range of one family never holds an address of the other. */
bool sbx_prefix_holds(const struct sbx_prefix *p, const struct sbx_address *a);

socklen_t sbx_sockaddr_make(union sbx_sockaddr *sa, const struct sbx_address *a, int port);
/* Returns the port. */
int sbx_sockaddr_read(const struct sockaddr *sa, struct sbx_address *a);
/* Takes ADDRESS, ADDRESS:PORT or [ADDRESS]:PORT. Without a port, *port stays as it is. */
int sbx_endpoint_parse(const char *text, struct sbx_address *a, int *port, struct sbx_error *e);
char *sbx_endpoint_format(const struct sbx_address *a, int port, char text[SBX_ADDRESS_SIZE]);
/* Returns a non-blocking socket of this type, which listens if it is a stream. */
int sbx_endpoint_listen(const struct sbx_address *a, int port, int type, struct sbx_error *e);

/* reach.c */

/* The IPv4 address that a compatible, NAT64, 6to4 or Teredo address leads to, or else the address itself. */
struct sbx_address sbx_address_within(const struct sbx_address *a);
/* Whether it is globally reachable, and not this host's own. */
bool sbx_address_is_public(const struct sbx_address *a);
