/* The providers that come with sbx, and the choice among all that are installed. */
#pragma once

#include <limits.h>

#include "sbx-boot/keeper/keeper.h"

extern const struct sbx_provider sbx_provider_firecracker, sbx_provider_qemu, sbx_provider_gvisor,
    sbx_provider_ns, sbx_provider_docker;

/* In the order that "auto" prefers them. NULL ends the list. */
extern const struct sbx_provider *const sbx_providers[];

/* Whether this name, which may be NULL, leaves the choice to sbx. */
bool sbx_provider_is_auto(const char *name);
/* Says what it would give, or why it cannot serve boot or, unless it is named, why "auto" passes it over. */
int sbx_provider_check(const struct sbx_provider *provider, const struct sbx_boot *boot, bool named,
    enum sbx_isolation *isolation, struct sbx_error *e);
/* The first that "auto" would take after this one, or of all if that is NULL. NULL if there is none. */
const struct sbx_provider *sbx_provider_next(const struct sbx_provider *after, const struct sbx_boot *boot,
    enum sbx_isolation *isolation);
/* Notes that "auto" has passed over a provider that would have given this isolation. */
void sbx_provider_pass_over(const struct sbx_provider *provider, enum sbx_isolation isolation,
    const struct sbx_error *why);
/* Names those that it has passed over, that are installed and stronger than this, with the reasons. May be
 * NULL. */
const char *sbx_provider_explain(enum sbx_isolation isolation);
/* One of the providers above, or NULL. */
const struct sbx_provider *sbx_provider_named(const char *name);
/* outside.c: the provider for the program sbx-provider-NAME, or NULL if there is none. */
const struct sbx_provider *sbx_provider_outside(const char *name);
/*
 * Finds what serves the spec's provider, $SBX_PROVIDER or "auto": one of the providers above, or else NULL
 * and the path of a program. path takes PATH_MAX bytes, or is NULL if no such program will do.
 */
int sbx_provider_choose(struct sbx_boot *boot, const struct sbx_provider **own, char *path,
    struct sbx_error *e);
