#pragma once

/* Removes what killed writers never gave its final name. This changes the working directory for good. */
void sbx_drafts_sweep(void);
