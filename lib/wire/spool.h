/*
 * Bytes on their way from one descriptor to another. A spool starts as a small buffer. Once it sees
 * bulk data it becomes a pipe, so that splice(2) moves pages and nothing is copied.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "wire/frame.h"

/* How much one step moves, and so the size of bulk frames and of the pipes that carry them. */
#define SBX_SPOOL_BULK (256 << 10)

struct sbx_spool {
	size_t len; /* bytes held */
	char *buffer;
	size_t size, offset;
	int pipe[2];
	bool in_pipe;  /* where the held bytes are */
	bool bulk;     /* a read has filled the first buffer */
	bool copies;   /* splicing does not work, or is not wanted */
	unsigned wait; /* SPLICE_F_NONBLOCK or 0 */
};

#define SBX_AUTOSPOOL SBX_AUTO(sbx_spool_free)

/* Unless blocking, both ends must be non-blocking descriptors. */
struct sbx_spool sbx_spool_new(bool blocking);
void sbx_spool_free(struct sbx_spool *s);
/* Takes up to max bytes into an empty spool. Returns as read(2) does. */
ssize_t sbx_spool_fill(struct sbx_spool *s, int fd, size_t max);
/* Puts a few bytes into an empty spool. */
void sbx_spool_hold(struct sbx_spool *s, const void *bytes, size_t len);
/* Passes on some of what it holds. Returns as write(2) does. */
ssize_t sbx_spool_drain(struct sbx_spool *s, int fd);
/* Enlarges fd if it is a pipe, to suit bulk steps. */
void sbx_pipe_widen(int fd);

/*
 * For blocking spools: sends all that fd holds as frames of this type. A failure of
 * the connection is SBX_DISCONNECTED.
 */
int sbx_spool_send(struct sbx_spool *s, int fd, const char *what, int sock, int type, struct sbx_error *e);
/* For blocking spools: moves the payload of frame f from sock to fd. */
int sbx_spool_receive(struct sbx_spool *s, int sock, const struct sbx_frame *f, int fd, const char *what,
    struct sbx_error *e);
