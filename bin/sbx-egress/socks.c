#include "sbx-egress/socks.h"

#include <stdio.h>
#include <string.h>

enum { NO_AUTHENTICATION = 0, NO_METHOD = 0xff, CONNECT = 1, IPV4 = 1, NAME = 3, IPV6 = 4, HEADER = 4 };

ssize_t
sbx_socks_greeting(const char *data, size_t len, struct sbx_buf *out)
{
	size_t methods = len >= 2 ? (uint8_t)data[1] : 0;

	if (len < 2 + methods)
		return 0;

	bool agreed = memchr(data + 2, NO_AUTHENTICATION, methods) != NULL;
	sbx_buf_add(out, (uint8_t[]){ SBX_SOCKS_VERSION, agreed ? NO_AUTHENTICATION : NO_METHOD }, 2);
	return agreed ? (ssize_t)(2 + methods) : -1;
}

/* Some clients send an IPv6 address as a name, without brackets. */
static bool
read_host(int kind, const char *data, size_t len, struct sbx_host *host)
{
	struct sbx_address address = sbx_address_v4(0);
	char bare[SBX_ADDRESS_SIZE], text[SBX_ADDRESS_SIZE + 2];

	if (kind != NAME)
		memcpy(address.bytes + sizeof(address.bytes) - len, data, len);
	else if (!sbx_address_parse(data + 1, len - 1, &address))
		return sbx_host_parse(data + 1, len - 1, host);
	snprintf(text, sizeof(text), sbx_address_is_v4(&address) ? "%s" : "[%s]",
	    sbx_address_format(&address, bare));
	return sbx_host_parse(text, strlen(text), host);
}

ssize_t
sbx_socks_request(const char *data, size_t len, struct sbx_host *host, int *port)
{
	const uint8_t *bytes = (const uint8_t *)data;

	if (len <= HEADER)
		return 0;

	size_t size = 0;
	if (bytes[3] == NAME)
		size = 1U + bytes[HEADER];
	else if (bytes[3] == IPV4 || bytes[3] == IPV6)
		size = bytes[3] == IPV4 ? 4 : 16;
	if (bytes[0] != SBX_SOCKS_VERSION || bytes[1] != CONNECT || size == 0)
		return -1;
	if (len < HEADER + size + 2)
		return 0;
	*port = bytes[HEADER + size] << 8 | bytes[HEADER + size + 1];
	return read_host(bytes[3], data + HEADER, size, host) ? (ssize_t)(HEADER + size + 2) : -1;
}

/* The host's own end of the connection is nothing for the sandbox to know. */
void
sbx_socks_reply(enum sbx_socks_code code, struct sbx_buf *out)
{
	sbx_buf_add(out, (uint8_t[HEADER + 6]){ SBX_SOCKS_VERSION, (uint8_t)code, 0, IPV4 }, HEADER + 6);
}
