#include "cli/pipeline.h"

#include <sys/param.h>
#include <time.h>

#include "base/program.h"
#include "base/units.h"
#include "state/sandbox.h"

/* The first tool may start a sandbox before the shell has forked the last. */
enum { FORK_LAG_MS = 100 };
/* A process that is older than this was a script, which has ended by executing the tool. */
enum { MAX_LOADING_MS = 900 };

static int64_t
age_ms(void)
{
	struct sbx_process_stat self;
	struct timespec up;

	if (!sbx_process_stat(getpid(), &self) || clock_gettime(CLOCK_BOOTTIME, &up) == -1)
		return 0;
	return up.tv_sec * 1000 + up.tv_nsec / 1000000 - self.start_ticks * 1000 / sysconf(_SC_CLK_TCK);
}

int64_t
sbx_pipeline_began(void)
{
	static int64_t began;

	if (began == 0) {
		int64_t now = sbx_wall_clock(), age = age_ms();

		began = now - MIN(age, MAX_LOADING_MS) - FORK_LAG_MS;
	}
	return began;
}

bool
sbx_pipeline_inherited(json_object *record)
{
	char id[SBX_NAME_SIZE];
	struct sbx_error e;
	int64_t ms = sbx_sandbox_identify(record, id, &e) == 0 ? sbx_sandbox_started_ms(record) : 0;

	return ms != 0 && ms < sbx_pipeline_began();
}
