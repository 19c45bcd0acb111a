/*
 * A pool is a directory, pools/NAME: pool.json, counts, and in ready/ a link for each member, which says what
 * it was started from. Members' keepers make and remove those links. See sbx-pool(1).
 */
#pragma once

#include "record/cli.h"
#include "json/json.h"

#define SBX_POOL_FILE "pool.json"
#define SBX_STAMP_SIZE 160

struct sbx_boot;

struct sbx_pool {
	int dir, ready;
	const char *name;
	json_object *config;
};

#define SBX_AUTOPOOL SBX_AUTO(sbx_pool_close)
#define SBX_NO_POOL \
	{ \
		.dir = -1, .ready = -1 \
	}

/* Where a taken sandbox came from. NULL ends the array. */
extern const char *const sbx_pool_sources[];

/* pool.c: what is stored. */

/* With lock, it waits until no fill or drain is at work. With damaged, there may be no config. */
enum { SBX_POOL_LOCK = 1, SBX_POOL_MAKE = 2, SBX_POOL_DAMAGED = 4 };
int sbx_pool_open(struct sbx_pool *p, const char *name, int flags, struct sbx_error *e);
void sbx_pool_close(struct sbx_pool *p);
/* What a member that was started now would have. One with any other is out of date. */
int sbx_pool_stamp(const struct sbx_pool *p, char stamp[SBX_STAMP_SIZE], struct sbx_error *e);
/* Returns 1 if a member has that stamp and its keeper lives, 0 if not, or -1 if there is no telling. */
int sbx_pool_is_ready(const struct sbx_pool *p, const char *id, const char *stamp, struct sbx_error *e);
json_object *sbx_pool_status(const char *name, struct sbx_error *e);
/* Counts takes from one of the sources, or from NULL for those that came to nothing. */
void sbx_pool_count(const struct sbx_pool *p, const char *source, int64_t takes, int64_t microseconds);
/* SBX_DENIED if some pool is filled "from" this snapshot, or from this "image", or is to "keep" it. */
int sbx_pool_check_unused(const char *key, const char *name, struct sbx_error *e);

/* For a member's keeper, and for gc. */
int sbx_pool_join(const struct sbx_boot *boot, const char *id, struct sbx_error *e);
void sbx_pool_leave(const char *name, const char *id);

/* members.c: starting, taking and ending them. */

/*
 * Sets the pool's size and options to boot's, and fills it. keep names a snapshot that counts as feeding it
 * too, or is NULL. A failed start prints its record.
 */
int sbx_pool_fill(const char *name, struct sbx_boot *boot, const char *keep, const struct sbx_cli *cli,
    char *argv[], struct sbx_error *e);
/* Fills it as before, in the background. */
void sbx_pool_refill(const char *name, char *argv[]);
int sbx_pool_drain(const char *name, struct sbx_error *e);
/* Prints boot->count records, and returns the exit status. */
int sbx_pool_take(const char *name, struct sbx_boot *boot, bool fallback, const struct sbx_cli *cli,
    char *argv[]);
