/* SOCKS5, with only CONNECT. The server's side has no authentication. */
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

/* The client's side. The steps say which message it has sent last. */
enum sbx_socks_step { SBX_SOCKS_GREETED, SBX_SOCKS_LOGGED_IN, SBX_SOCKS_ASKED };
enum { SBX_SOCKS_MAX_ANSWER = 262 };

void sbx_socks_greet(bool has_login, struct sbx_buf *out);
/* login is USER:PASSWORD, of which each is cut to 255 bytes. */
void sbx_socks_log_in(const char *login, struct sbx_buf *out);
void sbx_socks_ask(const struct sbx_address *address, int port, struct sbx_buf *out);
/* Returns as the server's functions do. */
ssize_t sbx_socks_answer(enum sbx_socks_step step, bool has_login, const char *data, size_t len);
