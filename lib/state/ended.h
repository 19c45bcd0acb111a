/* Why sandboxes ended that nobody stopped, so that their clients can be told. */
#pragma once

#include "base/error.h"

void sbx_ended_note(const char *id, const char *reason);
/* Adds the noted reason, if any, to an error that says no more than that the sandbox is gone. */
void sbx_ended_explain(const char *id, struct sbx_error *e);
