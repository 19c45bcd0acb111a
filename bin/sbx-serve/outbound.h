/* E2B's network rules as a policy. There all is open unless denied, and allow beats deny. */
#pragma once

#include "policy/policy.h"

#define SBX_OUTBOUND_MAX_RULES 256

/*
 * Adds "allowOut" and "denyOut" of network, which are arrays of strings if present, to p, which must allow
 * nothing yet. If it still does not, the sandbox is to have no network.
 */
int sbx_outbound_translate(json_object *network, bool internet, struct sbx_policy *p, struct sbx_error *e);
