#include "sbx-egress/socks.h"

#include <stdio.h>
#include <string.h>

enum {
	NO_AUTHENTICATION = 0,
	PASSWORD = 2,
	NO_METHOD = 0xff,
	CONNECT = 1,
	IPV4 = 1,
	NAME = 3,
	IPV6 = 4,
	HEADER = 4
};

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

/* For a request or its reply. An unknown kind of address gives 0. */
static size_t
address_size(const uint8_t *bytes)
{
	if (bytes[3] == NAME)
		return 1U + bytes[HEADER];
	if (bytes[3] == IPV4)
		return 4;
	return bytes[3] == IPV6 ? 16 : 0;
}

ssize_t
sbx_socks_request(const char *data, size_t len, struct sbx_host *host, int *port)
{
	const uint8_t *bytes = (const uint8_t *)data;

	if (len <= HEADER)
		return 0;

	size_t size = address_size(bytes);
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

void
sbx_socks_greet(bool has_login, struct sbx_buf *out)
{
	sbx_buf_add(out, (uint8_t[]){ SBX_SOCKS_VERSION, has_login ? 2 : 1, NO_AUTHENTICATION, PASSWORD },
	    has_login ? 4 : 3);
}

static void
add_counted(const char *text, size_t len, struct sbx_buf *out)
{
	uint8_t count = (uint8_t)SBX_MIN(len, UINT8_MAX);

	sbx_buf_add(out, &count, 1);
	sbx_buf_add(out, text, count);
}

void
sbx_socks_log_in(const char *login, struct sbx_buf *out)
{
	size_t len = strcspn(login, ":");
	const char *password = login + len + (login[len] == ':');

	sbx_buf_add(out, (uint8_t[]){ 1 }, 1);
	add_counted(login, len, out);
	add_counted(password, strlen(password), out);
}

void
sbx_socks_ask(const struct sbx_address *address, int port, struct sbx_buf *out)
{
	size_t size = sbx_address_is_v4(address) ? 4 : 16;

	sbx_buf_add(out, (uint8_t[]){ SBX_SOCKS_VERSION, CONNECT, 0, size == 4 ? IPV4 : IPV6 }, HEADER);
	sbx_buf_add(out, address->bytes + sizeof(address->bytes) - size, size);
	sbx_buf_add(out, (uint8_t[]){ (uint8_t)(port >> 8), (uint8_t)port }, 2);
}

ssize_t
sbx_socks_answer(enum sbx_socks_step step, bool has_login, const char *data, size_t len)
{
	const uint8_t *bytes = (const uint8_t *)data;

	if (len < 2)
		return 0;
	if ((step != SBX_SOCKS_LOGGED_IN && bytes[0] != SBX_SOCKS_VERSION) ||
	    (bytes[1] != 0 && !(step == SBX_SOCKS_GREETED && has_login && bytes[1] == PASSWORD)))
		return -1;
	if (step != SBX_SOCKS_ASKED)
		return 2;
	if (len <= HEADER)
		return 0;

	size_t size = address_size(bytes);
	if (size == 0)
		return -1;
	return len < HEADER + size + 2 ? 0 : (ssize_t)(HEADER + size + 2);
}
