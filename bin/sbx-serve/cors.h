/* Signed URLs from a web page. The URL is the credential and no cookie counts, so any origin may use one. */
#pragma once

#include "serve.h"

bool is_preflight(const struct exchange *x);
/* Needs no credential, and so says nothing of any sandbox. */
handler answer_preflight;
/* Lets a page read the reply, or the error, if it is one of /files. */
void share_with_pages(struct exchange *x);
