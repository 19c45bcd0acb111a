/* The providers that come with sbx, and the choice among all that are installed. */
#pragma once

#include <limits.h>

#include "keeper/keeper.h"

extern const struct sbx_provider sbx_provider_ns;

struct sbx_known_provider {
	const char *name, *tool;
	enum sbx_isolation isolation;
};

/* In the order that "auto" prefers them. A NULL name ends the list. */
extern const struct sbx_known_provider sbx_known_providers[];

/* Finds the program that serves boot->provider, $SBX_PROVIDER or "auto". */
int sbx_provider_choose(const struct sbx_boot *boot, char path[PATH_MAX], struct sbx_error *e);
