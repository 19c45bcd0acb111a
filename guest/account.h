/* The account that a command or a file operation runs as. */
#pragma once

#include "base/error.h"
#include "base/passwd.h"

#define MAX_GROUPS 64

struct account {
	struct sbx_passwd pw;
	gid_t groups[MAX_GROUPS];
	size_t group_count;
};

/* spec is NAME or UID, with an optional :GROUP or :GID. NULL is the default account. */
int account_find(const char *spec, struct account *a, struct sbx_error *e);
/* Adds the default account to an image that has accounts, but not that one. */
void account_add_default(void);
/* Hands a descriptor's file over, so that the account can open it anew as /dev/stdout. */
void account_give(const struct account *a, int fd);
/* Takes the account's ids. Only root keeps any capability, and outside a VM only a workload's. */
int account_become(const struct account *a, struct sbx_error *e);
