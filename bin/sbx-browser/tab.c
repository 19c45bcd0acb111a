/* What a tab does by itself: loading, dialogs, downloads, hanging and crashing. */
#include "sbx-browser/tab.h"

#include <bsd/string.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"

enum {
	SILENCE_MS = 2000, /* after which a tab may have a dialog open */
	LEAVING_MS = 1000, /* for a navigation that a page has asked for to begin */
	ASKING_MS = 5000,  /* the same for a download */
	LEAST_GRACE_MS = 1500,
	MAX_NOTED = 100,
};

static void
note(json_object **list, json_object *item)
{
	if (*list == NULL)
		*list = sbx_json_array();
	if (sbx_json_length(*list) < MAX_NOTED)
		sbx_json_append(*list, item);
	else
		json_object_put(item);
}

/* A page that asks whether to leave it is left. */
static int
on_dialog(struct sbx_tab *t, json_object *params, struct sbx_error *e)
{
	const char *type = sbx_json_str(params, "type"), *message = sbx_json_str(params, "message");
	bool leaving = sbx_json_is(params, "type", "beforeunload"),
	     accept = leaving || (t->accepts && !t->recovering);

	sbx_devtools_send(&t->link, "Page.handleJavaScriptDialog",
	    SBX_OBJECT(SBX_BOOL("accept", accept),
		SBX_STR("promptText",
		    t->answer != NULL ? t->answer : sbx_json_str(params, "defaultPrompt"))));
	if (leaving || t->recovering)
		return 0;
	note(&t->dialogs, SBX_OBJECT(SBX_STR("type", type), SBX_STR("message", message)));
	if (accept)
		return 0;
	t->troubled = true;
	return sbx_refuse(e, SBX_DENIED,
	    "the page opened a dialog, which was dismissed (see --accept): %.16s: %.200s",
	    type != NULL ? type : "", message != NULL ? message : "");
}

static int
on_download(struct sbx_tab *t, json_object *params, struct sbx_error *e)
{
	if (sbx_json_is(params, "state", "inProgress") || t->downloading == 0)
		return 0;
	t->downloading--;
	if (!sbx_json_is(params, "state", "completed"))
		return t->recovering ?
		    0 :
		    sbx_refuse(e, SBX_DISCONNECTED,
			"a download failed: the server, the disk or the browser refused it");
	if (sbx_json_str(params, "filePath") != NULL)
		note(&t->downloads, sbx_json_string(sbx_json_str(params, "filePath")));
	return 0;
}

void
sbx_tab_expect_load(struct sbx_tab *t)
{
	t->state = SBX_TAB_LEAVING;
	t->left_at = sbx_now();
}

void
sbx_tab_expect_download(struct sbx_tab *t)
{
	t->download_due = SBX_MIN(sbx_now() + ASKING_MS, (sbx_now() + t->link.deadline) / 2);
}

static void
on_top_frame(struct sbx_tab *t, const char *method, json_object *params)
{
	if (strcmp(method, "Page.frameRequestedNavigation") == 0 &&
	    sbx_json_is(params, "disposition", "currentTab")) {
		sbx_tab_expect_load(t);
	} else if (strcmp(method, "Page.frameStartedLoading") == 0) {
		t->state = SBX_TAB_LOADING;
		t->download_due = 0;
	} else if ((strcmp(method, "Page.frameStoppedLoading") == 0 && t->state != SBX_TAB_LEAVING) ||
	    (strcmp(method, "Page.navigatedWithinDocument") == 0 && t->state == SBX_TAB_LEAVING)) {
		t->state = SBX_TAB_IDLE;
	}
}

static int
on_event(void *tab, const char *method, json_object *params, struct sbx_error *e)
{
	struct sbx_tab *t = tab;

	if (strcmp(method, "Inspector.targetCrashed") == 0) {
		t->crashed = t->troubled = true;
		return sbx_refuse(e, SBX_DISCONNECTED, "the tab has crashed, perhaps for want of memory");
	}
	if (strcmp(method, "Page.javascriptDialogOpening") == 0)
		return on_dialog(t, params, e);
	if (strcmp(method, "Browser.downloadProgress") == 0)
		return on_download(t, params, e);
	if (strcmp(method, "Browser.downloadWillBegin") == 0) {
		t->downloading++;
		t->download_due = 0;
	}
	t->detached |= strcmp(method, "Inspector.detached") == 0;
	t->opened_window |= strcmp(method, "Page.windowOpen") == 0;
	if (strcmp(method, "Page.domContentEventFired") == 0 && t->state == SBX_TAB_LOADING)
		t->state = SBX_TAB_PARSED;
	if (sbx_json_is(params, "frameId", t->id))
		on_top_frame(t, method, params);
	return 0;
}

/* The page's own process must answer this. */
static int
ping(struct sbx_tab *t, int64_t deadline, struct sbx_error *e)
{
	t->link.deadline = deadline;
	return sbx_devtools_do(&t->link, "Page.enable", NULL, e) == 0 || t->link.declined ? 0 : -1;
}

static int
begin_session(struct sbx_tab *t, int64_t patience, struct sbx_error *e)
{
	if (sbx_devtools_attach(&t->link, t->id, e) == -1)
		return -1;
	sbx_devtools_send(&t->link, "Inspector.enable", NULL);
	sbx_devtools_send(&t->link, "Browser.setDownloadBehavior",
	    SBX_OBJECT(SBX_STR("behavior", "default"), SBX_BOOL("eventsEnabled", true)));
	return ping(t, SBX_MIN(t->link.deadline, patience), e);
}

/*
 * A session cannot see or answer a dialog that was opened before it began. The browser dismisses one when its
 * tab leaves the front, but only while there is no session.
 */
static int
dismiss_old_dialog(struct sbx_tab *t, struct sbx_error *e)
{
	char other[SBX_TAB_ID_SIZE];

	sbx_devtools_leave(&t->link);
	if (sbx_browser_dial(&t->link, t->record, NULL, e) == -1 || sbx_tabs_add(&t->link, other, e) == -1 ||
	    sbx_tabs_raise(&t->link, t->id, e) == -1)
		return -1;
	return sbx_tabs_close(&t->link, other, e);
}

static int64_t
grace(const struct sbx_tab *t)
{
	return sbx_now() + (t->timeout_ms / 10 > LEAST_GRACE_MS ? t->timeout_ms / 10 : LEAST_GRACE_MS);
}

int
sbx_tab_attach(struct sbx_tab *t, const char *id, struct sbx_error *e)
{
	int64_t deadline = t->link.deadline;

	strlcpy(t->id, id, sizeof(t->id));
	t->link.listen = on_event;
	t->link.arg = t;

	int result = begin_session(t, sbx_now() + SILENCE_MS, e);
	if (result == -1 && e->code == SBX_TIMEOUT) {
		t->link.deadline = deadline = deadline > grace(t) ? deadline : grace(t);
		result = dismiss_old_dialog(t, e) == 0 ? begin_session(t, SBX_NEVER, e) : -1;
	}
	t->link.deadline = deadline;
	return result;
}

int
sbx_tab_settle(struct sbx_tab *t, bool parsed, struct sbx_error *e)
{
	while (sbx_now() < t->download_due)
		if (sbx_devtools_attend(&t->link, t->download_due, e) == -1)
			return -1;
	for (;;) {
		if (t->state == SBX_TAB_LEAVING && sbx_now() >= t->left_at + LEAVING_MS)
			t->state = SBX_TAB_IDLE;

		bool loaded = t->state == SBX_TAB_IDLE || (parsed && t->state == SBX_TAB_PARSED);
		if (loaded && t->downloading == 0)
			return 0;
		if (sbx_devtools_attend(&t->link,
			t->state == SBX_TAB_LEAVING ? t->left_at + LEAVING_MS : SBX_NEVER, e) == 0)
			continue;
		if (e->code != SBX_TIMEOUT)
			return -1;
		return sbx_refuse(e, SBX_TIMEOUT,
		    loaded ? "a download is not finished, and goes on" :
			t->state == SBX_TAB_PARSED ?
			     "the page is there, but not all that it loads (see --until)" :
			     "the page did not load in time");
	}
}

int
sbx_tab_pause(struct sbx_tab *t, int64_t ms, struct sbx_error *e)
{
	for (int64_t until = sbx_now() + ms; sbx_now() < until;)
		if (sbx_devtools_attend(&t->link, until, e) == -1)
			return -1;
	return 0;
}

static int
replace(struct sbx_tab *t, struct sbx_error *e)
{
	char fresh[SBX_TAB_ID_SIZE];

	t->link.deadline = grace(t) + 10 * LEAST_GRACE_MS;
	if (sbx_browser_dial(&t->link, t->record, NULL, e) == -1 || sbx_tabs_add(&t->link, fresh, e) == -1)
		return -1;
	return sbx_tabs_close(&t->link, t->id, e);
}

/* A script can be stopped only through a session that began before it did. */
void
sbx_tab_recover(struct sbx_tab *t, struct sbx_error *e)
{
	struct sbx_error ignored;

	if (!t->link.attached || (!t->troubled && e->code != SBX_TIMEOUT))
		return;
	t->recovering = true;
	if (!t->crashed && ping(t, grace(t), &ignored) == 0)
		return;
	if (!t->crashed) {
		sbx_devtools_send(&t->link, "Page.stopLoading", NULL);
		sbx_devtools_send(&t->link, "Runtime.terminateExecution", NULL);
		if (ping(t, grace(t), &ignored) == 0) {
			sbx_error_set(e, e->code, "%s; the page's script or its loading was stopped", e->msg);
			return;
		}
	}
	if (replace(t, &ignored) == 0)
		sbx_error_set(e, e->code, "%s; the tab was replaced by a blank one", e->msg);
}

void
sbx_tab_free(struct sbx_tab *t)
{
	sbx_devtools_close(&t->link);
	sbx_json_putp(&t->dialogs);
	sbx_json_putp(&t->downloads);
}
