/* What a helper remembers while it waits for the filters of a command that has exited: see linger.c. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum { LINGER_PIPES = 64 };

struct lingering {
	pid_t leader; /* of the command's group or session, as /proc names it */
	ino_t own[3]; /* the pipes that are its standard streams */

	struct watched {
		dev_t device;
		ino_t inode;
		bool named;
		int unread;
		bool refilled;
		enum { UNKNOWN, TO_FILTER, ELSEWHERE } leads;
	} pipes[LINGER_PIPES];
	size_t pipe_count;

	bool last;     /* the sandbox ends after this command */
	bool sorting;  /* its filters are being told from the rest */
	bool flushing; /* for that reason, all but its filters has been killed */
	bool has_filter;
	bool abandoned; /* it ended while a filter was left */
	int64_t looks, next_look;
	int64_t bytes; /* of output since the exit */
	/* All but the first are on a clock that starts at the exit, and stops while the client is behind. */
	int64_t epoch, fed, heard, seen;
};

/* input is the command's, unless that is a terminal. */
void linger_note_input(struct lingering *l, int input);
void linger_start(struct lingering *l, pid_t leader, const int output[2], bool last);
void linger_note_output(struct lingering *l, size_t bytes);
/* Whether the clock stops while the client is behind. If so, that time is to be added to epoch. */
bool linger_excuses_client(const struct lingering *l);
/* Returns whether to go on waiting. It is to be asked again at next_look. late is the timeout. */
bool linger_continues(struct lingering *l, bool late);
