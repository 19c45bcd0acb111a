/* Running commands in the sandbox that a record names. */
#pragma once

#include "json/json.h"

struct sbx_exec {
	const struct sbx_list *argv, *env;
	const char *user, *cwd; /* may be NULL */
	int64_t timeout_ms;	/* 0 for none */
	bool detach, tty;
	bool last;	 /* the sandbox is stopped after it */
	bool entrypoint; /* argv follows the image's ENTRYPOINT, and if it is empty the image's CMD does */
	int rows, cols;
	int64_t queue_ms; /* as sbx_connect_queued gave it */
};

struct sbx_command {
	int conn; /* closing it kills a foreground command */
	int64_t pid;
	int64_t timeout_ms; /* which the host keeps too, or 0 */
	bool attached;	    /* another client started it */
};

/* The fields of a result. */
extern const char *const sbx_exec_results[];

/* If the program cannot be run, the error comes with "exit_code" 126 or 127 in record. */
int sbx_exec_start(json_object *record, const struct sbx_exec *spec, struct sbx_command *command,
    struct sbx_error *e);
/* The same on a new connection, which it takes over, and with argv as it is. */
int sbx_exec_start_on(int agent, json_object *record, const struct sbx_exec *spec,
    struct sbx_command *command, struct sbx_error *e);
int sbx_exec_attach(json_object *record, int64_t pid, int64_t offset, struct sbx_command *command,
    struct sbx_error *e);

/* These block until the command has taken it all, and then end its input. */
void sbx_exec_feed(const struct sbx_command *command, const char *bytes, size_t len);
/* If fd cannot be read, the input is left open: its end would pass for the real one. */
int sbx_exec_feed_fd(const struct sbx_command *command, int fd, struct sbx_error *e);

/* The option that makes sbx-exec's sink framed, for the one record of a batch's job. */
#define SBX_FRAMES_OPTION "frames"

struct sbx_sink {
	int fd[2];	       /* where stdout and stderr go as they come, or -1 */
	bool capture;	       /* into the record */
	struct sbx_buf *whole; /* with that, takes up to 64 MiB of stdout in its place. May be NULL. */
	bool framed; /* with capture, the output goes to our stdout as frames, and the record's stays empty */

	int64_t bytes, lost; /* counted: those that came, and those that a log no longer had */
};

/* Checks what the agent has said of a command's end, and sets the result's fields in record. */
int sbx_exec_take_result(json_object *end, json_object *record, struct sbx_error *e);
/* Takes the command's output until it ends, and sets the result's fields in record. */
int sbx_exec_follow(const struct sbx_command *command, struct sbx_sink *sink, json_object *record,
    struct sbx_error *e);

int sbx_exec_signal(json_object *record, int64_t pid, int64_t sig, struct sbx_error *e);
int sbx_exec_resize(json_object *record, int64_t pid, int rows, int cols, struct sbx_error *e);
