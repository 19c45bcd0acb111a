/* Environment variables on their way into a sandbox, as a list of NAME=VALUE. */
#pragma once

#include "json/json.h"

/* Lists, with commas between them, the proxy variables that the agent is to leave as they are. */
#define SBX_KEEP_PROXY "SBX_KEEP_PROXY"

/* Sets or replaces a variable. */
void sbx_env_put(struct sbx_list *env, const char *assignment);
/* The value of name, or NULL. */
const char *sbx_env_get(const struct sbx_list *env, const char *name);
/* Takes an argument of -e: NAME=VALUE, or NAME for the host's value if it has one. */
int sbx_env_option(struct sbx_list *env, const char *argument, struct sbx_error *e);
/* Takes each line of a file, which may be a pipe, as such an argument. */
int sbx_env_file(struct sbx_list *env, const char *path, struct sbx_error *e);
/* The same for a file's text, which it overwrites. */
int sbx_env_lines(struct sbx_list *env, struct sbx_buf *text, struct sbx_error *e);
/* Adds those of defaults that env lacks. */
void sbx_env_fill(struct sbx_list *env, const struct sbx_list *defaults);
/*
 * Adds the host's variables that env lacks, except secrets and those that describe the host.
 * Returns the array of the names withheld, and lists them on stderr.
 */
json_object *sbx_env_inherit(struct sbx_list *env);

/* Whether a variable is about the caller's own place on the host, or is one of sbx's settings. */
bool sbx_describes_host(const char *name);
bool sbx_looks_secret(const char *name, const char *value);
