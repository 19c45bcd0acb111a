/* A session with one tab, for the length of one step. */
#pragma once

#include "sbx-browser/browser.h"

/* Must not move once it is open. */
struct sbx_tab {
	struct sbx_devtools link;
	json_object *record; /* borrowed */
	int64_t timeout_ms;
	bool accepts;	    /* dialogs are accepted, and are no failure */
	const char *answer; /* for a prompt, or NULL */

	char id[SBX_TAB_ID_SIZE]; /* also that of its top frame */
	enum { SBX_TAB_IDLE, SBX_TAB_LEAVING, SBX_TAB_LOADING, SBX_TAB_PARSED } state;
	int64_t left_at;
	bool crashed, detached, troubled, recovering;
	bool opened_window;
	json_object *dialogs, *downloads;
	size_t downloading;
	int64_t download_due; /* for one that has been asked for to begin, or 0 */
};

/* tab.c */

/* The link must be open, and the fields down to "answer" set. */
int sbx_tab_attach(struct sbx_tab *t, const char *id, struct sbx_error *e);
/* Notes that a navigation has been asked for. */
void sbx_tab_expect_load(struct sbx_tab *t);
/* The same for a download, of which the browser says nothing until the server has answered. */
void sbx_tab_expect_download(struct sbx_tab *t);
/* Waits for the navigation and the downloads that have begun. With parsed, a page need not have its images.
 */
int sbx_tab_settle(struct sbx_tab *t, bool parsed, struct sbx_error *e);
/* Waits so long, and attends to events meanwhile. */
int sbx_tab_pause(struct sbx_tab *t, int64_t ms, struct sbx_error *e);
/* After the failure e: leaves a tab that answers, and adds to e what that cost. */
void sbx_tab_recover(struct sbx_tab *t, struct sbx_error *e);
void sbx_tab_free(struct sbx_tab *t);

/* page.c: the functions of page.js, which run where the page's own scripts cannot reach or change them. */

/*
 * Returns objects with each frame's "id", a "tag" for its document, and the URL as "unreachable" if that is
 * an error page. The top frame is the first.
 */
json_object *sbx_page_frames(struct sbx_tab *t, struct sbx_error *e);

struct sbx_element {
	char frame[SBX_TAB_ID_SIZE];
	char handle[SBX_TAB_ID_SIZE]; /* "" for the document of the top frame */
	bool downloads;		      /* it is a link that does */
};

/* Calls one on an element, or with NULL on the document. It takes over argument, and returns an object. */
json_object *sbx_page_call(struct sbx_tab *t, const struct sbx_element *on, const char *function,
    json_object *argument, struct sbx_error *e);
/*
 * Finds the element that target names, and calls one on it until the result has no "obstacle". Without a
 * target it is called on the document.
 */
json_object *sbx_page_await(struct sbx_tab *t, const char *target, struct sbx_element *found,
    const char *function, json_object *argument, struct sbx_error *e);
/* Waits until target names nothing that is visible. */
int sbx_page_await_absence(struct sbx_tab *t, const char *target, struct sbx_error *e);
/* Adds to a point in a frame what makes it one in the tab. */
int sbx_page_offset(struct sbx_tab *t, const char *frame, double *x, double *y, struct sbx_error *e);
/* Whether the result of a script is an exception, which is then put in e. */
bool sbx_page_threw(json_object *result, struct sbx_error *e);
