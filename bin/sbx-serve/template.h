/* Templates, from which clients start sandboxes. */
#pragma once

#include "serve.h"

struct template
{
	enum { IMAGE, SNAPSHOT, POOL } kind;
	char name[256];
	char shown[256]; /* to the client */
};
/* Leaves out the tag that means no other. */
int template_name(const char *given, char name[SBX_NAME_SIZE], struct sbx_error *e);
int template_find(struct exchange *x, const char *given, struct template *t);

/* Starts a sandbox that soon ends unless it is configured, and returns its record. */
json_object *boot_unconfigured(json_object *spec, struct sbx_error *e);
/* The same from a template. */
json_object *template_launch(struct exchange *x, struct template *t, json_object *spec);
