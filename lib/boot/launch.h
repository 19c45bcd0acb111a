#pragma once

#include "keeper/keeper.h"

/* Starts a keeper for each sandbox, prints their records, and returns the exit status. */
int sbx_launch(const struct sbx_provider *provider, struct sbx_boot *boot, const struct sbx_cli *cli,
    char *argv[]);
