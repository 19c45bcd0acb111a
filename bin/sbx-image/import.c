/*
 * The caller opens the source, as only it may be able to. A child that is root of the sandboxes' ids then
 * unpacks it. An archive that cannot be read in place is unpacked as if it were a root file system, and only
 * then looked at.
 */
#include "sbx-image/import.h"

#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/io.h"
#include "base/program.h"
#include "base/progress.h"
#include "base/remove.h"
#include "base/text.h"
#include "image/builtin.h"
#include "image/store.h"
#include "sbx-image/feeder.h"
#include "sbx-image/layout.h"
#include "sbx-image/rootfs.h"
#include "state/home.h"

struct job {
	const struct sbx_import *plan;
	struct sbx_idmap ids, caller;
	struct sbx_layout source;
	struct sbx_manifest manifest; /* has layers once the source is known to be an image */
	bool directory;		      /* and no layout */
	int input, draft;
	json_object *record;
	int result; /* a file in which the child leaves the record */
};

static void
free_job(struct job *j)
{
	sbx_closep(&j->source.fd);
	sbx_closep(&j->draft);
	sbx_closep(&j->result);
	sbx_json_putp(&j->source.members);
	sbx_json_putp(&j->record);
	sbx_manifest_close(&j->manifest);
}

static int
apply_blob(struct sbx_rootfs *r, const struct sbx_blob *blob, struct sbx_layer layer, struct sbx_error *e)
{
	SBX_AUTO(sbx_stream_close) struct sbx_stream *stream = sbx_stream_open(blob);

	layer.read = sbx_stream_read;
	layer.arg = stream;
	return sbx_stream_confine(stream, e) == 0 ? sbx_layer_apply(r, &layer, e) : -1;
}

static int
apply_layers(struct job *j, struct sbx_rootfs *r, struct sbx_error *e)
{
	for (size_t i = 0; i < j->manifest.count; i++) {
		struct sbx_blob *blob = &j->manifest.layers[i];

		if (apply_blob(r, blob, (struct sbx_layer){ .stacked = true }, e) == 0)
			continue;
		/* Damage shows in many ways before the end is reached. A wrong digest says it best. */
		if (e->code == SBX_CORRUPT && blob->digest[0] != '\0')
			sbx_blob_read(blob, NULL, e);
		return sbx_refuse(e, e->code, "layer %zu of %zu: %s", i + 1, j->manifest.count, e->msg);
	}
	return 0;
}

static int64_t
id_inside(int64_t id, int64_t own, bool several, int64_t first)
{
	if (id == own)
		return 0;
	return several && id >= first && id - first < SBX_ID_COUNT ? id - first : id;
}

/* A directory has the host's ids. */
static void
translate_owner(void *arg, const char *path, struct sbx_attrs *attrs)
{
	const struct job *j = arg;

	attrs->uid = id_inside(attrs->uid, j->caller.uid, j->ids.several, j->ids.uid);
	attrs->gid = id_inside(attrs->gid, j->caller.gid, j->ids.several, j->ids.gid);
}

/* "tar -cf image.tar rootfs" is an easy mistake, and its result would fail only at the first command. */
static int
check_root(int root, struct sbx_error *e)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(root, ".");
	struct dirent *first = d != NULL ? sbx_next_entry(d) : NULL;

	if (first == NULL)
		return sbx_refuse(e, SBX_INVALID, "there are no files in it");

	SBX_AUTOFREE char *name = sbx_must(strdup(first->d_name));
	SBX_AUTOCLOSE int only = sbx_next_entry(d) == NULL ? openat(root, name, SBX_O_DIR | O_NOFOLLOW) : -1;
	struct sbx_layout l = { .fd = only };
	if (strcmp(name, "usr") != 0 &&
	    (sbx_layout_has(&l, "oci-layout") || (sbx_layout_has(&l, "etc") && sbx_layout_has(&l, "bin"))))
		return sbx_refuse(e, SBX_INVALID,
		    "everything lies in the directory %s: import that, or archive it with 'tar -C %s -c .'",
		    name, name);
	return 0;
}

/* Leaves either a root file system in r, or an image's layers in j and nothing in r. */
static int
unpack_input(struct job *j, struct sbx_rootfs *r, struct sbx_error *e)
{
	struct sbx_layer layer = {
		.packed = j->directory, .amend = j->directory ? translate_owner : NULL, .amend_arg = j
	};

	if (apply_blob(r, &(struct sbx_blob){ .fd = j->input, .size = -1 }, layer, e) == -1)
		return -1;

	struct sbx_layout unpacked = { .fd = r->root };
	if (!sbx_layout_is_image(&unpacked)) {
		sbx_json_set_str(j->record, "kind", j->directory ? "directory" : "tarball");
		return j->plan->ref == NULL ?
		    check_root(r->root, e) :
		    sbx_refuse(e, SBX_INVALID,
			"it is a root file system, so there is nothing for --ref to pick");
	}
	/* The layers are open, and so outlast their names. */
	if (sbx_manifest_read(&j->manifest, &unpacked, j->plan->ref, j->record, e) == -1 ||
	    sbx_remove_tree(j->draft, "root", 0, e) == -1)
		return -1;
	sbx_rootfs_free(r);
	*r = (struct sbx_rootfs)SBX_NO_ROOTFS;
	return sbx_rootfs_begin(r, j->draft, "root", j->plan->max_bytes, e);
}

static int
build(void *arg, struct sbx_error *e)
{
	SBX_AUTOROOTFS struct sbx_rootfs r = SBX_NO_ROOTFS;
	struct job *j = arg;
	size_t len;

#ifndef __SANITIZE_ADDRESS__
	setrlimit(RLIMIT_DATA, &(struct rlimit){ SBX_IMPORT_MEMORY_BYTES, SBX_IMPORT_MEMORY_BYTES });
#endif
	bool built = sbx_rootfs_begin(&r, j->draft, "root", j->plan->max_bytes, e) == 0 &&
	    (j->manifest.count > 0 || unpack_input(j, &r, e) == 0) && apply_layers(j, &r, e) == 0 &&
	    sbx_rootfs_finish(&r, j->draft, j->record, e) == 0;
	sbx_progress_clear();
	if (!built)
		return -1;
	sbx_json_set_int(j->record, "layers", r.layers);

	const char *text = sbx_json_text(j->record, &len);
	return sbx_write_all(j->result, text, len) == 0 ? 0 : sbx_fail(e, errno, "write the record");
}

static int
build_from_directory(struct job *j, struct sbx_error *e)
{
	SBX_AUTOFREE char *path = realpath(j->plan->source, NULL);
	SBX_AUTOFREE char *home = realpath(sbx_home_path(), NULL);
	struct sbx_feeder feeder;

	if (path == NULL || home == NULL)
		return sbx_fail(e, errno, "find the directory");

	const char *below = sbx_after(home, path);
	if (below != NULL && (path[1] == '\0' || below[0] == '/' || below[0] == '\0'))
		return sbx_refuse(e, SBX_INVALID, "SBX_HOME lies in it, so it would be copied into itself");
	if (sbx_feeder_start(&feeder, AT_FDCWD, path, NULL, e) == -1)
		return -1;
	j->input = feeder.output;
	return sbx_feeder_finish(&feeder, sbx_image_enter(&j->ids, build, j, e), e);
}

static int
open_source(struct job *j, struct sbx_error *e)
{
	const char *path = j->plan->source;
	struct stat st;

	j->source.fd = strcmp(path, "-") == 0 ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) :
						open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
	if (j->source.fd == -1 && errno == ENOENT && strchr(path, ':') != NULL)
		return sbx_refuse(e, SBX_NOT_FOUND,
		    "there is no such file: sbx-pull fetches from a registry");
	if (j->source.fd == -1 || fstat(j->source.fd, &st) == -1)
		return sbx_fail(e, errno, "open");
	if (isatty(j->source.fd))
		return sbx_refuse(e, SBX_INVALID, "it is a terminal, and no archive");
	if ((S_ISDIR(st.st_mode) || sbx_layout_index(&j->source)) && sbx_layout_is_image(&j->source))
		return sbx_manifest_read(&j->manifest, &j->source, j->plan->ref, j->record, e);
	j->directory = S_ISDIR(st.st_mode);
	j->input = j->source.fd;
	return 0;
}

static int
fill(struct job *j, struct sbx_version *v, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	char variant[SBX_NAME_SIZE];

	if ((j->result = memfd_create("record", MFD_CLOEXEC)) == -1)
		return sbx_fail(e, errno, "memfd_create");
	sbx_variant_name(&j->ids, variant);
	if ((j->draft = sbx_variant_begin(v->dir, e)) == -1 ||
	    (j->directory ? build_from_directory(j, e) : sbx_image_enter(&j->ids, build, j, e)) == -1 ||
	    lseek(j->result, 0, SEEK_SET) == -1 ||
	    sbx_read_fd(j->result, "the record", 4 << 20, &text, e) == -1 ||
	    (v->record = sbx_json_parse(text.data, text.len, e)) == NULL)
		return -1;
	sbx_json_set_time(v->record, "created", sbx_wall_clock() / 1000);
	sbx_version_set_ids(v, &j->ids);
	return sbx_variant_commit(v->dir, j->draft, variant, e);
}

/* Starts a process that sweeps once the draft's lock is free, which it also is after any signal. */
static pid_t
start_janitor(int draft)
{
	struct sbx_error e;
	pid_t pid = fork();

	if (pid != 0)
		return pid;

	int own = openat(draft, ".", SBX_O_DIR);
	setsid();
	sbx_close_others(&own, 1);
	if (sbx_drop_stdio(&e) == 0 && sbx_lock(own, LOCK_EX, &e) == 0 && close(own) == 0)
		sbx_image_sweep(&e);
	_exit(0);
}

static int
import(const struct sbx_import *plan, struct sbx_error *e)
{
	SBX_AUTO(free_job)
	struct job j = { .plan = plan,
		.caller = { .uid = geteuid(), .gid = getegid() },
		.source.fd = -1,
		.draft = -1,
		.record = sbx_json_object(),
		.result = -1 };
	SBX_AUTOVERSION struct sbx_version v = { .dir = -1 };

	sbx_idmap_find(&j.ids);
	if (open_source(&j, e) == -1 || sbx_version_draft(&v, e) == -1)
		return -1;

	pid_t janitor = start_janitor(v.dir);
	int result = fill(&j, &v, e) == 0 ? sbx_version_publish(&v, plan->name, e) : -1;
	if (janitor != -1 && kill(janitor, SIGKILL) == 0)
		sbx_wait(janitor);
	return result;
}

int
sbx_image_import_check(const char *name, struct sbx_error *e)
{
	if (sbx_image_is_builtin(name))
		return sbx_refuse(e, SBX_INVALID, "%s is a built-in image: choose another name", name);
	return sbx_name_check(name, e);
}

json_object *
sbx_image_import(const struct sbx_import *plan, struct sbx_error *e)
{
	struct sbx_error left_to_gc;

	if (sbx_image_import_check(plan->name, e) == -1)
		return NULL;
	sbx_allow_many_files();

	int result = import(plan, e);
	sbx_image_sweep(&left_to_gc);
	if (result == 0)
		return sbx_image_describe(plan->name, e);
	sbx_error_set(e, e->code, "import %.200s: %s",
	    strcmp(plan->source, "-") == 0 ? "stdin" : plan->source, e->msg);
	return NULL;
}
