/* The Chromium of the sandbox that a record names: its process and its tabs. See sbx-browser(1). */
#pragma once

#include "desktop/devtools.h"

#define SBX_TAB_ID_SIZE 64

/* launch.c */

/* Opens d. Unless absent is NULL, stores whether a failure means only that no browser runs. */
int sbx_browser_dial(struct sbx_devtools *d, json_object *record, bool *absent, struct sbx_error *e);
/* Opens d, after starting the browser if need be. The time that takes is added to d's deadline. */
int sbx_browser_reach(struct sbx_devtools *d, json_object *record, struct sbx_error *e);
/* Ends the browser that d is open to, and waits until it is gone. */
int sbx_browser_quit(struct sbx_devtools *d, json_object *record, struct sbx_error *e);

/* tabs.c. For a connection that is no session yet. */

/* Returns objects with "tab", "url", "title" and "current". The current one, last in front, is the first. */
json_object *sbx_tabs_list(struct sbx_devtools *d, struct sbx_error *e);
/* The id of the current tab, which is opened if there is none, or else wanted, if that exists. */
int sbx_tabs_find(struct sbx_devtools *d, const char *wanted, char id[SBX_TAB_ID_SIZE], struct sbx_error *e);
/* Opens a blank one, which becomes the current one. */
int sbx_tabs_add(struct sbx_devtools *d, char id[SBX_TAB_ID_SIZE], struct sbx_error *e);
int sbx_tabs_raise(struct sbx_devtools *d, const char *id, struct sbx_error *e);
/* Returns once it is gone. */
int sbx_tabs_close(struct sbx_devtools *d, const char *id, struct sbx_error *e);
