/*
 * sbx-serve. Each connection has a thread, on which handlers may block. All that outlasts a request is in a
 * sandbox's record or with its agent.
 */
#pragma once

#include <microhttpd.h>

#include "desktop/ticket.h"
#include "net/address.h"
#include "state/sandbox.h"
#include "team/catalog.h"
#include "team/key.h"
#include "token/token.h"
#include "wire/frame.h"
#include "json/fields.h"

#define ENVD_PORT 49983
#define ENVD_VERSION "0.6.4"
#define ATTRIBUTE_PREFIX "user.e2b."
#define UNCONFIGURED_TTL "--ttl=10m"

enum {
	MAX_HEAD = 32 << 10,
	MAX_JSON = 1 << 20,
	MAX_MESSAGE = 8 << 20,
	HEAD_MS = 10000,	/* for a request's head, and for a stranger's next request */
	JSON_MS = 30000,	/* for a body that is read whole */
	STALL_MS = 60000,	/* for any progress with one that is streamed */
	LONG_STALL_MS = 600000, /* the same for events, which an SDK may leave unread; and between requests */
};

/* Does not change once the server runs, but for the certificate and its key, which no exchange reads. */
extern struct config {
	char key_hash[SBX_HASH_SIZE];
	struct sbx_buf key, domain, certificate, private_key;
	struct sbx_buf local_name; /* the domain without its port, if the gateway has a CA of its own */
	struct sbx_buf policy;	   /* the operator's, as JSON */
	struct sbx_buf spec;	   /* the same, for sandboxes that start from an image */
	struct sbx_list templates; /* NAME=IMAGE */
	int64_t max_sandboxes, max_connections;
	int64_t overcommit; /* in thousandths */
	double most_cpus;   /* that a client may ask for */
	int64_t most_memory_mib;
	int min_isolation;
	bool behind_proxy;
	bool secure; /* clients use TLS, to us or to that proxy */
	int log;

	bool desktops;
	struct sbx_list origins; /* of the pages that may join one. Links use the first. */
	const char *novnc_path;
	int novnc;
	int64_t max_viewers, viewer_ms;
} config;

struct exchange;
/* Returns 0, or -1 with x->e set. */
typedef int handler(struct exchange *x);

/* A connection that has become a WebSocket. It has taken over its exchange's agent and state. */
struct upgrade {
	int client, agent;
	struct sbx_buf heard; /* from the client, along with its request */
	void *state;
	void (*release)(void *state);
	void (*carry)(struct upgrade *u);
	struct MHD_UpgradeResponseHandle *handle;
};
/* Returns when it is over. */
typedef void carrier(struct upgrade *u);

/* One request and its reply. */
struct exchange {
	struct MHD_Connection *http;
	struct connection *connection;
	struct sbx_address peer;
	const char *method;
	char *target;			       /* as it was sent */
	struct sbx_buf path, argument, second; /* the last two stand for the {} of its route */
	json_object *query;
	int64_t began, patience;
	char team[SBX_NAME_SIZE]; /* that of its API key */
	char key_id[SBX_KEY_ID_SIZE];
	bool known;    /* it has shown a credential */
	bool may_wake; /* it is admitted, to a sandbox that resumes by itself */

	const char *route; /* for the log, which so holds no text of a client's */
	enum { PLAIN, UNARY, STREAMING, PROSE } dialect;
	char id[SBX_NAME_SIZE];
	int port;
	json_object *record;
	int agent;
	int64_t pid;	    /* of the command that is being followed */
	json_object *items; /* an array of those that agent_next has read ahead, or NULL */
	size_t items_taken;

	/* The body goes to take, or without that into "body", and then finish is called. */
	int (*take)(struct exchange *x, const char *data, size_t len);
	handler *finish;
	struct sbx_buf body;
	size_t max_body, dropped;
	json_object *json; /* the body, once parsed */
	void *state;
	void (*release)(void *state);

	bool failed;
	struct sbx_error e;
	unsigned status;
	struct MHD_Response *response;
	/* For a reply that is streamed. Returns a count, or 0 at the end, or -1 to drop the connection. */
	ssize_t (*produce)(struct exchange *x, char *out, size_t max);
	carrier *carry;
};

struct route {
	const char *name; /* the method and the path, with up to two {} */
	handler *run;
	int flags;
};
enum {
	AT_ONCE = 1, /* it runs before the body has come */
	STREAM = 2,  /* it has Connect's envelopes */
	KEYLESS = 4, /* with AT_ONCE: it checks a credential other than the API key itself */
};

/* key.c */
int key_load(const char *given, struct sbx_buf *path, struct sbx_error *e);
/* Whether the key of any team is anywhere in text. */
bool holds_api_key(const char *text);

/* server.c */
int server_start(int listener, struct sbx_error *e);
/* New connections get the present config.certificate, and the open ones carry on. */
int server_restart(struct sbx_error *e);
const char *header(const struct exchange *x, const char *name);
/* Calls fn with each header until it returns -1. */
int each_header(struct exchange *x, int (*fn)(struct exchange *, const char *name, const char *value, void *),
    void *arg);

/* connections.c: connections, and their deadlines. */
struct connection *connection_open(int fd);
void connection_close(struct connection *c);
void connection_expire_at(struct connection *c, int64_t deadline);
/* The same, but never later than it was. */
void connection_expire_by(struct connection *c, int64_t deadline);
/* Follows the check of a credential. Past the limit, a client that has one takes the place of a stranger. */
handler connection_admit;
bool connection_is_surplus(const struct connection *c);
/* Waits for events on fd. Returns 1, or 0 at the deadline, or -1 once the client has left. */
int connection_wait(struct exchange *x, int fd, short events, int64_t deadline);
/* Sends it all, unless that stalls for x->patience or the client leaves. */
int connection_send(struct exchange *x, int fd, const char *data, size_t len);
/* Ends those that are past their deadlines. */
void connections_sweep(void);

/* reply.c. Each sets x->response and returns 0. */
int reply_bytes(struct exchange *x, unsigned status, const char *type, const char *data, size_t len);
/* Takes over value. NULL is no content. */
int reply_json(struct exchange *x, unsigned status, json_object *value);
int reply_stream(struct exchange *x, unsigned status, const char *type, uint64_t size);
int reply_failure(struct exchange *x);
/* For an error whose status is not the one that its code implies. */
#define refuse(x, code, ...) ((x)->status = (code), sbx_refuse(&(x)->e, SBX_INVALID, __VA_ARGS__))
json_object *error_body(const struct exchange *x);
/* Adds the last frame of a stream, with failure unless that is NULL. */
void add_last_envelope(struct sbx_buf *out, const struct sbx_error *failure);
void log_exchange(const struct exchange *x, bool whole);

/* route.c */
handler route;

/* access.c */
void access_start(void);
handler check_api_key, find_signer, enter_envd, enter_port, wake;
/* Admits a request that has this token in its Authorization. */
int check_bearer(struct exchange *x, const char *token);
/* Admits the holder of a link to a desktop. */
int check_ticket(struct exchange *x, const char *text, struct sbx_ticket *ticket);
struct secrets {
	char token[SBX_TOKEN_SIZE], traffic[SBX_TOKEN_SIZE];
};
int secrets_of(const char *id, struct secrets *s, struct sbx_error *e);

/* sandbox.c: records, keepers and agents. */
/* Only a running or paused one is found, and none that the gateway runs for itself. */
json_object *sandbox_load(const char *id, struct sbx_error *e);
/* Returns an array of all those of the request's team. */
json_object *team_sandboxes(struct exchange *x);
bool is_teams(const struct exchange *x, json_object *record);
json_object *settings_of(json_object *record);
bool has_public_ports(json_object *record);
/* Takes over request, and holds it to the team's quotas. Returns whether anything has changed, or -1. */
int ask_keeper(const char *id, json_object *request, struct sbx_error *e);
handler sandbox_lost, agent_dial;
/* Sends request on a new x->agent. Stores the reply unless reply is NULL. */
int agent_call(struct exchange *x, json_object *request, json_object **reply);
/* Waits for a frame's header. Returns as connection_wait does. */
int agent_frame(struct exchange *x, struct sbx_frame *f, int64_t deadline);
/* Reads the object of an ITEM or END frame. */
json_object *agent_object(struct exchange *x, const struct sbx_frame *f);
/* Waits for the next of those. Returns 1 for an item, 0 for the end, or -1. */
int agent_next(struct exchange *x, json_object **object);

/* describe.c */
int64_t started_at(json_object *record);
const char *template_of(json_object *record);
void set_instant(json_object *o, const char *key, int64_t ms);
/* What create, connect and fork return. */
json_object *describe_access(json_object *record, struct sbx_error *e);
/* What list returns. */
json_object *describe_detail(json_object *record);

/* The control plane. */
extern const struct route control_routes[];
handler create_v1, create_v2, fork_sandbox, list_v1, list_v2, get_metrics, get_prometheus;
extern const struct route template_routes[];
handler save_snapshot, list_snapshots, delete_snapshot;
/* Parses the body, if there is one, into x->json. */
int read_options(struct exchange *x, const struct sbx_field *fields);
int read_timeout(struct exchange *x, const char *key, int64_t seconds, int64_t *ms);
/* Reads a number from the query, and leaves *n as it is if there is none. */
int read_count(struct exchange *x, const char *key, int64_t most, int64_t *n);
/* Reads "limit" from the query, whose other keys must be among those given, each between spaces. */
int read_page(struct exchange *x, const char *keys, int64_t *limit);

/* The sandbox plane. */
extern const struct route process_routes[], filesystem_routes[];
handler download, upload, proxy;
/* upgrade.c */
void reply_upgrade(struct exchange *x, carrier *carry);

/* desktop.c */
int desktop_allow(const char *origin, struct sbx_error *e);
int desktop_start(const char *url, const struct sbx_address *address, int port, struct sbx_error *e);
handler route_desktop;

/* bridge.c */
/* Takes one of the desktop's places for viewers, until x->release, and connects x->agent to it. */
int bridge_open(struct exchange *x, const struct sbx_ticket *ticket);
carrier bridge_carry;

/* rpc.c */
/* Into x->json. */
handler parse_body;
/* Parses the one message of a call into x->json. */
int rpc_read(struct exchange *x, const struct sbx_field *fields);
/* Starts a request for the agent, for the account that the client names. */
json_object *request_as_user(struct exchange *x, const char *op);
/* Turns a frame from the agent into text. Returns 1 for more, 0 if it was the last, or -1. */
typedef int event_maker(struct exchange *x, const struct sbx_frame *f, struct sbx_buf *text);
/* Streams first, and then what make gives, with keepalive in any silence. */
int rpc_stream(struct exchange *x, const char *first, event_maker *make, const char *keepalive);
/* What Connect-Timeout-Ms says, or 0. */
int rpc_timeout(struct exchange *x, int64_t *ms);

/* entry.c: what the agent says of a file, as envd says it. */
json_object *file_request(struct exchange *x, const char *op, const char *verb, const char *path);
json_object *entry_info(json_object *entry);
json_object *written_info(json_object *entry);
json_object *event_info(json_object *event);
