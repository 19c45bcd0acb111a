/* Shared by the parts of the keeper. */
#pragma once

#include "sbx-boot/keeper/keeper.h"

/* The process that egress/proxy.h describes, if pid is not 0. */
struct sbx_keeper_proxy {
	pid_t pid;
	int orders, dials;
	bool ahead; /* it is yet to get its first order */
};

enum sbx_keeper_state {
	SBX_KEEPER_RUNNING,
	SBX_KEEPER_POOLED,  /* it waits to be taken */
	SBX_KEEPER_PAUSED,  /* in memory */
	SBX_KEEPER_DORMANT, /* paused on disk, where it outlives this keeper */
};

struct sbx_keeper {
	struct sbx_machine machine;
	const struct sbx_keeper_start *start;
	enum sbx_keeper_state state;
	json_object *settings; /* its own copy, as the arguments are wiped */
	json_object
	    *unsaved; /* the part of its spec that a fork or a resume needs besides a snapshot, or NULL */
	char token_hash[SBX_HASH_SIZE];
	int owner, signals;
	int timer;	     /* fires at the end of the TTL */
	int64_t ttl_left;    /* unless it is running */
	int listener;	     /* the socket in the sandbox's directory */
	int shared_listener; /* the socket for other users, or -1 */
	bool shared;	     /* it has one whenever it is not dormant */
	struct sbx_keeper_proxy proxy;
	json_object *secrets, *authority; /* as egress/proxy.h has them, or NULL */
	enum { SBX_REPRIEVE_NONE, SBX_REPRIEVE_WANTED, SBX_REPRIEVE_BEGUN } reprieve;
	bool lifeless;		 /* it is paused, its guest is dead, and its files are yet to be stored */
	struct sbx_error damage; /* what clients are told once the host has lost a write */
	/* Of a paused sandbox without a kernel: the directory in SBX_SAVED_DIR that has its files, or "". */
	char saved_files[SBX_NAME_SIZE];
	int deletions; /* is readable after something in the sandbox's directory was deleted, or is -1 */
};

static inline bool
sbx_keeper_is_paused(const struct sbx_keeper *k)
{
	return k->state == SBX_KEEPER_PAUSED || k->state == SBX_KEEPER_DORMANT;
}

static inline bool
sbx_keeper_is_damaged(const struct sbx_keeper *k)
{
	return k->damage.msg[0] != '\0';
}

/* Whether it outlives this keeper. */
static inline bool
sbx_keeper_is_stored(const struct sbx_keeper *k)
{
	return k->state == SBX_KEEPER_DORMANT || (k->state == SBX_KEEPER_PAUSED && k->saved_files[0] != '\0');
}

static inline bool
sbx_keeper_has_had_secrets(const struct sbx_keeper *k)
{
	return k->secrets != NULL || k->authority != NULL;
}

/* A request, and what comes of it. */
struct sbx_visit {
	json_object *request;
	int passed;	    /* came with it. A handler may take it over. */
	json_object *reply; /* for the handler to fill */
	int returned;	    /* goes with that, or is -1 */
	bool holds;	    /* the sandbox now ends unless the client keeps it, as a launcher does */
};

typedef int sbx_keeper_handler(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e);

/* When an operation can be performed, and what goes on meanwhile. */
enum {
	SBX_OP_POOLED = 1,  /* a pool's member takes it too */
	SBX_OP_SLOW = 2,    /* the loop goes on beside it, and other operations wait for their turn */
	SBX_OP_FREEZES = 4, /* and so do new connections */
};

struct sbx_keeper_operation {
	const char *name;
	sbx_keeper_handler *run;
	int flags;
};

/* keeper.c */
/* Makes the sandbox end ms from now, or never if that is 0. While paused or pooled, the time stands still. */
void sbx_keeper_set_ttl(struct sbx_keeper *k, int64_t ms);
/* 0 if it has no end. */
int64_t sbx_keeper_time_left(const struct sbx_keeper *k);
/* Reads a request's duration, and leaves *ms as it is if there is none. */
int sbx_keeper_duration(json_object *request, const char *key, int64_t *ms, struct sbx_error *e);
/* Sets the state, in the record too, and lets the TTL run or stand still as that requires. */
void sbx_keeper_set_state(struct sbx_keeper *k, enum sbx_keeper_state state);
/* Adds to a record what the sandbox starts from. */
void sbx_keeper_note_origin(json_object *record, const struct sbx_boot *boot);
int sbx_keeper_store(struct sbx_keeper *k, struct sbx_error *e);
int sbx_keeper_store_in(struct sbx_keeper *k, int room, struct sbx_error *e);
void sbx_keeper_retitle(const struct sbx_keeper *k);
/* Ends the sandbox's processes, and takes no more clients. */
void sbx_keeper_halt(struct sbx_keeper *k);

/* events.c */
/* From here on, an end goes into the history. The first also notes the start, and with NULL the second stops
 * that. */
void sbx_events_start(const struct sbx_machine *m);
void sbx_events_watch(const struct sbx_machine *m);
bool sbx_events_have_end(void);
/* For a sandbox whose end an earlier keeper has noted. */
void sbx_events_recall_end(void);
/* Adds the cause of the end, if there is one, to a lost connection. */
void sbx_events_explain(struct sbx_error *e);

/* deletion.c */
void sbx_keeper_watch_directory(struct sbx_keeper *k);
/* Whether the sandbox's directory is being deleted, as along with SBX_HOME. */
bool sbx_keeper_lost_directory(const struct sbx_keeper *k);

/* claim.c */
#define SBX_REDIAL_MS 10
/* Returns a connection to the agent on which role has been announced. SBX_LIMIT means: try later. */
int sbx_machine_dial(struct sbx_machine *m, char role, struct sbx_error *e);
int sbx_keeper_claim(struct sbx_keeper *k, struct sbx_error *e);
/* Reads the reply to what sbx_machine_send has sent. */
json_object *sbx_machine_reply(struct sbx_machine *m, int agent, struct sbx_error *e);
/* fill.c: after the first claim, puts in the mounts that the provider has not attached, and records them all.
 */
int sbx_keeper_fill_mounts(struct sbx_keeper *k, struct sbx_error *e);
/* In a virtual machine's record and snapshots: the read-only mounts on its disk, also its ancestors'. */
#define SBX_PROTECTED "read_only_copies"
/* For a virtual machine that has booted on the disk which holds its read-only mounts. */
void sbx_keeper_protect_again(struct sbx_keeper *k);

/* service.c */
/* Runs the image's start command, and waits for its ready command. With attends, it serves the proxy
 * meanwhile. */
int sbx_keeper_start_service(struct sbx_keeper *k, bool attends, struct sbx_error *e);

/* hold.c */
/* The provider's set_paused, with the timeouts of commands standing still meanwhile. */
int sbx_machine_set_paused(struct sbx_machine *m, bool paused, struct sbx_error *e);

/* reprieve.c */
#define SBX_TTL_RAN_OUT "its TTL ran out"
sbx_keeper_handler sbx_keeper_ask_reprieve;
/* At the end of the TTL: returns whether one has begun, which holds only if the second then succeeds. */
bool sbx_keeper_begin_reprieve(struct sbx_keeper *k);
int sbx_keeper_end_workload(struct sbx_keeper *k);

/* remains.c */
#define SBX_KEPT_FILES "kept_files"
/* Whether its files are to outlast its guest, and are not stored yet. */
bool sbx_keeper_keeps_files(const struct sbx_keeper *k);
/* Fails with SBX_DISCONNECTED if such a sandbox counts as running, and its agent has died. */
int sbx_keeper_check_life(struct sbx_keeper *k, struct sbx_error *e);
/* Ends the guest, and makes the sandbox dormant. After a failure it is lifeless, and this can be repeated. */
int sbx_keeper_keep_files(struct sbx_keeper *k, struct sbx_error *e);

/* salvage.c */
/* Ends the workload after a failed check_disk. Returns whether the sandbox can stay. */
bool sbx_keeper_keep_for_salvage(struct sbx_keeper *k, const struct sbx_error *cause);
/* Refuses all but a salvage from then on. */
int sbx_keeper_check_damage(const struct sbx_keeper *k, json_object *request, struct sbx_error *e);

/* serve.c */
/* A "stop" that awaits its answer. */
struct sbx_stopper {
	int fd;	    /* or -1 */
	bool early; /* it wants that as soon as the workload is dead */
};
/* Gives the launcher the record, and serves clients until the sandbox must end, or is dormant. */
struct sbx_stopper sbx_keeper_serve(struct sbx_keeper *k);
/* If an operation is under way, these start and end the thread that runs the loop beside it. */
void sbx_keeper_stand_in(void);
void sbx_keeper_stand_down(void);

/* requests.c */
/* Returns the request's operation, if the client may ask for it. That of "stop" has no handler. */
const struct sbx_keeper_operation *sbx_keeper_authorize(const struct sbx_keeper *k, int client,
    json_object *request, struct sbx_error *e);
sbx_keeper_handler sbx_keeper_connect;
/* Replies with the record, and if connect is set a connection to the agent, if one can be had. */
void sbx_keeper_hand_over(struct sbx_keeper *k, struct sbx_visit *v, bool connect);
/* Opens the socket for other users, and stores its path. */
int sbx_keeper_share(struct sbx_keeper *k, struct sbx_buf *path, struct sbx_error *e);

/* room.c */
/* Each is a room of base/room.h, or -1. */
struct sbx_keeper_room {
	int record, policy;
};
#define SBX_AUTOROOM SBX_AUTO(sbx_keeper_room_close)
#define SBX_NO_ROOM \
	{ \
		-1, -1 \
	}
int sbx_keeper_take_room(const struct sbx_keeper *k, json_object *request, struct sbx_keeper_room *room,
    struct sbx_error *e);
void sbx_keeper_room_close(struct sbx_keeper_room *room);

/* egress.c */
sbx_keeper_handler sbx_keeper_egress, sbx_keeper_replace_secrets;
/* Opens the SBX_LOG_FILES files of the proxy's log, and makes them if they are not there. */
int sbx_keeper_open_log(const struct sbx_keeper *k, int *files, struct sbx_error *e);
/* NULL if there is none. */
json_object *sbx_keeper_policy(const struct sbx_keeper *k, struct sbx_error *e);
/* These change the record, and leave it to the caller to store. request may have "secrets" and an
 * "authority". */
int sbx_keeper_set_policy(struct sbx_keeper *k, json_object *policy, json_object *request, int room,
    struct sbx_error *e);
void sbx_keeper_resume_proxy(struct sbx_keeper *k);
/* Lets the proxy get ready for a policy while the sandbox does. */
void sbx_keeper_start_proxy_ahead(struct sbx_keeper *k, json_object *policy);
void sbx_keeper_stop_proxy(struct sbx_keeper *k);
void sbx_keeper_cut_off(struct sbx_keeper *k);
/* For when proxy.dials is readable. */
void sbx_keeper_attend_proxy(struct sbx_keeper *k);

/* secrets.c */
/* From now on it holds the secrets that policy names: those that request brings, or else those that it has.
 */
int sbx_keeper_hold_secrets(struct sbx_keeper *k, json_object *policy, json_object *request,
    struct sbx_error *e);
void sbx_keeper_drop_secrets(struct sbx_keeper *k);
/* Sets "secrets" and "authority", for the proxy or for a fork. */
void sbx_keeper_add_secrets(const struct sbx_keeper *k, json_object *message);
/* Sets "secret_names", if there are any. Any thread may call it. */
void sbx_keeper_name_secrets(json_object *reply);
/* The first does nothing unless the sandbox outlives this keeper, and the second nothing if it does. */
int sbx_keeper_store_secrets(const struct sbx_keeper *k, struct sbx_error *e);
void sbx_keeper_unstore_secrets(const struct sbx_keeper *k);
void sbx_keeper_load_secrets(struct sbx_keeper *k);

/* trust.c. It leaves a paused sandbox as it is. */
int sbx_keeper_give_trust(struct sbx_keeper *k, struct sbx_error *e);

/* pause.c, take.c and configure.c */
sbx_keeper_handler sbx_keeper_pause, sbx_keeper_shed, sbx_keeper_resume, sbx_keeper_save, sbx_keeper_take,
    sbx_keeper_configure;
/* Makes a sandbox dormant whose guest is dead. */
int sbx_keeper_store_remains(struct sbx_keeper *k, struct sbx_error *e);
/* At the end of the TTL, for a record with "auto_pause_ms". */
int sbx_keeper_auto_pause(struct sbx_keeper *k);
/* Replies with the sandbox's state and end, and returns 0. */
int sbx_keeper_reply_state(const struct sbx_keeper *k, struct sbx_visit *v, bool changed);

/* reboot.c: a paused machine without its memory. */

/* Freezes the workload, and returns whether the guest has then written out its disk. Older agents cannot. */
bool sbx_keeper_flush(struct sbx_machine *m);
void sbx_keeper_note_flushed(json_object *meta);
/* Adds to the error of a resume the command that gets the files. */
void sbx_keeper_offer_reboot(const struct sbx_keeper *k, struct sbx_error *e);
/* Makes the next start a boot on the saved disks. */
int sbx_keeper_plan_reboot(struct sbx_keeper *k, bool force, struct sbx_error *e);
