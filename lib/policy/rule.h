/* One rule of a policy: a host, the names below one, everything, or a range of addresses. */
#pragma once

#include "net/url.h"

/* Stands for the loopback addresses of the host. Only a rule with this very name allows it. */
#define SBX_HOST_NAME "host.sbx.internal"

struct sbx_rule {
	enum { SBX_RULE_ANY, SBX_RULE_NAME, SBX_RULE_BELOW, SBX_RULE_RANGE } kind;
	char *text;	  /* the verb and the rule, in their plain spelling */
	const char *name; /* in text, with the dot before it for SBX_RULE_BELOW */
	size_t name_length;
	struct sbx_prefix range;
	int port; /* or -1 for all */
	bool denies;

	bool on_requests;	 /* it is about some requests, and not about whole connections */
	char *methods, *path;	 /* of such a rule, or NULL for all */
	char *subject, *content; /* a secret's name; or a header's, and its value */
	enum { SBX_HEADER_SET, SBX_HEADER_INJECT, SBX_HEADER_SWAP } manner;
};

struct sbx_rules {
	struct sbx_rule *items;
	size_t count;
};

/* What a rule can be. Those that deny match paths loosely. */
enum sbx_rule_forms { SBX_RULES_OF_RANGES, SBX_RULES_OF_HOSTS, SBX_RULES_THAT_ALLOW, SBX_RULES_THAT_DENY };

/* Its text will start with prefix. */
int sbx_rules_add(struct sbx_rules *rules, const char *prefix, const char *text, enum sbx_rule_forms forms,
    struct sbx_error *e);
void sbx_rules_free(struct sbx_rules *rules);
bool sbx_names_the_host(const struct sbx_host *host);
bool sbx_rule_covers(const struct sbx_rule *rule, const struct sbx_host *host, int port);
/* These pass over rules on requests, and return the text of the first other that matches, or NULL. */
const char *sbx_rules_match_host(const struct sbx_rules *rules, const struct sbx_host *host, int port);
const char *sbx_rules_match_range(const struct sbx_rules *rules, const struct sbx_address *a, int port);
/* Whether it is "*", or methods of HTTP with commas between them. */
bool sbx_is_method_list(const char *text, size_t len);

/* The text of the first rule that covers the host for some requests at least, among those that only selects.
 */
enum { SBX_RULES_NAMING = 1, SBX_RULES_ON_REQUESTS = 2 };
const char *sbx_rules_find(const struct sbx_rules *rules, const struct sbx_host *host, int port, int only);
