#pragma once

#include "sbx-image/maker.h"

/* Takes a sandbox's CA and resolver out of a copy of its files. See edits/edits.h. */
sbx_filler sbx_unedit;
