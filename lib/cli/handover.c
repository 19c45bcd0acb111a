#include "cli/handover.h"

#include <bsd/string.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/units.h"
#include "cli/cancel.h"
#include "cli/neighbours.h"
#include "cli/pipeline.h"
#include "client/connect.h"
#include "record/record.h"

enum { DYING_MS = 500 };

void
sbx_handover_note(struct sbx_handover *h, json_object *record)
{
	const char *id = sbx_json_str(record, "id");
	struct sbx_error e;

	if (id == NULL || sbx_name_check(id, &e) == -1 || sbx_json_is(record, "state", "stopped"))
		return;
	strlcpy(h->id, id, sizeof(h->id));
	h->unknown = sbx_json_get(record, "created_ms") != NULL && sbx_json_get(record, "name") == NULL;
}

/* A filter that the same signal is killing would still take lines, and lose them. */
static void
let_filter_die(void)
{
	static bool waited;
	struct stat st;

	if (!waited && fstat(STDOUT_FILENO, &st) == 0 && S_ISFIFO(st.st_mode) && !sbx_neighbour_reads())
		for (int64_t end = sbx_now() + DYING_MS;
		     poll(&(struct pollfd){ .fd = STDOUT_FILENO }, 1, sbx_poll_timeout(end)) == -1;)
			continue;
	waited = true;
}

static void
settle(const struct sbx_handover *h)
{
	SBX_AUTOPUT json_object *record = sbx_record_new(h->id);
	struct sbx_error e;

	/* A bare record has a time only if the sandbox is this user's. */
	if (h->unknown && sbx_sandbox_started_ms(record) >= sbx_pipeline_began() &&
	    sbx_stop(record, false, &e) == 0) {
		sbx_cancel_postpone();
		sbx_warn("%s: stopped, as nothing reads its record any more", h->id);
	} else {
		sbx_warn("%s: not stopped, and nothing reads its record any more: see sbx-ls", h->id);
	}
}

int
sbx_handover_write(const struct sbx_handover *h, bool cancelled)
{
	bool at_stake = cancelled && h->id[0] != '\0';

	if (at_stake)
		let_filter_die();
	if (sbx_write_all(STDOUT_FILENO, h->line.data, h->line.len) == 0)
		return 0;
	if (at_stake && errno == EPIPE) {
		settle(h);
		errno = EPIPE;
	}
	return -1;
}
