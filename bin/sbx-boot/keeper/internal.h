/* Shared by the parts of the keeper. */
#pragma once

#include "sbx-boot/keeper/keeper.h"

/* The process that egress/proxy.h describes, if pid is not 0. */
struct sbx_keeper_proxy {
	pid_t pid;
	int orders, dials;
};

struct sbx_keeper {
	struct sbx_machine machine;
	const struct sbx_keeper_start *start;
	json_object *settings; /* its own copy, as the arguments are wiped */
	char token_hash[SBX_HASH_SIZE];
	int launcher, owner, signals;
	int timer;	     /* fires at the end of the TTL */
	int listener;	     /* the socket in the sandbox's directory */
	int shared_listener; /* the socket for other users, or -1 */
	int stopper;	     /* the client whose "stop" awaits its answer, or -1 */
	struct sbx_keeper_proxy proxy;
	bool early; /* it wants that as soon as the workload is dead */
	bool paused, shared;
	bool dormant;		  /* it is stored, and outlives this keeper */
	bool leaving;		  /* a dormant one has had its request */
	char pool[SBX_NAME_SIZE]; /* until it is taken */
	int64_t ttl_left;	  /* while paused or pooled */
};

/* A request, as it arrived. */
struct sbx_visit {
	int client; /* a handler may take over either */
	int passed;
	json_object *request;
};

/* Each answers the client itself, unless it fails. */
typedef int sbx_keeper_handler(struct sbx_keeper *k, struct sbx_visit *v, struct sbx_error *e);

/* keeper.c */
/* Makes the sandbox end ms from now, or never if that is 0. While paused or pooled, the time stands still. */
void sbx_keeper_set_ttl(struct sbx_keeper *k, int64_t ms);
/* 0 if it has no end. */
int64_t sbx_keeper_time_left(const struct sbx_keeper *k);
/* Reads a request's duration, and leaves *ms as it is if there is none. */
int sbx_keeper_duration(json_object *request, const char *key, int64_t *ms, struct sbx_error *e);
int sbx_keeper_store(struct sbx_keeper *k, struct sbx_error *e);
/* Sends the launcher the record, and if connect is set a connection to the agent, if one can be had. */
void sbx_keeper_hand_over(struct sbx_keeper *k, bool connect);
void sbx_keeper_retitle(const struct sbx_keeper *k);
/* Ends the sandbox's processes, and takes no more clients. */
void sbx_keeper_halt(struct sbx_keeper *k);

/* claim.c */
/* Returns a connection to the agent on which role has been announced. */
int sbx_machine_dial(struct sbx_machine *m, char role, struct sbx_error *e);
int sbx_keeper_claim(struct sbx_keeper *k, struct sbx_error *e);

/* serve.c: serves clients until the sandbox must end, or is dormant. */
void sbx_keeper_serve(struct sbx_keeper *k);

/* requests.c */
void sbx_keeper_answer(struct sbx_keeper *k, struct sbx_visit *v, const struct sbx_buf *line);
/* Opens the socket for other users, and stores its path. */
int sbx_keeper_share(struct sbx_keeper *k, struct sbx_buf *path, struct sbx_error *e);

/* egress.c */
sbx_keeper_handler sbx_keeper_egress;
/* NULL if there is none. */
json_object *sbx_keeper_policy(const struct sbx_keeper *k, struct sbx_error *e);
/* These change the record, and leave it to the caller to store. */
int sbx_keeper_set_policy(struct sbx_keeper *k, json_object *policy, struct sbx_error *e);
void sbx_keeper_resume_proxy(struct sbx_keeper *k);
void sbx_keeper_stop_proxy(struct sbx_keeper *k);
void sbx_keeper_cut_off(struct sbx_keeper *k);
/* For when proxy.dials is readable. */
void sbx_keeper_attend_proxy(struct sbx_keeper *k);

/* pause.c, take.c and configure.c */
sbx_keeper_handler sbx_keeper_pause, sbx_keeper_resume, sbx_keeper_save, sbx_keeper_take,
    sbx_keeper_configure;
/* At the end of the TTL. Returns whether the sandbox was paused, and so stays. */
bool sbx_keeper_auto_pause(struct sbx_keeper *k);
/* Tells the client the sandbox's state and end. */
void sbx_keeper_reply_state(const struct sbx_keeper *k, int client, bool changed);
