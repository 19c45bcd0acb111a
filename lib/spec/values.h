/*
 * The values of secrets. A policy has only their names and sources, so it can be printed and stored. The tool
 * that is about to give it to a keeper reads the values, and they travel beside it as "secrets", an object
 * with a "value" under each name. See sbx-secrets(7).
 */
#pragma once

#include "json/json.h"

enum { SBX_MAX_VALUE = 16 << 10, SBX_MAX_VALUES = 256 << 10 };

/* Adds the name of each of a written policy's secrets, once. */
void sbx_secret_names(json_object *policy, struct sbx_list *names);
/* Whether it is the name of a secret that only "inject" and "swap" use. No variable has such a name. */
bool sbx_is_injected_name(const char *name);
/* Takes out where the values come from. Returns a new object. */
json_object *sbx_policy_without_sources(json_object *policy);
/* Whether it is the caller's variable that gives this secret its value. */
bool sbx_secret_is_variable(json_object *policy, const char *name);

/* No message shows a value. */
int sbx_values_check(json_object *secrets, struct sbx_error *e);
/*
 * Gives the "secrets" of a spec or a request what they lack of these names, from the sources in policy. Then
 * wipes the values from this process's environment. Not among threads.
 */
int sbx_values_read_named(json_object *holder, const struct sbx_list *names, json_object *policy,
    struct sbx_error *e);
/* The same for all that its own "policy" names. They are also withheld from its "env". */
int sbx_values_read(json_object *spec, struct sbx_error *e);
/* Only wipes them from the environment. */
void sbx_values_forget(json_object *spec);

/*
 * Removes each variable that has one of these names, or that holds such a secret's value. That is the one in
 * secrets, which may be NULL, or the caller's variable.
 */
void sbx_values_withhold(const struct sbx_list *names, json_object *secrets, struct sbx_list *env);
/* The same for the secrets of a spec: from env, and from its own "env". */
void sbx_spec_withhold_from(json_object *spec, struct sbx_list *env);
void sbx_spec_withhold(json_object *spec);
