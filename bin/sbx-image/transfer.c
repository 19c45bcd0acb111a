#include "sbx-image/transfer.h"

#include <bsd/stdlib.h>
#include <string.h>

#include "archive/archive.h"
#include "base/io.h"
#include "base/progress.h"
#include "cli/cli.h"
#include "cli/named.h"
#include "spec/spec.h"
#include "state/home.h"

struct transfer {
	const struct sbx_snapshot *snapshot;
	int fd;
	int64_t max_bytes;
};

static int
pack_here(void *arg, struct sbx_error *e)
{
	const struct transfer *t = arg;
	json_object *meta = t->snapshot->meta;

	return sbx_pack_plain(t->fd,
	    &(struct sbx_pack){ .path = ".",
		.preface_name = SBX_SNAPSHOT_FILE,
		.preface = sbx_json_text(meta, NULL),
		.whole = sbx_snapshot_is_tree(meta) },
	    e);
}

static int
unpack_here(void *arg, struct sbx_error *e)
{
	const struct transfer *t = arg;
	SBX_AUTOPUT json_object *counts = sbx_json_object();
	struct sbx_unpack plan = { .source = ".",
		.dest = ".",
		.confine_links = true,
		.max_bytes = t->max_bytes,
		.plain = true,
		.whole = sbx_snapshot_is_tree(t->snapshot->meta) };

	return sbx_unpack(t->fd, &plan, counts, e);
}

/* This changes the working directory for good. */
static int
run(const struct sbx_snapshot *s, int (*fn)(void *, struct sbx_error *), struct transfer *t,
    struct sbx_error *e)
{
	SBX_AUTOCLOSE int data = openat(s->dir, SBX_SNAPSHOT_DATA, SBX_O_DIR | O_NOFOLLOW);

	if (data == -1 || fchdir(data) == -1)
		return sbx_fail(e, errno, "open the snapshot's files");

	int result = sbx_snapshot_enter(s, fn, t, e);
	sbx_progress_clear();
	return result;
}

int
sbx_snapshot_export(const struct sbx_snapshot *s, int fd, struct sbx_error *e)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot flat = SBX_NO_SNAPSHOT;

	if (sbx_json_get(s->meta, SBX_BELOW) != NULL) {
		if (sbx_snapshot_flatten(s, &flat, e) == -1)
			return -1;
		s = &flat;
	}
	return run(s, pack_here, &(struct transfer){ .snapshot = s, .fd = fd }, e);
}

static int
take_description(struct sbx_snapshot *s, int fd, struct sbx_error *e)
{
	static const char *const fields[] = { "kind", "provider", "created", "origin_ms", "parent", "kernel",
		"note", "needs", "settings", "hashes", SBX_HASHED_BY_FILE, SBX_LINKED, "packed" };
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	SBX_AUTOPUT json_object *given = NULL;

	if (sbx_snapshot_read_preface(fd, SBX_SNAPSHOT_FILE, &text, e) == -1 ||
	    (given = sbx_stored_parse(&text, SBX_SNAPSHOT_FILE, "the archive", e)) == NULL)
		return -1;
	s->meta = sbx_json_object();
	for (size_t i = 0; i < SBX_COUNT(fields); i++)
		sbx_json_copy(s->meta, given, fields[i]);
	if (sbx_snapshot_check(s->meta, e) == -1)
		return sbx_refuse(e, e->code, "the archive: %s", e->msg);
	if (sbx_json_get(s->meta, "hashes") == NULL)
		return sbx_refuse(e, SBX_CORRUPT, "the archive has no hashes");
	/* A machine's size is part of its state. */
	if (!sbx_snapshot_has_memory(s->meta))
		sbx_spec_drop_loose_limits(sbx_json_get(s->meta, "settings"));
	return 0;
}

int
sbx_snapshot_import(struct sbx_snapshot *s, int fd, int64_t max_bytes, struct sbx_error *e)
{
	if (take_description(s, fd, e) == -1 ||
	    run(s, unpack_here, &(struct transfer){ .snapshot = s, .fd = fd, .max_bytes = max_bytes }, e) ==
		-1)
		return -1;
	return sbx_snapshot_seal(s, SBX_SEAL_HASH | SBX_SEAL_SYNC, e);
}

static int
export_one(const char *name)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;
	struct sbx_error e;

	if (sbx_snapshot_open(&s, name, &e) == 0 && sbx_snapshot_export(&s, STDOUT_FILENO, &e) == 0)
		return SBX_EXIT_OK;
	return sbx_cli_fail_output(&e);
}

static json_object *
import(const char *name, void *max_bytes, struct sbx_error *e)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;

	if (sbx_name_check(name, e) == -1 || sbx_snapshot_draft(&s, e) == -1 ||
	    sbx_snapshot_import(&s, STDIN_FILENO, *(int64_t *)max_bytes, e) == -1 ||
	    sbx_snapshot_publish(&s, name, e) == -1)
		return NULL;
	return sbx_snapshot_describe(name, e);
}

int
sbx_transfer_main(char *words[])
{
	int64_t max_bytes = strtonum(words[2], 0, INT64_MAX, NULL);

	sbx_progress_start();
	if (strcmp(words[0], "export") == 0)
		return export_one(words[1]);
	return sbx_named_run(&(struct sbx_cli){ .output = words[3] }, (char *[]){ words[1], NULL },
	    "snapshots", import, &max_bytes);
}
