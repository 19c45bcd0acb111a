/* What a file's name and a request's Range mean for a download. */
#pragma once

#include <stdint.h>

#include "base/buf.h"

struct sbx_media {
	const char *ending, *type;
	bool passive; /* a browser that shows it runs nothing in the page's origin */
};

const struct sbx_media *sbx_media_of(const char *name);
/* Adds the value of Content-Disposition, in which only printable ASCII appears. */
void sbx_disposition_add(struct sbx_buf *out, const char *name, bool is_inline);

struct sbx_range {
	int64_t offset; /* if negative, from the end */
	int64_t last;
};

#define SBX_WHOLE_RANGE ((struct sbx_range){ 0, INT64_MAX })

/* Takes a Range header of one range of bytes. A server may ignore any other. */
bool sbx_range_parse(const char *text, struct sbx_range *range);
