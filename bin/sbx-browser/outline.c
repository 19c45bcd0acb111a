#include "sbx-browser/outline.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { MAX_DEPTH = 512, MAX_ROLE = 40 };

static const char *const states[] = { "level", "checked", "pressed", "selected", "expanded", "disabled",
	"readonly", "required", "focused", "url" };

struct walk {
	struct sbx_tab *tab;
	json_object *owners; /* the frames, by the number of the element that holds each */
	json_object *nodes;
	size_t room;
	bool truncated;
	struct sbx_error *e;
};

struct document {
	json_object *by_id;
	const char *tag;
};

static int add_frame(struct walk *w, json_object *frame, int depth, int level);

static json_object *
text_of(json_object *raw, const char *key)
{
	json_object *value = sbx_json_get(sbx_json_get(raw, key), "value");

	if (json_object_is_type(value, json_type_string))
		return json_object_get_string_len(value) > 0 ? json_object_get(value) : NULL;
	return json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double) ?
	    json_object_get(value) :
	    NULL;
}

static json_object *
property(json_object *raw, const char *name)
{
	json_object *all = sbx_json_get(raw, "properties");

	for (size_t i = 0; i < sbx_json_length(all); i++)
		if (sbx_json_is(json_object_array_get_idx(all, i), "name", name))
			return sbx_json_get(sbx_json_get(json_object_array_get_idx(all, i), "value"),
			    "value");
	return NULL;
}

/* Returns the role, or NULL for a node that only groups others. */
static const char *
role_of(json_object *raw)
{
	static const char *const mere[] = { "none", "generic", "InlineTextBox", "LineBreak", "LabelText",
		"MenuListPopup" };
	const char *role = sbx_json_str(sbx_json_get(raw, "role"), "value");

	if (role == NULL || sbx_json_bool(raw, "ignored") || strlen(role) > MAX_ROLE)
		return NULL;
	for (const char *at = role; *at != '\0'; at++)
		if (!isalpha((unsigned char)*at) && *at != '-')
			return NULL;
	for (size_t i = 0; i < SBX_COUNT(mere); i++)
		if (strcmp(role, mere[i]) == 0 && !json_object_get_boolean(property(raw, "focusable")))
			return NULL;
	return strcmp(role, "StaticText") == 0 ? "text" :
	    strcmp(role, "RootWebArea") == 0   ? "document" :
						 role;
}

static json_object *
describe(json_object *raw, const char *role, const char *tag, int level)
{
	json_object *node = SBX_OBJECT(SBX_INT("depth", level), SBX_STR("role", role),
	    { "name", text_of(raw, "name") }, { "value", text_of(raw, "value") });
	int64_t number = sbx_json_int(raw, "backendDOMNodeId", 0);
	char reference[32];

	for (size_t i = 0; i < SBX_COUNT(states); i++) {
		json_object *value = property(raw, states[i]);
		const char *word = sbx_json_as_str(value);

		if (word != NULL && (strcmp(word, "true") == 0 || strcmp(word, "false") == 0))
			sbx_json_set_bool(node, states[i], word[0] == 't');
		else if ((word != NULL && strncmp(word, "data:", 5) != 0) ||
		    json_object_is_type(value, json_type_int) ||
		    (json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value)))
			sbx_json_set(node, states[i], json_object_get(value));
	}
	snprintf(reference, sizeof(reference), "@%s-%lld", tag, (long long)number);
	if (number > 0 && strcmp(role, "document") != 0)
		sbx_json_set_str(node, "ref", reference);
	return node;
}

/* A link's text is its name already, and a field's text its value. */
static bool
repeats(json_object *node, json_object *parent)
{
	json_object *name = sbx_json_get(node, "name");

	return sbx_json_is(node, "role", "text") &&
	    (name == NULL || sbx_json_is(node, "name", " ") ||
		json_object_equal(name, sbx_json_get(parent, "name")) ||
		json_object_equal(name, sbx_json_get(parent, "value")));
}

static void
keep(struct walk *w, json_object *node)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	sbx_outline_format(node, &line);
	w->truncated |= line.len > w->room;
	if (w->truncated)
		return;
	w->room -= line.len;
	sbx_json_append(w->nodes, json_object_get(node));
}

/* A node leaves the table as it is visited, so no answer can lead in a circle. */
static int
add_node(struct walk *w, const struct document *d, const char *id, json_object *parent, int depth, int level)
{
	SBX_AUTOPUT json_object *raw = id != NULL ? json_object_get(sbx_json_get(d->by_id, id)) : NULL;
	const char *role = role_of(raw);
	SBX_AUTOPUT json_object *node = role != NULL ? describe(raw, role, d->tag, level) : NULL;
	json_object *children = sbx_json_get(raw, "childIds");
	char number[24];

	w->truncated |= depth > MAX_DEPTH;
	if (raw == NULL || w->truncated || repeats(node, parent))
		return 0;
	json_object_object_del(d->by_id, id);
	if (node != NULL)
		keep(w, node);
	level += node != NULL;
	for (size_t i = 0; i < sbx_json_length(children); i++)
		if (add_node(w, d, sbx_json_as_str(json_object_array_get_idx(children, i)),
			node != NULL ? node : parent, depth + 1, level) == -1)
			return -1;
	snprintf(number, sizeof(number), "%lld", (long long)sbx_json_int(raw, "backendDOMNodeId", 0));

	SBX_AUTOPUT json_object *frame = json_object_get(sbx_json_get(w->owners, number));
	json_object_object_del(w->owners, number);
	return frame == NULL || add_frame(w, frame, depth + 1, level) == 0 || w->tab->link.declined ? 0 : -1;
}

static int
add_frame(struct walk *w, json_object *frame, int depth, int level)
{
	SBX_AUTOPUT json_object *by_id = sbx_json_object();
	SBX_AUTOPUT json_object *tree = sbx_devtools_call(&w->tab->link, "Accessibility.getFullAXTree",
	    SBX_OBJECT(SBX_STR("frameId", sbx_json_str(frame, "id"))), w->e);
	json_object *all = sbx_json_get(tree, "nodes");
	const char *root = NULL;

	if (tree == NULL)
		return -1;
	for (size_t i = 0; i < sbx_json_length(all); i++) {
		json_object *raw = json_object_array_get_idx(all, i);

		root = root != NULL ? root : sbx_json_str(raw, "nodeId");
		if (sbx_json_str(raw, "nodeId") != NULL)
			sbx_json_set(by_id, sbx_json_str(raw, "nodeId"), json_object_get(raw));
	}
	return add_node(w, &(struct document){ by_id, sbx_json_str(frame, "tag") }, root, NULL, depth, level);
}

json_object *
sbx_outline_take(struct sbx_tab *t, size_t max, bool *truncated, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *frames = sbx_page_frames(t, e), *owners = sbx_json_object(),
				*nodes = sbx_json_array();
	struct walk w = { t, owners, nodes, max, false, e };
	char number[24];

	for (size_t i = 1; i < sbx_json_length(frames); i++) {
		json_object *frame = json_object_array_get_idx(frames, i);
		SBX_AUTOPUT json_object *owner = sbx_devtools_call(&t->link, "DOM.getFrameOwner",
		    SBX_OBJECT(SBX_STR("frameId", sbx_json_str(frame, "id"))), e);

		if (owner == NULL && !t->link.declined)
			return NULL;
		snprintf(number, sizeof(number), "%lld", (long long)sbx_json_int(owner, "backendNodeId", -1));
		sbx_json_set(owners, number, json_object_get(frame));
	}
	if (frames == NULL || add_frame(&w, json_object_array_get_idx(frames, 0), 0, 0) == -1)
		return NULL;
	*truncated = w.truncated;
	return json_object_get(nodes);
}

void
sbx_outline_format(json_object *node, struct sbx_buf *out)
{
	sbx_buf_printf(out, "%*s", 2 * (int)sbx_json_int(node, "depth", 0), "");
	if (sbx_json_str(node, "ref") != NULL)
		sbx_buf_printf(out, "%s ", sbx_json_str(node, "ref"));
	sbx_buf_puts(out, sbx_json_str(node, "role"));
	SBX_JSON_EACH(node, it) {
		if (strcmp(it.key, "name") == 0)
			sbx_buf_printf(out, " %s", sbx_json_text(it.val, NULL));
		else if (strcmp(it.key, "depth") != 0 && strcmp(it.key, "role") != 0 &&
		    strcmp(it.key, "ref") != 0)
			sbx_buf_printf(out, " %s=%s", it.key, sbx_json_text(it.val, NULL));
	}
	sbx_buf_puts(out, "\n");
}
