/* A build as an array of JSON objects, one for each instruction. See STEPS in sbx-build(1). */
#pragma once

#include <sys/types.h>

#include "sbx-image/builder/expand.h"
#include "json/json.h"

enum { SBX_MAX_STEPS = 4096, SBX_MAX_STAGES = 128 };

#define SBX_OTHER_BUILDERS "build it with buildah or Docker, and bring it in with 'sbx-image import'"

/* Reads records, in any form that sbx's tools take. */
json_object *sbx_steps_read(int fd, struct sbx_error *e);
/* Refuses all that can be refused before a step runs. Everything else takes steps that have passed. */
int sbx_steps_check(json_object *steps, struct sbx_error *e);

/* Says in e which step has failed: its line, or else its number. Returns -1. */
int sbx_step_blame(json_object *steps, size_t index, struct sbx_error *e);
bool sbx_step_is(json_object *step, const char *op);
/* How its words are to be expanded. */
struct sbx_expansion sbx_step_expansion(json_object *step, const struct sbx_list *vars);
/* An item of one of its arrays of texts. */
const char *sbx_step_word(json_object *step, const char *key, size_t i);
/* The index of the "from" step that starts the stage of this name, or with by_number of this number, or -1.
 */
ssize_t sbx_steps_find_stage(json_object *steps, const char *name, bool by_number);

/* Takes a mode as --chmod does, and changes *mode by it. */
int sbx_mode_change(const char *change, mode_t *mode, struct sbx_error *e);
