/* The frames of the Connect protocol's streams: a flag byte, a big-endian length, and JSON. */
#pragma once

#include "json/json.h"

enum { SBX_ENVELOPE_MESSAGE = 0, SBX_ENVELOPE_LAST = 2 };
/* In any JSON from a client. Parsed, a value can take 800 bytes. */
#define SBX_MESSAGE_MAX_VALUES 10000

void sbx_envelope_add(struct sbx_buf *out, int flag, const char *text, size_t len);
/* Takes a message of up to max bytes off the front of in. Returns 1, or 0 if more must come, or -1. */
int sbx_envelope_take(struct sbx_buf *in, size_t max, json_object **message, struct sbx_error *e);
