/* The options of sbx-boot, which every provider takes too. */
#pragma once

#include "boot/labels.h"
#include "record/cli.h"
#include "snapshot/snapshot.h"
#include "json/json.h"

/* From the weakest to the strongest. */
enum sbx_isolation { SBX_CONTAINER, SBX_USER_KERNEL, SBX_VM };

const char *sbx_isolation_name(enum sbx_isolation kind);
int sbx_parse_isolation(const char *s, enum sbx_isolation *kind, struct sbx_error *e);

struct sbx_limit {
	int64_t value; /* 0 for none */
	bool asked;    /* rather than a default, which may go unenforced */
};

struct sbx_limits {
	struct sbx_limit millicpus, memory, pids, disk;
};

/* Sets a field in o for each that is not 0. */
void sbx_limits_describe(const struct sbx_limits *limits, json_object *o);

/* The size of /dev/shm. */
int64_t sbx_shm_bytes(const struct sbx_limits *limits);

#define SBX_IMPORT_HINT "'sbx-image import NAME FILE' makes an image of an archive or a directory"
#define SBX_REFERENCE_SIZE 256

/* An image is given by its name or, if it is a container engine's, as in python:3.12-slim. */
int sbx_image_reference_check(const char *s, struct sbx_error *e);

/* What applies to each limit that is not asked for, and the range of those that are, besides 0. */
extern const struct sbx_limits sbx_default_limits, sbx_least_limits, sbx_greatest_limits;

struct sbx_boot {
	const char *provider, *name, *from;
	const char *image;   /* NULL unless asked for, until sbx_boot_resolve */
	const char *fs_root; /* NULL leaves it to the image */
	enum sbx_isolation min_isolation;
	int64_t count, ttl_ms, owner;
	struct sbx_limits limits;
	json_object *labels;
	struct sbx_list env;
	bool inherit_env, asked_ttl;
	bool drained_pipe; /* as an --env-file, so the options cannot be read a second time */
	bool automatic; /* nobody named the provider, so the next may take over from one that cannot serve */

	struct sbx_buf stored_root;   /* fs_root, if it came from stored settings */
	json_object *config;	      /* its image's, if that came from there too */
	json_object *policy;	      /* for sbx-egress, if it is a fork of a sandbox that has one */
	struct sbx_snapshot snapshot; /* to start from, if its dir is not -1 */
	const char *pool, *pool_spec; /* to join, in place of being printed */
	const char *own_value;	      /* of the tool's own option */
	const char *source;	      /* for the printed record, or NULL */
};

enum { SBX_OPT_OWN_VALUE = SBX_OPT_TOOL };

/* How a tool other than sbx-boot takes these options. */
struct sbx_boot_syntax {
	const char *help;
	const struct option *own; /* long options that set a flag or are SBX_OPT_OWN_VALUE, or NULL */
	const char *only;	  /* the long options that it takes, each between spaces, or NULL for all */
	const char *operand;	  /* set to its one argument, a name */
	bool stage;		  /* it takes records or -s, and no argument */
};

void sbx_boot_init(struct sbx_boot *boot);
/* For options that have not been resolved. */
void sbx_boot_copy(struct sbx_boot *boot, const struct sbx_boot *parsed);
/* Exits on a usage error. It may reorder argv. */
void sbx_boot_parse_as(struct sbx_boot_syntax *syntax, struct sbx_boot *boot, struct sbx_cli *cli, int argc,
    char *argv[]);
/* Exits on a usage error. getopt leaves argv as it was. */
void sbx_boot_parse(struct sbx_boot *boot, struct sbx_cli *cli, int argc, char *argv[]);
void sbx_boot_free(struct sbx_boot *boot);

/* Returns a pidfd for boot->owner. */
int sbx_boot_open_owner(const struct sbx_boot *boot, struct sbx_error *e);
/* Prints a record with only this error, and returns the exit status. */
int sbx_boot_fail(const struct sbx_cli *cli, const struct sbx_error *e);
