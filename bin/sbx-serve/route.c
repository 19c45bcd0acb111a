/* Which plane a request is for, what it must show there, and which handler gets it. */
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "cors.h"
#include "sbx-serve/query.h"
#include "serve.h"
#include "vault.h"
#include "volumes.h"

static int
answer_health(struct exchange *x)
{
	return agent_dial(x) == 0 ? reply_json(x, MHD_HTTP_NO_CONTENT, NULL) : -1;
}

static const struct route envd_routes[] = {
	{ "GET /health", answer_health, 0 },
	{ "GET /files", download, 0 },
	{ "HEAD /files", download, 0 },
	{ "POST /files", upload, AT_ONCE },
	{ NULL, NULL, 0 },
};

static const struct route *const control_tables[] = {
	control_routes,
	template_routes,
	volume_routes,
	content_routes,
	secret_routes,
};

/* The path is split before it is decoded, as a template's name may hold an escaped slash. */
static bool
matches(const struct exchange *x, const char *name, const char *arguments[2])
{
	const char *pattern = sbx_after(name, x->method), *path = x->path.data;

	if (pattern == NULL || *pattern++ != ' ')
		return false;
	for (size_t i = 0; i < 2; i++) {
		size_t len = strcspn(pattern, "{");

		if (pattern[len] == '\0' || strncmp(pattern, path, len) != 0 || strcspn(path + len, "/") == 0)
			break;
		arguments[i] = path + len;
		path = strchrnul(path + len, '/');
		pattern += len + 2;
	}
	return strchr(pattern, '{') == NULL && strcmp(pattern, path) == 0;
}

static void
take_argument(struct exchange *x, const char *text, struct sbx_buf *out)
{
	if (sbx_query_decode(text, strcspn(text, "/"), false, out, &x->e) == -1)
		sbx_buf_resize(out, 0);
}

static const struct route *
find(struct exchange *x, const struct route *r)
{
	for (; r->name != NULL; r++) {
		const char *arguments[] = { "", "" };

		if (matches(x, r->name, arguments)) {
			x->route = r->name;
			take_argument(x, arguments[0], &x->argument);
			take_argument(x, arguments[1], &x->second);
			return r;
		}
	}
	return NULL;
}

static int
run(struct exchange *x, const struct route *r)
{
	x->finish = r->run;
	return r->flags & AT_ONCE ? r->run(x) : 0;
}

static int
split_target(struct exchange *x)
{
	size_t len = strcspn(x->target, "?");

	sbx_buf_add(&x->path, x->target, len);
	return (x->query = sbx_query_parse(x->target + len + (x->target[len] == '?'), &x->e)) != NULL ? 0 :
													-1;
}

/*
 * No handler of the control plane gets a sandbox's id but from here. Another team's sandbox is like one that
 * does not exist. A team never changes, so it still holds when the handler runs.
 */
static int
enter_own_sandbox(struct exchange *x)
{
	const char *id = x->argument.data;
	SBX_AUTOPUT json_object *record = sbx_is_id(id) ? sandbox_load(id, &x->e) : NULL;

	if (sbx_is_id(id)) {
		memcpy(x->id, id, SBX_ID_LENGTH + 1);
		if (record == NULL && x->e.code != SBX_NOT_FOUND)
			return -1;
	}
	return is_teams(x, record) ? 0 : sbx_refuse(&x->e, SBX_NOT_FOUND, "no such sandbox: %.64s", id);
}

/* To the SDKs a 404 means that a thing is missing, which is not so if we lack the call. */
static int
route_control(struct exchange *x)
{
	const struct route *r = NULL;

	for (size_t i = 0; i < SBX_COUNT(control_tables) && r == NULL; i++)
		r = find(x, control_tables[i]);
	if ((r == NULL || !(r->flags & KEYLESS)) && check_api_key(x) == -1)
		return -1;
	if (r == NULL)
		return sbx_refuse(&x->e, SBX_UNSUPPORTED, "%.16s %.100s is not implemented", x->method,
		    x->path.data);
	if (strstr(r->name, "/sandboxes/{}") != NULL && enter_own_sandbox(x) == -1)
		return -1;
	return run(x, r);
}

static int
route_envd(struct exchange *x)
{
	const struct route *plain = find(x, envd_routes),
			   *r = plain != NULL ? plain : find(x, process_routes);
	const char *type = header(x, "Content-Type");

	r = r != NULL ? r : find(x, filesystem_routes);
	if (enter_envd(x) == -1)
		return -1;
	if (r == NULL)
		return sbx_refuse(&x->e, SBX_NOT_FOUND, "%.16s %.100s is not implemented", x->method,
		    x->path.data);
	if (plain != NULL)
		return run(x, r);

	const char *wanted = r->flags & STREAM ? "application/connect+json" : "application/json";
	if (type == NULL || strncasecmp(type, wanted, strlen(wanted)) != 0)
		return refuse(x, MHD_HTTP_UNSUPPORTED_MEDIA_TYPE, "this call takes %s", wanted);
	x->dialect = r->flags & STREAM ? STREAMING : UNARY;
	x->max_body = MAX_MESSAGE;
	return run(x, r);
}

/* Returns 1 if the request names a sandbox. Its host comes first, so that no page can leave its own port. */
static int
find_sandbox(struct exchange *x)
{
	const char *host = header(x, "Host"), *id = header(x, "E2b-Sandbox-Id"),
		   *port = header(x, "E2b-Sandbox-Port");
	int64_t number = ENVD_PORT;

	if (host != NULL && sbx_host_route(host, &x->port, x->id))
		return 1;
	x->port = 0;
	x->id[0] = '\0';
	if (id == NULL)
		return 0;
	if (port != NULL && sbx_parse_int(port, 1, UINT16_MAX, &number, &x->e) == -1)
		return refuse(x, MHD_HTTP_BAD_REQUEST, "E2b-Sandbox-Port is not a port");
	x->port = (int)number;
	if (!sbx_is_id(id))
		return sandbox_lost(x);
	memcpy(x->id, id, SBX_ID_LENGTH + 1);
	return 1;
}

int
route(struct exchange *x)
{
	int named = find_sandbox(x);

	if (named == -1)
		return -1;
	if (x->target[0] != '/')
		return refuse(x, MHD_HTTP_BAD_REQUEST, "the request's target is not a path");
	if (named == 1 && x->port != ENVD_PORT) {
		x->route = "port";
		return enter_port(x) == 0 ? proxy(x) : -1;
	}
	if (split_target(x) == -1)
		return -1;
	if (is_preflight(x)) {
		x->finish = answer_preflight;
		return 0;
	}
	if (named == 0 && sbx_after(x->path.data, SBX_DESKTOP_PATH) != NULL)
		return route_desktop(x);
	if (named == 0 && strcmp(x->path.data, "/files") != 0)
		return route_control(x);
	x->port = ENVD_PORT;
	return named == 1 || find_signer(x) == 0 ? route_envd(x) : -1;
}
