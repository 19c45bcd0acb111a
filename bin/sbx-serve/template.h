/* Templates, from which clients start sandboxes. */
#pragma once

#include "built.h"
#include "serve.h"

struct template
{
	enum { IMAGE, SNAPSHOT, POOL } kind;
	enum { OPERATOR, TEAM_SNAPSHOT, TEAM_BUILD } maker;
	char name[256];
	char shown[256];	  /* to the client */
	int64_t cpus, memory_mib; /* that its build has asked for, or 0 */
};
/* Finds what the request's team may start under that name. */
int template_find(struct exchange *x, const char *given, struct template *t);
/* Gives the spec of a new sandbox the sizes of its template. */
void template_size(const struct template *t, json_object *spec);
/* Stores the name of the image that a build starts from if it names this template. */
int template_image(const struct template *t, char image[SBX_REFERENCE_SIZE], struct sbx_error *e);
/* Whether the name in the store is that of an image which every team may use. */
bool is_common_image(const char *name);

/* Starts a sandbox that soon ends unless it is configured, and returns its record. */
json_object *boot_unconfigured(json_object *spec, struct sbx_error *e);
/* The same from a template. request is the one that will configure it. */
json_object *template_launch(struct exchange *x, struct template *t, json_object *spec, json_object *request);

/* snapshots.c */
/* Stores the name that the team's snapshot has in the store, or "" if it has no such snapshot. */
int snapshot_find(const char *team, const char *given, char name[SBX_NAME_SIZE], struct sbx_error *e);

/* template_routes.c */
/* Opens the template that the route's first argument names. */
int open_named(struct exchange *x, struct built *b);
/* Sets "templateID", "public", "names" and "aliases". */
json_object *describe_names(const char *team, json_object *record);
/* Returns the request's "tags", and also first unless that is empty, each once and in lower case. */
json_object *read_tags(struct exchange *x, const char *first);
int check_tag_count(json_object *record, json_object *tags, struct sbx_error *e);
