/*
 * Makes an image: takes over stored layers, adds new ones, and gives the whole a name. If the process fails
 * or is killed before that, nothing is left.
 */
#pragma once

#include "image/store.h"
#include "sbx-image/rootfs.h"
#include "sbx-image/sweeper.h"

/*
 * Runs in a child, as the root of the stack's ids, on a tree that shows all the layers so far. It may return
 * SBX_FILL_PASSING for files that are only to be looked at, which are then made readable and not hashed.
 */
typedef int sbx_filler(struct sbx_rootfs *r, void *arg, struct sbx_error *e);
#define SBX_FILL_PASSING 1

struct sbx_maker {
	struct sbx_stack stack;
	struct sbx_version holder; /* keeps those layers: an image that has them, or the top one */
	json_object *record;	   /* for the image */
	struct sbx_tally tally;
	struct sbx_sweeper sweeper;
	sbx_filler *finish; /* has the last word on each layer that is added, unless it is NULL */
	void *finish_arg;
};

#define SBX_AUTOMAKER SBX_AUTO(sbx_maker_close)
/* It has no layers yet, and the ids that the caller's sandboxes get. */
struct sbx_maker sbx_maker_new(int64_t max_bytes);
void sbx_maker_close(struct sbx_maker *m);

/* Takes over an image's layers and configuration. */
int sbx_maker_take(struct sbx_maker *m, const char *name, struct sbx_error *e);
/* The same for an open version, whose lock it takes over too, and without its configuration. */
int sbx_maker_take_version(struct sbx_maker *m, struct sbx_version *v, struct sbx_error *e);
/* Takes over the layer in the version at this path, and those below it. It has none if that is NULL or gone.
 */
int sbx_maker_take_layers(struct sbx_maker *m, const char *top, struct sbx_error *e);

/*
 * Adds a layer with what fill changes, unless that is NULL. The layer also takes in those of snapshots, and
 * as many others as it must to keep the stack short. Returns what fill did.
 */
int sbx_maker_add(struct sbx_maker *m, sbx_filler *fill, void *arg, struct sbx_error *e);
/* Sets "files" and "size" in the record, which takes a look at every file. */
int sbx_maker_count(struct sbx_maker *m, struct sbx_error *e);
int sbx_maker_publish(struct sbx_maker *m, const char *name, struct sbx_error *e);
