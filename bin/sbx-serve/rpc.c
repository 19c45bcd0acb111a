/* What envd's calls share: the Connect protocol's messages and streams, and the choice of account. */
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "sbx-serve/envelope.h"
#include "serve.h"
#include "wire/message.h"

enum { KEEPALIVE_SECONDS = 90 };

struct stream {
	event_maker *make;
	const char *keepalive;
	int64_t silence_ms, deadline;
	struct sbx_buf text, out;
	size_t sent;
	bool ended;
};

int
parse_body(struct exchange *x)
{
	x->json = sbx_json_parse_within(x->body.data, x->body.len, SBX_MESSAGE_MAX_VALUES, &x->e);
	return x->json != NULL ? 0 : -1;
}

int
rpc_read(struct exchange *x, const struct sbx_field *fields)
{
	int got;

	sbx_buf_puts(&x->body, "");
	if (x->dialect == UNARY)
		got = parse_body(x) == 0 ? 1 : -1;
	else
		got = sbx_envelope_take(&x->body, MAX_MESSAGE, &x->json, &x->e);
	if (got == 0 || (got == 1 && x->dialect == STREAMING && x->body.len > 0))
		return sbx_refuse(&x->e, SBX_INVALID, "the request is not one whole message");
	sbx_buf_free(&x->body);
	return got == 1 ? sbx_fields_check(x->json, fields, false, &x->e) : -1;
}

/* The header selects an account, and proves nothing. */
json_object *
request_as_user(struct exchange *x, const char *op)
{
	const char *given = x->dialect != PLAIN ? header(x, "Authorization") : NULL;
	const char *basic = given != NULL ? sbx_after(given, "Basic ") : NULL;
	const char *user = x->dialect == PLAIN ? sbx_json_str(x->query, "username") : NULL;
	SBX_AUTOBUF struct sbx_buf login = { 0 };

	if (basic != NULL) {
		if (!sbx_base64_decode(&login, basic, strlen(basic)) ||
		    !sbx_utf8_valid(login.data, login.len) || strlen(login.data) != login.len) {
			sbx_error_set(&x->e, SBX_UNAUTHENTICATED, "Authorization does not name a user");
			return NULL;
		}
		login.data[strcspn(login.data, ":")] = '\0';
		user = login.data;
	}

	json_object *request = sbx_request_new(op);
	sbx_json_set_str(request, "user", user != NULL && user[0] != '\0' ? user : NULL);
	sbx_json_set_bool(request, "home", true);
	return request;
}

int
rpc_timeout(struct exchange *x, int64_t *ms)
{
	const char *text = header(x, "Connect-Timeout-Ms");

	*ms = 0;
	if (text == NULL || sbx_parse_int(text, 0, SBX_DURATION_MAX, ms, &x->e) == 0)
		return 0;
	return sbx_refuse(&x->e, SBX_INVALID, "Connect-Timeout-Ms: %s", x->e.msg);
}

static void
free_stream(void *state)
{
	struct stream *s = state;

	sbx_buf_free(&s->text);
	sbx_buf_free(&s->out);
	free(s);
}

static void
refill(struct exchange *x, struct stream *s)
{
	struct sbx_frame f;
	int more = sbx_now() < s->deadline ?
	    agent_frame(x, &f, SBX_MIN(sbx_now() + s->silence_ms, s->deadline)) :
	    0;

	s->text.len = s->out.len = s->sent = 0;
	if (more == 1) {
		more = s->make(x, &f, &s->text);
	} else if (more == 0 && sbx_now() >= s->deadline) {
		more = sbx_refuse(&x->e, SBX_TIMEOUT, "the call's timeout has run out");
	} else if (more == 0) {
		sbx_buf_puts(&s->text, s->keepalive);
		more = 1;
	}
	/* Some SDKs ask /health after this error, which is so known to give 502 by then. */
	if (more == -1 && x->e.code == SBX_DISCONNECTED && agent_dial(x) == -1)
		sbx_error_set(&x->e, SBX_DISCONNECTED,
		    "the sandbox was killed or reached its end of life, or was paused");
	if (more != -1 && s->text.len > 0)
		sbx_envelope_add(&s->out, SBX_ENVELOPE_MESSAGE, s->text.data, s->text.len);
	if ((s->ended = more != 1))
		add_last_envelope(&s->out, more == -1 ? &x->e : NULL);
}

static ssize_t
produce(struct exchange *x, char *out, size_t max)
{
	struct stream *s = x->state;

	while (s->sent == s->out.len && !s->ended)
		refill(x, s);

	size_t n = SBX_MIN(s->out.len - s->sent, max);
	memcpy(out, s->out.data + s->sent, n);
	s->sent += n;
	return (ssize_t)n;
}

int
rpc_stream(struct exchange *x, const char *first, event_maker *make, const char *keepalive)
{
	const char *interval = header(x, "Keepalive-Ping-Interval");
	int64_t seconds, timeout;

	if (rpc_timeout(x, &timeout) == -1)
		return -1;
	if (interval == NULL || sbx_parse_int(interval, 1, 3600, &seconds, &x->e) == -1)
		seconds = KEEPALIVE_SECONDS;

	struct stream *s = x->state = sbx_must(calloc(1, sizeof(*s)));
	*s = (struct stream){ .make = make,
		.keepalive = keepalive,
		.silence_ms = seconds * 1000,
		.deadline = timeout != 0 ? sbx_now() + timeout : SBX_NEVER };
	sbx_envelope_add(&s->out, SBX_ENVELOPE_MESSAGE, first, strlen(first));
	sbx_json_putp(&x->json);
	x->release = free_stream;
	x->produce = produce;
	x->patience = LONG_STALL_MS;
	return reply_stream(x, MHD_HTTP_OK, "application/connect+json", MHD_SIZE_UNKNOWN);
}
