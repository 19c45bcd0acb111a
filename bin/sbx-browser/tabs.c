/* The list of tabs. The browser keeps it in the order in which they were last in front, so we keep no state.
 */
#include <bsd/string.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "sbx-browser/browser.h"

enum { LOOK_MS = 20, FIRST_TAB_MS = 5000 };

/* The list is made for a web page, and so has its titles escaped. */
static json_object *
title_of(const char *html)
{
	static const char *const entities[] = { "<&lt;", ">&gt;", "&&amp;", "\"&quot;", "'&#39;" };
	SBX_AUTOBUF struct sbx_buf title = { 0 };

	for (sbx_buf_puts(&title, ""); html != NULL && *html != '\0';) {
		size_t i = 0;

		while (i < SBX_COUNT(entities) && sbx_after(html, entities[i] + 1) == NULL)
			i++;
		sbx_buf_add(&title, i < SBX_COUNT(entities) ? entities[i] : html, 1);
		html += i < SBX_COUNT(entities) ? strlen(entities[i] + 1) : 1;
	}
	return sbx_json_string(title.data);
}

static json_object *
list_now(struct sbx_devtools *d, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *targets = NULL;

	if (sbx_devtools_ask(d, "list", "", &targets, e) == -1)
		return NULL;

	json_object *tabs = sbx_json_array();
	for (size_t i = 0; i < sbx_json_length(targets); i++) {
		json_object *target = json_object_array_get_idx(targets, i);

		if (sbx_json_is(target, "type", "page") && sbx_devtools_is_id(sbx_json_str(target, "id")))
			sbx_json_append(tabs,
			    SBX_OBJECT(SBX_STR("tab", sbx_json_str(target, "id")),
				SBX_STR("url", sbx_json_str(target, "url")),
				{ "title", title_of(sbx_json_str(target, "title")) },
				SBX_BOOL("current", sbx_json_length(tabs) == 0)));
	}
	return tabs;
}

/* The server is up before the first tab is, and it may be another caller who has started it. */
json_object *
sbx_tabs_list(struct sbx_devtools *d, struct sbx_error *e)
{
	int64_t until = sbx_now() + SBX_MIN((d->deadline - sbx_now()) / 2, FIRST_TAB_MS);

	for (;; usleep(LOOK_MS * 1000)) {
		SBX_AUTOPUT json_object *tabs = list_now(d, e);

		if (tabs == NULL || sbx_json_length(tabs) > 0 || sbx_now() >= until)
			return json_object_get(tabs);
	}
}

int
sbx_tabs_find(struct sbx_devtools *d, const char *wanted, char id[SBX_TAB_ID_SIZE], struct sbx_error *e)
{
	SBX_AUTOPUT json_object *tabs = sbx_tabs_list(d, e);

	if (tabs == NULL)
		return -1;
	for (size_t i = 0; i < sbx_json_length(tabs); i++) {
		const char *tab = sbx_json_str(json_object_array_get_idx(tabs, i), "tab");

		if (wanted == NULL || strcmp(wanted, tab) == 0) {
			strlcpy(id, tab, SBX_TAB_ID_SIZE);
			return 0;
		}
	}
	return wanted == NULL ? sbx_tabs_add(d, id, e) :
				sbx_refuse(e, SBX_NOT_FOUND, "no such tab: %.64s", wanted);
}

int
sbx_tabs_add(struct sbx_devtools *d, char id[SBX_TAB_ID_SIZE], struct sbx_error *e)
{
	SBX_AUTOPUT json_object *target = NULL;

	if (sbx_devtools_ask(d, "new?", "about:blank", &target, e) == -1)
		return -1;
	if (!sbx_devtools_is_id(sbx_json_str(target, "id")))
		return sbx_refuse(e, SBX_CORRUPT, "the browser names no new tab");
	strlcpy(id, sbx_json_str(target, "id"), SBX_TAB_ID_SIZE);
	return 0;
}

int
sbx_tabs_raise(struct sbx_devtools *d, const char *id, struct sbx_error *e)
{
	return sbx_devtools_ask(d, "activate/", id, NULL, e);
}

int
sbx_tabs_close(struct sbx_devtools *d, const char *id, struct sbx_error *e)
{
	char same[SBX_TAB_ID_SIZE];

	if (sbx_devtools_ask(d, "close/", id, NULL, e) == 0)
		while (sbx_tabs_find(d, id, same, e) == 0)
			usleep(LOOK_MS * 1000);
	return e->code == SBX_NOT_FOUND ? 0 : -1;
}
