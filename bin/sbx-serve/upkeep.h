/* What the gateway does by the clock: it samples running sandboxes, and deletes those paused for too long. */
#pragma once

#include "serve.h"

/* upkeep.c */
int upkeep_start(struct sbx_error *e);
/* When a paused sandbox is to be deleted, by the wall clock, or SBX_NEVER. */
int64_t kept_until(json_object *record);

/* samples.c: the history of what a sandbox has used, in $SBX_HOME/metrics/ID. */
struct sample {
	int64_t time_ms, cpu_ms, memory, cache, disk, disk_size;
};
/* Adds one, unless the last is under a second old. Without wait, it leaves that to whoever is at it already.
 */
void samples_add(const char *id, bool wait);
/* Fills samples with a struct sample for each, the oldest first. */
void samples_read(const char *id, struct sbx_buf *samples);
/* Removes those of sandboxes that are gone. */
void samples_sweep(void);

/* metrics.c and logs.c */
handler get_many_metrics, get_logs_v1, get_logs_v2;
