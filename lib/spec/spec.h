/*
 * A spec is the JSON object that describes a sandbox. It holds what was asked for, and no defaults. One table
 * has a row for each field, and options, help, pools, snapshots and batch jobs all follow from that table.
 * See sbx-spec(5).
 */
#pragma once

#include "spec/name.h"
#include "json/json.h"

/* From the weakest to the strongest. */
enum sbx_isolation { SBX_CONTAINER, SBX_USER_KERNEL, SBX_VM };

/* NULL ends the array. */
extern const char *const sbx_isolations[];
/* Returns -1 for any other name, and for NULL. */
int sbx_isolation_named(const char *name);

enum sbx_spec_type {
	SBX_TYPE_FLAG,
	SBX_TYPE_NUMBER,
	SBX_TYPE_THOUSANDTHS,
	SBX_TYPE_SIZE,
	SBX_TYPE_DURATION,
	SBX_TYPE_NAME,
	SBX_TYPE_IMAGE,
	SBX_TYPE_ISOLATION,
	SBX_TYPE_PATH,
	SBX_TYPE_LABELS,
	SBX_TYPE_ENV,
	SBX_TYPE_ENV_FILE,
	SBX_TYPE_MOUNTS, /* these three are arrays of words */
	SBX_TYPE_VOLUMES,
	SBX_TYPE_PATTERNS,
	SBX_TYPE_POLICY, /* an object, which sbx-egress makes from all such options */
	SBX_TYPE_OBJECT,
};

enum {
	SBX_INHERITED = 1 << 0,	  /* a snapshot stores it, and its clones start from it */
	SBX_LIMITING = 1 << 1,	  /* 0 lifts it, and a saved machine's cannot change */
	SBX_AT_TAKE = 1 << 2,	  /* a pool's member can be given it as it is taken */
	SBX_AT_FORK = 1 << 3,	  /* a fork can be given it */
	SBX_UNIQUE = 1 << 4,	  /* it is for one start, so a pool does not store it */
	SBX_NO_RUN = 1 << 5,	  /* a sandbox that exists for one command cannot be given it */
	SBX_SOURCE = 1 << 6,	  /* it says which snapshot to start from */
	SBX_NETWORK = 1 << 7,	  /* it is a part of the policy */
	SBX_REPEATED = 1 << 8,	  /* each use of its option adds to a list */
	SBX_PER_REQUEST = 1 << 9, /* the gateway sets it anew for each sandbox, so its operator cannot */
	SBX_MOUNTING = 1 << 10,	  /* it is for mounts, which would cover what a snapshot has there */
	SBX_NO_JOB = 1 << 11,	  /* in a batch job, a field of this name is the job's own data */
};

struct sbx_spec_field {
	const char *key;    /* a dot leads into an object. NULL ends the table. */
	const char *option; /* or NULL, if only sbx's own tools set it */
	char letter;	    /* or 0 */
	enum sbx_spec_type type;
	unsigned flags;
	int64_t least, most, usual;
	const char *range;	  /* the first two in words */
	const char *value, *help; /* for --help */
};

extern const struct sbx_spec_field sbx_spec_fields[];

#define SBX_EACH_FIELD(f) for (const struct sbx_spec_field *(f) = sbx_spec_fields; (f)->key != NULL; (f)++)

json_object *sbx_spec_new(void);
bool sbx_spec_has(json_object *spec, const char *key);
/* The field's default if it is absent. */
int64_t sbx_spec_int(json_object *spec, const char *key);
enum sbx_isolation sbx_spec_isolation(json_object *spec);

/* Sets a field from its option's argument. Files of variables and policies are for options.c. */
int sbx_spec_set(json_object *spec, const struct sbx_spec_field *field, const char *word,
    struct sbx_error *e);
/*
 * Gives spec what it lacks of stored, which is checked first. Only fields with all of these flags count.
 * Labels, variables and arrays of words are merged.
 */
int sbx_spec_fill(json_object *spec, json_object *stored, unsigned flags, struct sbx_error *e);
/* Whether a snapshot's settings are good. */
int sbx_spec_check_stored(json_object *stored, struct sbx_error *e);
/* Fails if a key of spec is no field's. */
int sbx_spec_check_keys(json_object *spec, struct sbx_error *e);
/* A new spec with the fields that have all of with, and none of without. */
json_object *sbx_spec_select(json_object *spec, unsigned with, unsigned without);
/*
 * Adds the options that give this spec, but for its provider. Returns a spec of the rest, or NULL if there is
 * none: the policy, the fields without an option, and the variables, which must not show in ps(1).
 */
json_object *sbx_spec_words(json_object *spec, struct sbx_list *words);
/* The option of a limit that both give, and differently, or NULL. */
const char *sbx_spec_other_limit(json_object *spec, json_object *other);
/* Removes the limits that allow more than the defaults do. */
void sbx_spec_drop_loose_limits(json_object *spec);
