/* Whether there is room for more sandboxes. */
#include <pthread.h>

#include "admission.h"

static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t started = PTHREAD_COND_INITIALIZER;
static int64_t starting;

/* Pools' members and dead ones have directories too, but reading all records is slow. */
static int64_t
count_sandboxes(int64_t harmless, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };

	if (sbx_sandbox_list(&ids, false, e) == -1)
		return -1;
	if ((int64_t)ids.len <= harmless)
		return (int64_t)ids.len;

	SBX_AUTOPUT json_object *records = sandbox_all(e);
	return records != NULL ? (int64_t)sbx_json_length(records) : -1;
}

/* One that is starting may be among the records already, or may fail, so a close call waits for it. */
int
reserve(struct exchange *x, int64_t count)
{
	int64_t room = config.max_sandboxes - count, present;

	pthread_mutex_lock(&counting);
	while ((present = count_sandboxes(room - starting, &x->e)) != -1 && present <= room &&
	    present + starting > room)
		pthread_cond_wait(&started, &counting);
	starting += present != -1 && present <= room ? count : 0;
	pthread_mutex_unlock(&counting);
	if (present == -1 || present <= room)
		return present == -1 ? -1 : 0;
	return refuse(x, MHD_HTTP_TOO_MANY_REQUESTS, "the limit of %lld sandboxes is reached",
	    (long long)config.max_sandboxes);
}

void
release(int64_t count)
{
	pthread_mutex_lock(&counting);
	starting -= count;
	pthread_cond_broadcast(&started);
	pthread_mutex_unlock(&counting);
}
