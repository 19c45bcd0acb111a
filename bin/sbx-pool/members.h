/* Starting and ending a pool's members. */
#pragma once

#include "cli/cli.h"
#include "json/json.h"

/*
 * Sets the pool's size and options to the spec's, and fills it. keep names a snapshot that counts as feeding
 * it too, or is NULL. Returns -1, or the exit status: a failed start prints its record.
 */
int pool_fill(const char *name, json_object *spec, const char *keep, const struct sbx_cli *cli,
    struct sbx_error *e);
/* Fills it as before, in the background. */
void pool_refill(const char *name);
int pool_drain(const char *name, struct sbx_error *e);
