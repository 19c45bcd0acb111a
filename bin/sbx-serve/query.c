#include "sbx-serve/query.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "net/url.h"

int
sbx_query_decode(const char *text, size_t len, bool form, struct sbx_buf *out, struct sbx_error *e)
{
	SBX_AUTOFREE char *copy = sbx_must(strndup(text, len));
	char *start = sbx_buf_room(out, len);

	for (char *c = copy; form && *c != '\0'; c++)
		if (*c == '+')
			*c = ' ';
	len = sbx_percent_decode(start, copy, strlen(copy));
	sbx_buf_resize(out, out->len + len);
	if (strlen(start) != len || !sbx_utf8_valid(start, len))
		return sbx_refuse(e, SBX_INVALID, "the URL holds a NUL, or bytes that are not UTF-8");
	return 0;
}

json_object *
sbx_query_parse(const char *text, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *query = sbx_json_object();

	for (size_t len; *(text += strspn(text, "&")) != '\0'; text += len) {
		SBX_AUTOBUF struct sbx_buf key = { 0 }, value = { 0 };
		size_t key_len = strcspn(text, "=&"), skip = key_len + (text[key_len] == '=');

		len = strcspn(text, "&");
		if (sbx_query_decode(text, key_len, true, &key, e) == -1 ||
		    sbx_query_decode(text + skip, len - skip, true, &value, e) == -1)
			return NULL;
		if (sbx_json_get(query, key.data) != NULL) {
			sbx_error_set(e, SBX_INVALID, "the query has \"%.64s\" twice", key.data);
			return NULL;
		}
		sbx_json_set(query, key.data, sbx_must(json_object_new_string(value.data)));
	}
	return json_object_get(query);
}

bool
sbx_host_route(const char *host, int *port, char id[SBX_NAME_SIZE])
{
	size_t digits = strspn(host, "0123456789");

	if (digits == 0 || digits > 5 || host[digits] != '-' ||
	    strcspn(host + digits + 1, ".") != SBX_ID_LENGTH)
		return false;
	for (size_t i = 0; i < SBX_ID_LENGTH; i++)
		id[i] = (char)tolower((unsigned char)host[digits + 1 + i]);
	id[SBX_ID_LENGTH] = '\0';
	*port = (int)strtol(host, NULL, 10);
	return sbx_is_id(id) && *port > 0 && *port <= UINT16_MAX;
}
