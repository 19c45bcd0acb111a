/* The secrets of sbx's own, which no application in a sandbox may see. */
#pragma once

#include "serve.h"

/* Whether text has any team's API key, or one of these tokens. */
bool holds_secret(const struct secrets *s, const char *text);
/* The same for a header. One that SDKs use for tokens is also searched for those of the other sandboxes. */
bool is_secret_header(const struct secrets *s, const char *name, const char *value);
