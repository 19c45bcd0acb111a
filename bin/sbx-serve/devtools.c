/* The answer is a guest's, so it is searched and not parsed. */
#include "sbx-serve/devtools.h"

#include <string.h>

#include "base/text.h"
#include "desktop/devtools.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:[]"

enum { MAX_LIST = 8 << 20, STEP = 64 << 10 };

bool
lists_devtools_links(const struct exchange *x)
{
	return x->port == SBX_DEVTOOLS_PORT && sbx_after(x->target, "/json") != NULL &&
	    strcmp(x->method, "HEAD") != 0;
}

/* A link is ws://HOST/devtools/..., or has ws=HOST/devtools/... in its query. */
static void
relink(const struct exchange *x, const struct sbx_buf *text, struct sbx_buf *out)
{
	const char *host = header(x, "Host"), *from = text->data, *end = from + text->len;
	SBX_AUTOBUF struct sbx_buf own = { 0 };

	sbx_buf_printf(&own, "%d-%s.%s", x->port, x->id, config.domain.data);
	if (host == NULL || host[0] == '\0' || host[strspn(host, HOST_CHARACTERS)] != '\0')
		host = own.data;
	for (const char *at = from; out->len <= MAX_LIST && (at = strstr(at, "ws")) != NULL; at++) {
		const char *joint = at[2] == '=' ? "=" : "://", *rest = sbx_after(at + 2, joint);

		if (rest == NULL || sbx_after(rest, SBX_DEVTOOLS_HOST "/devtools/") == NULL)
			continue;
		sbx_buf_add(out, from, (size_t)(at - from));
		sbx_buf_printf(out, "%s%s%s", config.secure ? "wss" : "ws", joint, host);
		from = rest + strlen(SBX_DEVTOOLS_HOST);
	}
	sbx_buf_add(out, from, (size_t)(end - from));
}

int
reply_relinked(struct exchange *x, unsigned status)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 }, out = { 0 };
	ssize_t n;

	do {
		n = x->produce(x, sbx_buf_room(&text, STEP), STEP);
		sbx_buf_resize(&text, text.len + (n > 0 ? (size_t)n : 0));
	} while (n > 0 && text.len <= MAX_LIST);
	if (n == 0)
		relink(x, &text, &out);
	if (n != 0 || out.len > MAX_LIST)
		return refuse(x, MHD_HTTP_BAD_GATEWAY, "DevTools gave no whole answer of up to 8 MiB");
	return reply_bytes(x, status, NULL, out.data, out.len);
}
