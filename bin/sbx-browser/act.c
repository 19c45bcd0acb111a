/* Clicking, typing, choosing and scrolling. */
#include <string.h>

#include "steps.h"

enum { SCREENFUL = 600 };

/* Calls a function of page.js that gives a point in the element's frame, and stores that point in the tab. */
static int
aim(struct step *s, const char *function, struct sbx_element *found, struct sbx_point *at)
{
	SBX_AUTOPUT json_object *point = sbx_page_await(&s->tab, text_field(s, "target"), found, function,
	    NULL, s->e);

	if (point == NULL)
		return -1;
	*at = (struct sbx_point){ sbx_json_real(sbx_json_get(point, "x")),
		sbx_json_real(sbx_json_get(point, "y")) };
	found->downloads = sbx_json_bool(point, "download");
	return sbx_page_offset(&s->tab, found->frame, &at->x, &at->y, s->e);
}

int
check_click(struct step *s)
{
	const char *button = text_field(s, "button");

	if (button != NULL && strcmp(button, "left") != 0 && strcmp(button, "middle") != 0 &&
	    strcmp(button, "right") != 0)
		return sbx_refuse(s->e, SBX_INVALID, "\"button\" is left, middle or right");
	return 0;
}

/* The element must still be under the pointer once that has arrived, which takes a frame. */
int
do_click(struct step *s)
{
	struct sbx_point at, before;
	struct sbx_element found;
	bool moves = false;

	if (aim(s, "clickable", &found, &at) == -1)
		return -1;
	do {
		before = at;
		if (sbx_input_move(&s->tab, at, s->e) == -1 || aim(s, "clickable", &found, &at) == -1)
			return moves && s->e->code == SBX_TIMEOUT ?
			    sbx_refuse(s->e, SBX_TIMEOUT, "%.200s keeps moving", text_field(s, "target")) :
			    -1;
		moves = abs((int)(at.x - before.x)) > 0 || abs((int)(at.y - before.y)) > 0;
	} while (moves);
	if (found.downloads && (text_field(s, "button") == NULL || sbx_json_is(s->fields, "button", "left")))
		sbx_tab_expect_download(&s->tab);
	return finish_input(s,
	    sbx_input_click(&s->tab, at, text_field(s, "button") != NULL ? text_field(s, "button") : "left",
		sbx_json_bool(s->fields, "double") ? 2 : 1, s->e));
}

int
do_type(struct step *s)
{
	const char *target = text_field(s, "target"), *text = text_field(s, "text");
	bool replaces = target != NULL && !sbx_json_bool(s->fields, "append");
	struct sbx_element found;
	SBX_AUTOPUT json_object *field = sbx_page_await(&s->tab, target, &found, "editable",
	    SBX_OBJECT(SBX_STR("text", text), SBX_BOOL("replaces", replaces)), s->e);

	if (sbx_json_bool(field, "filled"))
		return finish_input(s, 0);
	if (field == NULL ||
	    (target != NULL && sbx_input_press(&s->tab, replaces ? "Control+a" : "Control+End", s->e) == -1))
		return -1;
	return finish_input(s,
	    replaces && text[0] == '\0' ? sbx_input_press(&s->tab, "Delete", s->e) :
					  sbx_input_type(&s->tab, text, s->e));
}

int
check_press(struct step *s)
{
	return sbx_key_check(text_field(s, "key"), s->e);
}

int
do_press(struct step *s)
{
	struct sbx_element found;
	SBX_AUTOPUT json_object *focused = sbx_page_await(&s->tab, text_field(s, "target"), &found, "focus",
	    NULL, s->e);

	return focused != NULL ? finish_input(s, sbx_input_press(&s->tab, text_field(s, "key"), s->e)) : -1;
}

int
do_select(struct step *s)
{
	SBX_AUTOPUT json_object *names = sbx_json_array();
	json_object *several = sbx_json_get(s->fields, "options");
	struct sbx_element found;

	if (text_field(s, "option") != NULL)
		sbx_json_add_word(names, text_field(s, "option"));
	for (size_t i = 0; i < sbx_json_length(several); i++)
		sbx_json_append(names, json_object_get(json_object_array_get_idx(several, i)));
	if (sbx_json_length(names) == 0)
		return sbx_refuse(s->e, SBX_INVALID, "select needs its \"option\"");

	SBX_AUTOPUT json_object *plan = sbx_page_await(&s->tab, text_field(s, "target"), &found, "approach",
	    json_object_get(names), s->e);
	if (plan == NULL)
		return -1;
	if (sbx_json_str(plan, "key") != NULL)
		return finish_input(s, sbx_input_press(&s->tab, sbx_json_str(plan, "key"), s->e));

	SBX_AUTOPUT json_object *done = sbx_page_call(&s->tab, &found, "choose", json_object_get(names),
	    s->e);
	return finish_input(s, done != NULL ? 0 : -1);
}

int
do_scroll(struct step *s)
{
	json_object *dx = sbx_json_get(s->fields, "dx"), *dy = sbx_json_get(s->fields, "dy");
	struct sbx_point at, by = { sbx_json_real(dx), sbx_json_real(dy) };
	struct sbx_element found;

	if (dx == NULL && dy == NULL && text_field(s, "target") == NULL)
		by.y = SCREENFUL;
	if (aim(s, "point", &found, &at) == -1 ||
	    ((by.x != 0 || by.y != 0) &&
		(sbx_input_move(&s->tab, at, s->e) == -1 || sbx_input_wheel(&s->tab, at, by, s->e) == -1)))
		return -1;

	SBX_AUTOPUT json_object *now = sbx_page_call(&s->tab, &found, "scrolled", NULL, s->e);
	if (now == NULL)
		return -1;
	return set_value(s,
	    SBX_OBJECT(SBX_INT("x", json_object_get_int(sbx_json_get(now, "x"))),
		SBX_INT("y", json_object_get_int(sbx_json_get(now, "y")))));
}
