/*
 * The one reader of tar archives. It turns a stream of bytes into entries of a fixed shape, and their data.
 * Once it is confined, libarchive runs in a child that can only take bytes from its parent and answer.
 */
#pragma once

#include <stdio.h>

#include "archive/attrs.h"
#include "jail/confine.h"

/* libarchive keeps a header in memory whole, so each source bounds what it supplies for one. */
#define SBX_MAX_HEADER_BYTES (4 << 20)
#define SBX_MAX_PIECE (1 << 20)

/* Nothing in it has been judged. The texts last until the next entry. */
struct sbx_entry {
	const char *name;
	const char *hardlink, *symlink, *owner; /* each may be NULL */
	struct sbx_attrs attrs;
	int64_t size; /* never negative */
	int64_t header_at,
	    data_at; /* places in the archive. At its end, where the end mark starts and stops. */
	bool sparse, whiteout;
};

struct sbx_block {
	const void *data;
	size_t len;
	int64_t offset; /* within the file, and after the block before */
};

struct sbx_tar_reader {
	/* Supplies up to SBX_MAX_PIECE bytes, which last until the next call. Returns 0 at the end. */
	ssize_t (*read)(void *arg, const void **data, struct sbx_error *e);
	void *arg;
	bool foreign;	   /* other programs made it: it may be empty, and may have ACLs as text */
	bool headers_only; /* no entry has data */
	bool seeks;	   /* with that: read supplies the bytes at position, so data is passed over */
	int64_t position;

	struct sbx_entry entry;

	/* The rest is the reader's own. */
	int64_t data_end;
	bool in_data, read_failed;
	struct sbx_error *e;
	struct archive *archive;
	struct sbx_confined child;
	FILE *events;
	char buffer[64 << 10]; /* of that stream */
	char *shared;
	struct sbx_buf payload, texts;
};

#define SBX_AUTOTAR SBX_AUTO(sbx_tar_close)

/* Comes first, unless the sender is trusted. */
int sbx_tar_confine(struct sbx_tar_reader *r, struct sbx_error *e);
/* These return 1, or 0 at the end of the archive or of the entry's data, or -1. */
int sbx_tar_next(struct sbx_tar_reader *r, struct sbx_error *e);
int sbx_tar_data(struct sbx_tar_reader *r, struct sbx_block *block, struct sbx_error *e);
void sbx_tar_close(struct sbx_tar_reader *r);

/* Behind those two: libarchive in this process (decoder.c), or the child that runs it (reader_child.c). */
int sbx_decoder_next(struct sbx_tar_reader *r, struct sbx_error *e);
int sbx_decoder_data(struct sbx_tar_reader *r, struct sbx_block *block, struct sbx_error *e);
int sbx_tar_child_next(struct sbx_tar_reader *r, struct sbx_error *e);
int sbx_tar_child_data(struct sbx_tar_reader *r, struct sbx_block *block, struct sbx_error *e);
/* Fails with SBX_CORRUPT. */
int sbx_tar_refuse(const struct sbx_tar_reader *r, const char *why, struct sbx_error *e);
