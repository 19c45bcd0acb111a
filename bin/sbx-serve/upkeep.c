#include "upkeep.h"

#include <pthread.h>
#include <string.h>

#include "base/units.h"
#include "state/home.h"
#include "wire/message.h"

/* With the pause between two sandboxes, a round of many takes longer than ROUND_MS, and the load stays low.
 */
enum { ROUND_MS = 5000, BETWEEN_US = 50000, STACK_BYTES = 512 << 10 };

int64_t
kept_until(json_object *record)
{
	int64_t since = sbx_json_int(record, "paused_ms", 0),
		seconds = sbx_json_int(settings_of(record), "retention_s", 0);

	return since > 0 && seconds > 0 ? since + seconds * 1000 : SBX_NEVER;
}

static int
start_thread(void *(*run)(void *), void *arg)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);

	int result = pthread_create(&thread, &attributes, run, arg);
	pthread_attr_destroy(&attributes);
	return result;
}

/* Each has a thread, so that a guest that does not answer holds up no other. */
static void *
sample(void *id)
{
	samples_add(id, false);
	free(id);
	return NULL;
}

static void
visit(const char *id)
{
	struct sbx_error ignored;
	SBX_AUTOPUT json_object *record = sandbox_load(id, &ignored);

	if (sbx_json_is(record, "state", "paused") && sbx_wall_clock() >= kept_until(record)) {
		json_object *request = sbx_request_new("stop");

		sbx_json_set_bool(request, "if_paused", true);
		ask_keeper(id, request, &ignored);
	} else if (sbx_json_is(record, "state", "running") && settings_of(record) != NULL) {
		char *copy = sbx_must(strdup(id));

		if (start_thread(sample, copy) != 0)
			free(copy);
		usleep(BETWEEN_US);
	}
}

static void *
run(void *unused)
{
	for (int64_t due = sbx_now() + ROUND_MS;;) {
		SBX_AUTOLIST struct sbx_list ids = { 0 };
		struct sbx_error ignored;

		usleep((useconds_t)sbx_poll_timeout(due) * 1000);
		due = sbx_now() + ROUND_MS;
		if (sbx_home_lacks("sandboxes") || sbx_sandbox_list(&ids, true, &ignored) == -1)
			continue;
		for (size_t i = 0; i < ids.len; i++)
			visit(ids.items[i]);
		samples_sweep();
	}
	return NULL;
}

int
upkeep_start(struct sbx_error *e)
{
	int failure = start_thread(run, NULL);

	return failure == 0 ? 0 : sbx_fail(e, failure, "start a thread");
}
