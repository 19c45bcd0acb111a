/* sbx-build, which is another name of sbx-image: steps become layers, stage by stage. */
#pragma once

#include "sbx-image/builder/steps.h"
#include "sbx-image/maker.h"

/* What the steps of a stage have made so far. */
struct sbx_build_stage {
	struct sbx_build_stage *next;
	ssize_t first; /* the index of its "from", or -1 for an image that is only copied from */
	struct sbx_maker maker;
	json_object *config;  /* as image/config.h has it, but for "env" */
	struct sbx_list env;  /* for the image */
	struct sbx_list vars; /* for the steps: those, and the arguments */
	bool has_own_cmd;
};

struct sbx_build {
	const char *name, *target; /* the second may be NULL */
	json_object *steps;
	json_object *spec; /* of each RUN's sandbox */
	int context;
	struct sbx_list ignored; /* patterns */
	struct sbx_list args;	 /* as given: NAME=VALUE */
	bool no_cache, pull, no_pull;
	int64_t max_bytes; /* for all stages together, or 0 */
	bool verbose;	   /* steps and their output show on stderr */

	json_object *result; /* gets counts, and the details of a failure */

	/* The rest is the builder's own. */
	struct sbx_build_stage *stages;
	struct sbx_list globals;
	struct sbx_list layers; /* of the steps that were taken or made */
	size_t step;		/* the index of the one at hand */
};

/* cli.c */
int sbx_build_main(int argc, char *argv[]);

/* stages.c. The name gets the whole image, or stays as it was. */
int sbx_build_image(struct sbx_build *b, struct sbx_error *e);

/* step.c: what the steps that make a layer share. */

/* Says on stderr that the step at hand begins, or with cached that it need not. */
void sbx_build_announce(const struct sbx_build *b, bool cached);
/* Announces it, and returns whether the stage now has the cached step of this name. */
bool sbx_build_reuse(struct sbx_build *b, struct sbx_build_stage *s, const char *name);
/* Caches the layer that the stage has just got. */
int sbx_build_keep(struct sbx_build *b, struct sbx_build_stage *s, const char *name, struct sbx_error *e);
/* Expands a field of the step. out stays without data if there is none. */
int sbx_build_expand(const struct sbx_build_stage *s, json_object *step, const char *key, struct sbx_buf *out,
    struct sbx_error *e);
/* Makes out the clean path that a path means in the stage's working directory. */
void sbx_build_locate(const struct sbx_build_stage *s, const char *path, struct sbx_buf *out);
/* Adds the words of a step's "argv", or those that have the stage's shell run its "script". */
int sbx_build_command(const struct sbx_build_stage *s, json_object *step, struct sbx_list *argv,
    struct sbx_error *e);

/* copy.c. from is NULL for the build's directory. */
int sbx_build_copy(struct sbx_build *b, struct sbx_build_stage *s, json_object *step,
    const struct sbx_build_stage *from, struct sbx_error *e);
int sbx_build_workdir(struct sbx_build *b, struct sbx_build_stage *s, json_object *step, struct sbx_error *e);

/* run.c */
int sbx_build_run(struct sbx_build *b, struct sbx_build_stage *s, json_object *step, struct sbx_error *e);

/* tidy.c: a filler that undoes what every start of a sandbox writes. before is the sbx_origin that it began
 * with. */
int sbx_build_tidy(struct sbx_rootfs *r, void *before, struct sbx_error *e);
