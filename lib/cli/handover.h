/* Writing a record's line, and what becomes of its sandbox if a cancelled pipeline has lost the reader. */
#pragma once

#include "state/sandbox.h"

struct sbx_handover {
	struct sbx_buf line;
	char id[SBX_NAME_SIZE]; /* or empty */
	bool unknown;		/* the user has neither named the sandbox nor supplied its id */
};

/* Notes the record's sandbox. The line is the caller's to fill and to free. */
void sbx_handover_note(struct sbx_handover *h, json_object *record);
/*
 * Writes the line to stdout, or returns -1 with errno set. If a cancelled pipeline has no reader, an unknown
 * sandbox that the pipeline started is stopped, and any other is named on stderr. One thread at a time.
 */
int sbx_handover_write(const struct sbx_handover *h, bool cancelled);
