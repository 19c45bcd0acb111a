/* As much of TLS as shows which site a client asks for. */
#pragma once

#include "net/http.h"

#define SBX_TLS_HEADER 5
#define SBX_TLS_HELLO_HEADER 4
#define SBX_TLS_MAX_RECORD (16384 + 2048)

enum { SBX_TLS_ALERT = 21, SBX_TLS_HANDSHAKE = 22, SBX_TLS_CLIENT_HELLO = 1 };

/* Finds the server's name, if there is one, in the body of a ClientHello. Returns false if it is malformed.
 */
bool sbx_tls_server_name(const char *body, size_t len, struct sbx_span *name);
/* Takes a server's first 43 bytes. Returns whether they begin a ServerHello that is no HelloRetryRequest. */
bool sbx_tls_is_final_hello(const char *record);
/* A big-endian number of up to three bytes. */
size_t sbx_tls_number(const char *bytes, size_t width);
