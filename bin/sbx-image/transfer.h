/* Snapshots as archives, for fc-snap(1). */
#pragma once

#include "snapshot/snapshot.h"

/* Takes the three or four words after SBX_TRANSFER_OPTION, and returns the exit status. */
int sbx_transfer_main(char *words[]);

int sbx_snapshot_export(const struct sbx_snapshot *s, int fd, struct sbx_error *e);
/* Fills and seals a draft. */
int sbx_snapshot_import(struct sbx_snapshot *s, int fd, int64_t max_bytes, struct sbx_error *e);
/* Reads the first file, which must have this name, and leaves fd where sbx_unpack can go on. */
int sbx_snapshot_read_preface(int fd, const char *name, struct sbx_buf *text, struct sbx_error *e);
