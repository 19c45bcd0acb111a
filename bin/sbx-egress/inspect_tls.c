/* A server can ask for a second hello, so records are followed until its answer shows that it does not. */
#include "sbx-egress/inspect.h"
#include "sbx-egress/tls.h"

enum { MAX_HELLOS = 2, MAX_HELLO_BYTES = 64 << 10 };

/* A hello can lie in any number of records. They wait, and i->searched counts their bytes. */
static int
gather_hello(struct sbx_inspector *i, const char *record, size_t len)
{
	size_t size = sbx_tls_number(record + 3, 2);
	struct sbx_span name;

	if (i->searched + size > MAX_HELLO_BYTES)
		return sbx_inspect_give_up(i, SBX_FOUND_TOO_LARGE, "its TLS hello is over 64 KiB");
	if (len < SBX_TLS_HEADER + size)
		return SBX_FOUND_NOTHING;
	sbx_buf_add(&i->hello, record + SBX_TLS_HEADER, size);
	i->searched += SBX_TLS_HEADER + size;

	size_t whole = i->hello.len < SBX_TLS_HELLO_HEADER ?
	    SIZE_MAX :
	    SBX_TLS_HELLO_HEADER + sbx_tls_number(i->hello.data + 1, 3);
	bool good = record[0] == SBX_TLS_HANDSHAKE && i->hello.data[0] == SBX_TLS_CLIENT_HELLO &&
	    i->hello.len <= whole;
	if (good && i->hello.len < whole)
		return SBX_GO_ON;
	i->name_count = 0;
	if (!good ||
	    !sbx_tls_server_name(i->hello.data + SBX_TLS_HELLO_HEADER, whole - SBX_TLS_HELLO_HEADER, &name) ||
	    !sbx_inspect_name(i, name))
		return sbx_inspect_give_up(i, SBX_FOUND_INVALID, "its TLS hello is malformed");
	sbx_buf_free(&i->hello);
	i->free = (int64_t)i->searched;
	i->state = ++i->hellos < MAX_HELLOS ? SBX_IN_RECORD : SBX_IN_OPAQUE;
	return SBX_FOUND_NAMES;
}

int
sbx_inspect_tls(struct sbx_inspector *i, struct sbx_buf *out)
{
	const char *record = i->in.data + i->at + i->searched;
	size_t len = i->in.len - i->at - i->searched;

	if (len < SBX_TLS_HEADER)
		return SBX_FOUND_NOTHING;
	if (i->state == SBX_IN_HELLO)
		return gather_hello(i, record, len);
	if (record[0] == SBX_TLS_HANDSHAKE && sbx_tls_number(record + 3, 2) > 0)
		i->state = SBX_IN_HELLO;
	else
		i->free = (int64_t)(SBX_TLS_HEADER + sbx_tls_number(record + 3, 2));
	return SBX_GO_ON;
}
