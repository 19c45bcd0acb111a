/* A team's volumes. Each is one of sbx-volume's, and its id is the end of its name in that store. */
#pragma once

#include "serve.h"

/* volumes.c */
extern const struct route volume_routes[];
/* Adds the request's "volumeMounts" to a spec. */
int attach_volumes(struct exchange *x, json_object *spec);
/* Fails with SBX_NOT_FOUND if id is no id. */
int volume_store_name(const char *id, char name[SBX_NAME_SIZE], struct sbx_error *e);
/* Gives spec the team that has this volume of the store, which its token does not tell. */
void note_volumes_team(const char *stored, json_object *spec);
int volume_token(const char *id, char token[SBX_TOKEN_SIZE], struct sbx_error *e);
/* Whether text has the token of any team's volume. In doubt, it does. */
bool holds_volume_token(const char *text);

/* porter.c: the small sandbox through which a volume's files are reached. */
#define PORTERS_PLACE "/volume"
struct porter {
	int hold; /* keeps it from being dismissed */
	int64_t renewed;
};
/* Starts it if need be, and makes it the exchange's sandbox. */
int porter_call(struct exchange *x, const char *volume, struct porter *p);
/* For as long as a transfer goes on. */
void porter_keep(struct exchange *x, struct porter *p);
/* Stops it, unless a request is using it. */
void porter_dismiss(const char *volume);

/* content.c */
extern const struct route content_routes[];
