#pragma once

#include "snapshot/snapshot.h"

/* Makes s a draft with the state of the sandbox that record names. It is yet to be sealed. */
int sbx_save(json_object *record, struct sbx_snapshot *s, struct sbx_error *e);
