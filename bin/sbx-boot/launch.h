/* Starting keepers. */
#pragma once

#include "cli/cli.h"
#include "client/connect.h"
#include "sbx-boot/keeper/keeper.h"

struct sbx_launch {
	const struct sbx_provider *provider;
	struct sbx_boot *boot;
	const struct sbx_cli *cli; /* for -j, and for the records of failures */
	char **argv;		   /* the program's own, which each keeper overwrites */
	/* Gets each record, and returns whether to keep the sandbox. Nobody could stop it otherwise. */
	bool (*deliver)(json_object *record, void *arg, int *status);
	void *arg;
	struct sbx_held *held; /* unless NULL, takes the one sandbox that is kept */
	bool connect;	       /* with a connection to its agent */
};

/* Starts the sandboxes that the spec asks for, and returns the exit status. */
int sbx_launch(const struct sbx_launch *plan);
/* Gives a dormant sandbox a keeper, which answers one request, and stays only if that was to resume. */
int sbx_wake(const char *id, char *argv[], struct sbx_error *e);
