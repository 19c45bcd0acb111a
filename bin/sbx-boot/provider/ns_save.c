/*
 * An ns sandbox as a snapshot: "root" is its whole tree, so it needs no image and no earlier snapshot, and
 * "usr" is a layer for the host's /usr. Of the host's /etc, too, it holds only the changes.
 */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "sbx-boot/provider/ns_root.h"
#include "snapshot/tree.h"

struct job {
	int scratch, lower, base, usr_lower, host_usr, data;
};

/* Notes in meta what the files need of a host, or with check compares that. */
static int
handle_needs(json_object *meta, bool host_usr, bool check, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf system = { 0 };

	if (host_usr)
		sbx_image_host_system(&system);

	const char *needs[][2] = { { "processor", sbx_snapshot_processor() }, { "system", system.data } };
	for (size_t i = 0; i < (host_usr ? 2U : 1U); i++) {
		if (!check)
			sbx_snapshot_note_need(meta, needs[i][0], needs[i][1]);
		else if (sbx_snapshot_check_need(meta, needs[i][0], needs[i][1], e) == -1)
			return -1;
	}
	return 0;
}

int
sbx_ns_root_find(struct sbx_ns_root *r, const struct sbx_boot *boot, struct sbx_error *e)
{
	const struct sbx_idmap *ids = r->ids;
	const struct sbx_snapshot *s = &boot->snapshot;
	struct stat st;

	if (s->dir == -1)
		return sbx_image_open(boot->image, ids, &r->image, e);
	r->image.host_usr = strcmp(boot->image, "host") == 0;
	if (fstatat(s->dir, SBX_SNAPSHOT_DATA "/root", &st, AT_SYMLINK_NOFOLLOW) == -1 ||
	    !S_ISDIR(st.st_mode))
		return sbx_refuse(e, SBX_CORRUPT, "the snapshot has no root file system");
	if (st.st_uid - ids->uid >= (ids->several ? SBX_ID_COUNT : 1))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the snapshot was saved under other subordinate ids: export it under those, and import it under these");
	snprintf(r->image.tree, sizeof(r->image.tree), "%s/" SBX_SNAPSHOT_DATA "/root", s->path);
	if (r->image.host_usr &&
	    (faccessat(s->dir, SBX_SNAPSHOT_DATA "/usr", F_OK, 0) == 0 || errno != ENOENT))
		snprintf(r->usr_layer, sizeof(r->usr_layer), "%s/" SBX_SNAPSHOT_DATA "/usr", s->path);
	return handle_needs(s->meta, r->image.host_usr, true, e);
}

static bool
is_empty(int dir)
{
	SBX_AUTODIR DIR *d = sbx_open_dir(dir, ".");

	return d != NULL && sbx_next_entry(d) == NULL && errno == 0;
}

/* The lower layers come as paths, which only the keeper can follow and only we may be able to read. */
static int
copy_layers(void *arg, struct sbx_error *e)
{
	const struct job *j = arg;
	SBX_AUTOCLOSE int upper = openat(j->scratch, "upper", SBX_O_DIR | O_NOFOLLOW);
	SBX_AUTOCLOSE int lower = upper == -1 ? -1 : openat(j->lower, ".", SBX_O_DIR);

	if (lower == -1)
		return sbx_fail(e, errno, "open the sandbox's files");
	if (sbx_tree_merge(&(struct sbx_layers){ upper, lower, j->base }, j->data, "root", e) == -1)
		return -1;

	SBX_AUTOCLOSE int usr = openat(j->scratch, "usr-upper", SBX_O_DIR | O_NOFOLLOW);
	if (usr == -1 && errno == ENOENT)
		return 0;
	if (usr == -1 || j->host_usr == -1)
		return sbx_fail(e, errno, "open the sandbox's /usr");

	SBX_AUTOCLOSE int usr_lower = j->usr_lower != -1 ? openat(j->usr_lower, ".", SBX_O_DIR) : -1;
	if (j->usr_lower == -1 && is_empty(usr))
		return 0;
	if (j->usr_lower != -1 && usr_lower == -1)
		return sbx_fail(e, errno, "open the sandbox's /usr");
	return sbx_tree_merge(&(struct sbx_layers){ usr, usr_lower, j->host_usr }, j->data, "usr", e);
}

int
sbx_ns_root_save(const struct sbx_ns_root *r, const struct sbx_machine *m, int data, json_object *meta,
    struct sbx_error *e)
{
	SBX_AUTOCLOSE int scratch = r->disk == -1 ? openat(m->dir, SBX_NS_SCRATCH, SBX_O_PATH) : -1;
	SBX_AUTOCLOSE int lower = open(r->image.tree, SBX_O_PATH);
	SBX_AUTOCLOSE int base = r->image.host_usr ? openat(r->host.dir, SBX_LAYER_TREE, SBX_O_PATH) : -1;
	SBX_AUTOCLOSE int usr_lower = r->usr_layer[0] != '\0' ? open(r->usr_layer, SBX_O_PATH) : -1;
	SBX_AUTOCLOSE int host_usr = open("/usr", SBX_O_PATH);
	struct job j = { r->disk != -1 ? r->disk : scratch, lower, base, usr_lower, host_usr, data };

	if (r->image.host_usr && base == -1)
		return sbx_refuse(e, SBX_INTERNAL, "cannot open the host image's layer");
	if (r->usr_layer[0] != '\0' && usr_lower == -1)
		return sbx_refuse(e, SBX_CORRUPT, "cannot open %s", r->usr_layer);
	sbx_json_set_str(meta, "kind", SBX_KIND_FILES);
	handle_needs(meta, r->image.host_usr, false, e);
	return sbx_idmap_enter(r->ids, m->userns, copy_layers, &j, e);
}
