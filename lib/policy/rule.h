/* One rule of a policy: a host, the names below one, everything, or a range of addresses. */
#pragma once

#include "net/url.h"

struct sbx_rule {
	enum { SBX_RULE_ANY, SBX_RULE_NAME, SBX_RULE_BELOW, SBX_RULE_RANGE } kind;
	char *text;	  /* the verb and the rule, in their plain spelling */
	const char *name; /* in text, with the dot before it for SBX_RULE_BELOW */
	size_t name_length;
	struct sbx_prefix range;
	int port; /* or -1 for all */
};

struct sbx_rules {
	struct sbx_rule *items;
	size_t count;
};

int sbx_rules_add(struct sbx_rules *rules, const char *verb, const char *text, bool ranges_only,
    struct sbx_error *e);
void sbx_rules_free(struct sbx_rules *rules);
/* These return the text of the first that matches, or NULL. */
const char *sbx_rules_match_host(const struct sbx_rules *rules, const struct sbx_host *host, int port);
const char *sbx_rules_match_range(const struct sbx_rules *rules, const struct sbx_address *a, int port);
