/*
 * One connection to Chromium's DevTools server. It carries HTTP requests, and may then become a session. All
 * that the browser says is parsed by the confined program of desktop/reader.h.
 */
#pragma once

#include <sys/types.h>

#include "json/json.h"

/* Browsers keep pages from connecting to this port, whatever the host. */
#define SBX_DEVTOOLS_PORT 6566
/* Chromium refuses a Host that is a name. */
#define SBX_DEVTOOLS_HOST "127.0.0.1:6566"

/* Starts as SBX_DEVTOOLS_CLOSED. Its reader dies with the thread that first waits for an answer. */
struct sbx_devtools {
	int fd;
	int64_t deadline;
	/* Gets each event. A return of -1 ends the wait that is under way, with that error. May be NULL. */
	int (*listen)(void *arg, const char *method, json_object *params, struct sbx_error *e);
	void *arg;

	pid_t reader;
	int channel;
	struct sbx_buf unsent, reports;
	size_t taken; /* of the reports */

	bool attached;
	bool declined; /* the latest call failed because the browser answered with an error */
	int64_t last_id, awaited;
	json_object *answer;
	bool interrupted;
	struct sbx_error interruption;
};

/* clang-format off */
#define SBX_DEVTOOLS_CLOSED { .fd = -1, .channel = -1 }
/* clang-format on */
#define SBX_AUTODEVTOOLS SBX_AUTO(sbx_devtools_close)

/* Takes over fd. The deadline and the listener stay as they are. */
void sbx_devtools_open(struct sbx_devtools *d, int fd);
/* Ends a session, and waits until the browser has noticed. */
void sbx_devtools_leave(struct sbx_devtools *d);
void sbx_devtools_close(struct sbx_devtools *d);

/* Asks for /json/VERB followed by target. A JSON answer goes to *answer, unless that is NULL. */
int sbx_devtools_ask(struct sbx_devtools *d, const char *verb, const char *target, json_object **answer,
    struct sbx_error *e);
/*
 * Asks for a session with the whole browser, and returns the connection with the answer unread. key is
 * Sec-WebSocket-Key.
 */
int sbx_devtools_hand_over(struct sbx_devtools *d, const char *key, struct sbx_error *e);
/* Begins a session with a tab, or with NULL the whole browser. */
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
