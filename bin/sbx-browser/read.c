/* Taking text, values and pictures out of a page. */
#include <string.h>

#include "archive/draft.h"
#include "base/io.h"
#include "base/text.h"
#include "sbx-browser/outline.h"
#include "steps.h"

/* A longer page is cut off there, as its picture would not fit in the browser's memory. */
enum { MAX_PIXELS = 16384 };

static int
read_as(struct step *s, const char *function)
{
	struct sbx_element found;
	SBX_AUTOPUT json_object *result = sbx_page_await(&s->tab, text_field(s, "target"), &found, function,
	    json_object_new_int64((int64_t)s->max_size), s->e);
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	if (result == NULL || sbx_json_bytes(result, "text", &text, s->e) == -1)
		return -1;

	size_t len = SBX_MIN(text.len, s->max_size);
	while (len > 0 && len < text.len && sbx_utf8_length(text.data + len, text.len - len) == 0)
		len--;
	sbx_json_set_bytes(s->result, "value", text.data, len);
	sbx_json_set_bool(s->result, "truncated", len < text.len);
	return 0;
}

int
do_text(struct step *s)
{
	return read_as(s, "text");
}

int
do_html(struct step *s)
{
	return read_as(s, "html");
}

static json_object *
run_script(struct step *s, const char *method, json_object *params)
{
	SBX_AUTOPUT json_object *result = sbx_devtools_call(&s->tab.link, method, params, s->e);

	if (result == NULL && s->e->code == SBX_TIMEOUT)
		sbx_error_set(s->e, SBX_TIMEOUT, "the script did not finish in time");
	if (result == NULL || sbx_page_threw(result, s->e))
		return NULL;
	return sbx_json_get(result, "result") != NULL ? json_object_get(sbx_json_get(result, "result")) :
							sbx_json_object();
}

/* An object is called if it is a function, awaited, and then copied. */
static json_object *
unwrap(struct step *s, const char *handle)
{
	static const char script[] =
	    "async function (...args) {"
	    " const value = await (typeof this === 'function' ? this(...args) : this);"
	    " return typeof value === 'object' ? JSON.parse(JSON.stringify(value)) : value; }";
	json_object *given = sbx_json_get(s->fields, "args"), *arguments = sbx_json_array();

	for (size_t i = 0; i < sbx_json_length(given); i++) {
		json_object *argument = sbx_json_object();

		sbx_json_set(argument, "value", json_object_get(json_object_array_get_idx(given, i)));
		sbx_json_append(arguments, argument);
	}
	return run_script(s, "Runtime.callFunctionOn",
	    SBX_OBJECT(SBX_STR("functionDeclaration", script), SBX_STR("objectId", handle),
		{ "arguments", arguments }, SBX_BOOL("awaitPromise", true), SBX_BOOL("returnByValue", true),
		SBX_BOOL("userGesture", true)));
}

int
do_eval(struct step *s)
{
	SBX_AUTOPUT json_object *first = run_script(s, "Runtime.evaluate",
	    SBX_OBJECT(SBX_STR("expression", text_field(s, "script")), SBX_BOOL("replMode", true),
		SBX_BOOL("userGesture", true)));
	const char *handle = sbx_json_str(first, "objectId");
	SBX_AUTOPUT json_object *result = handle != NULL ? unwrap(s, handle) : json_object_get(first);
	json_object *odd = sbx_json_get(result, "unserializableValue"),
		    *value = odd != NULL ? odd : sbx_json_get(result, "value");
	size_t len = 0;

	if (result == NULL)
		return -1;
	sbx_json_text(value, &len);
	if (len > s->max_size)
		return sbx_refuse(s->e, SBX_LIMIT, "the value has %zu bytes, and --max-size is %zu", len,
		    s->max_size);
	return set_value(s, json_object_get(value));
}

int
do_snapshot(struct step *s)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	bool truncated = false;
	SBX_AUTOPUT json_object *nodes = sbx_outline_take(&s->tab, s->max_size, &truncated, s->e);

	if (nodes == NULL)
		return -1;
	sbx_json_set_bool(s->result, "truncated", truncated);
	if (sbx_json_bool(s->fields, "nodes"))
		return set_value(s, json_object_get(nodes));
	for (size_t i = 0; i < sbx_json_length(nodes); i++)
		sbx_outline_format(json_object_array_get_idx(nodes, i), &text);
	sbx_json_set_bytes(s->result, "value", text.data, text.len);
	return 0;
}

static int
save(struct step *s, const char *method, json_object *params)
{
	SBX_AUTOPUT json_object *result = sbx_devtools_call(&s->tab.link, method, params, s->e);
	SBX_AUTOBUF struct sbx_buf bytes = { 0 };
	const char *data = sbx_json_str(result, "data");

	if (result == NULL)
		return -1;
	if (data == NULL || !sbx_base64_decode(&bytes, data, strlen(data)) || bytes.len == 0)
		return sbx_refuse(s->e, SBX_CORRUPT, "the browser sent no file");
	if (text_field(s, "path") == NULL) {
		sbx_json_set_str(s->result, "value_b64", data);
		return 0;
	}
	if (s->to_stdout)
		return sbx_write_all(STDOUT_FILENO, bytes.data, bytes.len) == 0 ?
		    0 :
		    sbx_fail(s->e, errno, "write to stdout");
	if (sbx_save_file(s->path.data, &bytes, s->e) == -1)
		return -1;
	sbx_json_set_bytes(s->result, "value", s->path.data, s->path.len);
	return 0;
}

static double
number(json_object *o, const char *key)
{
	return sbx_json_real(sbx_json_get(o, key));
}

/* The part of the page that the step asks for. */
static json_object *
find_clip(struct step *s)
{
	const char *target = text_field(s, "target");
	struct sbx_element found = { 0 };
	SBX_AUTOPUT json_object *box = target != NULL ?
	    sbx_page_await(&s->tab, target, &found, "box", NULL, s->e) :
	    NULL;
	SBX_AUTOPUT json_object *metrics = target != NULL && box == NULL ?
	    NULL :
	    sbx_devtools_call(&s->tab.link, "Page.getLayoutMetrics", NULL, s->e);
	json_object *view = box != NULL ? sbx_json_get(metrics, "cssLayoutViewport") : NULL;
	json_object *area = box != NULL ? box : sbx_json_get(metrics, "cssContentSize");
	double x = number(area, "x") + number(view, "pageX"), y = number(area, "y") + number(view, "pageY");
	double width = number(area, "width"), height = number(area, "height");

	if (metrics == NULL || (box != NULL && sbx_page_offset(&s->tab, found.frame, &x, &y, s->e) == -1))
		return NULL;
	sbx_json_set_bool(s->result, "truncated", width > MAX_PIXELS || height > MAX_PIXELS);
	return SBX_OBJECT(SBX_REAL("x", x), SBX_REAL("y", y), SBX_REAL("width", SBX_MIN(width, MAX_PIXELS)),
	    SBX_REAL("height", SBX_MIN(height, MAX_PIXELS)), SBX_INT("scale", 1));
}

static const char *
format_of(const char *path)
{
	const char *ending = path != NULL && strrchr(path, '.') != NULL ? strrchr(path, '.') : "";

	if (strcasecmp(ending, ".jpg") == 0 || strcasecmp(ending, ".jpeg") == 0)
		return "jpeg";
	return strcasecmp(ending, ".webp") == 0 ? "webp" : "png";
}

int
do_screenshot(struct step *s)
{
	bool clipped = text_field(s, "target") != NULL || sbx_json_bool(s->fields, "full_page");
	json_object *clip = clipped ? find_clip(s) : NULL;

	if (clipped && clip == NULL)
		return -1;
	return save(s, "Page.captureScreenshot",
	    SBX_OBJECT(SBX_STR("format", format_of(text_field(s, "path"))), { "clip", clip },
		SBX_BOOL("captureBeyondViewport", clipped)));
}

int
do_pdf(struct step *s)
{
	return save(s, "Page.printToPDF",
	    SBX_OBJECT(SBX_BOOL("printBackground", true), SBX_BOOL("preferCSSPageSize", true)));
}
