/* The most that a sandbox's cgroups have held. */
#pragma once

#include "json/json.h"

struct sbx_peaks {
	int64_t memory_bytes, processes; /* 0 while unknown */
};

/* Fills in those that the cgroup at path knows. */
void sbx_peaks_read(const char *path, struct sbx_peaks *peaks);
/* NULL if none is known. */
json_object *sbx_peaks_describe(const struct sbx_peaks *peaks);
