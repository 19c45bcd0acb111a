#include "sbx-browser/input.h"

#include <bsd/string.h>
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

enum { ALT = 1, CONTROL = 2, META = 4, SHIFT = 8 };
/* Longer text is inserted whole, as a paste is. */
enum { MAX_KEYSTROKES = 1000, F1_CODE = 112 };

struct key {
	char name[16], place[16], text[8];
	int number; /* as Windows has it */
	int modifiers;
};

static const struct key named[] = {
	{ "Enter", "Enter", "\r", 13, 0 },
	{ "Tab", "Tab", "", 9, 0 },
	{ "Escape", "Escape", "", 27, 0 },
	{ "Backspace", "Backspace", "", 8, 0 },
	{ "Delete", "Delete", "", 46, 0 },
	{ "Insert", "Insert", "", 45, 0 },
	{ " ", "Space", " ", 32, 0 },
	{ "Home", "Home", "", 36, 0 },
	{ "End", "End", "", 35, 0 },
	{ "PageUp", "PageUp", "", 33, 0 },
	{ "PageDown", "PageDown", "", 34, 0 },
	{ "ArrowLeft", "ArrowLeft", "", 37, 0 },
	{ "ArrowUp", "ArrowUp", "", 38, 0 },
	{ "ArrowRight", "ArrowRight", "", 39, 0 },
	{ "ArrowDown", "ArrowDown", "", 40, 0 },
};

static const struct {
	const char *name;
	int bit;
} modifiers[] = { { "Alt+", ALT }, { "Control+", CONTROL }, { "Ctrl+", CONTROL }, { "Meta+", META },
	{ "Shift+", SHIFT } };

/* The other keys of a US keyboard: each one's character, and that with Shift. */
static const struct {
	const char *characters, *place;
	int number;
} signs[] = {
	{ "0)", "Digit0", 48 },
	{ "1!", "Digit1", 49 },
	{ "2@", "Digit2", 50 },
	{ "3#", "Digit3", 51 },
	{ "4$", "Digit4", 52 },
	{ "5%", "Digit5", 53 },
	{ "6^", "Digit6", 54 },
	{ "7&", "Digit7", 55 },
	{ "8*", "Digit8", 56 },
	{ "9(", "Digit9", 57 },
	{ ";:", "Semicolon", 186 },
	{ "=+", "Equal", 187 },
	{ ",<", "Comma", 188 },
	{ "-_", "Minus", 189 },
	{ ".>", "Period", 190 },
	{ "/?", "Slash", 191 },
	{ "`~", "Backquote", 192 },
	{ "[{", "BracketLeft", 219 },
	{ "\\|", "Backslash", 220 },
	{ "]}", "BracketRight", 221 },
	{ "'\"", "Quote", 222 },
	{ "  ", "Space", 32 },
};

static struct key
key_of_character(const char *text, size_t len, bool shifted)
{
	struct key k = { 0 };
	int ch = (unsigned char)text[0];

	memcpy(k.text, text, len);
	if (len == 1 && isalpha(ch)) {
		k.text[0] = (char)(shifted ? toupper(ch) : ch);
		k.number = toupper(ch);
		k.modifiers = isupper(ch) ? SHIFT : 0;
		snprintf(k.place, sizeof(k.place), "Key%c", k.number);
	}
	for (size_t i = 0; i < SBX_COUNT(signs); i++) {
		if (strchr(signs[i].characters, ch) == NULL)
			continue;
		k.modifiers = ch != signs[i].characters[0] ? SHIFT : 0;
		k.text[0] = signs[i].characters[shifted || k.modifiers != 0];
		k.number = signs[i].number;
		strlcpy(k.place, signs[i].place, sizeof(k.place));
	}
	memcpy(k.name, k.text, sizeof(k.text));
	return k;
}

static bool
find_key(const char *name, bool shifted, struct key *k)
{
	size_t len = strlen(name);

	for (size_t i = 0; i < SBX_COUNT(named); i++) {
		if (strcasecmp(name, named[i].place) == 0) {
			*k = named[i];
			return true;
		}
	}
	for (int i = 0; i < 12; i++) {
		*k = (struct key){ .number = F1_CODE + i };
		snprintf(k->name, sizeof(k->name), "F%d", i + 1);
		memcpy(k->place, k->name, sizeof(k->name));
		if (strcasecmp(name, k->name) == 0)
			return true;
	}
	if (len == 0 || sbx_utf8_length(name, len) != len || iscntrl((unsigned char)name[0]))
		return false;
	*k = key_of_character(name, len, shifted);
	return true;
}

static int
parse_chord(const char *chord, struct key *k, struct sbx_error *e)
{
	const char *rest = chord;
	int held = 0;

	for (size_t i = 0; i < SBX_COUNT(modifiers);) {
		if (strncasecmp(rest, modifiers[i].name, strlen(modifiers[i].name)) != 0) {
			i++;
			continue;
		}
		held |= modifiers[i].bit;
		rest += strlen(modifiers[i].name);
		i = 0;
	}
	if (!find_key(rest, (held & SHIFT) != 0, k))
		return sbx_refuse(e, SBX_INVALID,
		    "\"%.64s\" is no key: give one such as a, Enter, ArrowDown or Control+a", chord);
	/* Control+A means the key, and not Shift too. */
	if (held & ~SHIFT) {
		k->text[0] = '\0';
		k->modifiers = isalpha((unsigned char)rest[0]) ? 0 : k->modifiers;
	}
	k->modifiers |= held;
	return 0;
}

int
sbx_key_check(const char *chord, struct sbx_error *e)
{
	return parse_chord(chord, &(struct key){ 0 }, e);
}

static json_object *
key_event(const struct key *k, const char *type, const char *text)
{
	return SBX_OBJECT(SBX_STR("type", type), SBX_STR("key", k->name), SBX_STR("code", k->place),
	    SBX_STR("text", text), SBX_INT("windowsVirtualKeyCode", k->number),
	    SBX_INT("modifiers", k->modifiers));
}

static int
strike(struct sbx_tab *t, const struct key *k, struct sbx_error *e)
{
	sbx_devtools_send(&t->link, "Input.dispatchKeyEvent",
	    k->text[0] != '\0' ? key_event(k, "keyDown", k->text) : key_event(k, "rawKeyDown", NULL));
	return sbx_devtools_do(&t->link, "Input.dispatchKeyEvent", key_event(k, "keyUp", NULL), e);
}

int
sbx_input_press(struct sbx_tab *t, const char *chord, struct sbx_error *e)
{
	struct key k;

	return parse_chord(chord, &k, e) == 0 ? strike(t, &k, e) : -1;
}

static int
paste(struct sbx_tab *t, const char *text, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf lines = { 0 };

	for (; *text != '\0'; text++)
		if (text[0] != '\r' || text[1] != '\n')
			sbx_buf_add(&lines, text, 1);
	return sbx_devtools_do(&t->link, "Input.insertText", SBX_OBJECT(SBX_STR("text", lines.data)), e);
}

/* As a key, a line end could send a message, and a tab would leave the field. */
int
sbx_input_type(struct sbx_tab *t, const char *text, struct sbx_error *e)
{
	size_t left = strlen(text);
	bool pasted = left > MAX_KEYSTROKES;

	for (size_t i = 0; i < left && !pasted; i++)
		pasted = iscntrl((unsigned char)text[i]);
	if (pasted)
		return paste(t, text, e);
	for (size_t len; (len = left > 0 ? sbx_utf8_length(text, left) : 0) > 0; text += len, left -= len) {
		struct key k = key_of_character(text, len, false);

		if (strike(t, &k, e) == -1)
			return -1;
	}
	return 0;
}

static json_object *
mouse_event(const char *type, struct sbx_point at, const char *button, int count)
{
	return SBX_OBJECT(SBX_STR("type", type), SBX_REAL("x", at.x), SBX_REAL("y", at.y),
	    SBX_STR("button", button), SBX_INT("clickCount", count));
}

int
sbx_input_move(struct sbx_tab *t, struct sbx_point to, struct sbx_error *e)
{
	return sbx_devtools_do(&t->link, "Input.dispatchMouseEvent", mouse_event("mouseMoved", to, "none", 0),
	    e);
}

int
sbx_input_click(struct sbx_tab *t, struct sbx_point at, const char *button, int count, struct sbx_error *e)
{
	for (int i = 1; i <= count; i++) {
		sbx_devtools_send(&t->link, "Input.dispatchMouseEvent",
		    mouse_event("mousePressed", at, button, i));
		if (sbx_devtools_do(&t->link, "Input.dispatchMouseEvent",
			mouse_event("mouseReleased", at, button, i), e) == -1)
			return -1;
	}
	return 0;
}

int
sbx_input_wheel(struct sbx_tab *t, struct sbx_point at, struct sbx_point by, struct sbx_error *e)
{
	json_object *event = mouse_event("mouseWheel", at, "none", 0);

	sbx_json_set(event, "deltaX", sbx_must(json_object_new_double(by.x)));
	sbx_json_set(event, "deltaY", sbx_must(json_object_new_double(by.y)));
	return sbx_devtools_do(&t->link, "Input.dispatchMouseEvent", event, e);
}
