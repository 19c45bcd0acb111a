/* Where an address leads. The tables follow IANA's special-purpose address registries. */
#include <linux/rtnetlink.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

#include "base/scope.h"
#include "net/address.h"

/* clang-format off */
#define V4(a, b, c, d, bits) { { { [10] = 0xff, 0xff, a, b, c, d } }, 96 + (bits) }
#define V6(bits, ...) { { { __VA_ARGS__ } }, bits }

/* The first that holds an address decides. */
static const struct {
	struct sbx_prefix range;
	bool global;
} ranges[] = {
	{ V4(0, 0, 0, 0, 8), false },
	{ V4(10, 0, 0, 0, 8), false },
	{ V4(100, 64, 0, 0, 10), false },
	{ V4(127, 0, 0, 0, 8), false },
	{ V4(168, 63, 129, 16, 32), false }, /* in no registry: Azure's host agent */
	{ V4(169, 254, 0, 0, 16), false },
	{ V4(172, 16, 0, 0, 12), false },
	{ V4(192, 0, 0, 9, 32), true },
	{ V4(192, 0, 0, 10, 32), true },
	{ V4(192, 0, 0, 0, 24), false },
	{ V4(192, 0, 2, 0, 24), false },
	{ V4(192, 88, 99, 0, 24), false },
	{ V4(192, 168, 0, 0, 16), false },
	{ V4(198, 18, 0, 0, 15), false },
	{ V4(198, 51, 100, 0, 24), false },
	{ V4(203, 0, 113, 0, 24), false },
	{ V4(224, 0, 0, 0, 3), false }, /* multicast, reserved and broadcast */
	{ V4(0, 0, 0, 0, 0), true },
	{ V6(128, 0x20, 0x01, 0, 1, [15] = 1), true },
	{ V6(127, 0x20, 0x01, 0, 1, [15] = 2), true },
	{ V6(32, 0x20, 0x01, 0, 3), true },
	{ V6(48, 0x20, 0x01, 0, 4, 0x01, 0x12), true },
	{ V6(27, 0x20, 0x01, 0, 0x20), true },
	{ V6(23, 0x20, 0x01), false },
	{ V6(32, 0x20, 0x01, 0x0d, 0xb8), false },
	{ V6(20, 0x3f, 0xff), false },
	{ V6(3, 0x20), true }, /* nothing else is given out for global use */
};

static const struct sbx_prefix unspecified_or_loopback = V6(127, 0), compatible = V6(96, 0),
    nat64 = V6(96, 0, 0x64, 0xff, 0x9b), six_to_four = V6(16, 0x20, 0x02), teredo = V6(32, 0x20, 0x01);
/* clang-format on */

static uint32_t
word_at(const struct sbx_address *a, size_t at)
{
	uint32_t word;

	memcpy(&word, a->bytes + at, sizeof(word));
	return ntohl(word);
}

static bool
is_global(struct sbx_address a)
{
	for (size_t i = 0; i < SBX_COUNT(ranges); i++)
		if (sbx_prefix_holds(&ranges[i].range, &a))
			return ranges[i].global;
	return false;
}

struct sbx_address
sbx_address_within(const struct sbx_address *a)
{
	if (sbx_prefix_holds(&nat64, a) ||
	    (sbx_prefix_holds(&compatible, a) && !sbx_prefix_holds(&unspecified_or_loopback, a)))
		return sbx_address_v4(word_at(a, 12));
	if (sbx_prefix_holds(&six_to_four, a))
		return sbx_address_v4(word_at(a, 2));
	if (!sbx_prefix_holds(&teredo, a))
		return *a;

	/* Packets go to its server too. */
	struct sbx_address server = sbx_address_v4(word_at(a, 4));
	return word_at(a, 4) != 0 && !is_global(server) ? server : sbx_address_v4(~word_at(a, 12));
}

/* The routing table knows of secondary addresses and of local ranges too. Without an answer, it may be. */
static bool
is_own(const struct sbx_address *a)
{
	static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
	static int kernel = -1;
	uint16_t size = sbx_address_is_v4(a) ? 4 : 16;
	struct {
		struct nlmsghdr head;
		struct rtmsg route;
		struct rtattr attribute;
		uint8_t address[16];
	} ask = { { .nlmsg_len = NLMSG_LENGTH(sizeof(struct rtmsg) + RTA_LENGTH(size)),
		      RTM_GETROUTE,
		      NLM_F_REQUEST },
		{ .rtm_family = size == 4 ? AF_INET : AF_INET6, .rtm_dst_len = (uint8_t)(8 * size) },
		{ (uint16_t)RTA_LENGTH(size), RTA_DST }, { 0 } };
	struct {
		struct nlmsghdr head;
		union {
			struct rtmsg route;
			int error;
		};
	} answer;

	memcpy(ask.address, a->bytes + sizeof(a->bytes) - size, size);
	pthread_mutex_lock(&turn);
	if (kernel == -1)
		kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	bool answered = send(kernel, &ask, ask.head.nlmsg_len, 0) != -1 &&
	    recv(kernel, &answer, sizeof(answer), MSG_DONTWAIT) == sizeof(answer);
	pthread_mutex_unlock(&turn);
	if (answered && answer.head.nlmsg_type == NLMSG_ERROR)
		return answer.error == -ENOMEM || answer.error == -ENOBUFS;
	return !answered || answer.route.rtm_type != RTN_UNICAST;
}

bool
sbx_address_is_public(const struct sbx_address *a)
{
	struct sbx_address within = sbx_address_within(a);

	return is_global(within) && !is_own(&within) &&
	    (memcmp(a, &within, sizeof(within)) == 0 || !is_own(a));
}
