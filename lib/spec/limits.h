/* A spec's limits, with their defaults filled in. */
#pragma once

#include "json/json.h"

struct sbx_limit {
	int64_t value;	     /* 0 for none */
	bool asked;	     /* rather than a default, which may go unenforced */
	const char *held_by; /* for the record, as in sbx-boot(1) */
};

struct sbx_limits {
	struct sbx_limit millicpus, memory, pids, disk;
};

/* A watcher's verdict, which ends with "memory", "disk" or a volume's number. */
#define SBX_PAST_LIMIT "past the limit on "
/* What it says before that, with a number of bytes, whenever it has measured more memory than ever. */
#define SBX_NEW_PEAK "peak "

/* A virtual machine's memory, unless a limit is asked for. */
#define SBX_USUAL_VM_MEMORY (INT64_C(512) << 20)

/* With NULL for spec, these are the defaults. */
struct sbx_limits sbx_limits_of(json_object *spec);
/* Sets a field in o for each that is not 0. */
void sbx_limits_describe(const struct sbx_limits *limits, json_object *o);
/* Sets a record's "limits" likewise, and its "held_by". */
void sbx_limits_record(const struct sbx_limits *limits, json_object *record);
/* How many files a disk of this size has room for. */
int64_t sbx_disk_inodes(int64_t bytes);
/* The size of /dev/shm. */
int64_t sbx_shm_bytes(const struct sbx_limits *limits);

/* The threads that a watcher of memory has besides its first. */
enum { SBX_WATCHER_SENTRIES = 4 };
