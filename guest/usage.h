/*
 * The watcher, which holds the limits on memory and disk where the kernel does not. It is this program, run
 * beside a jail's first process and so outside the pid namespace or the kernel in which the workload lives.
 * In a Docker container, the agent itself watches the disk and inotify.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/buf.h"
#include "base/du.h"

struct watcher {
	int line;	   /* to the keeper, which is sent the name of a limit that ends the sandbox */
	int proc;	   /* the jail's /proc, with nothing covered */
	bool in_container; /* it is the agent there, and that is its own /proc */
	int64_t memory;	   /* 0 if it is not to be watched */
	/* not 0 if the disk also has the image's files, which have not changed since then */
	int64_t since_ns;
	int shm, tmpfs; /* file systems that count as memory, or -1 */
	int bell;	/* a socket to which each command writes as it starts, or -1 */
	/* Takes the figures that a cgroup would show. With -1, no process is killed but all. */
	int tally;
	bool can_stop; /* the workload, without stopping the agent */
};

extern struct watcher watcher;

/* One that a process has open. */
struct descriptor {
	int table; /* the directory that has it */
	const char *name;
	struct stat st;
};

/* usage.c */
int watcher_main(int argc, char *argv[]);
/* When to measure again though nothing seems to have grown: a second, and factor times what it took, from
 * now. */
int64_t watcher_next_routine(int64_t began_cpu_us, int factor);
int64_t watcher_cpu_us(void);
/* For the calling thread. */
void watcher_ask_for_turns(unsigned us);

/* Adds up the rises of a figure of the host's. The sandbox's share of it has hardly risen by more. */
struct growth {
	int64_t last, sum;
};
int64_t growth_note(struct growth *g, int64_t figure);

/* usage_verdict.c. Has the keeper end the sandbox. */
_Noreturn void watcher_end(const char *limit);
/* The same, but it returns if the keeper ends only the workload. In a container that is then yet to come. */
void watcher_report(const char *limit);
/* Whether it still is, and what the agent calls once it has come. */
bool watcher_awaits_cull(void);
void watcher_note_cull(void);
/* How many bytes more than it has then the sandbox may take, for the commands that fetch its work. */
int64_t watcher_leeway(int64_t limit);

/* usage_memory.c and usage_disk.c. The ticks return when to be called again. */
void memory_wake(void);
void memory_hurry(void);
int64_t memory_tick(void);
int64_t disk_tick(void);
/* files is the directory that takes the sandbox's writes. With a limit of 0 it is not watched. */
void disk_watch(int files, int64_t limit);
struct watched_tree {
	int files;
	struct sbx_space size;
	struct sbx_space allowed; /* more than that, until one that was too full has been cleaned */
};
bool disk_watch_volume(const struct watched_tree *tree);
/* For a container's agent, which calls that itself: watches the root. The verdict goes to what is now stderr.
 */
int disk_watch_root(int64_t limit, struct sbx_error *e);
/* For that agent too: the volume at this path has a limit of its own. */
void disk_pass_over(const char *volume);

/*
 * usage_host.c. The host lists most kinds of memory. The buffers of pipes and Unix sockets show only in all
 * that it cannot reclaim, which varies more.
 */
struct host_use {
	struct growth listed, in_all;
};
/* Each thread has its own looks. */
void host_look(void);
struct host_use host_latest(void);
/* The rises count from that look to the latest, and the net growth from the lowest look since. */
void host_count_from(struct host_use use);
struct host_use host_start(void);
/* Memory that was taken and given back adds to the first. */
int64_t host_rises(void);
int64_t host_net_growth(void);
int64_t host_growth_since(const struct host_use *then);
/* Between the last two looks. */
bool host_is_growing(void);

/* usage_activity.c. A measurement forgets the processes, and notes each with its time from before it was
 * read. */
void activity_forget(void);
int64_t activity_cpu_ns(pid_t pid);
void activity_note(pid_t pid, int64_t cpu_ns, int64_t threads);
void activity_publish(void);
bool activity_has_run(void);
/* Whether the workload may have a process. */
bool activity_is_possible(void);
int64_t activity_processors(void);
/* More than this many are a crowd, if they all want to run. */
int64_t activity_crowd_size(void);
/* Sets the flag if they seem to be a job of a shell with job control. */
bool activity_is_crowded(bool *is_job);
/* For a sentry: the same for threads too, but without asking whether it is they that want to run. */
bool activity_may_be_crowded(bool *is_job);
/* How long the watcher may have to wait for its next turn. */
int64_t activity_delay_ms(void);

/* usage_sockets.c, in bytes */
int64_t sockets_on_host(void);
/* Calls that now and then if there are many. */
int64_t sockets_in_sandbox(void (*many)(void *arg), void *arg);
/* A socket on which to ask about those of the caller's network. The watcher can be given another's. */
int sockets_open_diag(void);
void sockets_use_diag(int fd);

/* usage_pipes.c */
int64_t pipe_bytes(const struct descriptor *d);

/* usage_inotify.c, for a container's agent. Returns when to be called again. */
int64_t inotify_tick(void);

/* usage_brake.c. The brake stops all processes at once, or else those that are added. */
void brake_apply(bool all);
/* For a sentry: stops all processes. The second, for the watcher, makes that its brake. */
bool brake_pull(void);
void brake_take_over(void);
/* For any thread. */
bool brake_holds_all(void);
bool brake_is_on(void);
void brake_add(pid_t pid);
/* If it has stopped all, they go only with calls of the second. It has the crowd until the last has gone. */
void brake_release(void);
void brake_ease(void);
bool brake_has_crowd(void);
/* For a short while, each of those calls lets only a few go. */
void brake_distrust(void);

/* usage_sentry.c. Returns an eventfd that tells when one has pulled the brake, or -1. */
int sentries_start(void);
/*
 * Unless one of these two is called within that time, they stop a crowd once the host's use has grown by more
 * than this. The second figure is for a crowd that seems to be a shell's job.
 */
void sentries_post(int64_t wait_ms, int64_t growth, int64_t jobs_growth);
void sentries_dismiss(void);

/* usage_proc.c */
/* Reads a file of watcher.proc's. A newline is put first. */
bool proc_read(pid_t pid, const char *name, struct sbx_buf *text);
/* The same for the first page of a file that is read at each tick, and so stays open. It may be empty. */
struct proc_file {
	const char *name;
	int fd; /* 0 at first */
	char text[4096 + 2];
};
char *proc_reread(struct proc_file *f);
/* What follows the label at the start of a line, or "". */
const char *proc_field(const char *text, const char *label);
/* The same as a number of kB, in bytes. */
int64_t proc_bytes(const char *text, const char *label);
/* Whether the text of a status file shows a signal that waits: ShdPnd for the process, SigPnd for the thread.
 */
bool proc_has_pending(const char *status, const char *label, int sig);
/* For a container's agent: makes its /proc the watcher's, unless that has been done. */
bool proc_open_own(void);
void proc_each_descriptor(pid_t pid, void (*visit)(const struct descriptor *d, void *arg), void *arg);
/* Whether it is a regular file without a name. */
bool is_nameless(const struct descriptor *d);
/* Whether that is a file of memfd_create(2), or is on this device like one. */
bool is_memory_device(dev_t device);

/* A set of files, which starts as NULL. The first returns whether the file is new to it. */
bool file_set_add(void **set, dev_t device, ino_t inode);
bool file_set_has(void *const *set, dev_t device, ino_t inode);
void file_set_free(void **set);
