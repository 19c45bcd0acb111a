/* A keeper's share of the history. */
#include <pthread.h>
#include <string.h>

#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/keeper/internal.h"
#include "state/history.h"

/* Larger labels would soon push all else out. */
enum { MAX_LABELS_BYTES = 1024 };

/* Whichever thread ends the guest notes why first, so that its clients find the reason. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const struct sbx_machine *watched;
static struct sbx_error first_cause;
static bool noted; /* a sandbox that is kept for its files can still be paused and resumed */

void
sbx_events_watch(const struct sbx_machine *m)
{
	pthread_mutex_lock(&lock);
	watched = noted ? NULL : m;
	pthread_mutex_unlock(&lock);
}

void
sbx_events_start(const struct sbx_machine *m)
{
	static const char *const keys[] = { "name", "provider", "isolation", "image", "snapshot", "pool",
		"limits" };
	json_object *fields = sbx_json_object();

	for (size_t i = 0; i < SBX_COUNT(keys); i++)
		sbx_json_copy(fields, m->record, keys[i]);
	if (strlen(sbx_json_text(sbx_json_get(m->record, "labels"), NULL)) <= MAX_LABELS_BYTES)
		sbx_json_copy(fields, m->record, "labels");
	sbx_history_add(m->id, "start", fields);
	sbx_events_watch(m);
}

void
sbx_events_end(const char *reason, const char *message)
{
	pthread_mutex_lock(&lock);
	if (first_cause.msg[0] == '\0' && (message != NULL || watched != NULL))
		sbx_error_set(&first_cause, SBX_DISCONNECTED, "%s",
		    message != NULL ? message : "its agent has died");
	if (watched != NULL)
		sbx_sandbox_note_end(watched->id, reason, first_cause.msg);
	noted |= watched != NULL;
	watched = NULL;
	pthread_mutex_unlock(&lock);
}

bool
sbx_events_have_end(void)
{
	pthread_mutex_lock(&lock);

	bool result = noted;
	pthread_mutex_unlock(&lock);
	return result;
}

void
sbx_events_recall_end(void)
{
	pthread_mutex_lock(&lock);
	noted = true;
	pthread_mutex_unlock(&lock);
}

void
sbx_events_explain(struct sbx_error *e)
{
	pthread_mutex_lock(&lock);
	if (e->code == SBX_DISCONNECTED && first_cause.msg[0] != '\0' &&
	    strstr(e->msg, first_cause.msg) == NULL)
		sbx_error_set(e, e->code, "%s: %s", e->msg, first_cause.msg);
	pthread_mutex_unlock(&lock);
}
