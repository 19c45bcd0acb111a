/* A stored tree as an archive for other programs, with its true owners. */
#pragma once

#include "image/tree.h"

struct sbx_tar_plan {
	int variant;
	const struct sbx_idmap *ids; /* NULL for a built-in image under the caller's own id */
	json_object *notes;	     /* as sbx_notes_gather has them */
	bool oci_layer;		     /* with OCI's whiteouts, and times to the nanosecond */
	int (*write)(void *arg, const void *data, size_t len); /* returns -1 with errno set */
	void *arg;
};

/* A variant gives the same bytes each time. */
int sbx_tar_write(const struct sbx_tar_plan *plan, struct sbx_error *e);
