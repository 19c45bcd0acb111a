/*
 * Which of an OCI image's layers are stored already. An image's record has under "chain" an entry for each of
 * its stored layers: the OCI chain id of all that it and those below it hold, and what that took to unpack.
 */
#pragma once

#include "sbx-image/layout.h"
#include "sbx-image/maker.h"

/* Takes over the longest run of m's layers that some image starts with. maker->tally.layers tells how many.
 */
int sbx_chain_reuse(struct sbx_maker *maker, const struct sbx_manifest *m, struct sbx_error *e);
/* Notes that the top layer ends with the last one that the tally counts. */
void sbx_chain_note(struct sbx_maker *maker, const struct sbx_manifest *m);
