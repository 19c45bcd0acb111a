/* The keeper's side of --mount: the way by which each directory gets in, and the mirrors that serve them. */
#pragma once

#include "jail/jail.h"
#include "sbx-boot/keeper/keeper.h"

enum sbx_way {
	SBX_WAY_PUT,	/* the keeper puts it into the sandbox's own files, once that has been claimed */
	SBX_WAY_MIRROR, /* the provider mounts what a mirror serves */
	SBX_WAY_BIND,	/* the provider binds a copy, which is in the sandbox's directory, read-only */
};

struct sbx_mount {
	const struct sbx_attachment *given;
	enum sbx_way way;
	pid_t mirror;  /* or 0 */
	int line;      /* the mirror's socket, until the provider has taken it; or -1 */
	char copy[16]; /* the name of that copy */
	char *place;   /* in a jail: where the image's links have led it, once it is attached */
};

/* One for each of the boot's attachments, in their order. Those of volumes have only "given" and "place". */
extern struct sbx_mount sbx_mounts[SBX_MAX_ATTACHMENTS + 1];
/* The last is for the host image's directories, and has only "mirror" and "line". */
#define SBX_SYSTEM_MOUNT (&sbx_mounts[SBX_MAX_ATTACHMENTS])

/* Before any provider starts. */
int sbx_mounts_check(const struct sbx_boot *boot, struct sbx_error *e);
/*
 * For a provider that shares the host's kernel, before it builds the root. It must then mount what has a way
 * other than SBX_WAY_PUT, which is the way of all mounts if this is not called.
 */
int sbx_mounts_prepare(struct sbx_machine *m, const struct sbx_boot *boot, bool can_mirror,
    struct sbx_error *e);
int sbx_mounts_mirror_system(struct sbx_error *e);
/* A process that waits for a mirror cannot be killed, so this goes between killing a sandbox and waiting for
 * it. */
void sbx_mounts_halt(void);
/* In place of that, waits a while for a jail that has been killed, and leaves the mirrors to a save. */
int sbx_mounts_await_jail(const struct sbx_jail *jail, struct sbx_error *e);

/* The patterns that keep paths out of a mount: those of --hide, and the places of what is attached within it.
 */
int sbx_mount_patterns(const struct sbx_boot *boot, const struct sbx_attachment *a, struct sbx_list *patterns,
    struct sbx_error *e);
/* For a program that reads a mount's source: SBX_HOME, and the variables by which git finds its settings. */
void sbx_mounts_environment(struct sbx_list *env);
/* Adds "mounts" to the record. */
void sbx_mounts_record(const struct sbx_boot *boot, json_object *record);
/* The part of the spec that a fork or a resume needs, since no snapshot holds its files; or NULL. */
json_object *sbx_mounts_unsaved(const struct sbx_boot *boot);
