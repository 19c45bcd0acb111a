/* The server's side of SOCKS5, with no authentication and only CONNECT. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "net/url.h"

#define SBX_SOCKS_VERSION 5

enum sbx_socks_code {
	SBX_SOCKS_DONE,
	SBX_SOCKS_FAILED,
	SBX_SOCKS_NOT_ALLOWED,
	SBX_SOCKS_UNREACHABLE = 4,
	SBX_SOCKS_REFUSED,
	SBX_SOCKS_UNSUPPORTED = 7,
};

/* Each returns the length of the message that starts data, 0 if more must come, or -1 if it is refused. */

/* Adds the answer to out either way. */
ssize_t sbx_socks_greeting(const char *data, size_t len, struct sbx_buf *out);
ssize_t sbx_socks_request(const char *data, size_t len, struct sbx_host *host, int *port);
void sbx_socks_reply(enum sbx_socks_code code, struct sbx_buf *out);
