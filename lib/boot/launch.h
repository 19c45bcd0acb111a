#pragma once

#include "keeper/keeper.h"

/* A provider tool's whole main: starts a keeper for each sandbox, and prints their records. */
int sbx_launch_main(const struct sbx_provider *provider, int argc, char *argv[]);
