/* The memory that the gateway's sandboxes can have. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct host_memory {
	int64_t total, available; /* the second counts the page cache as free */
};

/* The host's, or less if the gateway's cgroup or one above it has a limit. */
struct host_memory host_memory(void);
/* Lowers m to what the cgroup at path allows, and those above it as far as there are any. */
void narrow_to_cgroup(struct host_memory *m, const char *path, bool v2);
