/* What has changed in a tree, ready to be printed as a patch or made in a host directory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/buf.h"

#define SBX_MAX_CHANGES 1000000

/* Where the bytes of a file or of a link's target are. */
enum sbx_bytes {
	SBX_BYTES_NONE,	   /* it is absent, or a directory */
	SBX_BYTES_KEPT,	   /* at "at" in the baseline's contents */
	SBX_BYTES_SOURCE,  /* at the same path in the source, as long as that file has the stamp "at" */
	SBX_BYTES_FETCHED, /* at "at" in what was fetched from the sandbox */
};

static inline bool
sbx_has_bytes(uint32_t mode)
{
	return S_ISREG(mode) || S_ISLNK(mode);
}

struct sbx_side {
	uint32_t mode; /* the type and the permissions, or 0 if the path is absent */
	enum sbx_bytes bytes;
	int64_t size;
	uint64_t at;
};

struct sbx_change {
	/* Relative, with no empty name, "." or "..", and otherwise the guest's choice. */
	const char *path;
	struct sbx_side before, after;
	int64_t mtime_ns; /* afterwards */
	bool late;	  /* the host changed it after it was mounted, which is a conflict */
	bool same_bytes;  /* only the permissions differ */
};

/*
 * Sorted by path, with "/" before every other byte, so that a directory is followed by what it holds. A
 * directory that was added, deleted or replaced has a change of its own, and so has each path in it.
 */
struct sbx_changes {
	struct sbx_change *all;
	size_t count;
	int kept, fetched; /* files */
	int source;	   /* the host's directory that the tree came from, or -1 if it is gone */
	bool sha256;	   /* git names objects by that hash there, and not by SHA-1 */
};
