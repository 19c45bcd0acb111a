#pragma once

#include "keeper/keeper.h"

/* These start the sandboxes that boot asks for, print their records, and return the exit status. */
int sbx_launch(const struct sbx_provider *provider, struct sbx_boot *boot, const struct sbx_cli *cli,
    char *argv[]);
/* With the provider that sbx-boot would choose, which must be one that comes with sbx. */
int sbx_launch_own(struct sbx_boot *boot, const struct sbx_cli *cli, char *argv[]);

/* Gives a dormant sandbox a keeper, which answers one request, and stays only if that was to resume. */
int sbx_wake(const char *id, char *argv[], struct sbx_error *e);
