/* Telling of a record: on stdout, and of its failure on stderr. */
#include <string.h>

#include "base/units.h"
#include "cli/cancel.h"
#include "cli/cli.h"
#include "cli/handover.h"

void
sbx_record_fail(json_object *record, const struct sbx_error *e)
{
	const char *id = sbx_json_str(record, "id");

	/* What is too long for a name may be a token that was piped in by mistake. */
	if (id != NULL && strlen(id) < 64 && strstr(e->msg, id) == NULL)
		sbx_warn("%.64s: %s: %s", id, sbx_code_name(e->code), e->msg);
	else
		sbx_warn("%s: %s", sbx_code_name(e->code), e->msg);
	if (sbx_json_get(record, "error") != NULL)
		return;
	sbx_json_set_error(record, e);
	if (e->code == SBX_CANCELLED && sbx_cancel_signal() != 0) {
		sbx_json_set_int(sbx_json_get(record, "error"), "signal", sbx_cancel_signal());
		sbx_json_set_int(sbx_json_get(record, "error"), "time_ms", sbx_wall_clock());
	}
}

int
sbx_record_print(json_object *record, const char *fields, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };

	sbx_record_format(record, fields, &line);

	struct sbx_handover out = { .line = line };
	sbx_handover_note(&out, record);
	/* A record that has not failed is of a new sandbox, which its starter ends. */
	if (sbx_handover_write(&out, sbx_cancel_signal() != 0 && sbx_record_failed(record)) == -1)
		return sbx_fail(e, errno, "write to stdout");
	return 0;
}
