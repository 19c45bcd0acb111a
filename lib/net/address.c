#include "net/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/scope.h"
#include "base/text.h"
#include "base/units.h"

enum { V4_AT = 12, V4_BITS = 96, GROUPS = 8 };

struct sbx_address
sbx_address_v4(uint32_t number)
{
	struct sbx_address a = { { [10] = 0xff, [11] = 0xff } };

	memcpy(a.bytes + V4_AT, &(uint32_t){ htonl(number) }, sizeof(number));
	return a;
}

bool
sbx_address_is_v4(const struct sbx_address *a)
{
	static const uint8_t mapped[V4_AT] = { [10] = 0xff, [11] = 0xff };

	return memcmp(a->bytes, mapped, sizeof(mapped)) == 0;
}

bool
sbx_address_is_loopback(const struct sbx_address *a)
{
	return sbx_prefix_holds(&(struct sbx_prefix){ .base = sbx_address_v4(0x7f000000), .bits = 104 }, a) ||
	    memcmp(a->bytes, &in6addr_loopback, sizeof(a->bytes)) == 0;
}

bool
sbx_address_parse(const char *text, size_t len, struct sbx_address *a)
{
	char copy[SBX_ADDRESS_SIZE] = "";

	if (len >= sizeof(copy) || memchr(text, '\0', len) != NULL)
		return false;
	memcpy(copy, text, len);
	*a = sbx_address_v4(0);
	return strchr(copy, ':') != NULL ? inet_pton(AF_INET6, copy, a->bytes) == 1 :
					   inet_pton(AF_INET, copy, a->bytes + V4_AT) == 1;
}

char *
sbx_address_format_v6(const struct sbx_address *a, char text[SBX_ADDRESS_SIZE])
{
	unsigned groups[GROUPS];
	size_t gap = GROUPS, longest = 1;
	char *end = text;

	for (size_t i = 0, run = 0; i < GROUPS; i++) {
		groups[i] = (unsigned)a->bytes[2 * i] << 8 | a->bytes[2 * i + 1];
		if ((run = groups[i] == 0 ? run + 1 : 0) > longest) {
			longest = run;
			gap = i + 1 - run;
		}
	}
	for (size_t i = 0; i < GROUPS; i += i == gap ? longest : 1) {
		if (i == gap)
			end = stpcpy(end, i == 0 ? "::" : ":");
		else
			end += snprintf(end, sizeof("ffff:"), i + 1 < GROUPS ? "%x:" : "%x", groups[i]);
	}
	return text;
}

char *
sbx_address_format(const struct sbx_address *a, char text[SBX_ADDRESS_SIZE])
{
	if (!sbx_address_is_v4(a))
		return sbx_address_format_v6(a, text);

	char *end = sbx_decimal(text, a->bytes[V4_AT]);
	for (size_t i = V4_AT + 1; i < sizeof(a->bytes); i++)
		end = sbx_decimal(stpcpy(end, "."), a->bytes[i]);
	return text;
}

bool
sbx_prefix_holds(const struct sbx_prefix *p, const struct sbx_address *a)
{
	unsigned whole = p->bits / 8, rest = p->bits % 8;

	return (p->bits >= V4_BITS || !sbx_address_is_v4(a)) && memcmp(p->base.bytes, a->bytes, whole) == 0 &&
	    (rest == 0 || (p->base.bytes[whole] ^ a->bytes[whole]) >> (8 - rest) == 0);
}

socklen_t
sbx_sockaddr_make(union sbx_sockaddr *sa, const struct sbx_address *a, int port)
{
	if (sbx_address_is_v4(a)) {
		sa->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons((uint16_t)port) };
		memcpy(&sa->v4.sin_addr, a->bytes + V4_AT, sizeof(sa->v4.sin_addr));
		return sizeof(sa->v4);
	}
	sa->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port) };
	memcpy(&sa->v6.sin6_addr, a->bytes, sizeof(a->bytes));
	return sizeof(sa->v6);
}

int
sbx_sockaddr_read(const struct sockaddr *sa, struct sbx_address *a)
{
	union sbx_sockaddr copy;

	memcpy(&copy, sa, sa->sa_family == AF_INET ? sizeof(copy.v4) : sizeof(copy.v6));
	if (sa->sa_family == AF_INET)
		*a = sbx_address_v4(ntohl(copy.v4.sin_addr.s_addr));
	else
		memcpy(a->bytes, &copy.v6.sin6_addr, sizeof(a->bytes));
	return ntohs(sa->sa_family == AF_INET ? copy.v4.sin_port : copy.v6.sin6_port);
}

int
sbx_endpoint_parse(const char *text, struct sbx_address *a, int *port, struct sbx_error *e)
{
	bool bracketed = text[0] == '[';
	size_t len = strcspn(text, bracketed ? "]" : ":");
	const char *rest = text + len + (text[len] == ']');
	int64_t number = *port;

	if (sbx_address_parse(text, strlen(text), a))
		return 0;
	if ((bracketed && text[len] != ']') || !sbx_address_parse(text + bracketed, len - bracketed, a) ||
	    (rest[0] != '\0' && (rest[0] != ':' || sbx_parse_int(rest + 1, 0, UINT16_MAX, &number, e) == -1)))
		return sbx_refuse(e, SBX_INVALID,
		    "\"%.80s\" is not ADDRESS:PORT in numbers, as in 127.0.0.1:8080 or [::1]:8080", text);
	*port = (int)number;
	return 0;
}

char *
sbx_endpoint_format(const struct sbx_address *a, int port, char text[SBX_ADDRESS_SIZE])
{
	char bare[SBX_ADDRESS_SIZE];

	snprintf(text, SBX_ADDRESS_SIZE, sbx_address_is_v4(a) ? "%.39s:%u" : "[%.39s]:%u",
	    sbx_address_format(a, bare), (uint16_t)port);
	return text;
}

int
sbx_endpoint_listen(const struct sbx_address *a, int port, int type, struct sbx_error *e)
{
	union sbx_sockaddr sa;
	socklen_t len = sbx_sockaddr_make(&sa, a, port);
	SBX_AUTOCLOSE int fd = socket(sa.any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	char text[SBX_ADDRESS_SIZE];

	if (type == SOCK_STREAM)
		setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	if (fd != -1 && bind(fd, &sa.any, len) == 0 && (type != SOCK_STREAM || listen(fd, SOMAXCONN) == 0))
		return sbx_take_fd(&fd);

	int why = errno;
	sbx_error_sys(e, why, "listen on %s", sbx_endpoint_format(a, port, text));
	e->code = why == EADDRINUSE ? SBX_EXISTS : e->code;
	return -1;
}
