/* A multipart/form-data body, read as it comes. libmicrohttpd's own reader refuses some valid ones. */
#pragma once

#include "net/http.h"

#define SBX_MULTIPART_MAX_HEAD (16 << 10)

struct sbx_multipart {
	struct sbx_buf name, filename; /* of the present part; empty if it has none */
	struct sbx_buf delimiter, in;
	size_t used, searched;
	enum { SBX_MULTIPART_PREAMBLE, SBX_MULTIPART_HEAD, SBX_MULTIPART_BODY, SBX_MULTIPART_DONE } state;
	bool epilogue; /* the last delimiter is known to end its line */
};

enum { SBX_PART_BEGINS = 1, SBX_PART_DATA };

/* m must be zeroed, and type is the Content-Type. */
int sbx_multipart_start(struct sbx_multipart *m, const char *type, struct sbx_error *e);
void sbx_multipart_add(struct sbx_multipart *m, const char *data, size_t len);
/* Returns SBX_PART_BEGINS, or SBX_PART_DATA with some in data, or 0 if it is done or more must come, or -1.
 */
int sbx_multipart_next(struct sbx_multipart *m, struct sbx_span *data, struct sbx_error *e);
void sbx_multipart_free(struct sbx_multipart *m);
