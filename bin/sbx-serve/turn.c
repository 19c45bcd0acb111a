#include "turn.h"

#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct turn *turns;

void
turn_await(struct turn *t, const char *name)
{
	struct turn **end = &turns;

	*t = (struct turn){ .name = name, .has_come = true, .comes = PTHREAD_COND_INITIALIZER };
	pthread_mutex_lock(&lock);
	for (; *end != NULL; end = &(*end)->next)
		t->has_come = t->has_come && strcmp((*end)->name, name) != 0;
	*end = t;
	while (!t->has_come)
		pthread_cond_wait(&t->comes, &lock);
	pthread_mutex_unlock(&lock);
}

void
turn_end(struct turn *t)
{
	struct turn **at = &turns;

	if (t->name == NULL)
		return;
	pthread_mutex_lock(&lock);
	while (*at != t)
		at = &(*at)->next;
	*at = t->next;
	for (struct turn *later = t->next; later != NULL; later = later->next) {
		if (strcmp(later->name, t->name) == 0) {
			later->has_come = true;
			pthread_cond_signal(&later->comes);
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	pthread_cond_destroy(&t->comes);
	t->name = NULL;
}
