/* A stream's first and last bytes, for a record. */
#pragma once

#include "state/stash.h"
#include "json/json.h"

#define SBX_CAPTURE_MAX ((size_t)4 << 20)

struct sbx_capture {
	struct sbx_stash kept; /* the first half, and then a ring with the last */
	uint64_t total;
};

void sbx_capture_add(struct sbx_capture *c, const char *bytes, size_t len);
/* Sets key in record, or its _b64 twin, and frees the capture. Returns 1 if the middle is missing, 0 or -1.
 */
int sbx_capture_finish(struct sbx_capture *c, json_object *record, const char *key, struct sbx_error *e);
/* The same for a command's "stdout" and "stderr". It also sets "truncated", and returns 0 or -1. */
int sbx_capture_finish_both(struct sbx_capture c[2], json_object *record, struct sbx_error *e);
