/*
 * What has happened to the owner's sandboxes: an event on each line of two files that take turns. See
 * sbx-log(1). Nothing fails for want of an event, so one that cannot be written is dropped.
 */
#pragma once

#include "json/json.h"

/* fields, which may be NULL, are taken over. They must hold no token and no variable's value. */
void sbx_history_add(const char *id, const char *event, json_object *fields);

/* Whether the sandbox is in this user's home. Another user's has its events there. */
bool sbx_history_covers(const char *id);

/* Starts as SBX_NEW_HISTORY. */
struct sbx_history {
	int file;	     /* the one that was current at the last read, or -1 */
	struct sbx_buf text; /* what has been read */
	size_t at;	     /* how much of that has been handed out */
};
#define SBX_NEW_HISTORY \
	{ \
		.file = -1 \
	}
#define SBX_AUTOHISTORY SBX_AUTO(sbx_history_close)
void sbx_history_close(struct sbx_history *h);

/* Reads what has been added since the last call, and at first all that there is. */
int sbx_history_read(struct sbx_history *h, struct sbx_error *e);
/* The next event that has been read, or NULL. Unless NULL, id and event say which ones count. */
json_object *sbx_history_next(struct sbx_history *h, const char *id, const char *event);

/* Returns whether it has seen enough of that event's sandbox. */
typedef bool sbx_history_visitor(json_object *event, void *arg);
/* Visits the events of these sandboxes from the latest back to their start, and reads no more than it must.
 */
void sbx_history_look_back(const struct sbx_list *ids, sbx_history_visitor *visit, void *arg);
/* For a writer whose event depends on what it reads first. Returns a descriptor to close, or -1. */
int sbx_history_lock(void);

#define SBX_KEEPER_WAS_KILLED "its keeper was killed, or the host restarted"
#define SBX_OWNER_HAS_GONE "the process that owned it has ended"
#define SBX_WAS_STOPPED "it was stopped"

/* For asking about many sandboxes. Starts as { .history = SBX_NEW_HISTORY }. */
struct sbx_ends {
	struct sbx_history history;
	json_object *ids;
};
/* Whether the sandbox has an "end" event by now. No part of the history is read twice. */
bool sbx_ends_include(struct sbx_ends *ends, const char *id);
void sbx_ends_close(struct sbx_ends *ends);

/* If an error says no more than that the record's sandbox is gone, adds why, and "end_reason" to the record.
 */
void sbx_history_explain(json_object *record, struct sbx_error *e);
