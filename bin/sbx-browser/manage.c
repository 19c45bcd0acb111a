/* Verbs for the whole browser. They work whatever state its pages are in. */
#include <string.h>

#include "base/text.h"
#include "client/port.h"
#include "desktop/rfb.h"
#include "steps.h"

static json_object *
get_cookies(struct sbx_devtools *link, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *result = sbx_devtools_call(link, "Storage.getCookies", NULL, e);
	json_object *cookies = sbx_json_get(result, "cookies");

	if (result == NULL)
		return NULL;
	return json_object_is_type(cookies, json_type_array) ? json_object_get(cookies) : sbx_json_array();
}

static int
set_cookies(struct sbx_devtools *link, json_object *cookies, struct sbx_error *e)
{
	if (sbx_json_length(cookies) == 0)
		return 0;
	return sbx_devtools_do(link, "Storage.setCookies",
	    SBX_OBJECT({ "cookies", json_object_get(cookies) }), e);
}

/* The new ones are tried first, so that a mistake in them costs none of the old. */
int
do_cookies(struct step *s)
{
	struct sbx_devtools *link = &s->tab.link;
	json_object *given = sbx_json_get(s->fields, "set");

	if (sbx_devtools_attach(link, NULL, s->e) == -1 || set_cookies(link, given, s->e) == -1)
		return link->declined ?
		    sbx_refuse(s->e, SBX_INVALID, "a cookie needs a name, a value, and a url or domain; %s",
			s->e->msg) :
		    -1;
	if (sbx_json_bool(s->fields, "clear") &&
	    (sbx_devtools_do(link, "Storage.clearCookies", NULL, s->e) == -1 ||
		set_cookies(link, given, s->e) == -1))
		return -1;

	json_object *cookies = get_cookies(link, s->e);
	return cookies != NULL ? set_value(s, cookies) : -1;
}

static int
report_tabs(struct step *s)
{
	json_object *tabs = sbx_tabs_list(&s->tab.link, s->e);

	return tabs != NULL ? set_value(s, tabs) : -1;
}

int
do_tabs(struct step *s)
{
	char id[SBX_TAB_ID_SIZE];

	if (text_field(s, "tab") != NULL &&
	    (sbx_tabs_find(&s->tab.link, text_field(s, "tab"), id, s->e) == -1 ||
		sbx_tabs_raise(&s->tab.link, id, s->e) == -1))
		return -1;
	return report_tabs(s);
}

int
do_close(struct step *s)
{
	struct sbx_devtools *link = &s->tab.link;
	const char *wanted = text_field(s, "tab");
	char id[SBX_TAB_ID_SIZE];
	bool absent = false;

	if (sbx_browser_dial(link, s->record, &absent, s->e) == -1) {
		if (absent && wanted != NULL)
			return sbx_refuse(s->e, SBX_NOT_FOUND, "no such tab: %.64s", wanted);
		return absent ? set_value(s, sbx_json_array()) : -1;
	}

	SBX_AUTOPUT json_object *tabs = sbx_tabs_find(link, wanted, id, s->e) == 0 ?
	    sbx_tabs_list(link, s->e) :
	    NULL;
	if (tabs == NULL)
		return -1;
	if (sbx_json_length(tabs) > 1 && !sbx_json_bool(s->fields, "all"))
		return sbx_tabs_close(link, id, s->e) == 0 ? report_tabs(s) : -1;
	return sbx_browser_quit(link, s->record, s->e) == 0 ? set_value(s, sbx_json_array()) : -1;
}

/* The current tab is opened last, and the blank one that the browser starts with is closed. */
static int
reopen(struct step *s, json_object *tabs, json_object *cookies)
{
	struct sbx_devtools *link = &s->tab.link;
	char blank[SBX_TAB_ID_SIZE];
	bool opened = false;

	if (sbx_tabs_find(link, NULL, blank, s->e) == -1 || sbx_devtools_attach(link, NULL, s->e) == -1)
		return -1;
	if (set_cookies(link, cookies, s->e) == -1 && !link->declined)
		return -1;
	for (size_t i = sbx_json_length(tabs); i-- > 0;) {
		const char *url = sbx_json_str(json_object_array_get_idx(tabs, i), "url");

		if (url == NULL || sbx_after(url, "http") == NULL)
			continue;
		if (sbx_devtools_do(link, "Target.createTarget", SBX_OBJECT(SBX_STR("url", url)), s->e) == -1)
			return -1;
		opened = true;
	}
	if (sbx_browser_dial(link, s->record, NULL, s->e) == -1)
		return -1;
	return opened ? sbx_tabs_close(link, blank, s->e) : 0;
}

/* A browser that was started without a screen cannot get one, so another takes its place. */
static int
move_to_screen(struct step *s)
{
	struct sbx_devtools *link = &s->tab.link;
	SBX_AUTOPUT json_object *tabs = sbx_tabs_list(link, s->e);
	SBX_AUTOPUT json_object *cookies = tabs != NULL && sbx_devtools_attach(link, NULL, s->e) == 0 ?
	    get_cookies(link, s->e) :
	    NULL;

	if (cookies == NULL || sbx_browser_dial(link, s->record, NULL, s->e) == -1 ||
	    sbx_browser_quit(link, s->record, s->e) == -1 || sbx_browser_reach(link, s->record, s->e) == -1)
		return -1;
	return reopen(s, tabs, cookies);
}

int
do_start(struct step *s)
{
	SBX_AUTOPUT json_object *version = NULL;
	SBX_AUTOCLOSE int screen = sbx_port_dial(s->record, SBX_VNC_PORT, NULL, s->e);

	if (sbx_devtools_ask(&s->tab.link, "version", "", &version, s->e) == -1)
		return -1;

	const char *agent = sbx_json_str(version, "User-Agent");
	if (screen != -1 && agent != NULL && strstr(agent, "Headless") != NULL && move_to_screen(s) == -1)
		return -1;
	return report_tabs(s);
}
