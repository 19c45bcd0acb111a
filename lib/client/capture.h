/* A stream's first and last bytes, for a record. */
#pragma once

#include "json/json.h"

#define SBX_CAPTURE_MAX ((size_t)4 << 20)

struct sbx_capture {
	struct sbx_buf head, tail;
	bool truncated;
};

void sbx_capture_add(struct sbx_capture *c, const char *bytes, size_t len);
/* Sets key in record, and frees the capture. Returns whether the middle is missing. */
bool sbx_capture_finish(struct sbx_capture *c, json_object *record, const char *key);
