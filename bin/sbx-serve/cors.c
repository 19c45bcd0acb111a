#include "cors.h"

#include <string.h>

/* A request for an application's port has no path of ours. */
static bool
is_for_files(const struct exchange *x)
{
	return x->path.len > 0 && strcmp(x->path.data, "/files") == 0;
}

bool
is_preflight(const struct exchange *x)
{
	return is_for_files(x) && strcmp(x->method, "OPTIONS") == 0;
}

int
answer_preflight(struct exchange *x)
{
	x->route = "OPTIONS /files";
	if (connection_admit(x) == -1)
		return -1;
	reply_json(x, MHD_HTTP_NO_CONTENT, NULL);
	MHD_add_response_header(x->response, "Access-Control-Allow-Methods", "GET, HEAD, POST");
	MHD_add_response_header(x->response, "Access-Control-Allow-Headers", "*");
	MHD_add_response_header(x->response, "Access-Control-Allow-Private-Network", "true");
	MHD_add_response_header(x->response, "Access-Control-Max-Age", "7200");
	return 0;
}

void
share_with_pages(struct exchange *x)
{
	if (!is_for_files(x))
		return;
	MHD_add_response_header(x->response, "Access-Control-Allow-Origin", "*");
	MHD_add_response_header(x->response, "Access-Control-Expose-Headers", "*");
}
