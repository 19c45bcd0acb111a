#include "net/certificate.h"

#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>

/* A certificate starts early, for a peer whose clock is behind. */
enum { ROOT_DAYS = 3650, EARLY_DAYS = 2, MAX_COMMON_NAME = 64 };

struct extension {
	int nid;
	const char *value;
};

static void
certificate_free(X509 **certificate)
{
	X509_free(*certificate);
}

static void
bio_free(BIO **bio)
{
	BIO_free(*bio);
}

static bool
add_name(X509 *certificate, const char *part, const char *text)
{
	return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), part, MBSTRING_ASC,
		   (const unsigned char *)text, -1, -1, 0) == 1;
}

/* The root may be the subject itself. */
static bool
issue(const struct sbx_signer *root, struct sbx_signer *subject, const char *name, long days,
    const struct extension *extensions)
{
	SBX_AUTO(certificate_free) X509 *made = sbx_must(X509_new());
	X509 *issuer = root != subject ? root->certificate : made;
	X509V3_CTX context;
	uint64_t serial;

	arc4random_buf(&serial, sizeof(serial));
	if (subject->key == NULL)
		subject->key = EVP_EC_gen("P-256");
	if (issuer == NULL || subject->key == NULL || X509_set_version(made, X509_VERSION_3) != 1 ||
	    ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1) != 1 ||
	    X509_gmtime_adj(X509_getm_notBefore(made), -EARLY_DAYS * SBX_DAY) == NULL ||
	    X509_gmtime_adj(X509_getm_notAfter(made), days * SBX_DAY) == NULL ||
	    !add_name(made, "O", "sbx") || (strlen(name) <= MAX_COMMON_NAME && !add_name(made, "CN", name)) ||
	    X509_set_issuer_name(made, X509_get_subject_name(issuer)) != 1 ||
	    X509_set_pubkey(made, subject->key) != 1)
		return false;
	X509V3_set_ctx(&context, issuer, made, NULL, NULL, 0);
	for (; extensions->value != NULL; extensions++) {
		X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, extensions->nid,
		    extensions->value);
		bool added = extension != NULL && X509_add_ext(made, extension, -1) == 1;

		X509_EXTENSION_free(extension);
		if (!added)
			return false;
	}
	if (X509_sign(made, root->key, EVP_sha256()) <= 0 || X509_up_ref(made) != 1)
		return false;
	subject->certificate = made;
	return true;
}

bool
sbx_signer_make_root(struct sbx_signer *root, const char *name, const char *domain)
{
	SBX_AUTOBUF struct sbx_buf bounds = { 0 };

	if (domain != NULL)
		sbx_buf_printf(&bounds,
		    "critical,permitted;DNS:%s,excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::", domain);

	/* Without a domain the list ends at the constraints. */
	const struct extension extensions[] = { { NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
		{ NID_key_usage, "critical,keyCertSign" }, { NID_subject_key_identifier, "hash" },
		{ NID_name_constraints, bounds.data }, { NID_ext_key_usage, "serverAuth" }, { 0, NULL } };
	return issue(root, root, name, ROOT_DAYS, extensions);
}

bool
sbx_signer_issue(const struct sbx_signer *root, struct sbx_signer *server, const char *name,
    const char *names)
{
	const struct extension extensions[] = { { NID_basic_constraints, "critical,CA:FALSE" },
		{ NID_key_usage, "critical,digitalSignature" }, { NID_ext_key_usage, "serverAuth" },
		{ NID_subject_alt_name, names }, { NID_subject_key_identifier, "hash" },
		{ NID_authority_key_identifier, "keyid:always" }, { 0, NULL } };

	return issue(root, server, name, SBX_SERVER_DAYS, extensions);
}

static BIO *
open_text(const char *text)
{
	return sbx_must(BIO_new_mem_buf(text != NULL ? text : "", -1));
}

bool
sbx_signer_read(struct sbx_signer *s, const char *certificate, const char *key)
{
	SBX_AUTO(bio_free) BIO *public = open_text(certificate), *private = open_text(key);

	return (s->key = PEM_read_bio_PrivateKey(private, NULL, NULL, "")) != NULL &&
	    (s->certificate = PEM_read_bio_X509(public, NULL, NULL, "")) != NULL;
}

static void
add_text(struct sbx_buf *out, BIO *bio)
{
	char *text = NULL;
	long len = BIO_get_mem_data(bio, &text);

	sbx_buf_add(out, text, (size_t)len);
}

bool
sbx_signer_write(const struct sbx_signer *s, struct sbx_buf *certificate, struct sbx_buf *key)
{
	SBX_AUTO(bio_free)
	BIO *public = sbx_must(BIO_new(BIO_s_mem())), *private = sbx_must(BIO_new(BIO_s_mem()));

	if (PEM_write_bio_X509(public, s->certificate) != 1 ||
	    PEM_write_bio_PrivateKey(private, s->key, NULL, NULL, 0, NULL, NULL) != 1)
		return false;
	add_text(certificate, public);
	add_text(key, private);
	return true;
}

void
sbx_signer_free(struct sbx_signer *s)
{
	X509_free(s->certificate);
	EVP_PKEY_free(s->key);
	*s = (struct sbx_signer){ 0 };
}
