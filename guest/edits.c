/*
 * The agent's edits of the image's files: the CA (trust_image.c) and the resolver (lookups.c). They belong to
 * this sandbox, so they are withdrawn for as long as its files can be copied to a snapshot or an image.
 */
#include "trust.h"

static bool held;
static pid_t copiers[MAX_HELPERS];
static size_t copier_count;

bool
edits_are_withdrawn(void)
{
	return held || copier_count > 0;
}

void
edits_withdraw(void)
{
	if (edits_are_withdrawn())
		return;
	if (trust.certificate != NULL)
		trust_image_remove();
	lookups_restore();
}

void
edits_return(void)
{
	trust_refresh();
	if (network_is_on())
		lookups_mend();
}

void
edits_hold(bool now_held)
{
	bool was_held = held;

	if (now_held)
		edits_withdraw();
	held = now_held;
	if (was_held)
		edits_return();
}

void
edits_wait_for(pid_t copier)
{
	if (copier_count < MAX_HELPERS)
		copiers[copier_count++] = copier;
}

void
edits_note_exit(pid_t pid)
{
	for (size_t i = 0; i < copier_count; i++) {
		if (copiers[i] == pid) {
			copiers[i] = copiers[--copier_count];
			edits_return();
		}
	}
}
