#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "snapshot/snapshot.h"
#include "state/home.h"

struct candidate {
	const char *name;
	struct timespec used;
	int64_t bytes;
};

/* A restore touches the directory. */
static int
peek(struct sbx_snapshot *s, const char *name, struct timespec *used, struct sbx_error *e)
{
	SBX_AUTOCLOSE int names = sbx_name_check(name, e) == 0 ? sbx_home_open("snapshots", e) : -1;
	struct stat st;

	if (names == -1)
		return -1;
	snprintf(s->name, sizeof(s->name), "%s", name);
	for (char latest[SBX_NAME_SIZE] = ""; sbx_snapshot_resolve(name, s->id), s->id[0] != '\0';) {
		if (strcmp(s->id, latest) == 0)
			return -1;
		memcpy(latest, s->id, sizeof(latest));
		sbx_closep(&s->dir);
		sbx_json_putp(&s->meta);
		if ((s->dir = openat(names, name, SBX_O_DIR)) == -1 || fstat(s->dir, &st) == -1) {
			sbx_error_set(e, SBX_CORRUPT, "open snapshot %s: %s", name, strerror(errno));
		} else if (sbx_snapshot_load(s, e) == 0) {
			*used = st.st_mtim;
			return 0;
		}
	}
	return sbx_refuse(e, SBX_NOT_FOUND, "no such snapshot: %s", name);
}

json_object *
sbx_snapshot_describe(const char *name, struct sbx_error *e)
{
	static const char *const fields[] = { "kind", "provider", "created", "parent", "bytes", "needs",
		"note" };
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;
	struct timespec used;

	if (peek(&s, name, &used, e) == -1)
		return NULL;

	json_object *record = sbx_json_object(), *settings = sbx_json_get(s.meta, "settings");
	sbx_json_set_str(record, "name", name);
	sbx_json_set_str(record, "version", s.id);
	for (size_t i = 0; i < SBX_COUNT(fields); i++)
		sbx_json_copy(record, s.meta, fields[i]);
	sbx_json_set_time(record, "used", used.tv_sec);
	sbx_json_copy(record, settings, "image");
	sbx_json_copy(record, settings, "labels");
	return record;
}

static int
by_use(const void *a, const void *b)
{
	const struct timespec *x = &((const struct candidate *)a)->used,
			      *y = &((const struct candidate *)b)->used;

	if (x->tv_sec != y->tv_sec)
		return x->tv_sec < y->tv_sec ? -1 : 1;
	return (x->tv_nsec > y->tv_nsec) - (x->tv_nsec < y->tv_nsec);
}

int
sbx_snapshot_evict(int64_t max_bytes, struct sbx_list *removed, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	int64_t total = 0;
	size_t count = 0;

	if (sbx_snapshot_names(&names, e) == -1)
		return -1;

	/* One that cannot be read may be a newer release's, and is left for its owner to judge. */
	SBX_AUTOFREE struct candidate *all = sbx_must(calloc(names.len + 1, sizeof(*all)));
	for (size_t i = 0; i < names.len; i++) {
		SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;

		all[count].name = names.items[i];
		if (peek(&s, names.items[i], &all[count].used, e) == 0)
			total += all[count++].bytes = sbx_json_int(s.meta, "bytes", 0);
	}
	qsort(all, count, sizeof(*all), by_use);
	for (size_t i = 0; i < count && total > max_bytes; i++) {
		if (sbx_snapshot_remove(all[i].name, e) == 0)
			sbx_list_add(removed, all[i].name);
		else if (e->code == SBX_DENIED && e->errnum == 0)
			continue;
		else if (e->code != SBX_NOT_FOUND)
			return -1;
		total -= all[i].bytes;
	}
	return 0;
}
