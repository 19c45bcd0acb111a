/* Links to desktops. All of /desktop/TICKET/ needs a genuine ticket: noVNC's files, and the WebSocket. */
#include <string.h>

#include "base/io.h"
#include "net/websocket.h"
#include "sbx-serve/media.h"
#include "serve.h"

enum { MAX_FILE = 8 << 20 };

int
desktop_allow(const char *text, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf origin = { 0 };

	if (sbx_origin_parse(text, &origin, e) == -1)
		return -1;
	sbx_list_add(&config.origins, origin.data);
	return 0;
}

int
desktop_start(const char *url, const struct sbx_address *address, int port, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf own = { 0 }, named = { 0 };
	const char *scheme = config.secure ? "https" : "http";
	bool local = sbx_address_is_loopback(address) && !config.behind_proxy;

	if ((config.novnc = open(config.novnc_path, SBX_O_DIR)) == -1 ||
	    faccessat(config.novnc, "vnc.html", R_OK, 0) == -1)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "%s has no vnc.html: install the Debian package novnc, or give --novnc",
		    config.novnc_path);
	sbx_buf_printf(&own, "%s://localhost:%d", scheme, port);
	sbx_buf_printf(&named, "%s://%s", scheme, config.domain.data);
	if (config.origins.len == 0 &&
	    ((local && desktop_allow(url, e) == -1) || desktop_allow(named.data, e) == -1 ||
		desktop_allow(local ? own.data : url, e) == -1))
		return -1;
	return sbx_gateway_announce(config.origins.items[0], e);
}

static bool
is_allowed(const char *origin)
{
	for (size_t i = 0; origin != NULL && i < config.origins.len; i++)
		if (strcmp(origin, config.origins.items[i]) == 0)
			return true;
	return false;
}

static int
join(struct exchange *x, const struct sbx_ticket *ticket)
{
	const char *version = header(x, "Sec-WebSocket-Version"),
		   *protocols = header(x, "Sec-WebSocket-Protocol");
	char accept[SBX_WEBSOCKET_KEY_SIZE];

	x->route = "desktop socket";
	if (!is_allowed(header(x, "Origin")))
		return refuse(x, MHD_HTTP_FORBIDDEN,
		    "The Origin is missing, or is not one that --desktop-origin allows.");
	if (strcasecmp(header(x, "Upgrade"), "websocket") != 0 || version == NULL ||
	    strcmp(version, "13") != 0 || !sbx_websocket_accept(header(x, "Sec-WebSocket-Key"), accept))
		return refuse(x, MHD_HTTP_BAD_REQUEST, "This is not a WebSocket handshake of version 13.");
	if (bridge_open(x, ticket) == -1)
		return -1;
	reply_upgrade(x, bridge_carry);
	MHD_add_response_header(x->response, "Sec-WebSocket-Accept", accept);
	/* Older releases of noVNC ask for this. */
	if (protocols != NULL && strncmp(protocols, "binary", strlen("binary")) == 0)
		MHD_add_response_header(x->response, "Sec-WebSocket-Protocol", "binary");
	return 0;
}

/* noVNC would only say that it failed to connect, so the desktop is tried first. */
static int
enter(struct exchange *x, const struct sbx_ticket *ticket)
{
	SBX_AUTOBUF struct sbx_buf place = { 0 };

	if (bridge_open(x, ticket) == -1)
		return -1;
	x->release(x->state);
	x->release = NULL;
	sbx_buf_printf(&place,
	    SBX_DESKTOP_PATH "%s/vnc.html?autoconnect=1&resize=scale&view_only=%d&path=%s%s/socket",
	    x->argument.data, ticket->view_only, &SBX_DESKTOP_PATH[1], x->argument.data);
	reply_bytes(x, MHD_HTTP_SEE_OTHER, "text/plain", "", 0);
	MHD_add_response_header(x->response, "Location", place.data);
	return 0;
}

/* The path is not decoded, and so holds no more than is checked here. */
static int
send_file(struct exchange *x, const char *path)
{
	static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/";
	SBX_AUTOBUF struct sbx_buf content = { 0 };
	const struct sbx_media *kind = sbx_media_of(path);

	if (kind->ending == NULL || path[strspn(path, plain)] != '\0' || strstr(path, "/.") != NULL ||
	    strstr(path, "//") != NULL ||
	    sbx_read_file(config.novnc, path + 1, MAX_FILE, &content, &x->e) == -1)
		return refuse(x, MHD_HTTP_NOT_FOUND, "There is no such file.");
	reply_bytes(x, MHD_HTTP_OK, kind->type, content.data, content.len);
	MHD_add_response_header(x->response, "Referrer-Policy", "no-referrer");
	MHD_add_response_header(x->response, "Content-Security-Policy",
	    "default-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'self'");
	return 0;
}

static int
answer(struct exchange *x)
{
	const char *rest = x->path.data + strlen(SBX_DESKTOP_PATH) + x->argument.len;
	struct sbx_ticket ticket;

	if (strcmp(x->method, "GET") != 0)
		return refuse(x, MHD_HTTP_METHOD_NOT_ALLOWED, "A link takes only GET.");
	if (check_ticket(x, x->argument.data, &ticket) == -1)
		return -1;
	if (header(x, "Upgrade") != NULL)
		return join(x, &ticket);
	return rest[0] == '\0' || rest[1] == '\0' ? enter(x, &ticket) : send_file(x, rest);
}

int
route_desktop(struct exchange *x)
{
	const char *ticket = x->path.data + strlen(SBX_DESKTOP_PATH);

	x->route = "desktop";
	x->dialect = PROSE;
	if (!config.desktops)
		return refuse(x, MHD_HTTP_NOT_FOUND,
		    "This gateway serves no desktops: start it with --desktop.");
	sbx_buf_add(&x->argument, ticket, strcspn(ticket, "/"));
	x->finish = answer;
	return 0;
}
