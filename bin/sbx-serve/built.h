/*
 * The templates that a team has built. Each has one record in the team's catalog, under its id, with its
 * "alias", its "builds" from the oldest on, and "tags" that each name a "build". A build has an "id", a
 * "status" as the API gives it, and the "image" in the store. With "saved", a snapshot has that name too.
 */
#pragma once

#include "team/catalog.h"

#define DEFAULT_TAG "default"
/* With a name in the store, this has sbx-serve remove what a build has left under it. */
#define DROP_OPTION "--drop-build"

enum { ALIAS_SIZE = 160, TAG_SIZE = 80, BUILD_MS = 2 * 3600000 };

/* What a client calls a template, without its own team's name in front. */
struct title {
	char alias[ALIAS_SIZE];
	char tag[TAG_SIZE]; /* may be empty */
};
int title_parse(const char *team, const char *text, struct title *t, struct sbx_error *e);
int tag_parse(const char *text, char tag[TAG_SIZE], struct sbx_error *e);

/* Takes an alias or an id. Without a lock, a build that has died may still count as building. */
json_object *built_peek(const char *team, const char *alias, struct sbx_error *e);
/* Together, a team's records can be too large to have in memory. */
int built_each(const char *team, sbx_catalog_visitor *visit, void *arg, struct sbx_error *e);
/* These return a part of record, or NULL. The second takes a tag or a build's id. */
json_object *built_build(json_object *record, const char *id);
json_object *built_tagged(json_object *record, const char *tag);
/* Returns an array of the tags that name a build. */
json_object *built_tags_of(json_object *record, json_object *build);
/* Gives a build the tags in an array, but for those that were given to another after the time ms. */
void built_tag(json_object *record, json_object *build, json_object *tags, int64_t ms);

/* A template that is being read or changed, with its team's catalog locked. */
struct built {
	const char *team;
	int lock;
	json_object *record;
	struct sbx_list dropped; /* names in the store, which go when it is closed */
};
#define SBX_AUTOBUILT SBX_AUTO(built_close)
#define NO_BUILT \
	{ \
		.lock = -1 \
	}

/* Also ends the builds whose process has died. After SBX_NOT_FOUND, built_begin can follow. */
int built_open(struct built *b, const char *team, const char *alias, struct sbx_error *e);
int built_begin(struct built *b, const char *alias, struct sbx_error *e);
/* message is NULL after a success. step may be NULL. */
void built_finish(struct built *b, json_object *build, const char *message, const char *step);
/* Also forgets the old builds that have no tag. */
int built_store(struct built *b, struct sbx_error *e);
int built_remove(struct built *b, struct sbx_error *e);
void built_close(struct built *b);

/* Opens $SBX_HOME/teams/TEAM/name, which it makes if need be. */
int team_directory(const char *team, const char *name, struct sbx_error *e);
/* A build's directory has its log. The process that runs the build holds a lock on it. */
int build_directory(const char *team, json_object *build, bool make, struct sbx_error *e);
/* In there, what only a running build needs. */
#define BUILD_INPUTS "inputs"
