/*
 * Where on cgroup v2 a sandbox's group may go. It must not leave the caller's limits, nor write into a group
 * that somebody else manages. But a group that holds processes cannot hand controllers down.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Has dir hand this controller down, if it can. */
bool sbx_delegation_enable(int dir, const char *controller);
/* Whether dir hands controllers down, which it is first asked to. */
bool sbx_delegation_works(int dir);

/*
 * Finds a writable group, which gives at least a freezer. If controllers are wanted, this may move the
 * processes of the caller's group one level down, or move the caller into a new scope that is named after id.
 */
bool sbx_delegation_find(const char *id, bool controllers, char parent[PATH_MAX]);
