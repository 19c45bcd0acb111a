/* The keyboard and the mouse of a tab. Pages get these as events of a real user. */
#pragma once

#include "sbx-browser/tab.h"

/* Takes a character or a key's name, after any of Control+, Shift+, Alt+ and Meta+. */
int sbx_key_check(const char *chord, struct sbx_error *e);
int sbx_input_press(struct sbx_tab *t, const char *chord, struct sbx_error *e);
/* text is UTF-8. */
int sbx_input_type(struct sbx_tab *t, const char *text, struct sbx_error *e);

struct sbx_point {
	double x, y;
};

int sbx_input_move(struct sbx_tab *t, struct sbx_point to, struct sbx_error *e);
/* button is "left", "middle" or "right". */
int sbx_input_click(struct sbx_tab *t, struct sbx_point at, const char *button, int count,
    struct sbx_error *e);
int sbx_input_wheel(struct sbx_tab *t, struct sbx_point at, struct sbx_point by, struct sbx_error *e);
