/* Going to pages, and waiting on them. */
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "client/connect.h"
#include "policy/policy.h"
#include "steps.h"
#include "wire/message.h"

#define NO_NETWORK "the sandbox has no network: see 'sbx-egress on'"

enum { MAX_URL = 2 << 20, WINDOW_MS = 1000, LOOK_MS = 20 };

/* A policy's --resolve does not reach the sandbox's own loopback, so none is given. */
static bool
is_own(const struct sbx_host *host)
{
	struct sbx_address known[SBX_MAX_ADDRESSES];

	return sbx_known_addresses(&(struct sbx_policy){ 0 }, host, known) > 0 &&
	    sbx_address_is_loopback(&known[0]);
}

/* Only for a clear message: sbx-egress judges each connection, with the addresses that a name then has. */
static int
check_policy(struct step *s, const struct sbx_url *url)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("egress");
	SBX_AUTOPUT json_object *reply = sbx_ask_keeper(s->record, request, true, s->e);
	SBX_AUTOPOLICY struct sbx_policy policy = { 0 };
	SBX_AUTOBUF struct sbx_buf why = { 0 };
	struct sbx_verdict verdict;

	/* The keeper shows the policy only to the sandbox's owner. */
	if (reply == NULL)
		return 0;
	if (!sbx_json_is(sbx_json_get(reply, "egress"), "state", "on"))
		return sbx_refuse(s->e, SBX_DENIED, NO_NETWORK);
	if (sbx_policy_load(&policy, sbx_json_get(reply, "policy"), s->e) == -1)
		return -1;
	if (sbx_judge_host(&policy, &url->host, url->port, &verdict) || verdict.reason == SBX_REASON_OK)
		return 0;
	sbx_verdict_explain(&verdict, &why);
	return sbx_refuse(s->e, SBX_DENIED, "%.255s:%d: %s", url->host.text, url->port, why.data);
}

int
check_goto(struct step *s)
{
	const char *text = text_field(s, "url");
	struct sbx_url url;

	if (strcmp(text, "about:blank") == 0)
		return 0;
	if (strlen(text) > MAX_URL)
		return sbx_refuse(s->e, SBX_LIMIT, "the URL is longer than 2 MiB");

	enum sbx_url_kind kind = sbx_url_parse(text, strlen(text), &url);
	if (kind == SBX_URL_INVALID)
		return sbx_refuse(s->e, SBX_INVALID, "\"%.100s\" is not a URL such as https://example.org",
		    text);
	if (kind != SBX_URL_WEB)
		return sbx_refuse(s->e, SBX_DENIED,
		    "\"%.100s\" is refused: only http://, https:// and about:blank are opened", text);
	return is_own(&url.host) ? 0 : check_policy(s, &url);
}

static int
explain_network(const char *fault, struct sbx_error *e)
{
	if (strstr(fault, "ERR_PROXY_CONNECTION_FAILED") != NULL)
		return sbx_refuse(e, SBX_DENIED, NO_NETWORK);
	if (strstr(fault, "ERR_TUNNEL_CONNECTION_FAILED") != NULL)
		return sbx_refuse(e, SBX_DENIED,
		    "sbx-egress refused or could not reach the server: see 'sbx-egress log'");
	return sbx_refuse(e, strstr(fault, "ERR_UNSAFE_") != NULL ? SBX_DENIED : SBX_DISCONNECTED,
	    "the page did not load: %.100s", fault);
}

/* Returns what page.js says of it. */
static json_object *
report_place(struct step *s)
{
	struct sbx_element document;
	SBX_AUTOPUT json_object *seen = sbx_page_await(&s->tab, NULL, &document, "describe", NULL, s->e);
	SBX_AUTOPUT json_object *frames = NULL;
	const char *url = sbx_json_str(seen, "url"), *title = sbx_json_str(seen, "title");

	if (seen == NULL)
		return NULL;
	if (sbx_json_str(seen, "fault") != NULL) {
		if ((frames = sbx_page_frames(&s->tab, s->e)) == NULL)
			return NULL;
		url = sbx_json_str(json_object_array_get_idx(frames, 0), "unreachable");
	}

	json_object *place = SBX_OBJECT(SBX_STR("url", url != NULL ? url : ""),
	    SBX_INT("status", sbx_json_int(seen, "status", 0)), SBX_STR("title", title != NULL ? title : ""));
	sbx_json_merge(s->result, place);
	set_value(s, place);
	return json_object_get(seen);
}

static int
arrive(struct step *s)
{
	if (sbx_tab_settle(&s->tab, sbx_json_is(s->fields, "until", "parsed"), s->e) == -1)
		return -1;

	SBX_AUTOPUT json_object *seen = report_place(s);
	if (sbx_json_str(seen, "fault") != NULL && sbx_json_int(seen, "status", 0) == 0)
		return explain_network(sbx_json_str(seen, "fault"), s->e);
	return seen != NULL ? 0 : -1;
}

int
do_goto(struct step *s)
{
	struct sbx_tab *t = &s->tab;
	SBX_AUTOPUT json_object *result = sbx_devtools_call(&t->link, "Page.navigate",
	    SBX_OBJECT(SBX_STR("url", text_field(s, "url"))), s->e);
	const char *fault = sbx_json_str(result, "errorText");

	if (result == NULL)
		return s->e->code == SBX_TIMEOUT ?
		    sbx_refuse(s->e, SBX_TIMEOUT, "the server did not answer in time") :
		    -1;
	while (sbx_json_bool(result, "isDownload") && t->downloading == 0 && t->downloads == NULL)
		if (sbx_devtools_attend(&t->link, SBX_NEVER, s->e) == -1)
			return -1;
	if (sbx_tab_settle(t, sbx_json_is(s->fields, "until", "parsed"), s->e) == -1)
		return -1;
	/* The browser has a page of its own for an error without a body. */
	if (fault != NULL && t->downloads == NULL && strstr(fault, "ERR_HTTP_RESPONSE_CODE_FAILURE") == NULL)
		return explain_network(fault, s->e);

	SBX_AUTOPUT json_object *seen = report_place(s);
	const char *said = t->downloads == NULL ? sbx_json_str(seen, "said") : NULL;
	if (said != NULL && (said = sbx_after(said, "sbx-egress: ")) != NULL)
		return sbx_refuse(s->e,
		    sbx_json_int(seen, "status", 0) == 403 ? SBX_DENIED : SBX_DISCONNECTED, "%.*s",
		    (int)SBX_MIN(strcspn(said, "\n"), 300), said);
	return seen != NULL ? 0 : -1;
}

int
do_back(struct step *s)
{
	SBX_AUTOPUT json_object *history = sbx_devtools_call(&s->tab.link, "Page.getNavigationHistory", NULL,
	    s->e);
	json_object *entries = sbx_json_get(history, "entries");
	int64_t at = sbx_json_int(history, "currentIndex", 0);

	if (history == NULL)
		return -1;
	if (at < 1 || (size_t)at > sbx_json_length(entries))
		return sbx_refuse(s->e, SBX_NOT_FOUND, "the tab has no earlier page");
	sbx_tab_expect_load(&s->tab);
	if (sbx_devtools_do(&s->tab.link, "Page.navigateToHistoryEntry",
		SBX_OBJECT(SBX_INT("entryId",
		    sbx_json_int(json_object_array_get_idx(entries, (size_t)at - 1), "id", 0))),
		s->e) == -1)
		return -1;
	return arrive(s);
}

static int
await(struct step *s, const char *target, const char *function, const char *argument)
{
	struct sbx_element found;
	SBX_AUTOPUT json_object *result = sbx_page_await(&s->tab, target, &found, function,
	    sbx_json_string(argument), s->e);

	return result != NULL ? 0 : -1;
}

int
do_wait(struct step *s)
{
	const char *target = text_field(s, "target"), *url = text_field(s, "url_has");
	bool gone = sbx_json_bool(s->fields, "gone");

	if (gone && target == NULL)
		return sbx_refuse(s->e, SBX_INVALID, "\"gone\" needs a target");
	if (sbx_tab_pause(&s->tab, s->time_ms, s->e) == -1 ||
	    (url != NULL && await(s, NULL, "address", url) == -1) ||
	    (target == NULL && s->time_ms == 0 && await(s, NULL, "loaded", NULL) == -1) ||
	    (target != NULL &&
		(gone ? sbx_page_await_absence(&s->tab, target, s->e) : await(s, target, "visible", NULL)) ==
		    -1))
		return -1;

	SBX_AUTOPUT json_object *seen = report_place(s);
	return seen != NULL ? 0 : -1;
}

/* The tab that is now in front is the one that the next step gets, so that is the one to wait for. */
static int
follow_current_tab(struct step *s)
{
	struct sbx_tab *t = &s->tab;
	char id[SBX_TAB_ID_SIZE];

	if (sbx_browser_dial(&t->link, s->record, NULL, s->e) == -1)
		return -1;
	for (int64_t until = sbx_now() + WINDOW_MS;; usleep(LOOK_MS * 1000)) {
		if (sbx_tabs_find(&t->link, NULL, id, s->e) == -1)
			return -1;
		if (strcmp(id, t->id) != 0 || sbx_now() >= until)
			break;
	}
	t->state = SBX_TAB_IDLE;
	if (sbx_tab_attach(t, id, s->e) == -1)
		return -1;
	return await(s, NULL, "loaded", text_field(s, "until"));
}

int
finish_input(struct step *s, int sent)
{
	struct sbx_tab *t = &s->tab;
	SBX_AUTOPUT json_object *done = sent == 0 ? sbx_page_call(t, NULL, "yield", NULL, s->e) : NULL;
	/* A page may close its own tab. */
	bool closed = done == NULL && s->e->code == SBX_DISCONNECTED && !t->troubled && t->detached;

	if (done == NULL && !closed && (sent == -1 || !t->link.declined))
		return -1;
	if ((closed || t->opened_window) && follow_current_tab(s) == -1)
		return -1;
	return arrive(s);
}
