/*
 * What a team has made, by the names that it chose: one record for each thing, in $SBX_HOME/teams/TEAM/KIND.
 * An image, a snapshot or a volume of a team's lies in the usual store, under a name that the record gives.
 */
#pragma once

#include "state/sandbox.h"
#include "json/json.h"

#define SBX_CATALOG_MAX_NAME 255

struct sbx_catalog {
	const char *team;
	const char *kind; /* such as "volumes" */
};

/* A name is any text. The record has it as "name". Fails with SBX_NOT_FOUND if there is none. */
json_object *sbx_catalog_get(struct sbx_catalog c, const char *name, struct sbx_error *e);
/* Stores record durably, with "name" and "format" added. Without replace, fails with SBX_EXISTS. */
int sbx_catalog_put(struct sbx_catalog c, const char *name, json_object *record, bool replace,
    struct sbx_error *e);
int sbx_catalog_remove(struct sbx_catalog c, const char *name, struct sbx_error *e);
typedef void sbx_catalog_visitor(json_object *record, void *arg);
/* Lends each record to visit, one at a time and in no order. */
int sbx_catalog_each(struct sbx_catalog c, sbx_catalog_visitor *visit, void *arg, struct sbx_error *e);
/* Returns an array of the records, in the order of their names. */
json_object *sbx_catalog_list(struct sbx_catalog c, struct sbx_error *e);
/* For a change that takes several of those steps. Closing the result ends the lock. */
int sbx_catalog_lock(struct sbx_catalog c, struct sbx_error *e);

#define SBX_STORE_PREFIX "team."
/* Makes a name for the store. No client can ask for such a name, so it is reached only through a catalog. */
void sbx_catalog_new_store_name(char name[SBX_NAME_SIZE]);
bool sbx_catalog_is_store_name(const char *name);
