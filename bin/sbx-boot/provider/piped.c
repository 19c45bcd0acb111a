#include "sbx-boot/provider/piped.h"

#include <poll.h>

#include "base/io.h"
#include "base/units.h"
#include "sbx-boot/keeper/console.h"
#include "sbx-boot/provider/carrier.h"
#include "state/ended.h"

enum { LAST_WORDS_MS = 1000 };

static struct {
	struct sbx_piped plan;
	struct sbx_carrier carrier;
	const char *id;
	atomic_bool stopping;
} piped;

static void
explain(struct sbx_error *e, enum sbx_code code, const char *lost)
{
	const char *cause = NULL;

	if (e->code == SBX_DISCONNECTED) {
		sbx_wait_fd(piped.plan.errors, POLLRDHUP, sbx_now() + LAST_WORDS_MS);
		cause = piped.plan.cause != NULL ? piped.plan.cause() : NULL;
		sbx_error_set(e, cause != NULL ? SBX_LIMIT : code, "%s %s", piped.plan.runtime,
		    cause != NULL ? cause : lost);
	}
	piped.plan.cut();
	if (cause == NULL)
		sbx_console_explain(e);
}

static void
on_failure(const struct sbx_error *failure)
{
	struct sbx_error e = *failure;

	if (piped.stopping)
		return;
	explain(&e, SBX_DISCONNECTED, "ended");
	sbx_ended_note(piped.id, e.msg);
}

int
sbx_piped_start(struct sbx_machine *m, const struct sbx_piped *plan, struct sbx_error *e)
{
	int64_t patience_ms;

	piped.plan = *plan;
	piped.id = m->id;
	if (sbx_boot_timeout(&patience_ms, e) == -1 || sbx_console_start(plan->errors, m->dir, NULL, e) == -1)
		return -1;
	if (sbx_await_guest(m->unwanted, plan->from, sbx_now() + patience_ms, e) == -1) {
		explain(e, SBX_UNSUPPORTED, "could not start the sandbox");
		return -1;
	}
	piped.carrier.mux = (struct sbx_mux){ plan->from, .max_streams = SBX_MUX_MAX_STREAMS,
		.on_failure = on_failure, .output = plan->to };
	if (sbx_carrier_start(&piped.carrier, e) == -1)
		return -1;
	m->ended = piped.carrier.channel;
	return 0;
}

int
sbx_piped_dial(struct sbx_machine *m, struct sbx_error *e)
{
	return sbx_channel_dial(piped.carrier.channel, e);
}

void
sbx_piped_expect_end(void)
{
	piped.stopping = true;
}

void
sbx_piped_halt(void)
{
	sbx_piped_expect_end();
	if (piped.plan.cut != NULL)
		piped.plan.cut();
	sbx_carrier_join(&piped.carrier);
}
