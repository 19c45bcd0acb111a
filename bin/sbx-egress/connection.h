/* Shared by the parts of the proxy. */
#pragma once

#include "egress/listeners.h"
#include "egress/log.h"
#include "net/flow.h"
#include "net/resolver.h"
#include "policy/policy.h"
#include "sbx-egress/inspect.h"
#include "sbx-egress/secrets.h"
#include "sbx-egress/socks.h"
#include "state/sandbox.h"

/* Of a connection's buffers: see allowance.c. */
enum sbx_size { SBX_SIZE_TUNED, SBX_SIZE_LARGE, SBX_SIZE_SMALL, SBX_SIZES };

struct sbx_proxy {
	char id[SBX_NAME_SIZE];
	struct sbx_policy policy;
	struct sbx_secrets secrets;
	struct sbx_resolver *resolver;
	struct sbx_log log;
	int events;
	int64_t now;
	struct sbx_connection *first;
	size_t count, most;	    /* a few more than most are let in, to be told so */
	size_t dials_wanted;	    /* connections to the agent that inward.c has asked for */
	int64_t allowance;	    /* of memory, or 0 for any amount */
	int64_t millicpus;	    /* its share of processor time, likewise */
	int64_t of_size[SBX_SIZES]; /* how many connections have each */
};

/* What the loop is told of. Without a connection it is one of the proxy's own descriptors. */
struct sbx_side {
	struct sbx_connection *connection;
	int fd;
	bool readable;
};

struct sbx_connection {
	struct sbx_proxy *proxy;
	struct sbx_connection *next;
	struct sbx_side client, server;
	struct sbx_flow up, down;
	struct sbx_inspector inspector;
	struct sbx_opened *opened;
	struct sbx_watch watch;
	enum {
		SBX_FETCHING, /* the agent is yet to say where it was headed */
		SBX_GREETING,
		SBX_SOCKS_REQUEST,
		SBX_RESOLVING,
		SBX_CONNECTING,
		SBX_CHAINING, /* the upstream proxy is yet to answer */
		SBX_RELAYING,
		SBX_OPENED,  /* the proxy reads each request and answer itself */
		SBX_SULKING, /* it is refused, and its first bytes will tell in which language */
		SBX_LINGERING,
		SBX_CLOSED,
	} stage;
	enum { SBX_BY_HTTP, SBX_BY_CONNECT, SBX_BY_SOCKS, SBX_BY_DIRECT } route;
	enum sbx_size size;
	int64_t deadline;
	bool surplus, established;
	bool all_read;	  /* whatever has gone to this server went while it was opened */
	bool held;	  /* the inspector has bytes that it has not been asked about */
	bool parting;	  /* the client gets the answers that are due, and no more */
	int64_t asked_at; /* down.bytes at the latest request */

	struct sbx_host host; /* without text until it is known */
	int port;
	struct sbx_verdict verdict;
	struct sbx_list sites; /* the other names that the client has given */
	const char *detail;    /* of a refusal, or NULL */
	struct sbx_buf refusal;

	/* What is dialled: the verdict's addresses, or those of the upstream proxy. */
	struct sbx_address hops[SBX_MAX_ADDRESSES];
	size_t hop_count, hop;
	bool chained;
	enum sbx_socks_step socks_step;
	bool inward;	/* its server is in the sandbox, and no policy applies */
	bool forwarded; /* the upstream proxy gives no tunnel, and so gets each request */

	bool undecided; /* it has a host, and no line in the log */
	struct sbx_log_entry entry;
};

/* pace.c */

/* Charges the time spent since the last call, and returns when the proxy may work again. */
int64_t sbx_pace_next_turn(const struct sbx_proxy *p);

/* allowance.c */

/* How many connections the allowance is enough for. */
int64_t sbx_allowance_connections(const struct sbx_proxy *p);
/* Gives a new connection its size. */
void sbx_allowance_take(struct sbx_connection *c);
void sbx_allowance_return(struct sbx_connection *c);
/* Sizes the buffers of one of its sockets. */
void sbx_allowance_apply(const struct sbx_connection *c, int fd);

/* connection.c */

/* Takes over fd. With no destination, the agent is asked for it. */
void sbx_connection_start(struct sbx_proxy *p, int fd, const struct sbx_destination *to);
/* Does what can be done without waiting. */
void sbx_connection_advance(struct sbx_connection *c);
void sbx_connection_check_time(struct sbx_connection *c);
/* Ends it at once. It is freed later, as events may yet name it. */
void sbx_connection_close(struct sbx_connection *c, bool orderly);
void sbx_connection_free(struct sbx_connection *c);
/* Starts to watch a side's descriptor, or asks to be told of it again. */
void sbx_side_watch(struct sbx_side *side, bool again);

/* dial.c */

/* Each of these leaves the connection in its next stage, which may be a refusal. */
void sbx_dial_start(struct sbx_connection *c, const struct sbx_host *host, int port);
/* For a connection that is connecting or chaining. Returns whether it got further. */
bool sbx_dial_step(struct sbx_connection *c);
void sbx_dial_next(struct sbx_connection *c, const char *why);
/* Judges the names that the inspector has found. Returns false after a refusal. */
bool sbx_dial_check_names(struct sbx_connection *c);
/* Makes v a denial unless the connection may carry this name too. */
void sbx_dial_judge_site(struct sbx_connection *c, const struct sbx_host *name, struct sbx_verdict *v);
/* After the policy has been replaced. */
void sbx_dial_reconsider(struct sbx_connection *c, bool new_roots);

/* opened/opened.c */

/* Sees the bytes that the inspector is about to. Returns true if it has opened the connection, or needs more.
 */
bool sbx_opened_takes(struct sbx_connection *c);
/* Whether the server's first bytes must wait for that. */
bool sbx_opened_may_take(const struct sbx_connection *c);
/* Returns whether it got further. */
bool sbx_opened_step(struct sbx_connection *c);
void sbx_opened_check_time(struct sbx_connection *c);
/* Whether a new policy can be kept on this connection, which may be unopened. */
bool sbx_opened_is_allowed(const struct sbx_connection *c, bool new_roots);
/* Takes the outcome of a dial for a connection that is opened already: see opened/park.c. */
void sbx_opened_redialled(struct sbx_connection *c);
void sbx_opened_free(struct sbx_connection *c);

/* inward.c */

/* For a host that has just been judged. Returns whether it is the sandbox's own, and so is dealt with. */
bool sbx_inward_start(struct sbx_connection *c);
/* Takes over a connection to the agent, if one is waited for. */
bool sbx_inward_take(struct sbx_proxy *p, int agent);
/* As sbx_dial_step. */
bool sbx_inward_step(struct sbx_connection *c);

/* answer.c */

struct sbx_decision {
	const struct sbx_host *host;
	enum sbx_reason reason;
	const char *rule, *detail;
};

/* Logs something that has happened within a connection, with any more fields. */
void sbx_answer_note(struct sbx_connection *c, const struct sbx_decision *d, json_object *more);
/* Adds the cause of a refusal to why. */
void sbx_answer_tell_cause(const struct sbx_decision *d, struct sbx_buf *why);
/* Adds a refusal's line of text to why, and returns its status in HTTP, as in "403 Forbidden". */
const char *sbx_answer_explain(const struct sbx_connection *c, const struct sbx_decision *d,
    struct sbx_buf *why);
/* Makes an answer in HTTP/1 of those two. */
void sbx_answer_write(const char *status, const char *why, struct sbx_buf *out);
void sbx_answer_yes(struct sbx_connection *c);
/* Logs the verdict for host, which is the connection's or a name that it gave, and tells the client. */
void sbx_answer_no(struct sbx_connection *c, const struct sbx_host *host);
/* The same for a reason that is not the policy's. */
void sbx_answer_fault(struct sbx_connection *c, enum sbx_reason reason, const char *detail);
/* Sends the refusal to a client that has shown what it speaks, or else resets it. */
void sbx_answer_deliver(struct sbx_connection *c);
/* Parts from the server, and completes the line in the log. */
void sbx_answer_settle(struct sbx_connection *c, bool orderly);
void sbx_answer_log(struct sbx_connection *c, const struct sbx_host *host);
