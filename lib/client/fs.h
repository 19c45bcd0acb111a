/* Asking for a file operation in the sandbox that a record names. */
#pragma once

#include "json/json.h"

/* Some verbs take further fields; see sbx-protocol(7). user may be NULL. */
json_object *sbx_fs_request(const char *verb, const char *path, const char *user);
/* As sbx_ask_agent, but refuses an absolute path that the sandbox's agent would take for another. */
int sbx_fs_ask(json_object *record, json_object *request, json_object **reply, struct sbx_error *e);
/* Only that refusal, for a client that sends the request itself. */
int sbx_fs_check_reach(json_object *record, json_object *request, struct sbx_error *e);
