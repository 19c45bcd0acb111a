/* The files in which systems keep their public roots, on the host or in a sandbox. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"

#define SBX_PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define SBX_PEM_END "-----END CERTIFICATE-----"

enum { SBX_MAX_ROOTS = 1 << 20 };

/* Where the agent's lines in such a file begin and end. */
#define SBX_ADDED_BEGIN "# sbx: added while this sandbox runs\n"
#define SBX_ADDED_END "# sbx: end\n"

#define SBX_USUAL_ROOTS "/etc/ssl/certs/ca-certificates.crt"
/* That comes first, and NULL last. */
extern const char *const sbx_root_files[];

/* The first of them that has more than the agent's lines, or NULL. */
const char *sbx_roots_find(void);
/* Adds a file's certificates in PEM, and nothing else that it has. Returns whether there were any. */
bool sbx_roots_read(const char *path, struct sbx_buf *out);
/* The next one at or after text, or NULL. Stores where it ends. */
const char *sbx_pem_next(const char *text, const char **end);
/* Adds the bytes of the first certificate in pem. */
bool sbx_pem_decode(const char *pem, struct sbx_buf *der);
/* Takes the agent's lines out. Returns whether there were any. */
bool sbx_cut_added(struct sbx_buf *text);
