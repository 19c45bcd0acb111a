/* Chromium takes only an address as its Host, and so names that address in its links. */
#pragma once

#include "serve.h"

/* Whether the answer to this request for a port may have such links. */
bool lists_devtools_links(const struct exchange *x);
/* Replies with all that x->produce gives, with links that lead back the way that the client came. */
int reply_relinked(struct exchange *x, unsigned status);
