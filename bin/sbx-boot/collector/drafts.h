#pragma once

#include "base/buf.h"

/* Removes what killed writers never gave its final name. This changes the working directory for good. */
void sbx_drafts_sweep(void);
/* Only adds their paths, relative to $SBX_HOME. It changes the working directory too. */
void sbx_drafts_list(struct sbx_list *paths);
