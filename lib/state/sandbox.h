/*
 * A sandbox's directory, sandboxes/ID. Its keeper holds a lock on it, which is the only proof that
 * the sandbox is alive. A paused virtual machine is dormant instead: stored there, with no keeper. Any other
 * paused sandbox has its files stored there too, and becomes dormant if its keeper is lost.
 */
#pragma once

#include "spec/name.h"
#include "json/json.h"

#define SBX_RECORD_FILE "record.json"
#define SBX_SOCKET_FILE "sock"
#define SBX_SAVED_DIR "saved"
/* Is there while the keeper does something that may take longer than clients usually wait. */
#define SBX_BUSY_FILE "busy"
/* A link whose text is the record's "team", for those who need nothing else of it. */
#define SBX_TEAM_LINK "team"

/* The team of the gateway's own key, and of all that names no other. */
#define SBX_FIRST_TEAM "default"

#define SBX_IS_PAUSED "the sandbox is paused: run 'sbx-ctl resume'"

/* The states in which a sandbox can be listed. NULL ends the array. */
extern const char *const sbx_states[];

/* These make a directory under a new id and return it locked. */
int sbx_locked_dir(int parent, const char *shown, int operation, char id[SBX_NAME_SIZE], struct sbx_error *e);
int sbx_sandbox_create(char id[SBX_NAME_SIZE], struct sbx_error *e);
/* Reserves a name for id, unless a live sandbox has it. */
int sbx_name_reserve(const char *name, const char *id, struct sbx_error *e);
/* Frees name if it is still id's. */
void sbx_name_release(const char *name, const char *id);

/*
 * Copies the record's id. A sandbox's name is first replaced by its id, in the record too.
 * Whether the sandbox exists is not checked.
 */
int sbx_sandbox_identify(json_object *record, char id[SBX_NAME_SIZE], struct sbx_error *e);
int sbx_sandbox_open(const char *id, struct sbx_error *e);
bool sbx_sandbox_alive(int dir);
/* Returns 1 if it is stored whole and its --owner, if any, still runs; 0 if not; -1 if there is no telling.
 */
int sbx_sandbox_dormant(int dir, struct sbx_error *e);
/* Returns 1 if it is alive or dormant. */
int sbx_sandbox_exists(const char *id, struct sbx_error *e);
/* Lists the ids of all directories, or only of sandboxes that finished starting. */
int sbx_sandbox_list(struct sbx_list *ids, bool started, struct sbx_error *e);

/* Publishes record along with the hash of the sandbox's token. room is that of base/room.h, or -1. */
int sbx_sandbox_store(int dir, int room, json_object *record, const char *token_hash, struct sbx_error *e);
/* The record as stored, with "format" and "token_hash". */
json_object *sbx_sandbox_load(int dir, const char *id, struct sbx_error *e);
/* The record as tools print it. Its state is "dead" if the keeper is gone. */
json_object *sbx_sandbox_describe(const char *id, struct sbx_error *e);
/* When it was started or taken, by the wall clock, or 0. Another user's is known only by the given record. */
int64_t sbx_sandbox_started_ms(json_object *record);

/* The team of a record or of an event. */
const char *sbx_team_of(json_object *record);
/* Stores and returns a sandbox's team, without reading its record. */
const char *sbx_sandbox_team(const char *id, char team[SBX_NAME_SIZE]);
/* Gives a sandbox its team, before the record is stored. Does nothing if team is NULL. */
int sbx_sandbox_set_team(int dir, json_object *record, const char *team, struct sbx_error *e);
