#include "sbx-egress/opened/authority.h"

#include <string.h>
#include <time.h>

#include "net/certificate.h"

enum { KEPT_LEAVES = 64 };

static struct {
	struct sbx_signer root;
	EVP_PKEY *leaf_key;
	struct leaf {
		char *name;
		X509 *certificate;
		time_t made;
	} leaves[KEPT_LEAVES];
	size_t next;
	json_object *ahead; /* the reply that is due for a root that was made ahead */
} authority;

static int
make_root(const char *id, json_object *reply, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 }, certificate = { 0 }, key = { 0 };

	sbx_buf_printf(&name, "Sandbox %.50s", id);
	if (!sbx_signer_make_root(&authority.root, name.data, NULL) ||
	    !sbx_signer_write(&authority.root, &certificate, &key))
		return sbx_refuse(e, SBX_UNSUPPORTED, "OpenSSL cannot make the sandbox's CA");
	sbx_json_set(reply, "authority", sbx_json_object());
	sbx_json_set_str(sbx_json_get(reply, "authority"), "certificate", certificate.data);
	sbx_json_set_str(sbx_json_get(reply, "authority"), "key", key.data);
	explicit_bzero(key.data, key.len);
	return 0;
}

static int
load_root(json_object *given, struct sbx_error *e)
{
	if (!sbx_signer_read(&authority.root, sbx_json_str(given, "certificate"), sbx_json_str(given, "key")))
		return sbx_refuse(e, SBX_CORRUPT, "the sandbox's CA cannot be read");
	return 0;
}

void
sbx_authority_make_ahead(const char *id)
{
	SBX_AUTOPUT json_object *reply = sbx_json_object();
	struct sbx_error ignored;

	if (sbx_authority_prepare(id, NULL, reply, &ignored) == 0)
		authority.ahead = json_object_get(reply);
}

int
sbx_authority_prepare(const char *id, json_object *order, json_object *reply, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *ahead = authority.ahead;
	json_object *given = sbx_json_get(order, "authority");

	authority.ahead = NULL;
	if (authority.root.certificate != NULL && (ahead == NULL || given == NULL)) {
		sbx_json_merge(reply, ahead);
		return 0;
	}
	sbx_signer_free(&authority.root);
	OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL);
	return given != NULL ? load_root(given, e) : make_root(id, reply, e);
}

/* The name goes into OpenSSL's own syntax, where a comma would begin another. */
static X509 *
make_leaf(const char *name, bool is_address)
{
	SBX_AUTOBUF struct sbx_buf other = { 0 };
	struct sbx_signer leaf = { .key = authority.leaf_key };

	sbx_buf_printf(&other, "%s:%s", is_address ? "IP" : "DNS", name);
	if (strchr(name, ',') == NULL)
		sbx_signer_issue(&authority.root, &leaf, name, other.data);
	authority.leaf_key = leaf.key;
	return leaf.certificate;
}

bool
sbx_authority_vouch(SSL *tls, const struct sbx_host *host)
{
	char name[SBX_HOST_SIZE];
	struct leaf *leaf = NULL;

	sbx_host_bare(host, name);
	for (size_t i = 0; i < KEPT_LEAVES && leaf == NULL; i++)
		if (authority.leaves[i].certificate != NULL && strcmp(authority.leaves[i].name, name) == 0 &&
		    labs(time(NULL) - authority.leaves[i].made) < SBX_RENEW_DAYS * SBX_DAY)
			leaf = &authority.leaves[i];
	if (leaf == NULL) {
		leaf = &authority.leaves[authority.next++ % KEPT_LEAVES];
		free(leaf->name);
		X509_free(leaf->certificate);
		*leaf = (struct leaf){ sbx_must(strdup(name)), make_leaf(name, host->is_address),
			time(NULL) };
	}
	return leaf->certificate != NULL &&
	    SSL_use_cert_and_key(tls, leaf->certificate, authority.leaf_key, NULL, 1) == 1;
}
