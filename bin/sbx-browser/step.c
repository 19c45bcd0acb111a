/* The verbs, their fields, and what is done around each. */
#include <string.h>

#include "base/units.h"
#include "record/record.h"
#include "state/sandbox.h"
#include "steps.h"
#include "json/fields.h"

/* Even with every byte escaped, the most fits in a record. */
enum { DEFAULT_MS = 30000, DEFAULT_SIZE = 4 << 20, MAX_SIZE = 8 << 20 };

#define ON_PAGE " tab accept answer "

static const struct verb verbs[] = {
	{ "goto", { "url" }, "url", ON_PAGE "until new_tab ", TAB, check_goto, do_goto },
	{ "back", { NULL }, NULL, ON_PAGE "until ", TAB, NULL, do_back },
	{ "click", { "target" }, "target", ON_PAGE "until button double ", TAB, check_click, do_click },
	{ "type", { "target", "text" }, "text", ON_PAGE "until append ", TAB, NULL, do_type },
	{ "press", { "target", "key" }, "key", ON_PAGE "until ", TAB, check_press, do_press },
	{ "select", { "target", "option" }, "target", ON_PAGE "until options ", TAB, NULL, do_select },
	{ "scroll", { "target" }, NULL, ON_PAGE "dx dy ", TAB, NULL, do_scroll },
	{ "wait", { "target" }, NULL, ON_PAGE "gone url_has time ", TAB, NULL, do_wait },
	{ "text", { "target" }, NULL, ON_PAGE "max_size ", TAB, NULL, do_text },
	{ "html", { "target" }, NULL, ON_PAGE "max_size ", TAB, NULL, do_html },
	{ "eval", { "script" }, "script", ON_PAGE "max_size args ", TAB, NULL, do_eval },
	{ "snapshot", { NULL }, NULL, ON_PAGE "max_size nodes ", TAB, NULL, do_snapshot },
	{ "screenshot", { "path" }, NULL, ON_PAGE "target full_page ", TAB, NULL, do_screenshot },
	{ "pdf", { "path" }, NULL, ON_PAGE, TAB, NULL, do_pdf },
	{ "cookies", { NULL }, NULL, " set clear ", BROWSER, NULL, do_cookies },
	{ "tabs", { "tab" }, NULL, "", BROWSER, NULL, do_tabs },
	{ "close", { "tab" }, NULL, " all ", NOTHING, NULL, do_close },
	{ "start", { NULL }, NULL, "", BROWSER, NULL, do_start },
	{ "cdp", { NULL }, NULL, " port ", BROWSER, NULL, do_cdp },
};

static const struct sbx_field step_fields[] = {
	{ "url", SBX_FIELD_TEXT },
	{ "target", SBX_FIELD_TEXT },
	{ "text", SBX_FIELD_TEXT },
	{ "key", SBX_FIELD_TEXT },
	{ "option", SBX_FIELD_TEXT },
	{ "options", SBX_FIELD_TEXTS },
	{ "script", SBX_FIELD_TEXT },
	{ "args", SBX_FIELD_ARRAY },
	{ "path", SBX_FIELD_TEXT },
	{ "tab", SBX_FIELD_TEXT },
	{ "accept", SBX_FIELD_BOOL },
	{ "answer", SBX_FIELD_TEXT },
	{ "until", SBX_FIELD_TEXT },
	{ "new_tab", SBX_FIELD_BOOL },
	{ "button", SBX_FIELD_TEXT },
	{ "double", SBX_FIELD_BOOL },
	{ "append", SBX_FIELD_BOOL },
	{ "dx", SBX_FIELD_NUMBER },
	{ "dy", SBX_FIELD_NUMBER },
	{ "gone", SBX_FIELD_BOOL },
	{ "url_has", SBX_FIELD_TEXT },
	{ "nodes", SBX_FIELD_BOOL },
	{ "full_page", SBX_FIELD_BOOL },
	{ "set", SBX_FIELD_ARRAY },
	{ "clear", SBX_FIELD_BOOL },
	{ "all", SBX_FIELD_BOOL },
	{ "port", SBX_FIELD_COUNT },
	{ NULL, SBX_FIELD_BOOL },
};

const char *const step_results[] = { "value", "truncated", "dialogs", "downloads", "relay_pid", NULL };

const struct verb *
verb_find(const char *name, struct sbx_error *e)
{
	for (size_t i = 0; name != NULL && i < SBX_COUNT(verbs); i++)
		if (strcmp(name, verbs[i].name) == 0)
			return &verbs[i];
	if (name == NULL)
		sbx_error_set(e, SBX_INVALID, "give a verb, or lines with a string \"op\"");
	else
		sbx_error_set(e, SBX_INVALID, "\"%.64s\" is not a verb", name);
	return NULL;
}

bool
verb_takes(const struct verb *v, const char *field)
{
	SBX_AUTOBUF struct sbx_buf word = { 0 };

	for (size_t i = 0; i < SBX_COUNT(v->operands); i++)
		if (v->operands[i] != NULL && strcmp(v->operands[i], field) == 0)
			return true;
	sbx_buf_printf(&word, " %s ", field);
	return strstr(v->options, word.data) != NULL || strcmp(field, "timeout") == 0;
}

const char *
text_field(const struct step *s, const char *key)
{
	return sbx_json_str(s->fields, key);
}

int
set_value(struct step *s, json_object *value)
{
	sbx_json_set(s->result, "value", value);
	return 0;
}

/* A number, or text with a unit. */
static int
amount_field(json_object *fields, const char *key, int64_t *amount, struct sbx_error *e)
{
	json_object *value = sbx_json_get(fields, key);
	const char *text = json_object_get_string(value);

	if (value == NULL ||
	    (strcmp(key, "max_size") == 0 ? sbx_parse_size : sbx_parse_duration)(text, amount, e) == 0)
		return 0;
	return sbx_refuse(e, SBX_INVALID, "\"%s\": %s", key, e->msg);
}

/* Only the verb's own fields, since a record may have gathered others on its way. */
static json_object *
own_fields(const struct verb *v, json_object *fields)
{
	json_object *own = sbx_json_object();

	SBX_JSON_EACH(fields, it)
		if (verb_takes(v, it.key))
			sbx_json_copy(own, fields, it.key);
	return own;
}

/* Most verbs work without a target, so one under its other usual names must not go unseen. */
static int
adopt_target(const struct verb *v, struct step *s, json_object *fields)
{
	static const char *const names[] = { "selector", "ref" };

	for (size_t i = 0; i < SBX_COUNT(names) && verb_takes(v, "target"); i++) {
		json_object *value = sbx_json_get(fields, names[i]);

		if (value != NULL && sbx_json_get(s->fields, "target") != NULL)
			return sbx_refuse(s->e, SBX_INVALID, "\"%s\" names a second target", names[i]);
		if (value != NULL)
			sbx_json_set(s->fields, "target", json_object_get(value));
	}
	return 0;
}

static int
prepare(const struct verb *v, struct step *s)
{
	const char *until = text_field(s, "until");
	int64_t size = DEFAULT_SIZE;

	s->tab.timeout_ms = DEFAULT_MS;
	if (sbx_fields_check(s->fields, step_fields, false, s->e) == -1 ||
	    amount_field(s->fields, "timeout", &s->tab.timeout_ms, s->e) == -1 ||
	    amount_field(s->fields, "time", &s->time_ms, s->e) == -1 ||
	    amount_field(s->fields, "max_size", &size, s->e) == -1)
		return -1;
	if (v->required != NULL && text_field(s, v->required) == NULL)
		return sbx_refuse(s->e, SBX_INVALID, "%s needs its \"%s\"", v->name, v->required);
	if (size < 1 || size > MAX_SIZE)
		return sbx_refuse(s->e, SBX_INVALID, "\"max_size\" is from 1 to 8M");
	if (s->tab.timeout_ms == 0)
		return sbx_refuse(s->e, SBX_INVALID, "\"timeout\" cannot be 0");
	if (until != NULL && strcmp(until, "load") != 0 && strcmp(until, "parsed") != 0)
		return sbx_refuse(s->e, SBX_INVALID, "\"until\" is load or parsed");
	s->max_size = (size_t)size;
	s->tab.answer = text_field(s, "answer");
	s->tab.accepts = s->tab.answer != NULL || sbx_json_bool(s->fields, "accept");
	s->tab.link.deadline = sbx_now() + s->tab.timeout_ms + s->time_ms;
	return 0;
}

int
step_check(json_object *fields, struct sbx_error *e)
{
	const struct verb *v = verb_find(sbx_json_str(fields, "op"), e);

	return v != NULL ? prepare(v, &(struct step){ .fields = fields, .e = e }) : -1;
}

static int
choose_tab(struct step *s, char id[SBX_TAB_ID_SIZE])
{
	struct sbx_devtools *link = &s->tab.link;

	if (sbx_json_bool(s->fields, "new_tab"))
		return sbx_tabs_add(link, id, s->e);
	if (sbx_tabs_find(link, text_field(s, "tab"), id, s->e) == -1)
		return -1;
	return text_field(s, "tab") != NULL ? sbx_tabs_raise(link, id, s->e) : 0;
}

static int
perform(const struct verb *v, struct step *s)
{
	char id[SBX_TAB_ID_SIZE];

	if (prepare(v, s) == -1 || sbx_sandbox_identify(s->record, id, s->e) == -1 ||
	    (text_field(s, "path") != NULL &&
		sbx_record_expand(s->record, text_field(s, "path"), s->strict, &s->path, s->e) == -1) ||
	    (v->check != NULL && v->check(s) == -1) ||
	    (v->needs != NOTHING && sbx_browser_reach(&s->tab.link, s->record, s->e) == -1))
		return -1;
	if (v->needs != TAB)
		return v->run(s);
	if (choose_tab(s, id) == 0 && sbx_tab_attach(&s->tab, id, s->e) == 0 && v->run(s) == 0)
		return 0;
	sbx_tab_recover(&s->tab, s->e);
	return -1;
}

int
step_run(struct step *s, json_object *fields)
{
	const struct verb *v = verb_find(sbx_json_str(fields, "op"), s->e);

	if (v == NULL)
		return -1;

	SBX_AUTOPUT json_object *own = s->fields = own_fields(v, fields);
	s->tab = (struct sbx_tab){ .link = SBX_DEVTOOLS_CLOSED, .record = s->record };

	int result = adopt_target(v, s, fields) == 0 ? perform(v, s) : -1;
	/* Where the tab is stays in a record through verbs that do not move it, but is unknown after a
	 * failure. */
	if (result == -1) {
		sbx_json_unset(s->result, "status");
		sbx_json_unset(s->result, "title");
	}
	if (s->tab.dialogs != NULL)
		sbx_json_set(s->result, "dialogs", json_object_get(s->tab.dialogs));
	if (s->tab.downloads != NULL)
		sbx_json_set(s->result, "downloads", json_object_get(s->tab.downloads));
	sbx_tab_free(&s->tab);
	sbx_buf_free(&s->path);
	return result;
}
