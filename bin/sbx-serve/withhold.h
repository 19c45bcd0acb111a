/* The secrets of sbx's own, which no application in a sandbox may see. */
#pragma once

#include "serve.h"

/* Whether text has any team's API key, or one of these tokens. */
bool holds_secret(const struct secrets *s, const char *text);
/* The same for a header. One in which SDKs send a sandbox's or a volume's token is searched for all of those.
 */
bool is_secret_header(const struct secrets *s, const char *name, const char *value);
