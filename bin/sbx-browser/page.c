/* Finding elements, and waiting for them. Targets and text reach page.js as arguments, never as source. */
#include <bsd/string.h>
#include <stdio.h>
#include <string.h>

#include "base/embed.h"
#include "base/text.h"
#include "base/units.h"
#include "sbx-browser/tab.h"

enum { LOOK_MS = 40, TAG_LENGTH = 4, MAX_FRAMES = 1000 };

SBX_EMBED(sbx_page_script, "bin/sbx-browser/page.js");

static void
add_frames(json_object *tree, json_object *frames)
{
	json_object *frame = sbx_json_get(tree, "frame"), *children = sbx_json_get(tree, "childFrames");
	const char *id = sbx_json_str(frame, "id"), *document = sbx_json_str(frame, "loaderId");
	char tag[TAG_LENGTH + 1];

	if (sbx_devtools_is_id(id) && sbx_devtools_is_id(document) && sbx_json_length(frames) < MAX_FRAMES) {
		strlcpy(tag, document, sizeof(tag));
		sbx_json_append(frames,
		    SBX_OBJECT(SBX_STR("id", id), SBX_STR("tag", tag),
			SBX_STR("unreachable", sbx_json_str(frame, "unreachableUrl"))));
	}
	for (size_t i = 0; i < sbx_json_length(children); i++)
		add_frames(json_object_array_get_idx(children, i), frames);
}

json_object *
sbx_page_frames(struct sbx_tab *t, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *result = sbx_devtools_call(&t->link, "Page.getFrameTree", NULL, e);
	SBX_AUTOPUT json_object *frames = sbx_json_array();

	add_frames(sbx_json_get(result, "frameTree"), frames);
	if (result != NULL && sbx_json_length(frames) == 0)
		sbx_error_set(e, SBX_CORRUPT, "the browser names no frame");
	return sbx_json_length(frames) > 0 ? json_object_get(frames) : NULL;
}

bool
sbx_page_threw(json_object *result, struct sbx_error *e)
{
	json_object *details = sbx_json_get(result, "exceptionDetails"),
		    *thrown = sbx_json_get(details, "exception");
	json_object *words = sbx_json_get(thrown, "description") != NULL ?
	    sbx_json_get(thrown, "description") :
	    sbx_json_get(thrown, "value");
	const char *text = words != NULL ? json_object_get_string(words) : "";

	text += strspn(text, "\n");
	text = text[0] != '\0' ? text : "an exception";
	if (details != NULL)
		sbx_error_set(e, SBX_INVALID, "%.*s", (int)SBX_MIN(strcspn(text, "\n"), 200), text);
	return details != NULL;
}

static int64_t
open_world(struct sbx_tab *t, const char *frame, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *world = sbx_devtools_call(&t->link, "Page.createIsolatedWorld",
	    SBX_OBJECT(SBX_STR("frameId", frame), SBX_STR("worldName", "sbx")), e);

	return world != NULL ? sbx_json_int(world, "executionContextId", 0) & INT32_MAX : -1;
}

/* Returns DevTools' description of the result. */
static json_object *
call(struct sbx_tab *t, const struct sbx_element *on, const char *function, json_object *argument,
    bool by_value, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *arguments = sbx_json_array();
	bool whole = on == NULL || on->handle[0] == '\0';

	sbx_json_append(arguments, SBX_OBJECT(SBX_STR("value", function)));
	sbx_json_append(arguments, SBX_OBJECT({ "value", argument }));

	int64_t world = whole ? open_world(t, t->id, e) : 0;
	if (world == -1)
		return NULL;

	SBX_AUTOPUT json_object *result = sbx_devtools_call(&t->link, "Runtime.callFunctionOn",
	    SBX_OBJECT(SBX_STR("functionDeclaration", sbx_page_script),
		{ "arguments", json_object_get(arguments) }, SBX_BOOL("returnByValue", by_value),
		SBX_BOOL("awaitPromise", true),
		{ whole ? "executionContextId" : "objectId",
		    whole ? json_object_new_int64(world) : sbx_json_string(on->handle) }),
	    e);
	if (result == NULL || sbx_page_threw(result, e))
		return NULL;
	return sbx_json_get(result, "result") != NULL ? json_object_get(sbx_json_get(result, "result")) :
							sbx_json_object();
}

json_object *
sbx_page_call(struct sbx_tab *t, const struct sbx_element *on, const char *function, json_object *argument,
    struct sbx_error *e)
{
	SBX_AUTOPUT json_object *result = call(t, on, function, argument, true, e);
	json_object *value = sbx_json_get(result, "value");

	if (result == NULL)
		return NULL;
	return json_object_is_type(value, json_type_object) ? json_object_get(value) : sbx_json_object();
}

static int
stale(const char *reference, struct sbx_tab *t, struct sbx_error *e)
{
	t->link.declined = false;
	return sbx_refuse(e, SBX_NOT_FOUND, "%.32s is no element of this page: take a new snapshot",
	    reference);
}

/* Another document may give the same number to another element, so a reference starts with its document's
 * tag. */
static json_object *
resolve(struct sbx_tab *t, const char *reference, struct sbx_element *found, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *frames = NULL;
	int64_t node;

	if (strlen(reference) < TAG_LENGTH + 3 || reference[TAG_LENGTH + 1] != '-' ||
	    sbx_parse_int(reference + TAG_LENGTH + 2, 1, INT32_MAX, &node, e) == -1) {
		t->link.declined = false;
		sbx_error_set(e, SBX_INVALID, "\"%.64s\" is not a reference such as snapshot gives",
		    reference);
		return NULL;
	}
	if ((frames = sbx_page_frames(t, e)) == NULL)
		return NULL;
	for (size_t i = 0; i < sbx_json_length(frames); i++) {
		json_object *frame = json_object_array_get_idx(frames, i);

		if (strncasecmp(sbx_json_str(frame, "tag"), reference + 1, TAG_LENGTH) != 0)
			continue;
		strlcpy(found->frame, sbx_json_str(frame, "id"), sizeof(found->frame));

		int64_t world = open_world(t, found->frame, e);
		SBX_AUTOPUT json_object *result = world == -1 ?
		    NULL :
		    sbx_devtools_call(&t->link, "DOM.resolveNode",
			SBX_OBJECT(SBX_INT("backendNodeId", node), SBX_INT("executionContextId", world)), e);
		if (sbx_json_str(sbx_json_get(result, "object"), "objectId") != NULL)
			return json_object_get(sbx_json_get(result, "object"));
		if (result == NULL && !t->link.declined)
			return NULL;
	}
	stale(reference, t, e);
	return NULL;
}

/* Calls the function once. That there is no such element is an obstacle like any other. */
static json_object *
attempt(struct sbx_tab *t, const char *target, struct sbx_element *found, const char *function,
    json_object *argument, struct sbx_error *e)
{
	*found = (struct sbx_element){ 0 };
	memcpy(found->frame, t->id, sizeof(t->id));
	if (target != NULL) {
		SBX_AUTOPUT json_object *object = target[0] == '@' ?
		    resolve(t, target, found, e) :
		    call(t, NULL, "find", sbx_json_string(target), false, e);

		if (object == NULL)
			return NULL;
		if (sbx_json_str(object, "objectId") == NULL)
			return SBX_OBJECT(SBX_STR("obstacle", "matches no element"));
		strlcpy(found->handle, sbx_json_str(object, "objectId"), sizeof(found->handle));
	}
	return sbx_page_call(t, found, function, json_object_get(argument), e);
}

/* The browser declines calls while one document replaces another. */
json_object *
sbx_page_await(struct sbx_tab *t, const char *target, struct sbx_element *found, const char *function,
    json_object *argument, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *owned = argument;
	char obstacle[160] = "";

	do {
		SBX_AUTOPUT json_object *result = attempt(t, target, found, function, owned, e);

		if (result == NULL && !t->link.declined)
			break;
		if (result != NULL && sbx_json_str(result, "obstacle") == NULL)
			return json_object_get(result);
		if (target != NULL && target[0] == '@' && sbx_json_bool(result, "detached")) {
			stale(target, t, e);
			return NULL;
		}
		snprintf(obstacle, sizeof(obstacle), "%.159s",
		    result != NULL ? sbx_json_str(result, "obstacle") : "keeps changing");
	} while (sbx_tab_pause(t, LOOK_MS, e) == 0);
	if (e->code == SBX_TIMEOUT && obstacle[0] != '\0')
		sbx_error_set(e, SBX_TIMEOUT, "%.200s %s", target != NULL ? target : "the page", obstacle);
	return NULL;
}

int
sbx_page_await_absence(struct sbx_tab *t, const char *target, struct sbx_error *e)
{
	struct sbx_element found;

	do {
		SBX_AUTOPUT json_object *result = attempt(t, target, &found, "visible", NULL, e);

		if (sbx_json_str(result, "obstacle") != NULL || (result == NULL && e->code == SBX_NOT_FOUND))
			return 0;
		if (result == NULL && !t->link.declined)
			break;
	} while (sbx_tab_pause(t, LOOK_MS, e) == 0);
	return e->code == SBX_TIMEOUT ? sbx_refuse(e, SBX_TIMEOUT, "%.200s is still there", target) : -1;
}

int
sbx_page_offset(struct sbx_tab *t, const char *frame, double *x, double *y, struct sbx_error *e)
{
	if (strcmp(frame, t->id) == 0)
		return 0;

	SBX_AUTOPUT json_object *owner = sbx_devtools_call(&t->link, "DOM.getFrameOwner",
	    SBX_OBJECT(SBX_STR("frameId", frame)), e);
	SBX_AUTOPUT json_object *box = owner == NULL ?
	    NULL :
	    sbx_devtools_call(&t->link, "DOM.getBoxModel",
		SBX_OBJECT(SBX_INT("backendNodeId", sbx_json_int(owner, "backendNodeId", 0))), e);
	json_object *corners = sbx_json_get(sbx_json_get(box, "model"), "content");
	if (sbx_json_length(corners) < 2)
		return box == NULL ? -1 : sbx_refuse(e, SBX_CORRUPT, "the browser gives the frame no place");
	*x += sbx_json_real(json_object_array_get_idx(corners, 0));
	*y += sbx_json_real(json_object_array_get_idx(corners, 1));
	return 0;
}
