/* A pipeline stage: records in, an action on each, records out in the same order. */
#pragma once

#include "base/buf.h"
#include "cli/cli.h"
#include "record/reader.h"
#include "json/json.h"

struct sbx_stage {
	/* May run in several threads at once. A return of -1 becomes the record's error. */
	int (*action)(json_object *record, void *arg, struct sbx_error *e);
	void *arg;
	/* The fields that the action sets afresh, ending in NULL. May be NULL. */
	const char *const *results;
	/* Sandboxes to work on in place of stdin's records. Overridden by -s. */
	const struct sbx_list *ids;
	/* The field that those and plain lines become, if it is not "id". */
	const char *key;
	struct sbx_shortcut *shortcut; /* or NULL; not with -j */
	bool bails;		       /* once a record has failed, the rest are skipped; not with -j */
	bool cleans_up;		       /* so the action goes on after a signal, on many records at once */
	/* Sees every record before the action does, one at a time and in order. May be NULL. */
	void (*arrived)(json_object *record, void *arg);
	/* Runs in the action's thread once that has let go of the record. May be NULL. */
	void (*left)(void *arg);
	bool spills; /* long lines wait for their turn on disk */
};

/*
 * Returns the tool's exit status. A stage that reads sandboxes' records from stdin answers a signal as
 * cancel.h says, and does not wait for the actions that are under way.
 */
int sbx_stage_run(const struct sbx_cli *cli, const struct sbx_stage *stage);
/* The same for a tool to which no record came. */
int sbx_stage_starved(const struct sbx_cli *cli);
