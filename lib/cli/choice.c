#include "cli/choice.h"

#include <stdatomic.h>

void
sbx_record_warn_of_choice(json_object *record)
{
	static atomic_flag said = ATOMIC_FLAG_INIT;
	const char *reasons = sbx_json_str(record, "passed_over"), *taken = sbx_json_str(record, "provider");

	if (reasons != NULL && taken != NULL && !atomic_flag_test_and_set(&said))
		sbx_warn("using %s, not %s", taken, reasons);
}
