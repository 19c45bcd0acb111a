/* Takes connections, reads a request from each and writes its reply, and never waits for any one of them. */
#pragma once

#include <poll.h>

#include "json/json.h"

/* Where connections come from. Those for which there is no room wait in its queue. */
struct sbx_server_socket {
	int fd;		 /* a listening socket, or -1 */
	bool is_channel; /* or a socket on which each connection is passed as a descriptor */
	bool takes_fds;	 /* a descriptor may come with a request */
	size_t max_line;
	size_t max_reading; /* so it holds at most this many times max_line of unchecked bytes */
	size_t max_clients;
	bool hung_up; /* is set once a channel has */
};

enum sbx_client_stage {
	SBX_CLIENT_READING,
	SBX_CLIENT_WAITING, /* its line is whole. It is closed if it hangs up. */
	SBX_CLIENT_TAKEN,   /* the server leaves it alone */
	SBX_CLIENT_WRITING,
	SBX_CLIENT_CLOSED,
};

struct sbx_client {
	enum sbx_client_stage stage;
	int fd;
	int passed;	      /* the descriptor that came with the request, or goes with the reply */
	struct sbx_buf line;  /* the request, and then the reply */
	json_object *request; /* the caller may keep the parsed line here */
	/* After its reply it has any time to send another line. If it is lost, it waits with an empty one. */
	bool stays;

	const struct sbx_server_socket *source;
	int64_t deadline;
	size_t written;
	struct sbx_client *next;
};

struct sbx_server {
	struct sbx_server_socket sockets[2];
	struct sbx_client *clients; /* the oldest first. Only sbx_server_poll frees any. */
	int64_t rest_until;	    /* after a connection could not be taken */
};

/* As poll(2) on own, but it also returns when it has done something for a client. */
void sbx_server_poll(struct sbx_server *s, struct pollfd *own, size_t count, int64_t deadline);
/* Takes over a connection as if it had come by the first socket. */
struct sbx_client *sbx_server_add(struct sbx_server *s, int fd);
/* Takes over passed, which may be -1. */
void sbx_client_reply(struct sbx_client *c, json_object *reply, int passed);
void sbx_client_fail(struct sbx_client *c, const struct sbx_error *failure);
void sbx_client_close(struct sbx_client *c);
