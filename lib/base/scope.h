/* Resources tied to a scope. Each starts at -1 or NULL, and no cleanup changes errno. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define SBX_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define SBX_MIN(a, b) ((a) < (b) ? (a) : (b))

#define SBX_AUTO(fn) __attribute__((cleanup(fn), unused))
#define SBX_AUTOCLOSE SBX_AUTO(sbx_closep)
#define SBX_AUTOFREE SBX_AUTO(sbx_freep)
#define SBX_AUTODIR SBX_AUTO(sbx_closedirp)

static inline void
sbx_closep(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

static inline void
sbx_freep(void *p)
{
	free(*(void **)p);
}

static inline void
sbx_closedirp(DIR **dir)
{
	int saved = errno;

	if (*dir != NULL)
		closedir(*dir);
	errno = saved;
}

static inline int
sbx_take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}
