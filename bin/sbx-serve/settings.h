/* What a client asks of a sandbox. */
#pragma once

#include "template.h"

/* settings.c */
extern const struct sbx_field create_fields[];
int read_settings(struct exchange *x, const struct template *t, bool v2, json_object *request);
json_object *make_spec(struct exchange *x, const struct template *t);
void set_lifetime(json_object *request, int64_t ms, bool auto_pause);
/* Notes the body's "pausedRetentionSeconds" in the settings of a "configure" request. */
int read_retention(struct exchange *x, json_object *request);
/* Adds to env what keeps the agent from replacing the proxy variables that are in the map given. */
void keep_proxy_variables(json_object *env, json_object *given);
/* For an option that is true if it is left out. */
bool is_false(json_object *o, const char *key);

/* network.c */
/* Adds the policy to a "configure" request, and notes the rules in its settings. */
int add_network(json_object *request, json_object *network, json_object *internet, struct sbx_error *e);
handler put_network;
