#include "wire/unix.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/scope.h"

union control {
	struct cmsghdr align;
	char bytes[CMSG_SPACE(SBX_MAX_PASSED * sizeof(int))];
};

static int
open_socket(int dir, const char *name, int type, struct sockaddr_un *address)
{
	size_t size = sizeof(address->sun_path);

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	int n = dir == AT_FDCWD ? snprintf(address->sun_path, size, "%s", name) :
				  snprintf(address->sun_path, size, "/proc/self/fd/%d/%s", dir, name);
	if (n < 0 || (size_t)n >= size) {
		errno = ENAMETOOLONG;
		return -1;
	}
	return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | type, 0);
}

int
sbx_unix_listen(int dir, const char *name)
{
	struct sockaddr_un address;
	SBX_AUTOCLOSE int fd = open_socket(dir, name, SOCK_NONBLOCK, &address);

	if (fd == -1 || bind(fd, (struct sockaddr *)&address, sizeof(address)) == -1 ||
	    listen(fd, SOMAXCONN) == -1)
		return -1;
	return sbx_take_fd(&fd);
}

int
sbx_unix_connect(int dir, const char *name)
{
	struct sockaddr_un address;
	SBX_AUTOCLOSE int fd = open_socket(dir, name, 0, &address);

	if (fd == -1 || connect(fd, (struct sockaddr *)&address, sizeof(address)) == -1)
		return -1;
	return sbx_take_fd(&fd);
}

uid_t
sbx_unix_peer(int fd)
{
	struct ucred peer;
	socklen_t len = sizeof(peer);

	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len) == 0 ? peer.uid : (uid_t)-1;
}

ssize_t
sbx_send_fds(int sock, const void *data, size_t len, const int *fds, size_t count)
{
	struct iovec iov = { .iov_base = (void *)data, .iov_len = len };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	union control control = { .bytes = { 0 } };
	ssize_t n;

	if (count > SBX_MAX_PASSED) {
		errno = EINVAL;
		return -1;
	}
	if (count > 0) {
		msg.msg_control = control.bytes;
		msg.msg_controllen = CMSG_SPACE(count * sizeof(int));
		control.align.cmsg_level = SOL_SOCKET;
		control.align.cmsg_type = SCM_RIGHTS;
		control.align.cmsg_len = CMSG_LEN(count * sizeof(int));
		memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof(int));
	}
	while ((n = sendmsg(sock, &msg, MSG_NOSIGNAL)) == -1 && errno == EINTR)
		continue;
	return n;
}

ssize_t
sbx_recv_fds(int sock, void *data, size_t len, int *fds, size_t count)
{
	struct iovec iov = { .iov_base = data, .iov_len = len };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	union control control;
	ssize_t n;

	/* The kernel closes whatever descriptors do not fit. */
	count = SBX_MIN(count, SBX_MAX_PASSED);
	if (count > 0) {
		msg.msg_control = control.bytes;
		msg.msg_controllen = CMSG_LEN(count * sizeof(int));
	}
	for (size_t i = 0; i < count; i++)
		fds[i] = -1;
	while ((n = recvmsg(sock, &msg, MSG_CMSG_CLOEXEC)) == -1 && errno == EINTR)
		continue;

	struct cmsghdr *header = n >= 0 && count > 0 ? CMSG_FIRSTHDR(&msg) : NULL;
	if (header != NULL && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
		memcpy(fds, CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
	return n;
}
