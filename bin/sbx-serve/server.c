/* The life of an exchange, as libmicrohttpd drives it. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "cors.h"

enum {
	POOL_BYTES = 64 << 10, /* holds a connection's head, and is then its buffer */
	STACK_BYTES = 512 << 10,
	SURPLUS = 256, /* connections past the limit, which are accepted so that they get an answer */
	/* The library cannot answer in the middle of a body, so a refusal waits for the end of a small one.
	 */
	MAX_DROPPED = 2 * MAX_MESSAGE,
};

static struct MHD_Daemon *server;
/* What the library last complained of while it started. */
static char complaint[256];
static _Thread_local bool starting;

const char *
header(const struct exchange *x, const char *name)
{
	return MHD_lookup_connection_value(x->http, MHD_HEADER_KIND, name);
}

struct visit {
	struct exchange *x;
	int (*fn)(struct exchange *, const char *, const char *, void *);
	void *arg;
	int result;
};

static enum MHD_Result
visit_header(void *arg, enum MHD_ValueKind kind, const char *name, const char *value)
{
	struct visit *v = arg;

	return (v->result = v->fn(v->x, name, value != NULL ? value : "", v->arg)) == 0 ? MHD_YES : MHD_NO;
}

int
each_header(struct exchange *x, int (*fn)(struct exchange *, const char *, const char *, void *), void *arg)
{
	struct visit v = { .x = x, .fn = fn, .arg = arg };

	MHD_get_connection_values(x->http, MHD_HEADER_KIND, visit_header, &v);
	return v.result;
}

static void
on_connection(void *arg, struct MHD_Connection *http, void **context,
    enum MHD_ConnectionNotificationCode what)
{
	if (what == MHD_CONNECTION_NOTIFY_STARTED)
		*context = connection_open(MHD_get_connection_info(http, MHD_CONNECTION_INFO_CONNECTION_FD)
					       ->connect_fd);
	else if (*context != NULL)
		connection_close(*context);
}

static void *
on_target(void *arg, const char *target, struct MHD_Connection *http)
{
	struct exchange *x = sbx_must(calloc(1, sizeof(*x)));

	x->http = http;
	x->connection = MHD_get_connection_info(http, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
	x->target = sbx_must(strdup(target != NULL ? target : ""));
	x->began = sbx_now();
	x->patience = STALL_MS;
	x->max_body = MAX_JSON;
	x->agent = -1;
	sbx_sockaddr_read(MHD_get_connection_info(http, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
	    &x->peer);
	connection_expire_by(x->connection, x->began + HEAD_MS);
	return x;
}

static void
on_completed(void *arg, struct MHD_Connection *http, void **context, enum MHD_RequestTerminationCode why)
{
	struct exchange *x = *context;

	if (x == NULL)
		return;
	if (x->method != NULL)
		log_exchange(x, why == MHD_REQUEST_TERMINATED_COMPLETED_OK);
	connection_expire_at(x->connection,
	    x->status == MHD_HTTP_SWITCHING_PROTOCOLS ? SBX_NEVER :
							sbx_now() + (x->known ? LONG_STALL_MS : HEAD_MS));
	if (x->release != NULL)
		x->release(x->state);
	if (x->response != NULL)
		MHD_destroy_response(x->response);
	sbx_closep(&x->agent);
	sbx_json_putp(&x->items);
	json_object_put(x->query);
	json_object_put(x->record);
	json_object_put(x->json);
	sbx_buf_free(&x->path);
	sbx_buf_free(&x->argument);
	sbx_buf_free(&x->second);
	sbx_buf_free(&x->body);
	free(x->target);
	free(x);
	*context = NULL;
}

/* The proxy adds the address that it sees to the end of the last such header. */
static int
note_forwarded(struct exchange *x, const char *name, const char *value, void *arg)
{
	const char *last = strrchr(value, ',') != NULL ? strrchr(value, ',') + 1 : value;
	struct sbx_address address;

	last += strspn(last, " \t");
	if (strcasecmp(name, "X-Forwarded-For") == 0 &&
	    sbx_address_parse(last, strcspn(last, " \t"), &address))
		x->peer = address;
	return 0;
}

/* A proxy in front must not be able to see the request end elsewhere than we do. */
static int
check_framing(struct exchange *x, const char *name, const char *value, void *arg)
{
	bool *framed = arg, coded = strcasecmp(name, "Transfer-Encoding") == 0;
	bool frames = coded || strcasecmp(name, "Content-Length") == 0;

	if (strpbrk(name, " \t\r") != NULL || strchr(value, '\r') != NULL)
		return refuse(x, MHD_HTTP_BAD_REQUEST, "a header is malformed");
	if ((frames && *framed) || (coded && strcasecmp(value, "chunked") != 0))
		return refuse(x, MHD_HTTP_BAD_REQUEST, "a body has one Content-Length, or else is chunked");
	*framed |= frames;
	return 0;
}

static int
too_large(struct exchange *x)
{
	x->status = MHD_HTTP_CONTENT_TOO_LARGE;
	return sbx_refuse(&x->e, SBX_LIMIT, "the body is over the limit of %zu MiB", x->max_body >> 20);
}

static int
check_head(struct exchange *x)
{
	if (config.behind_proxy)
		each_header(x, note_forwarded, NULL);
	if (MHD_get_connection_info(x->http, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size > MAX_HEAD)
		return refuse(x, MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE,
		    "the request's head is over 32 KiB");
	return each_header(x, check_framing, &(bool){ false });
}

/* Returns whether the reply is to go out at once, which also closes the connection. */
static bool
begin(struct exchange *x)
{
	const char *length = header(x, "Content-Length");
	unsigned long long declared = length != NULL ? strtoull(length, NULL, 10) : 0;

	if ((x->failed = check_head(x) == -1))
		return true;
	x->failed = route(x) == -1 || (x->take == NULL && declared > x->max_body && too_large(x) == -1);
	return x->failed && (declared > MAX_DROPPED || header(x, "Expect") != NULL);
}

/* Returns whether to read on. A client that we know gets to hear why its upload failed, however long that is.
 */
static bool
consume(struct exchange *x, const char *data, size_t len)
{
	if (x->failed)
		return (x->dropped += len) <= MAX_DROPPED || (x->known && x->take != NULL);
	if (x->take != NULL)
		x->failed = x->take(x, data, len) == -1;
	else if (x->body.len + len > x->max_body)
		x->failed = too_large(x) == -1;
	else
		sbx_buf_add(&x->body, data, len);
	return true;
}

static enum MHD_Result
on_request(void *arg, struct MHD_Connection *http, const char *url, const char *method, const char *version,
    const char *data, size_t *len, void **context)
{
	struct exchange *x = *context;
	bool answers = false;

	connection_expire_at(x->connection, SBX_NEVER);
	if (x->method == NULL) {
		x->method = method;
		answers = begin(x);
	} else if (*len > 0) {
		if (!consume(x, data, *len))
			return MHD_NO;
		*len = 0;
	} else {
		x->failed = x->failed || x->finish(x) == -1;
		answers = true;
	}
	connection_expire_at(x->connection,
	    answers || x->take != NULL ? sbx_now() + x->patience : x->began + JSON_MS);
	if (!answers)
		return MHD_YES;
	if (x->failed)
		reply_failure(x);
	share_with_pages(x);
	return MHD_queue_response(http, x->status, x->response);
}

/* Later messages can quote a request, and so a token. */
SBX_PRINTF(2, 0)
static void
on_complaint(void *arg, const char *format, va_list ap)
{
	if (starting && complaint[0] == '\0')
		vsnprintf(complaint, sizeof(complaint), format, ap);
}

int
server_start(int listener, struct sbx_error *e)
{
	bool tls = config.certificate.data != NULL || config.private_key.data != NULL;
	struct MHD_OptionItem secure[] = { { MHD_OPTION_HTTPS_MEM_CERT, 0, config.certificate.data },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, config.private_key.data },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1" },
		{ MHD_OPTION_END, 0, NULL } };
	struct MHD_Daemon *daemon;

	starting = true;
	/* clang-format off */
	daemon = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
	    MHD_ALLOW_UPGRADE | MHD_USE_ERROR_LOG | (tls ? MHD_USE_TLS : 0), 0, NULL, NULL, on_request, NULL,
	    MHD_OPTION_EXTERNAL_LOGGER, on_complaint, NULL,
	    MHD_OPTION_LISTEN_SOCKET, listener,
	    MHD_OPTION_CONNECTION_LIMIT, (unsigned)config.max_connections + SURPLUS,
	    MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)POOL_BYTES,
	    MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES,
	    MHD_OPTION_NOTIFY_CONNECTION, on_connection, NULL,
	    MHD_OPTION_URI_LOG_CALLBACK, on_target, NULL,
	    MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL,
	    MHD_OPTION_ARRAY, tls ? secure : &secure[SBX_COUNT(secure) - 1],
	    MHD_OPTION_END);
	/* clang-format on */
	starting = false;
	if (daemon != NULL) {
		server = daemon;
		return 0;
	}
	return sbx_refuse(e, SBX_INVALID, "%s: %.*s",
	    tls ? "--tls-cert and --tls-key must be a matching pair in PEM" : "cannot serve",
	    (int)strcspn(complaint, "\n"), complaint);
}

/* The library reads a certificate only at its start. The old server stays, for the connections that it has.
 */
int
server_restart(struct sbx_error *e)
{
	struct MHD_Daemon *old = server;
	int listener = fcntl(MHD_get_daemon_info(old, MHD_DAEMON_INFO_LISTEN_FD)->listen_fd, F_DUPFD_CLOEXEC,
	    0);

	if (listener == -1)
		return sbx_fail(e, errno, "copy the listening socket");
	if (server_start(listener, e) == -1)
		return -1;
	/* Its descriptor stays open too, since its thread may be about to use that once more. */
	MHD_quiesce_daemon(old);
	return 0;
}
