/* Where there is only one id, nothing says who has made a sandbox's files. */
#pragma once

#include "layer/stack.h"

/*
 * Notes an owner for each file of the top layer that has none: that of its directory. Those in the list of
 * paths get the account "user" instead.
 */
int sbx_owners_inherit(const struct sbx_stack *stack, const struct sbx_list *users, struct sbx_error *e);
