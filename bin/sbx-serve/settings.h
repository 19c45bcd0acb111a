/* What a client asks of a sandbox. */
#pragma once

#include "template.h"

/* settings.c */
extern const struct sbx_field create_fields[];
int read_settings(struct exchange *x, const struct template *t, bool v2, json_object *request);
json_object *make_spec(struct exchange *x, const struct template *t);
void set_lifetime(json_object *request, int64_t ms, bool auto_pause);

/* network.c */
/* Adds the policy to a "configure" request, and notes the rules in its settings. */
int add_network(json_object *request, json_object *network, json_object *internet, struct sbx_error *e);
handler put_network;
