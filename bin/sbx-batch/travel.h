/* Snapshots on their way to the nodes, as archives in a shared directory. */
#pragma once

#include "snapshot/snapshot.h"

/* Exports one, and stores the version that its archive is named after. */
int sbx_travel_send(int dir, const char *name, char version[SBX_NAME_SIZE], struct sbx_error *e);
/* Opens this host's copy of that version, and imports it first if there is none. s->name is its name here. */
int sbx_travel_receive(int dir, const char *name, const char *version, struct sbx_snapshot *s,
    struct sbx_error *e);
