/* The options of sbx-boot, which every provider takes too. */
#pragma once

#include "record/cli.h"
#include "json/json.h"

/* From the weakest to the strongest. */
enum sbx_isolation { SBX_CONTAINER, SBX_USER_KERNEL, SBX_VM };

const char *sbx_isolation_name(enum sbx_isolation kind);

struct sbx_limit {
	int64_t value; /* 0 for none */
	bool asked;    /* rather than a default, which may go unenforced */
};

struct sbx_limits {
	struct sbx_limit millicpus, memory, pids, disk;
};

/* Sets a field in o for each that is not 0. */
void sbx_limits_describe(const struct sbx_limits *limits, json_object *o);

struct sbx_boot {
	const char *provider, *image, *name, *fs_root;
	enum sbx_isolation min_isolation;
	int64_t count, ttl_ms, owner;
	struct sbx_limits limits;
	json_object *labels;
	struct sbx_list env;
	bool inherit_env;
};

/* Exits on a usage error. getopt leaves argv as it was. */
void sbx_boot_parse(struct sbx_boot *boot, struct sbx_cli *cli, int argc, char *argv[]);
void sbx_boot_free(struct sbx_boot *boot);
/* Takes an argument of --label: K=V, or with optional_value also K, which is stored as null. */
int sbx_label_option(json_object *labels, const char *argument, bool optional_value, struct sbx_error *e);

/* Prints a record with only this error, and returns the exit status. */
int sbx_boot_fail(const struct sbx_cli *cli, const struct sbx_error *e);
