#pragma once

#include "base/error.h"

/* Gives the loopback interface SBX_DUMMY_ADDRESS. Needs CAP_NET_ADMIN. */
int address_add_dummy(struct sbx_error *e);
