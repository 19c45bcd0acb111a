/* The body of an HTTP/1 answer, taken out of its framing. */
#pragma once

#include <sys/types.h>

#include "net/http.h"

struct sbx_body {
	int64_t left; /* of the whole or of a chunk, or SBX_HTTP_UNTIL_CLOSED */
	enum { SBX_BODY_PLAIN, SBX_BODY_CHUNK_SIZE, SBX_BODY_CHUNK, SBX_BODY_DONE } state;
};

/* length is that of a struct sbx_http_head. */
struct sbx_body sbx_body_new(int64_t length);
/* Moves up to max bytes from in to out. Returns their number, 0 if it is done or more must come, or -1. */
ssize_t sbx_body_take(struct sbx_body *b, struct sbx_buf *in, char *out, size_t max);
