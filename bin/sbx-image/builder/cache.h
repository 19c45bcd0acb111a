/* Finished steps, kept as images whose names come from their keys. See image/steps.h. */
#pragma once

#include "sbx-image/maker.h"

/* The name of what comes of doing this, which it takes over, on top of these layers. */
void sbx_cache_name(const struct sbx_stack *s, json_object *deed, char name[SBX_NAME_SIZE]);
/* If there is such a step, m takes its layers. One that is damaged is not there. */
bool sbx_cache_take(struct sbx_maker *m, const char *name);
/* Gives the name to the layer that m has just added. */
int sbx_cache_keep(struct sbx_maker *m, const char *name, struct sbx_error *e);
/* For a step whose files have been synced since it was kept, and so can be trusted after a power cut. */
void sbx_cache_vouch(const char *version);
/* From here on, names differ from those of any other scope, and of none. The text must last. */
void sbx_cache_set_scope(const char *text);
