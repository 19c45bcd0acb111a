/* --local-tls: the gateway's own CA, and what a client needs in order to use the gateway. */
#pragma once

#include "serve.h"

#define LOCAL_DOMAIN "sbx.localhost"

/* authority.c */
/* Takes the name out of NAME[:PORT], and refuses one that a wildcard certificate cannot serve. */
int authority_choose(const char *domain, struct sbx_error *e);
/* Makes the CA if need be, and a new config.certificate and config.private_key. */
int authority_issue(struct sbx_error *e);
/* Does that again, and serves with the result, if it is time. */
void authority_renew(void);

/* exports.c */
/* Writes the files that clients read into dir. root is the CA's certificate. */
int exports_publish(int dir, const char *root, struct sbx_error *e);
/*
 * Adds the commands for a client's shell to the ready record, and if they are to be shown, prints them on
 * stderr. There are none if they depend on the operator's DNS.
 */
void exports_describe(json_object *ready, bool shown);
