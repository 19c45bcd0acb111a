/* What a link to a desktop grants: one sandbox's screen, until some time, perhaps only to look at. */
#pragma once

#include "state/sandbox.h"

#define SBX_DESKTOP_PATH "/desktop/"

struct sbx_ticket {
	char id[SBX_NAME_SIZE];
	bool view_only;
	int64_t expires; /* seconds since 1970 */
};

/* Adds ID.MODE.EXPIRES.SIGNATURE to out. token is the sandbox's. */
void sbx_ticket_write(const struct sbx_ticket *t, const char *token, struct sbx_buf *out);
/* Reads the fields, which mean nothing until the text is known to be genuine. */
bool sbx_ticket_read(const char *text, struct sbx_ticket *t);
bool sbx_ticket_is_genuine(const char *text, const struct sbx_ticket *t, const char *token);

/* Checks that text is only a scheme, a host and a port, and adds it to out as a browser's Origin has it. */
int sbx_origin_parse(const char *text, struct sbx_buf *out, struct sbx_error *e);

/* A gateway leaves its origin in the state directory, locked for as long as this process lives. */
int sbx_gateway_announce(const char *origin, struct sbx_error *e);
/* Adds that to out. Returns false if no gateway serves desktops. */
bool sbx_gateway_find(struct sbx_buf *out);
