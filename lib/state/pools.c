#include "state/pools.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "spec/name.h"
#include "state/home.h"

void
sbx_pool_close(struct sbx_pool *p)
{
	sbx_closep(&p->dir);
	sbx_closep(&p->ready);
	sbx_json_putp(&p->config);
}

int
sbx_pool_open(struct sbx_pool *p, const char *name, int flags, struct sbx_error *e)
{
	SBX_AUTOCLOSE int pools = sbx_name_check(name, e) == 0 ? sbx_home_open("pools", e) : -1;
	char what[16 + SBX_NAME_SIZE];
	struct stat st = { 0 };

	p->name = name;
	/* It may be drained while we wait for its lock. */
	while (st.st_nlink == 0) {
		sbx_closep(&p->dir);
		if (pools == -1 ||
		    ((flags & SBX_POOL_MAKE) && (p->dir = sbx_private_dir(pools, name, 0, e)) == -1))
			return -1;
		if (p->dir == -1 && (p->dir = openat(pools, name, SBX_O_DIR)) == -1)
			return errno == ENOENT ? sbx_refuse(e, SBX_NOT_FOUND, "no such pool: %s", name) :
						 sbx_fail(e, errno, "open pool %s", name);
		if ((flags & SBX_POOL_LOCK) && sbx_lock(p->dir, LOCK_EX, e) == -1)
			return -1;
		fstat(p->dir, &st);
	}
	snprintf(what, sizeof(what), "pool %s", name);
	if ((p->config = sbx_stored_load(p->dir, SBX_POOL_FILE, what, e)) == NULL &&
	    (!(flags & SBX_POOL_DAMAGED) || !sbx_stored_is_lost(e)))
		return e->code == SBX_NOT_FOUND ? sbx_refuse(e, SBX_NOT_FOUND, "no such pool: %s", name) : -1;
	/* A drain makes nothing, so that it works on a full disk. */
	if ((flags & SBX_POOL_DAMAGED) && !(flags & SBX_POOL_MAKE) &&
	    faccessat(p->dir, "ready", F_OK, 0) == -1 && errno == ENOENT)
		return 0;
	return (p->ready = sbx_private_dir(p->dir, "ready", 0, e)) == -1 ? -1 : 0;
}

int
sbx_pool_check_unused(const char *key, const char *name, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list pools = { 0 };

	if (sbx_home_names("pools", &pools, e) == -1)
		return -1;
	for (size_t i = 0; i < pools.len; i++) {
		SBX_AUTOPOOL struct sbx_pool p = SBX_NO_POOL;

		if (sbx_pool_open(&p, pools.items[i], 0, e) == -1 && e->code != SBX_NOT_FOUND)
			return e->errnum != 0 ?
			    sbx_fail(e, e->errnum, "read pool %s, which may use %s", p.name, name) :
			    sbx_refuse(e, SBX_DENIED, "%s may be in use: %s", name, e->msg);
		if (sbx_json_is(p.config, key, name))
			return sbx_refuse(e, SBX_DENIED,
			    "%s is in use: it feeds a pool, until 'sbx-pool drain %s'", name, p.name);
	}
	return 0;
}
