#include "sbx-egress/tls.h"

#include <string.h>

enum { SERVER_HELLO = 2, VERSION_AND_RANDOM = 34, SERVER_NAME = 0, HOST_NAME = 0 };

size_t
sbx_tls_number(const char *bytes, size_t width)
{
	size_t number = 0;

	for (size_t i = 0; i < width; i++)
		number = number << 8 | (uint8_t)bytes[i];
	return number;
}

static bool
take_bytes(struct sbx_span *rest, size_t len, struct sbx_span *part)
{
	if (len > rest->len)
		return false;
	*part = (struct sbx_span){ rest->data, len };
	rest->data += len;
	rest->len -= len;
	return true;
}

/* Takes a length of this width, and so many bytes. */
static bool
take_vector(struct sbx_span *rest, size_t width, struct sbx_span *part)
{
	return take_bytes(rest, width, part) && take_bytes(rest, sbx_tls_number(part->data, width), part);
}

/* Of two names, a server might take either. */
static bool
take_name(struct sbx_span extension, struct sbx_span *name)
{
	struct sbx_span list, type;

	return name->data == NULL && take_vector(&extension, 2, &list) && extension.len == 0 &&
	    take_bytes(&list, 1, &type) && type.data[0] == HOST_NAME && take_vector(&list, 2, name) &&
	    list.len == 0;
}

bool
sbx_tls_server_name(const char *body, size_t len, struct sbx_span *name)
{
	struct sbx_span rest = { body, len }, part, extensions = { 0 }, type;

	*name = (struct sbx_span){ 0 };
	/* The session, the ciphers and the compressions come between. */
	if (!take_bytes(&rest, VERSION_AND_RANDOM, &part) || !take_vector(&rest, 1, &part) ||
	    !take_vector(&rest, 2, &part) || !take_vector(&rest, 1, &part) ||
	    (rest.len > 0 && !take_vector(&rest, 2, &extensions)) || rest.len > 0)
		return false;
	while (extensions.len > 0)
		if (!take_bytes(&extensions, 2, &type) || !take_vector(&extensions, 2, &part) ||
		    (sbx_tls_number(type.data, 2) == SERVER_NAME && !take_name(part, name)))
			return false;
	return true;
}

bool
sbx_tls_is_final_hello(const char *record)
{
	/* How the fixed random of RFC 8446, section 4.1.3, begins. */
	static const uint8_t retry[] = { 0xcf, 0x21, 0xad, 0x74, 0xe5, 0x9a, 0x61, 0x11 };
	const char *hello = record + SBX_TLS_HEADER;

	return record[0] == SBX_TLS_HANDSHAKE &&
	    sbx_tls_number(record + 3, 2) >= SBX_TLS_HELLO_HEADER + VERSION_AND_RANDOM &&
	    hello[0] == SERVER_HELLO && memcmp(hello + SBX_TLS_HELLO_HEADER + 2, retry, sizeof(retry)) != 0;
}
