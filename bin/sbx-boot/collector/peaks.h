/* The most that a sandbox's cgroups have held, or that its watcher has measured. */
#pragma once

#include "json/json.h"

struct sbx_peaks {
	int64_t memory_bytes, processes; /* 0 while unknown */
};

/* Fills in those that the cgroup at path knows. */
void sbx_peaks_read(const char *path, struct sbx_peaks *peaks);
/* For a keeper: highest_memory, which any thread may call, gives the figure of its own sandbox's watcher. */
void sbx_peaks_set_watcher(int64_t (*highest_memory)(void));
/* That figure, or 0. */
int64_t sbx_peaks_watched_memory(void);
/* NULL if none is known. */
json_object *sbx_peaks_describe(const struct sbx_peaks *peaks);
