/* Unix sockets, and descriptors passed over them. All return -1 with errno set. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

#define SBX_MAX_PASSED 8

/* With a directory descriptor, the directory's path may be longer than a socket address. */
int sbx_unix_listen(int dir, const char *name);
int sbx_unix_connect(int dir, const char *name);
/* The uid at the other end, or (uid_t)-1. */
uid_t sbx_unix_peer(int fd);

ssize_t sbx_send_fds(int sock, const void *data, size_t len, const int *fds, size_t count);
/* Fills fds with what came along, and the rest of its count entries with -1. */
ssize_t sbx_recv_fds(int sock, void *data, size_t len, int *fds, size_t count);
