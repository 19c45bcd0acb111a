#include "interpreter.h"

#include <string.h>

#include "base/text.h"

/* A server that declines an upgrade may read the request's body as the next request. */
bool
interpreter_takes_traffic_token(const struct exchange *x)
{
	const char *rest = sbx_after(x->target, "/contexts");

	return header(x, "X-Access-Token") == NULL && header(x, "Upgrade") == NULL && rest != NULL &&
	    (rest[0] == '\0' || rest[0] == '/') &&
	    rest[strspn(rest, "abcdefghijklmnopqrstuvwxyz0123456789-/")] == '\0';
}

void
interpreter_add_variables(json_object *request, struct sbx_buf *head)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	size_t line = strcspn(head->data, "\r");

	sbx_buf_printf(&text, "%.*s\r\nSbx-Variables: ", (int)line, head->data);
	sbx_json_set_str(request, "variables_after", text.data);
	sbx_buf_drop(head, line);
}
