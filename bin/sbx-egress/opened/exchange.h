/* One request and its answer, in any version of HTTP: the verdict, the credentials and the line in the log.
 */
#pragma once

#include "sbx-egress/connection.h"
#include "sbx-egress/opened/mask.h"

/* A head's fields are a list in which each name is followed by its value. */
#define SBX_EACH_PAIR(fields, pair) \
	for (char **(pair) = (fields)->items; (pair) != NULL && (pair)[0] != NULL && (pair)[1] != NULL; \
	     (pair) += 2)

struct sbx_exchange {
	char *method, *path; /* NULL until it has begun */
	enum sbx_reason reason;
	char *rule;
	const char *detail;
	struct sbx_list secrets; /* the names of those that were put in */
	struct sbx_list missing; /* the same, of those for want of which a header was left out */
	bool has_credentials, logged;
	struct sbx_mask mask;
	bool framed; /* its answer is a series of messages, none of which may wait */
	bool sized;  /* its answer has a length, and so is no stream that a client follows */
};

/* exchange.c */

/* The first field of this name, or NULL. */
const char *sbx_fields_find(const struct sbx_list *fields, const char *name);
/* Removes every field of this name, and adds one unless value is NULL. */
void sbx_fields_set(struct sbx_list *fields, const char *name, const char *value);

/* Judges a request whose target is a path. If it may go, the fields are made ready for the server. */
bool sbx_exchange_begin(struct sbx_opened *o, struct sbx_exchange *x, const char *method, const char *target,
    struct sbx_list *fields);
/* Whether a request's trailer may go. */
bool sbx_exchange_takes_trailer(struct sbx_opened *o, const struct sbx_list *fields);
/* For a cause that is not the policy's. detail must last. */
void sbx_exchange_fail(struct sbx_exchange *x, enum sbx_reason reason, const char *detail);
/* Logs a refusal, adds its line of text to why, and returns the status and its name, as in "403 Forbidden".
 */
const char *sbx_exchange_refuse(struct sbx_opened *o, struct sbx_exchange *x, struct sbx_buf *why);
/* Makes an answer's fields ready for the client. A final status, and so no trailer's 0, is logged. */
void sbx_exchange_answer(struct sbx_opened *o, struct sbx_exchange *x, int status, struct sbx_list *fields);
/* The same for the next part of its body. What is held back comes with a part that is the last for now. */
struct sbx_span sbx_exchange_body(struct sbx_opened *o, struct sbx_exchange *x, struct sbx_span part,
    bool last);
/* Whether something is held back that must not wait for a silent server. */
bool sbx_exchange_holds_for_now(const struct sbx_exchange *x);
bool sbx_exchange_is_allowed(const struct sbx_opened *o, const struct sbx_exchange *x);
/* Logs one that has had no answer, and leaves it zeroed. */
void sbx_exchange_end(struct sbx_opened *o, struct sbx_exchange *x);

/* credentials.c */

/* Puts in the secrets and headers that the policy has for the connection's host. */
void sbx_credentials_put(const struct sbx_connection *c, struct sbx_exchange *x, struct sbx_list *fields);
