/* Authorities of sbx's own making, and the certificates that they give to servers. This needs OpenSSL. */
#pragma once

#include <openssl/x509.h>
#include <stdbool.h>

#include "base/buf.h"

#define SBX_DAY (24 * 3600L)

/* A server's certificate is made anew long before it ends. */
enum { SBX_SERVER_DAYS = 90, SBX_RENEW_DAYS = 30 };

struct sbx_signer {
	X509 *certificate;
	EVP_PKEY *key;
};

#define SBX_AUTOSIGNER SBX_AUTO(sbx_signer_free)

/*
 * Makes an authority. With a domain, which may have only letters, digits, dots and hyphens, it can vouch for
 * that and the names below it, and for no other name and no address.
 */
bool sbx_signer_make_root(struct sbx_signer *root, const char *name, const char *domain);
/* Gives a server a certificate, and a key if it has none. Its names are as in "DNS:a.test,IP:10.0.0.1". */
bool sbx_signer_issue(const struct sbx_signer *root, struct sbx_signer *server, const char *name,
    const char *names);
/* Both are PEM, and may be one text. */
bool sbx_signer_read(struct sbx_signer *s, const char *certificate, const char *key);
bool sbx_signer_write(const struct sbx_signer *s, struct sbx_buf *certificate, struct sbx_buf *key);
void sbx_signer_free(struct sbx_signer *s);
