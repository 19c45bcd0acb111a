/*
 * sbx-agent, PID 1 of a sandbox. It reads each connection's request and forks a helper to serve it.
 * Where it can make one, commands run in a pid namespace nested below, from where neither it nor its helpers
 * can be seen.
 */
#pragma once

#include <dirent.h>
#include <sys/resource.h>

#include "jail/cgroup.h"
#include "platform.h"
#include "json/json.h"

struct agent {
	int channel; /* each message brings a connection */

	/* The workload's limits, as the provider hands them over. */
	int tasks[SBX_MAX_HIERARCHIES]; /* v1 cgroups to join */
	size_t task_files;
	int cgroup;	     /* a v2 cgroup to start in, or -1 */
	int oom;	     /* a file with an oom_kill count, or -1 */
	bool watched;	     /* that file is the watcher's, and also has the figures of a memory.stat */
	int64_t shown_bytes; /* the limit on memory that /proc is to show, or 0 */
	int64_t nproc;	     /* a pid limit to enforce without a cgroup, or 0 */

	/* As init of a virtual machine. One of the two ports leads to the host. */
	int64_t serial, vsock, memory_mib, millicpus, volumes;
	bool one_device; /* the root's overlay is mounted with xino */
	int upper;	 /* that overlay's upper directory, or -1 */

	int64_t paced_mib;	 /* a limit on the disk that some watcher holds, or 0: see allocations.h */
	int64_t disk_mib;	 /* a limit that a container's agent is to watch, or 0 */
	int64_t first_processor; /* of those that millicpus comes to in a container */

	int init;	     /* a pidfd for the nested namespace's PID 1, or -1 */
	struct rlimit files; /* the limit on open files before the agent raised its own */

	/* Set by "claim". */
	char *fs_root;
	bool fs_root_given; /* by --fs-root, and not by the image or the default */
	char *user;	    /* the image's choice of a default account, or NULL */
	char *workdir;	    /* and of a working directory */
	struct sbx_list env;

	int64_t finished_cpu_ms;
};

extern struct agent agent;

/* One connection, with its request read. */
struct call {
	int conn;
	json_object *request;
	int64_t number;	     /* counts from 1 */
	int control;	     /* a command's line to the agent, else -1 */
	bool online;	     /* sbx-egress is on */
	bool leaves_nothing; /* set by an operation whose helper is fit to run it again */
};

/* An operation answers the call itself. If it returns -1, the error is sent as the reply. */
typedef int operation(struct call *call, struct sbx_error *e);

operation op_claim, op_clock, op_freeze, op_suspend, op_stats, op_exec, op_list, op_forward, op_files;
operation op_environment, op_listen, op_unlisten, op_fetch, op_port, op_hold, op_expire, op_changes;
operation op_settle, op_volume, op_flush, op_clear, op_protect, op_cull, op_verdicts;

/* Serves the channel until the keeper is gone. */
int serve(struct sbx_error *e);
/* Runs, or forks a helper for, what the line asks. Its first byte is the role. */
void dispatch(int conn, const struct sbx_buf *line);
void reap_helpers(void);
void kill_helpers(void);
/* A descriptor that is readable once a child has changed state. */
int child_signals(void);

/* clock.c: milliseconds in which the sandbox has not been paused. It starts before any helper does. */
int workload_clock_start(struct sbx_error *e);
int64_t workload_clock(void);
/* When, by sbx_now(), to look again whether that clock has reached deadline. */
int64_t workload_clock_due(int64_t deadline);
void workload_clock_hold(bool held);
/* Whether the TTL has run out, after which no command runs. */
void workload_set_expired(bool expired);
bool workload_has_expired(void);

/* Says why a fork has just failed, and returns -1. */
int fork_failed(struct sbx_error *e);
/* fork(2) into the nested pid namespace, if any, and into a v2 cgroup unless that is -1. */
pid_t pidns_fork(int cgroup, struct sbx_error *e);
/* Sends sig to all in that namespace but its PID 1. */
int pidns_signal_all(int sig, struct sbx_error *e);
/* The next pid in /proc, which may be NULL, or 0 at the end. */
pid_t next_process(DIR *proc);
/*
 * On Docker the agent may trace nobody else, so it sees a process's descriptors only with its owner's ids.
 * The first takes a directory of the process in /proc, and returns false if the process is gone.
 */
bool borrow_owners_ids(int process);
void return_owners_ids(void);
struct pids {
	pid_t *all;
	size_t count;
};
void pids_add(struct pids *list, pid_t pid);

/* Adds a command to the table, and returns its helper's end of the control line. */
int jobs_add(struct sbx_error *e);
/* For a helper: says what the table is to hold for it. */
void jobs_announce(int control, json_object *info);
/*
 * For a helper: takes a request from the control line, and returns its connection or -1. Closes the line once
 * the agent has.
 */
int jobs_receive(int *control, json_object **request);
/* Reads what helpers have announced, and forgets those that are gone. */
void jobs_update(void);
/* Whether a command is running. */
bool jobs_running(void);

/* A larger request has a helper of its own: the memory that it took would count in later commands' peaks. */
enum { IDLE_HELPER_MAX_REQUEST = 16 << 10 };
/* Whether there is a helper that may stay, with the settings that hold now. */
bool idle_helper_fits(void);
/* Returns whether an idle helper has taken the call, whose request has this text. */
bool idle_helper_offer(const struct call *call, const char *request, size_t len);
/* Makes a new helper the one that may stay, and takes over the agent's end of the line to it. */
void idle_helper_adopt(pid_t pid, int end);
/* Forks such a helper, unless one fits. */
void idle_helper_start(void);
/* Has it fork a spare process, and waits for that. A helper that is busy is replaced. */
void idle_helper_make_spare(void);
/* Returns once there is no spare process. */
void idle_helper_discard_spare(void);
/* For that helper: the first says that it is idle, and the second replaces call by the next. With false it is
 * to exit. */
bool idle_helper_announce(int end);
bool idle_helper_await(int end, struct call *call);

/* spare.c, for that helper too. */
void spare_make(void);
void spare_discard(void);

/* mounts.c: makes the directories up to dest. */
int mounts_make_place(const char *dest, const struct account *owner, struct sbx_error *e);
char *mounts_find_place(const char *dest, const struct sbx_list *others, struct sbx_error *e);
/* volumes.c */
int volumes_claim(json_object *request, struct sbx_error *e);
/* Whether a path without links is on a volume. */
bool volumes_have(const char *path);

bool network_is_on(void);
void network_stop(void);
void network_add_variables(struct sbx_list *env, const struct sbx_list *own);
/* Those, if it is on, after the sandbox's variables. own has the command's, which are not added. */
void add_sandbox_variables(struct sbx_list *env, const struct sbx_list *own, const struct call *call);
/* Undoes the changes to the resolver's files, if there may be any. */
void network_restore_files(void);
_Noreturn void egress_helper_run(struct sbx_listeners *listeners, int proxy, int line);

int confine_to_fs_root(struct sbx_error *e);
