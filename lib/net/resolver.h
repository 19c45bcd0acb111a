/* Looks up a name's addresses without blocking, and with no search list or cache. This needs c-ares. */
#pragma once

#include "base/buf.h"
#include "net/url.h"

struct sbx_resolver;

/* Gets every address, IPv4 first, or none after a failure. */
typedef void sbx_answer(void *arg, const struct sbx_address *addresses, size_t count);

/* This alone opens files: /etc/resolv.conf and /etc/hosts. */
struct sbx_resolver *sbx_resolver_new(struct sbx_error *e);
void sbx_resolver_free(struct sbx_resolver **r);
/* From now on asks only these servers, or with none the host's. What is under way gets no answer. */
int sbx_resolver_use(struct sbx_resolver *r, const struct sbx_list *servers, struct sbx_error *e);

/* fn is called once at most, maybe before this returns. */
void sbx_resolver_ask(struct sbx_resolver *r, const struct sbx_host *host, sbx_answer *fn, void *arg);
/* When this is readable, and a few times a second while a name is asked for, call sbx_resolver_run. */
int sbx_resolver_fd(const struct sbx_resolver *r);
void sbx_resolver_run(struct sbx_resolver *r);
/* Returns once every answer has come. */
void sbx_resolver_wait(struct sbx_resolver *r);
