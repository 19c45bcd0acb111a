/* The bytes of an archive on their way to its reader. They can be kept, to be read a second time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buf.h"

struct sbx_intake {
	int fd;
	bool plain;	     /* there are no frames */
	bool again;	     /* fd holds what an earlier intake kept */
	bool ended;	     /* the END frame was read */
	size_t header_bytes; /* since the reader last set this to 0 */
	struct sbx_buf piece;

	bool keeps;
	struct sbx_buf early; /* what is kept while there is no file */
	int copy;	      /* that file, or -1 */
	int64_t kept, max_kept;
};

/* Replaces piece by the next bytes. It is empty at the end. */
int sbx_intake_next(struct sbx_intake *in, struct sbx_error *e);
/* Moves what is kept to a file with no name, in dir if it can. The limit is that of the tree, or 0. */
int sbx_intake_keep_in(struct sbx_intake *in, int dir, const char *shown, int64_t max_bytes,
    struct sbx_error *e);
void sbx_intake_keep_nothing(struct sbx_intake *in);
/* Starts over, with what was kept. */
void sbx_intake_rewind(struct sbx_intake *in);
void sbx_intake_free(struct sbx_intake *in);
