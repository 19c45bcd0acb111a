/*
 * The two handshakes of an opened connection. The client's waits at its hello until the server's is over, so
 * that the client gets the protocol which the server has chosen. If the server's fails, the client's still
 * ends, since only an answer in HTTP can tell a person why.
 */
#include <openssl/err.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "sbx-egress/opened/authority.h"
#include "sbx-egress/opened/opened.h"
#include "sbx-egress/opened/trust.h"

#define HTTP_PROTOCOLS "\x08http/1.1\x02h2"
#define P256_GROUP "\x00\x17"

/* The list's length, the kind of name and its length. */
enum { NAME_AT = 5, OFFER_AT = 2, GROUPS_AT = 2 };

static bool
has_protocol(struct sbx_span list, const char *entry)
{
	size_t size = 1 + (uint8_t)entry[0];

	for (size_t at = 0; at + size <= list.len; at += 1 + (uint8_t)list.data[at])
		if (memcmp(list.data + at, entry, size) == 0)
			return true;
	return false;
}

/* Rules on requests can be kept only in HTTP. */
static void
take_offer(struct sbx_opened *o, struct sbx_span list)
{
	const struct sbx_connection *c = o->connection;
	bool only_http = sbx_policy_reads_requests(&c->proxy->policy, &c->host, c->port);

	for (size_t at = 0, size; at < list.len && at + (size = 1 + (uint8_t)list.data[at]) <= list.len;
	     at += size)
		if (size > 1 && o->offer.len < UINT8_MAX &&
		    (!only_http || has_protocol(SBX_SPAN(HTTP_PROTOCOLS), list.data + at)))
			sbx_buf_add(&o->offer, list.data + at, size);
}

static struct sbx_span
extension_of(SSL *tls, unsigned type, size_t skipped)
{
	const unsigned char *data;
	size_t len;

	if (SSL_client_hello_get0_ext(tls, type, &data, &len) != 1 || len < skipped)
		return (struct sbx_span){ NULL, 0 };
	return (struct sbx_span){ (const char *)data + skipped, len - skipped };
}

/*
 * A client that would rather have P-384 is asked for another key if it can make one. On this machine the
 * round trip is nearly free, whereas OpenSSL takes milliseconds for that curve, and keeps 5 KB with the
 * connection.
 */
static void
choose_groups(SSL *tls)
{
	struct sbx_span groups = extension_of(tls, TLSEXT_TYPE_supported_groups, GROUPS_AT);

	for (size_t at = 0; at + 2 <= groups.len; at += 2)
		if (memcmp(groups.data + at, P256_GROUP, 2) == 0)
			SSL_set1_groups(tls, ((int[]){ NID_X25519, NID_X9_62_prime256v1 }), 2);
}

static int
on_hello(SSL *tls, int *alert, void *unused)
{
	struct sbx_opened *o = SSL_get_app_data(tls);
	struct sbx_connection *c = o->connection;
	struct sbx_span name = extension_of(tls, TLSEXT_TYPE_server_name, NAME_AT);
	struct sbx_host host = c->host;

	*alert = SSL_AD_ACCESS_DENIED;
	if (o->phase == SBX_AWAITS_CLIENT)
		return SSL_CLIENT_HELLO_SUCCESS;
	if (name.len > 0 && (!sbx_host_parse(name.data, name.len, &host) || !sbx_host_is(&host, &c->host))) {
		o->failure = SBX_REASON_POLICY;
		snprintf(o->why, sizeof(o->why), "its TLS hello names another host");
		return SSL_CLIENT_HELLO_ERROR;
	}
	o->named = name.len > 0 || c->host.is_address;
	choose_groups(tls);
	take_offer(o, extension_of(tls, TLSEXT_TYPE_application_layer_protocol_negotiation, OFFER_AT));
	o->phase = SBX_AWAITS_SERVER;
	return SSL_CLIENT_HELLO_RETRY;
}

static int
choose_protocol(SSL *tls, const unsigned char **chosen, unsigned char *len, const unsigned char *offer,
    unsigned offer_len, void *unused)
{
	struct sbx_opened *o = SSL_get_app_data(tls);
	unsigned size = 0;

	if (o->failure == SBX_REASON_OK)
		SSL_get0_alpn_selected(o->server.tls, chosen, &size);
	for (const char *entry = HTTP_PROTOCOLS; o->failure != SBX_REASON_OK && size == 0 && *entry != '\0';
	     entry += 1 + entry[0]) {
		*chosen = (const unsigned char *)entry + 1;
		size = has_protocol((struct sbx_span){ (const char *)offer, offer_len }, entry) ?
		    (unsigned)entry[0] :
		    0;
	}
	*len = (unsigned char)size;
	return size > 0 ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

/*
 * The client is on this machine, so a session would save it little, and its ticket leads to none. But without
 * one, nothing acknowledges the handshake's last message, and Nagle's algorithm holds the request back for 40
 * ms.
 */
void
sbx_handshake_start(struct sbx_opened *o)
{
	static SSL_CTX *context;

	if (context == NULL) {
		context = sbx_must(SSL_CTX_new(TLS_server_method()));
		SSL_CTX_set_client_hello_cb(context, on_hello, NULL);
		SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
		SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
		SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
		SSL_CTX_set_num_tickets(context, 1);
		SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
	}
	sbx_link_secure(&o->client, context);
	SSL_set_app_data(o->client.tls, o);
	SSL_set_accept_state(o->client.tls);
	o->phase = SBX_AWAITS_HELLO;
}

/* Returns 1 once the handshake has got as far as it can, 0 while it waits, and -1 after a failure. */
static int
shake(struct sbx_link *l)
{
	int result = SSL_do_handshake(l->tls), why = SSL_get_error(l->tls, result);

	if (result == 1 || why == SSL_ERROR_WANT_CLIENT_HELLO_CB)
		return 1;
	return why == SSL_ERROR_WANT_READ && l->input == SBX_LINK_OPEN ? 0 : -1;
}

static void
note_failure(struct sbx_opened *o, const char *what)
{
	const char *cause = ERR_reason_error_string(ERR_peek_last_error());

	if (o->failure == SBX_REASON_OK) {
		o->failure = SBX_REASON_UNREACHABLE;
		snprintf(o->why, sizeof(o->why), "%s: %s", what, cause != NULL ? cause : "it has hung up");
	}
	ERR_clear_error();
}

static void
tell_failure(const struct sbx_opened *o)
{
	sbx_answer_note(o->connection,
	    &(struct sbx_decision){ .host = &o->connection->host, .reason = o->failure, .detail = o->why },
	    NULL);
}

/* Returns whether that is over. */
static bool
shake_with_server(struct sbx_opened *o)
{
	struct sbx_link *server = &o->server;
	bool ready = server->tls != NULL ||
	    (sbx_trust_begin(server, o->connection) &&
		SSL_set_alpn_protos(server->tls, (const unsigned char *)o->offer.data,
		    (unsigned)o->offer.len) == 0);
	int got = ready ? shake(server) : -1;
	long verdict = SSL_get_verify_result(server->tls);

	o->met_at = o->met_at != 0 ? o->met_at : sbx_now();
	if (got == 0)
		return false;
	o->meeting_ms = sbx_now() - o->met_at;
	o->verified = got == 1 && verdict == X509_V_OK && SSL_get0_peer_certificate(server->tls) != NULL;
	if (verdict != X509_V_OK) {
		o->failure = SBX_REASON_CERTIFICATE;
		snprintf(o->why, sizeof(o->why), "the server's certificate is refused: %s",
		    X509_verify_cert_error_string(verdict));
	}
	if (!o->verified) {
		note_failure(o, "TLS with the server has failed");
		sbx_link_finish(server, false);
	}
	sbx_buf_free(&o->offer);
	return true;
}

bool
sbx_handshake_meet_again(struct sbx_opened *o)
{
	struct sbx_span promised = sbx_handshake_protocol(o);
	const unsigned char *chosen;
	unsigned len = 0;

	if (o->server.tls == NULL && promised.len > 0)
		sbx_buf_printf(&o->offer, "%c%.*s", (int)promised.len, (int)promised.len, promised.data);
	if (!shake_with_server(o))
		return false;
	if (o->verified)
		SSL_get0_alpn_selected(o->server.tls, &chosen, &len);
	if (len > 0 && (len != promised.len || memcmp(chosen, promised.data, len) != 0)) {
		o->failure = SBX_REASON_UNREACHABLE;
		snprintf(o->why, sizeof(o->why), "the server has chosen another protocol");
	}
	return true;
}

static bool
meet_server(struct sbx_opened *o)
{
	if (!shake_with_server(o))
		return false;
	o->phase = SBX_AWAITS_CLIENT;
	sbx_authority_vouch(o->client.tls, &o->connection->host);
	ERR_clear_error();
	return true;
}

bool
sbx_handshake_step(struct sbx_opened *o)
{
	if (o->phase == SBX_AWAITS_SERVER)
		return meet_server(o);

	bool last = o->phase == SBX_AWAITS_CLIENT;
	int got = shake(&o->client);
	if (got == -1) {
		note_failure(o, "TLS with the client has failed");
		tell_failure(o);
		sbx_opened_finish(o, false);
	} else if (got == 1 && last) {
		o->phase = SBX_AWAITS_BYTES;
	}
	return got != 0;
}

struct sbx_span
sbx_handshake_protocol(const struct sbx_opened *o)
{
	const unsigned char *name = NULL;
	unsigned len = 0;

	if (o->client.tls != NULL)
		SSL_get0_alpn_selected(o->client.tls, &name, &len);
	return (struct sbx_span){ (const char *)name, len };
}
