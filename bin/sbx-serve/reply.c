/* Replies, the ways in which errors are written, and the access log. */
#include <pthread.h>
#include <string.h>

#include "admission.h"
#include "base/io.h"
#include "base/units.h"
#include "sbx-serve/envelope.h"

enum { BLOCK_BYTES = 64 << 10 };

/* The SDKs repeat a call after 429, 502, 503 and 504, so the control plane has those only if nothing was
 * done. */
static const struct {
	unsigned plain, connect;
	const char *name;
} statuses[] = {
	[SBX_INTERNAL] = { 500, 500, "internal" },
	[SBX_INVALID] = { 400, 400, "invalid_argument" },
	[SBX_NOT_FOUND] = { 404, 404, "not_found" },
	[SBX_EXISTS] = { 409, 409, "already_exists" },
	[SBX_UNAUTHENTICATED] = { 401, 401, "unauthenticated" },
	[SBX_DENIED] = { 403, 403, "permission_denied" },
	[SBX_UNSUPPORTED] = { 400, 501, "unimplemented" },
	[SBX_LIMIT] = { 507, 429, "resource_exhausted" },
	[SBX_TIMEOUT] = { 500, 504, "deadline_exceeded" },
	[SBX_DISCONNECTED] = { 500, 503, "unavailable" },
	[SBX_CORRUPT] = { 500, 500, "internal" },
	[SBX_CONFLICT] = { 409, 409, "aborted" },
	[SBX_CANCELLED] = { 500, 503, "unavailable" },
};

static int
reply(struct exchange *x, unsigned status, const char *type, struct MHD_Response *response)
{
	if (x->response != NULL)
		MHD_destroy_response(x->response);
	x->response = sbx_must(response);
	x->status = status;
	if (type != NULL) {
		MHD_add_response_header(response, "Content-Type", type);
		MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
		MHD_add_response_header(response, "Cache-Control", "no-store");
	}
	return 0;
}

int
reply_bytes(struct exchange *x, unsigned status, const char *type, const char *data, size_t len)
{
	return reply(x, status, type,
	    MHD_create_response_from_buffer(len, (void *)data, MHD_RESPMEM_MUST_COPY));
}

int
reply_json(struct exchange *x, unsigned status, json_object *value)
{
	SBX_AUTOPUT json_object *owned = value;
	size_t len = 0;
	const char *text = value != NULL ? sbx_json_text(value, &len) : "";

	return reply_bytes(x, status, value != NULL ? "application/json" : NULL, text, len);
}

static ssize_t
on_read(void *arg, uint64_t position, char *out, size_t max)
{
	struct exchange *x = arg;

	connection_expire_at(x->connection, SBX_NEVER);

	ssize_t n = x->produce(x, out, max);
	connection_expire_at(x->connection, sbx_now() + x->patience);
	if (n > 0)
		return n;
	return n == 0 ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

int
reply_stream(struct exchange *x, unsigned status, const char *type, uint64_t size)
{
	return reply(x, status, type, MHD_create_response_from_callback(size, BLOCK_BYTES, on_read, x, NULL));
}

static json_object *
connect_error(const struct sbx_error *failure)
{
	json_object *body = sbx_json_object();

	sbx_json_set_str(body, "code", statuses[failure->code].name);
	sbx_json_set_str(body, "message", failure->msg);
	return body;
}

void
add_last_envelope(struct sbx_buf *out, const struct sbx_error *failure)
{
	SBX_AUTOPUT json_object *last = sbx_json_object();
	size_t len;

	if (failure != NULL)
		sbx_json_set(last, "error", connect_error(failure));

	const char *text = sbx_json_text(last, &len);
	sbx_envelope_add(out, SBX_ENVELOPE_LAST, text, len);
}

json_object *
error_body(const struct exchange *x)
{
	json_object *body = sbx_json_object();

	sbx_json_set_int(body, "code", x->status != 0 ? x->status : statuses[x->e.code].plain);
	sbx_json_set_str(body, "message", x->e.msg);
	if (x->status == MHD_HTTP_BAD_GATEWAY) {
		sbx_json_set_str(body, "sandboxId", x->id);
		sbx_json_set_int(body, "port", x->port);
	}
	return body;
}

int
reply_failure(struct exchange *x)
{
	SBX_AUTOBUF struct sbx_buf frame = { 0 };

	if (x->status == 0 && is_crowded(&x->e))
		x->status = MHD_HTTP_TOO_MANY_REQUESTS;
	if (x->dialect == PROSE) {
		sbx_buf_printf(&frame, "%s\n", x->e.msg);
		reply_bytes(x, x->status != 0 ? x->status : statuses[x->e.code].plain,
		    "text/plain; charset=utf-8", frame.data, frame.len);
	} else if (x->dialect == PLAIN || x->status == MHD_HTTP_BAD_GATEWAY) {
		reply_json(x, x->status != 0 ? x->status : statuses[x->e.code].plain, error_body(x));
	} else if (x->dialect == UNARY) {
		reply_json(x, statuses[x->e.code].connect, connect_error(&x->e));
	} else {
		add_last_envelope(&frame, &x->e);
		reply_bytes(x, MHD_HTTP_OK, "application/connect+json", frame.data, frame.len);
	}
	if (x->dialect == PLAIN &&
	    (x->status == MHD_HTTP_TOO_MANY_REQUESTS || x->status == MHD_HTTP_SERVICE_UNAVAILABLE))
		MHD_add_response_header(x->response, "Retry-After", "1");
	if (connection_is_surplus(x->connection))
		MHD_add_response_header(x->response, "Connection", "close");
	return 0;
}

void
log_exchange(const struct exchange *x, bool whole)
{
	static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
	SBX_AUTOPUT json_object *entry = sbx_json_object();
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	char peer[SBX_ADDRESS_SIZE];

	set_instant(entry, "time", sbx_wall_clock());
	sbx_json_set_str(entry, "peer", sbx_address_format(&x->peer, peer));
	if (x->team[0] != '\0' || x->record != NULL)
		sbx_json_set_str(entry, "team", x->team[0] != '\0' ? x->team : sbx_team_of(x->record));
	sbx_json_set_str(entry, "key", x->key_id[0] != '\0' ? x->key_id : NULL);
	sbx_json_set_str(entry, "route", x->route);
	sbx_json_set_str(entry, "id", sbx_is_id(x->id) ? x->id : NULL);
	if (x->port != 0)
		sbx_json_set_int(entry, "port", x->port);
	sbx_json_set_int(entry, "status", x->response != NULL ? x->status : 0);
	sbx_json_set_int(entry, "ms", sbx_now() - x->began);
	sbx_json_set_bool(entry, "complete", whole);
	sbx_buf_printf(&line, "%s\n", sbx_json_text(entry, NULL));
	pthread_mutex_lock(&turn);
	sbx_write_all(config.log, line.data, line.len);
	pthread_mutex_unlock(&turn);
}
