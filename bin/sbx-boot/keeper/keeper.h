/* The one host process that each sandbox has, and what it needs from a provider. */
#pragma once

#include "jail/jail.h"
#include "sbx-boot/boot.h"
#include "state/sandbox.h"
#include "token/seed.h"

/* A sandbox as its provider sees it. The working directory is $SBX_HOME. */
struct sbx_machine {
	char id[SBX_NAME_SIZE];
	int dir;	     /* sandboxes/ID */
	json_object *record; /* start adds "limits", and whatever else is worth telling */
	json_object *config; /* start sets this to its image's, unless it starts from a snapshot */
	int ended;	     /* start sets this to a descriptor that is readable once the guest is gone */
	int userns;	     /* and this, if files in dir belong to a user namespace */
	int unwanted[3]; /* a wait for the guest is given up once one of these, which may be -1, is readable
			  */
	char draft[SBX_VERSION_PATH_SIZE]; /* the version that a save is for, or "" if it is for a pause */
	int base; /* save may set this to a lock that keeps the layers below, until the new record does */
	bool host_disk_full; /* check_disk sets this while writes inside fail for that reason */
	const struct sbx_provider *provider;
};

/* One keeper serves one sandbox, so a provider may keep its state in static storage. */
struct sbx_provider {
	const char *name;
	/*
	 * Runs before any keeper. Says what it would give, or why it cannot serve these options here. Unless
	 * named, it also declines where it would be a poor choice.
	 */
	int (*probe)(const struct sbx_boot *boot, bool named, enum sbx_isolation *isolation,
	    struct sbx_error *e);
	/* Starts the agent, from boot->snapshot if there is one. Anything that could outlive the keeper is
	 * first noted as a leftover. */
	int (*start)(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e);
	/* If not NULL, start takes an empty boot too, and this then gives it a snapshot of memory. */
	int (*restore)(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e);
	/* If not NULL, start may return once dial works, so that the claim is there when the agent is. This
	 * waits for the rest. */
	int (*await_start)(struct sbx_machine *m, struct sbx_error *e);
	/* Returns a new stream socket that leads to the agent. */
	int (*dial)(struct sbx_machine *m, struct sbx_error *e);
	int (*set_paused)(struct sbx_machine *m, bool paused, struct sbx_error *e);
	/*
	 * With the sandbox paused: fills the directory data, and adds "kind" and "needs" to meta. If last,
	 * the sandbox will not run again unless this snapshot is thrown away.
	 */
	int (*save)(struct sbx_machine *m, int data, json_object *meta, bool last, struct sbx_error *e);
	/*
	 * For a disk that is a sparse file, and else NULL. Runs whenever the keeper wakes between operations,
	 * and at the time that it stores in *again. Fails if the workload must end for want of room on the
	 * host.
	 */
	int (*check_disk)(struct sbx_machine *m, int64_t *again, struct sbx_error *e);
	/* Optional: stores all that has been written to such a disk. If it fails, so does check_disk. */
	int (*sync_disk)(struct sbx_error *e);
	/* Optional: from now on, a limit that would end the sandbox ends only what runs in it. */
	int (*reprieve)(struct sbx_machine *m, struct sbx_error *e);
	/* Optional: returns once the guest is dead, and leaves its files as they are, for save. */
	int (*end_guest)(struct sbx_machine *m, struct sbx_error *e);
	/* Returns once no process is left. Also called after a start that failed. */
	void (*halt)(struct sbx_machine *m);
	/* For a sandbox whose network namespace is of this kernel, and else NULL: calls sbx_redirect_install
	 * there. */
	int (*redirect)(struct sbx_machine *m, struct sbx_error *e);
	/*
	 * Whether the host has what it runs on, so that users may expect "auto" to take it, and are told if
	 * it does not. NULL for those that are no stronger than any other.
	 */
	bool (*installed)(void);
	/* Returns once the workload is dead, and leaves the rest to halt. NULL if halt is as quick. */
	void (*kill_workload)(struct sbx_machine *m);
	/*
	 * Kills the guest, so that whichever of the above waits for it fails. This and dial can be called
	 * from another thread meanwhile. halt still follows.
	 */
	void (*interrupt)(void);
	bool own_kernel; /* so its snapshots hold memory, and a pause stores it */
	bool own_images; /* it can also start images that sbx does not have, but not the host's */
};

struct sbx_keeper_start {
	const struct sbx_provider *provider;
	struct sbx_boot *boot;
	struct sbx_seed *seed;
	int launcher; /* gets the record or an error, and keeps the sandbox by a newline or a request */
	int owner;    /* a pidfd, or -1 */
	char **argv;  /* overwritten, with the environment, once the sandbox runs */
	enum sbx_isolation isolation;
	bool connect; /* a client's connection to the agent goes along with the record */

	int dormant;	     /* the locked directory of a sandbox to look after, or -1 for a new one */
	json_object *stored; /* its record */
	const struct sbx_error *obstacle; /* why it cannot be resumed, or NULL */
};

/* Forks a keeper, sets its launcher, and returns the other end of that. */
int sbx_keeper_fork(struct sbx_keeper_start *start, struct sbx_error *e);
/* Gives a guest that has stood still the time and fresh entropy, and lets its workload go on. */
int sbx_machine_catch_up(struct sbx_machine *m, struct sbx_error *e);
/* Sends the agent a request that only its keeper may make, and stores the connection, for the caller to
 * close. */
int sbx_machine_send(struct sbx_machine *m, json_object *request, int *agent, struct sbx_error *e);
/* The same, and returns the reply. */
json_object *sbx_machine_ask(struct sbx_machine *m, json_object *request, int *agent, struct sbx_error *e);
/* The same, for a reply that only says that it is done. */
int sbx_machine_call(struct sbx_machine *m, json_object *request, struct sbx_error *e);
/* The same for any thread, with one try and its own deadline. */
int sbx_machine_call_by(struct sbx_machine *m, json_object *request, int64_t deadline, struct sbx_error *e);

#define SBX_TOO_SLOW "the guest did not start within SBX_BOOT_TIMEOUT"

int sbx_boot_timeout(int64_t *ms, struct sbx_error *e);
/* Returns 1 once fd is readable, or 0 at the deadline. Fails if nobody wants the sandbox any more. */
int sbx_await_fd(const int unwanted[3], int fd, int64_t deadline, struct sbx_error *e);
/* As sbx_jail_start. It first ends the thread that a wait may have left, whose locks the jail would inherit.
 */
int sbx_keeper_start_jail(struct sbx_jail *jail, const struct sbx_jail_plan *plan, struct sbx_error *e);

/*
 * Says why the sandbox is about to end, for the history and so for its clients. Only the first call counts.
 * reason is one of those in sbx-ls(1), and message is NULL if no more is known. It can be called from any
 * thread.
 */
void sbx_events_end(const char *reason, const char *message);
