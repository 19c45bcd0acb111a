/* The account that a command or a file operation runs as. */
#pragma once

#include "base/error.h"
#include "base/passwd.h"
#include "json/json.h"

#define MAX_GROUPS 64

struct account {
	struct sbx_passwd pw;
	gid_t groups[MAX_GROUPS];
	size_t group_count;
};

/* spec is NAME or UID, with an optional :GROUP or :GID. NULL is the default account. */
int account_find(const char *spec, struct account *a, struct sbx_error *e);
/* The account that a request names. */
int account_of(json_object *request, struct account *a, struct sbx_error *e);
/* Whether the request's paths are to start at its account's home, which takes a --fs-root of "/". */
bool starts_at_home(json_object *request);
/* Adds path to out, after the account's home if it is relative or starts with "~". */
void account_expand(const struct account *a, const char *path, struct sbx_buf *out);
/* Adds the account "user" to an image that has accounts, but neither that name nor its uid. */
void account_add_user(void);
/* Hands a descriptor's file over, so that the account can open it anew as /dev/stdout. */
void account_give(const struct account *a, int fd);
/* Takes the account's ids, and nothing else. Returns -1 with errno set. */
int account_assume(const struct account *a);
/* The same, with e set. */
int account_take_ids(const struct account *a, struct sbx_error *e);
/* Only root keeps any, and only a workload's. */
int account_set_capabilities(const struct account *a, struct sbx_error *e);
/* Does both, for good. */
int account_become(const struct account *a, struct sbx_error *e);
