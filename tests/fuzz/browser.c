/* What a hostile page, or a program in the browser's place, can say to sbx-browser. */
#include "fuzz.h"
#include "sbx-browser/outline.h"

#define AUTOTAB SBX_AUTO(sbx_tab_free)
#define NO_TAB \
	{ \
		.link = { .fd = -1, .channel = -1, .deadline = sbx_now() + 30000 }, .id = "A1" \
	}

static void
find_tab(struct bytes in)
{
	AUTOTAB struct sbx_tab t = NO_TAB;

	sbx_devtools_open(&t.link, handed_over(as_pieces(in)));
	if (OK(sbx_tabs_find(&t.link, NULL, t.id, &e)))
		REQUIRE(sbx_devtools_is_id(t.id));
}

static void
call_browser(struct bytes in)
{
	AUTOTAB struct sbx_tab t = NO_TAB;
	SBX_AUTOPUT json_object *result = NULL;

	sbx_devtools_open(&t.link, handed_over(as_stream(in)));
	if (OK(sbx_devtools_attach(&t.link, NULL, &e)))
		GOT(result = sbx_devtools_call(&t.link, "Page.enable", NULL, &e));
}

static void
add_message(struct sbx_buf *out, const char *text, size_t len)
{
	char header[] = { (char)0x81, (char)SBX_MIN(len, 126), (char)(len >> 8), (char)len };

	sbx_buf_add(out, header, len < 126 ? 2 : 4);
	sbx_buf_add(out, text, len);
}

/* Each line is an event. The answer that attaching waits for comes after them, and then the end. */
static bool
attach(struct sbx_tab *t, struct bytes events)
{
	static const char last[] = "{\"id\":3,\"result\":{}}";
	SBX_AUTOBUF struct sbx_buf speech = { 0 };

	sbx_buf_puts(&speech, "HTTP/1.1 101 Yes\r\n\r\n");
	while (events.len > 0) {
		struct bytes line = cut(&events, '\n');

		add_message(&speech, line.data, line.len);
	}
	add_message(&speech, last, strlen(last));
	sbx_devtools_open(&t->link, handed_over(as_stream(kept(&speech))));
	return OK(sbx_tab_attach(t, "A1", &e));
}

static void
hear_events(struct bytes in)
{
	AUTOTAB struct sbx_tab t = NO_TAB;

	t.accepts = below(2);
	if (attach(&t, in))
		OK(sbx_tab_settle(&t, below(2), &e));

	SBX_AUTOPUT json_object *noted = SBX_OBJECT({ "dialogs", json_object_get(t.dialogs) },
	    { "downloads", json_object_get(t.downloads) });
	check_printable(noted);
}

/* A node is one line, whatever the page calls it. */
static void
take_outline(struct bytes in)
{
	AUTOTAB struct sbx_tab t = NO_TAB;
	SBX_AUTOPUT json_object *nodes = NULL;
	size_t most = 1 + below(2000), total = 0;
	bool truncated;

	script = in;
	browser_is_scripted = true;
	GOT(nodes = sbx_outline_take(&t, most, &truncated, &e));
	for (size_t i = 0; i < sbx_json_length(nodes); i++) {
		SBX_AUTOBUF struct sbx_buf line = { 0 };

		sbx_outline_format(json_object_array_get_idx(nodes, i), &line);
		REQUIRE(strcspn(line.data, "\r\n") == line.len - 1 && (total += line.len) <= most);
	}
}

static void
find_element(struct bytes in)
{
	AUTOTAB struct sbx_tab t = NO_TAB;
	SBX_AUTOPUT json_object *result = NULL;
	const char *wanted = PART(in).data;
	struct sbx_element found;
	double x = 0, y = 0;

	REQUIRE(attach(&t, (struct bytes){ "", 0 }));
	script = in;
	browser_is_scripted = true;
	if (GOT(result = sbx_page_await(&t, wanted, &found, "point", NULL, &e)))
		OK(sbx_page_offset(&t, found.frame, &x, &y, &e));
}

TARGET("browser", NULL, { 't', find_tab }, { 'd', call_browser }, { 'e', hear_events }, { 'o', take_outline },
    { 'p', find_element })
