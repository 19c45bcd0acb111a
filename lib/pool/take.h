/* Taking a pool's members. */
#pragma once

#include "pool/pool.h"

struct sbx_taker {
	struct sbx_pool pool;
	json_object *spec; /* borrowed */
	int owner;
	int *agent;	     /* unless NULL, takes a connection to the member's agent */
	struct sbx_list ids; /* the members, as they were at the start */
	size_t tried;
	char stamp[SBX_STAMP_SIZE];
	int64_t began_us;
};

/* Each member gets the fields of spec that are SBX_AT_TAKE. t can be closed even after a failure. */
int sbx_taker_open(struct sbx_taker *t, const char *name, json_object *spec, struct sbx_error *e);
void sbx_taker_close(struct sbx_taker *t);
/* Returns 1 with a record and the connection for sbx_keeper_dismiss, 0 if no member is left, or -1. */
int sbx_taker_next(struct sbx_taker *t, json_object **record, int *keeper, struct sbx_error *e);
/* Adds the pool's options to the spec, for sandboxes that start in the place of members. */
int sbx_taker_fall_back(struct sbx_taker *t, struct sbx_error *e);
/* Counts takes as sbx_pool_count does, with the time since the last. */
void sbx_taker_count(struct sbx_taker *t, const char *source, int64_t takes);

/* Gives spec what it lacks of a pool's stored options. */
int sbx_pool_fill_spec(json_object *spec, json_object *config, struct sbx_error *e);
