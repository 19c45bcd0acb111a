/* gVisor brings its loopback interface up itself, and takes another address only by netlink. */
#include "address.h"

#include <arpa/inet.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>

#include "base/scope.h"
#include "jail/jail.h"

int
address_add_dummy(struct sbx_error *e)
{
	struct {
		struct nlmsghdr head;
		struct ifaddrmsg interface;
		struct rtattr attribute;
		uint32_t address;
	} ask = { { .nlmsg_len = sizeof(ask), RTM_NEWADDR, NLM_F_REQUEST | NLM_F_CREATE | NLM_F_ACK },
		{ .ifa_family = AF_INET, .ifa_prefixlen = 32, .ifa_index = if_nametoindex("lo") },
		{ RTA_LENGTH(sizeof(ask.address)), IFA_LOCAL }, htonl(SBX_DUMMY_ADDRESS) };
	struct {
		struct nlmsghdr head;
		struct nlmsgerr verdict;
	} answer = { 0 };
	SBX_AUTOCLOSE int kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	if (kernel == -1 || send(kernel, &ask, sizeof(ask), 0) == -1 ||
	    recv(kernel, &answer, sizeof(answer), 0) == -1 || (errno = -answer.verdict.error) != 0)
		return sbx_fail(e, errno, "add an address to the loopback interface");
	return 0;
}
