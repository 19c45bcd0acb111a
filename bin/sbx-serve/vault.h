/* A team's secrets, and the rules that put them into a sandbox's requests. */
#pragma once

#include "policy/policy.h"
#include "serve.h"

/* A secret's name in a policy starts with this. In a header it is between "${" and "}". */
#define SECRET_PREFIX "e2b.secrets."
#define RANDOM_PREFIX SECRET_PREFIX "v2."

/* vault.c */
extern const struct route secret_routes[];
/*
 * Gives the sandbox the values for a "configure" request that its keeper has performed. Its record names the
 * secrets by then, so no later change of one passes it by.
 */
int give_secrets(struct exchange *x, const char *id, json_object *request);

/* rules.c */
/* Adds "rules" and "egressProxy" of network to the policy, and notes in settings what may be shown. */
int translate_rules(json_object *network, struct sbx_policy *p, json_object *settings, struct sbx_error *e);
int translate_proxy(json_object *network, struct sbx_policy *p, json_object *settings, struct sbx_error *e);
/* Returns "rules" as the sandbox's policy has them, or NULL. */
json_object *describe_rules(json_object *record);
