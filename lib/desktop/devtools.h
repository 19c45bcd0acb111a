/* One connection to Chromium's DevTools server. It carries HTTP requests, and may then become a session. */
#pragma once

#include "net/websocket.h"
#include "json/json.h"

/* Browsers keep pages from connecting to this port, whatever the host. */
#define SBX_DEVTOOLS_PORT 6566
/* Chromium refuses a Host that is a name. */
#define SBX_DEVTOOLS_HOST "127.0.0.1:6566"

/* Starts with the socket's descriptor at -1, and must not move once it is open. */
struct sbx_devtools {
	struct sbx_websocket socket;
	int64_t deadline;
	/* Gets each event. A return of -1 ends the wait that is under way, with that error. May be NULL. */
	int (*listen)(void *arg, const char *method, json_object *params, struct sbx_error *e);
	void *arg;

	bool declined; /* the latest call failed because the browser answered with an error */
	int64_t last_id, awaited;
	json_object *answer;
	bool interrupted;
	struct sbx_error interruption;
};

#define SBX_AUTODEVTOOLS SBX_AUTO(sbx_devtools_close)

/* Takes over fd. The deadline and the listener stay as they are. */
void sbx_devtools_open(struct sbx_devtools *d, int fd);
/* Ends a session, and waits until the browser has noticed. */
void sbx_devtools_leave(struct sbx_devtools *d);
void sbx_devtools_close(struct sbx_devtools *d);

/* Asks for /json/VERB followed by target. A JSON answer goes to *answer, unless that is NULL. */
int sbx_devtools_ask(struct sbx_devtools *d, const char *verb, const char *target, json_object **answer,
    struct sbx_error *e);
/* Sends the request for a session with a tab, or with NULL the whole browser. key is Sec-WebSocket-Key. */
int sbx_devtools_knock(struct sbx_devtools *d, const char *tab, const char *key, struct sbx_error *e);
/* The same, and waits for the answer. */
int sbx_devtools_attach(struct sbx_devtools *d, const char *tab, struct sbx_error *e);

/* These take over params, which may be NULL. The first only queues, and its answer is dropped. */
void sbx_devtools_send(struct sbx_devtools *d, const char *method, json_object *params);
json_object *sbx_devtools_call(struct sbx_devtools *d, const char *method, json_object *params,
    struct sbx_error *e);
/* For a call whose result does not matter. */
int sbx_devtools_do(struct sbx_devtools *d, const char *method, json_object *params, struct sbx_error *e);
/* Waits until something arrives, or until that time. It fails at the deadline. */
int sbx_devtools_attend(struct sbx_devtools *d, int64_t until, struct sbx_error *e);

/* Whether it can be an id of a tab, a frame or a document, and so part of a path. */
bool sbx_devtools_is_id(const char *text);
