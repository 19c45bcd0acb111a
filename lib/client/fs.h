/* Asking for a file operation in the sandbox that a record names. */
#pragma once

#include "client/patience.h"

/* Some verbs take further fields; see sbx-protocol(7). user may be NULL. */
json_object *sbx_fs_request(const char *verb, const char *path, const char *user);
/* As sbx_ask_agent, but refuses an absolute path that the sandbox's agent would take for another. */
int sbx_fs_ask(json_object *record, json_object *request, json_object **reply, struct sbx_error *e);

enum sbx_pace {
	SBX_PACE_READ, /* a file, an archive or a list */
	SBX_PACE_SEND,
	SBX_PACE_WORK, /* the outcome of a change, which may be to a whole tree and shows no progress */
};
/* These enclose a step on conn, and keep its deadline. The second takes the step's result, and returns it. */
int sbx_fs_pace_begin(struct sbx_patience *p, enum sbx_pace pace, int conn, json_object *record,
    struct sbx_error *e);
int sbx_fs_pace_end(struct sbx_patience *p, int result, struct sbx_error *e);

/* Only the refusal of sbx_fs_ask, for a client that sends the request itself. */
int sbx_fs_check_reach(json_object *record, json_object *request, struct sbx_error *e);
