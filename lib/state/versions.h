/*
 * What the stores of images and snapshots share. KIND/NAME is a link to a version, KIND/.store/ID. Whoever
 * uses a version, or gives it a name, holds a shared lock on it.
 */
#pragma once

#include "state/sandbox.h"

#define SBX_VERSIONS ".store"

struct sbx_versions {
	const char *kind;
	const char *record; /* the file in a version that has its format number */
};

int sbx_versions_open(const struct sbx_versions *v, struct sbx_error *e);
/* Stores the id that name leads to, or "" if there is no such name. After a failure it is "" too. */
int sbx_versions_resolve(const struct sbx_versions *v, const char *name, char id[SBX_NAME_SIZE],
    struct sbx_error *e);
/* Removes a version if it is certain to have neither a name nor a user, and is no newer release's. */
int sbx_versions_collect(const struct sbx_versions *v, const char *id, struct sbx_error *e);
/* Does that for each. */
int sbx_versions_sweep(const struct sbx_versions *v, struct sbx_error *e);
