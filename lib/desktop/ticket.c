#include "desktop/ticket.h"

#include <bsd/string.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "state/home.h"
#include "token/token.h"

#define GATEWAY_FILE "desktop-origin"

enum { MAX_ORIGIN = 300 };

static void
add_fields(const struct sbx_ticket *t, struct sbx_buf *out)
{
	sbx_buf_printf(out, "%s.%s.%lld.", t->id, t->view_only ? "view" : "control", (long long)t->expires);
}

void
sbx_ticket_write(const struct sbx_ticket *t, const char *token, struct sbx_buf *out)
{
	char signature[SBX_TOKEN_SIZE];
	size_t start = out->len;

	add_fields(t, out);
	sbx_text_sign(token, out->data + start, signature);
	sbx_buf_puts(out, signature);
}

bool
sbx_ticket_read(const char *text, struct sbx_ticket *t)
{
	SBX_AUTOFREE char *copy = sbx_must(strdup(text));
	char *rest = copy;
	const char *id = strsep(&rest, "."), *mode = strsep(&rest, "."), *expires = strsep(&rest, ".");
	struct sbx_error e;

	if (rest == NULL || !sbx_is_id(id))
		return false;
	strlcpy(t->id, id, sizeof(t->id));
	t->view_only = strcmp(mode, "control") != 0;
	return sbx_parse_int(expires, 0, INT64_MAX / 2000, &t->expires, &e) == 0;
}

/* The fields are written anew, so no other spelling of them passes. */
bool
sbx_ticket_is_genuine(const char *text, const struct sbx_ticket *t, const char *token)
{
	SBX_AUTOBUF struct sbx_buf fields = { 0 };

	add_fields(t, &fields);

	const char *signature = sbx_after(text, fields.data);
	return signature != NULL && sbx_text_verify(token, fields.data, signature);
}

int
sbx_origin_parse(const char *text, struct sbx_buf *out, struct sbx_error *e)
{
	char origin[MAX_ORIGIN + 1] = "";
	size_t len = strlen(text);

	len -= len > 0 && text[len - 1] == '/';
	for (size_t i = 0; i < len && len <= MAX_ORIGIN; i++)
		origin[i] = (char)tolower((unsigned char)text[i]);

	const char *secure = sbx_after(origin, "https://"),
		   *host = secure != NULL ? secure : sbx_after(origin, "http://");
	if (host == NULL || host[0] == '\0' ||
	    host[strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789.-_:[]")] != '\0')
		return sbx_refuse(e, SBX_INVALID,
		    "\"%.100s\" is not an origin such as https://sbx.example.org:8443", text);

	const char *port = strrchr(host, ':');
	bool usual = port != NULL && strcmp(port, secure != NULL ? ":443" : ":80") == 0;
	sbx_buf_add(out, origin, usual ? (size_t)(port - origin) : len);
	return 0;
}

int
sbx_gateway_announce(const char *origin, struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);

	if (home == -1 || sbx_publish(home, GATEWAY_FILE, origin, 0, e) == -1)
		return -1;

	int fd = openat(home, GATEWAY_FILE, SBX_O_FILE);
	return fd != -1 ? sbx_lock(fd, LOCK_SH, e) : sbx_fail(e, errno, "open " GATEWAY_FILE);
}

bool
sbx_gateway_find(struct sbx_buf *out)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error e;
	SBX_AUTOCLOSE int home = sbx_home_open(".", &e);
	SBX_AUTOCLOSE int fd = openat(home, GATEWAY_FILE, SBX_O_FILE);

	return fd != -1 && flock(fd, LOCK_EX | LOCK_NB) == -1 &&
	    sbx_read_fd(fd, GATEWAY_FILE, MAX_ORIGIN, &text, &e) == 0 && text.len > 0 &&
	    sbx_origin_parse(text.data, out, &e) == 0;
}
