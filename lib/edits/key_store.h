/* Java's key stores. Each ca is the certificate of a sandbox's CA, in PEM. */
#pragma once

#include <stdbool.h>

#include "base/buf.h"

#define SBX_KEY_STORE_PASSWORD "changeit"

/* Makes a key store with the CA, and with the certificates of Java's store at path, or else those of pem. */
void sbx_key_store_make(const char *path, const char *ca, const char *pem, struct sbx_buf *store);
/* Makes a store in JKS of one in PKCS #12. Returns false for any other, and if its content is encrypted. */
bool sbx_key_store_convert(const struct sbx_buf *other, struct sbx_buf *store);
/* These change a store in JKS with the usual password, and return false for any other. */
bool sbx_key_store_add(struct sbx_buf *store, const char *ca);
/* This returns false too if the CA is not there. */
bool sbx_key_store_cut(struct sbx_buf *store);
