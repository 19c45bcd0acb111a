/* The JSON line that opens a connection, and the one that answers it. See sbx-protocol(7). */
#pragma once

#include "json/json.h"

#define SBX_PROTOCOL 1
#define SBX_MAX_REQUEST ((size_t)8 << 20)
#define SBX_MAX_REPLY ((size_t)1 << 20)
/* What a client may have the agent keep with a command, as JSON. */
#define SBX_MAX_NOTE ((size_t)32 << 10)
/* How long a keeper or an agent may take to answer. */
#define SBX_REPLY_MS 30000
/* How much longer an agent may take after a burst of connections. */
#define SBX_MAX_QUEUE_MS 120000

/* What a sandbox runs as root, if it has it, each time that it is given an identity. */
#define SBX_CLAIM_HOOK "/etc/sbx/on-claim"

/* How the agent's error for a closed port begins. */
#define SBX_NOTHING_LISTENS "nothing listens"

/* The keeper writes one of these bytes to the agent before anyone else has the connection. */
#define SBX_ROLE_KEEPER 'K'
#define SBX_ROLE_CLIENT 'C'
#define SBX_ROLE_PROXY 'P'

/*
 * Moves what has arrived of one line into line, and leaves what follows it in the socket.
 * Returns 1 once the line is whole, 0 if more must come, or -1. Never blocks.
 * A descriptor that comes along is stored in *passed, if that is not NULL.
 */
int sbx_line_poll(int fd, struct sbx_buf *line, size_t max, int *passed, struct sbx_error *e);
/* The same, waiting until the line is whole. */
int sbx_line_read(int fd, struct sbx_buf *line, size_t max, int64_t deadline, int *passed,
    struct sbx_error *e);

/* Parses frames, and the replies to sbx_call. It is sbx_json_parse until client/decoder.h replaces it. */
extern json_object *(*sbx_agent_parser)(const char *text, size_t len, struct sbx_error *e);

json_object *sbx_request_new(const char *op);
/* Parses a request and checks its version and that it names an operation. */
json_object *sbx_request_parse(const char *text, size_t len, struct sbx_error *e);

/* Sends message as a line, along with passed unless that is -1. */
int sbx_message_send(int fd, json_object *message, int passed, struct sbx_error *e);
/* The same for a peer that may never read it. One that has left is no failure, as it may have answered. */
int sbx_request_send(int fd, json_object *request, int64_t deadline, struct sbx_error *e);
json_object *sbx_message_read(int fd, int64_t deadline, int *passed, struct sbx_error *e);
/* The same for a reply. One with an error is returned as that error. */
json_object *sbx_reply_read(int fd, int64_t deadline, int *passed, struct sbx_error *e);
json_object *sbx_agent_reply_read(int fd, int64_t deadline, struct sbx_error *e);
/* Sends request and waits for the reply: SBX_REPLY_MS, and queue_ms for those that are ahead. */
json_object *sbx_call(int fd, json_object *request, int64_t queue_ms, struct sbx_error *e);

/* These answer with fields (NULL for none) or an error. A peer that has left is not told. */
void sbx_reply(int fd, json_object *fields);
void sbx_reply_error(int fd, const struct sbx_error *failure);

/* Sets the error for a connection that failed with errnum, or ended early if that is 0. */
int sbx_wire_lost(struct sbx_error *e, int errnum);
