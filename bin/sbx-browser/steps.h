/* sbx-browser. A verb with its options, or a JSON line, is a step: an object with "op" and that verb's
 * fields. */
#pragma once

#include "sbx-browser/input.h"

struct step {
	json_object *fields;
	json_object *record; /* names the sandbox */
	json_object *result;
	struct sbx_tab tab;
	struct sbx_buf path; /* on the host, if the step names one */
	bool strict;	     /* a {FIELD} in that must be in the record */
	bool to_stdout;	     /* in place of that */
	size_t max_size;
	int64_t time_ms;
	struct sbx_error *e;
};

/* Returns 0, or -1 with s->e set. */
typedef int action(struct step *s);

struct verb {
	const char *name;
	const char *operands[2]; /* the fields that arguments give. With one too few, "target" is left out. */
	const char *required;	 /* a field, or NULL */
	const char *options;	 /* its further fields, each between spaces */
	enum { NOTHING, BROWSER, TAB } needs;
	action *check; /* before anything is started. May be NULL. */
	action *run;
};

/* step.c */
extern const char *const step_results[];
const struct verb *verb_find(const char *name, struct sbx_error *e);
bool verb_takes(const struct verb *v, const char *field);
/* Checks the fields' types and ranges. */
int step_check(json_object *fields, struct sbx_error *e);
/* Takes a step with its record, result, e and two flags set. The result gets fields after a failure too. */
int step_run(struct step *s, json_object *fields);
const char *text_field(const struct step *s, const char *key);
/* Takes over value. */
int set_value(struct step *s, json_object *value);

/* navigate.c */
action check_goto, do_goto, do_back, do_wait;
/* Takes the outcome of sending an input, waits for what that has set off, and says where the tab then is. */
int finish_input(struct step *s, int sent);

/* act.c */
action check_click, do_click, do_type, check_press, do_press, do_select, do_scroll;

/* read.c */
action do_text, do_html, do_eval, do_snapshot, do_screenshot, do_pdf;

/* manage.c */
action do_cookies, do_tabs, do_close, do_start;

/* relay.c */
action do_cdp;
