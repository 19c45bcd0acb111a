/*
 * A blob's name and size precede it in the archive. So each layer is packed twice, first only to be measured,
 * and no copy is stored.
 */
#include "sbx-image/export.h"

#include <archive.h>
#include <archive_entry.h>
#include <ctype.h>
#include <string.h>

#include "base/io.h"
#include "base/progress.h"
#include "base/text.h"
#include "image/notes.h"
#include "image/source.h"
#include "sbx-image/layout.h"
#include "sbx-image/tar.h"
#include "state/home.h"

#define MEDIA "application/vnd.oci.image."

struct export
{
	struct sbx_image_source source;
	struct sbx_view variants;
	struct archive *out;
	struct sbx_blob layers[SBX_IMAGE_LAYERS];
};

static void
free_export(struct export *x)
{
	sbx_image_source_close(&x->source);
	sbx_json_putp(&x->source.image.config);
	sbx_view_close(&x->variants);
	/* Otherwise an archive that has failed would be padded, and look whole. */
	archive_write_fail(x->out);
	archive_write_free(x->out);
}

static int
write_failed(const struct export *x, struct sbx_error *e)
{
	return sbx_fail(e, archive_errno(x->out) > 0 ? archive_errno(x->out) : EIO, "write the archive");
}

static int
begin_file(const struct export *x, const char *path, int64_t size, struct sbx_error *e)
{
	struct archive_entry *entry = sbx_must(archive_entry_new());

	archive_entry_set_pathname(entry, path);
	archive_entry_set_mode(entry, AE_IFREG | 0644);
	archive_entry_set_size(entry, size);

	int status = archive_write_header(x->out, entry);
	archive_entry_free(entry);
	return status == ARCHIVE_OK ? 0 : write_failed(x, e);
}

/* Takes over value. */
static int
add_json(const struct export *x, const char *path, json_object *value, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *own = value;
	size_t len;
	const char *text = sbx_json_text(own, &len);

	if (begin_file(x, path, (int64_t)len, e) == -1)
		return -1;
	return archive_write_data(x->out, text, len) == (la_ssize_t)len ? 0 : write_failed(x, e);
}

static const char *
path_of(const struct sbx_blob *blob)
{
	static char path[SBX_BLOB_PATH_SIZE];

	sbx_blob_path(blob->digest, path);
	return path;
}

static int
add_json_blob(const struct export *x, json_object *value, struct sbx_blob *blob, struct sbx_error *e)
{
	EVP_MD_CTX *hash = sbx_digest_start();
	size_t len;
	const char *text = sbx_json_text(value, &len);

	EVP_DigestUpdate(hash, text, len);
	sbx_digest_finish(hash, blob->digest);
	EVP_MD_CTX_free(hash);
	blob->size = (int64_t)len;
	return add_json(x, path_of(blob), json_object_get(value), e);
}

struct sink {
	struct archive *out; /* or NULL */
	EVP_MD_CTX *hash;
	int64_t size;
};

static int
take_bytes(void *arg, const void *data, size_t len)
{
	struct sink *s = arg;

	EVP_DigestUpdate(s->hash, data, len);
	s->size += (int64_t)len;
	sbx_progress_add(len);
	if (s->out == NULL || archive_write_data(s->out, data, len) >= 0)
		return 0;
	errno = archive_errno(s->out);
	return -1;
}

static int
pack_layer(const struct export *x, int variant, json_object *notes, struct archive *out,
    struct sbx_blob *blob, struct sbx_error *e)
{
	struct sink s = { .out = out, .hash = sbx_digest_start() };
	int result = sbx_tar_write(&(struct sbx_tar_plan){ variant, &x->source.image.stack.ids, notes, true,
				       take_bytes, &s },
	    e);

	sbx_digest_finish(s.hash, blob->digest);
	EVP_MD_CTX_free(s.hash);
	blob->size = s.size;
	return result;
}

static int
add_layer(const struct export *x, size_t i, int variant, json_object *notes, struct sbx_error *e)
{
	const struct sbx_blob *measured = &x->layers[i];
	struct sbx_blob written;

	for (size_t k = 0; k < i; k++)
		if (strcmp(x->layers[k].digest, measured->digest) == 0)
			return 0;
	if (begin_file(x, path_of(measured), measured->size, e) == -1 ||
	    pack_layer(x, variant, notes, x->out, &written, e) == -1)
		return -1;
	if (strcmp(written.digest, measured->digest) != 0)
		return sbx_refuse(e, SBX_CORRUPT, "layer %zu changed while it was being exported", i + 1);
	return 0;
}

static int
pack_layers(struct export *x, bool for_real, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *notes = NULL;

	for (size_t i = 0; i < x->variants.count; i++) {
		int variant = x->variants.dirs[x->variants.count - 1 - i];

		if (sbx_notes_gather(variant, &notes, e) == -1 ||
		    (for_real ? add_layer(x, i, variant, notes, e) :
				pack_layer(x, variant, notes, NULL, &x->layers[i], e)) == -1)
			return -1;
	}
	return 0;
}

/* Docker takes no capitals, and few runs of punctuation. */
static void
add_repository(struct sbx_buf *out, const char *name)
{
	for (size_t run; *name != '\0'; name += run > 0 ? run : 1) {
		run = strspn(name, "._-");
		if (run == 0)
			sbx_buf_printf(out, "%c", tolower((unsigned char)*name));
		else if (name[run] != '\0' && (run == 1 || strspn(name, "-") == run))
			sbx_buf_add(out, name, run);
		else if (name[run] != '\0')
			sbx_buf_puts(out, "-");
	}
}

static json_object *
array_of(json_object *only)
{
	json_object *array = sbx_json_array();

	sbx_json_append(array, only);
	return array;
}

static json_object *
descriptor(const char *type, const struct sbx_blob *blob)
{
	return SBX_OBJECT(SBX_STR("mediaType", type), SBX_STR("digest", blob->digest),
	    SBX_INT("size", blob->size));
}

static int
add_index(const struct export *x, const struct sbx_blob *manifest, const char *tag, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf full = { 0 };
	json_object *entry = descriptor(MEDIA "manifest.v1+json", manifest);

	sbx_buf_printf(&full, "docker.io/library/%s", tag);
	sbx_json_set(entry, "annotations",
	    SBX_OBJECT(SBX_STR("io.containerd.image.name", full.data),
		SBX_STR("org.opencontainers.image.ref.name", "latest")));
	if (add_json(x, "index.json",
		SBX_OBJECT(SBX_INT("schemaVersion", 2), SBX_STR("mediaType", MEDIA "index.v1+json"),
		    { "manifests", array_of(entry) }),
		e) == -1)
		return -1;
	return add_json(x, "oci-layout", SBX_OBJECT(SBX_STR("imageLayoutVersion", "1.0.0")), e);
}

/* Docker's own list is there too, as most engines read nothing else. */
static int
add_descriptions(const struct export *x, const char *name, json_object *config, struct sbx_error *e)
{
	json_object *diff_ids = sbx_json_array(), *layers = sbx_json_array(), *paths = sbx_json_array();
	SBX_AUTOPUT json_object *manifest = SBX_OBJECT(SBX_INT("schemaVersion", 2),
	    SBX_STR("mediaType", MEDIA "manifest.v1+json"), { "layers", layers });
	SBX_AUTOPUT json_object *listed = SBX_OBJECT({ "Layers", paths });
	SBX_AUTOBUF struct sbx_buf tag = { 0 };
	struct sbx_blob blob;

	for (size_t i = 0; i < x->variants.count; i++) {
		sbx_json_add_word(diff_ids, x->layers[i].digest);
		sbx_json_append(layers, descriptor(MEDIA "layer.v1.tar", &x->layers[i]));
		sbx_json_add_word(paths, path_of(&x->layers[i]));
	}
	sbx_json_set(config, "rootfs", SBX_OBJECT(SBX_STR("type", "layers"), { "diff_ids", diff_ids }));
	if (add_json_blob(x, config, &blob, e) == -1)
		return -1;
	add_repository(&tag, name);
	sbx_buf_puts(&tag, ":latest");
	sbx_json_set(manifest, "config", descriptor(MEDIA "config.v1+json", &blob));
	sbx_json_set_str(listed, "Config", path_of(&blob));
	sbx_json_set(listed, "RepoTags", array_of(sbx_json_string(tag.data)));
	if (add_json_blob(x, manifest, &blob, e) == -1 ||
	    add_json(x, "manifest.json", array_of(json_object_get(listed)), e) == -1)
		return -1;
	return add_index(x, &blob, tag.data, e);
}

static int
open_image(struct export *x, const char *name, struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	const struct sbx_stack *stack = &x->source.image.stack;
	struct sbx_idmap ids;

	if (strcmp(name, "host") == 0)
		return sbx_refuse(e, SBX_UNSUPPORTED, "the host image has no files of its own to export");
	sbx_idmap_find(&ids);
	if (home == -1 || sbx_image_source_open(&x->source, name, &ids, e) == -1)
		return -1;
	return sbx_stack_open(stack, home, 0, stack->count, ".", &x->variants, e);
}

int
sbx_image_export(const char *name, int fd, struct sbx_error *e)
{
	SBX_AUTO(free_export)
	struct export x = { .source = SBX_NO_SOURCE, .out = sbx_must(archive_write_new()) };
	json_object *settings;

	if (open_image(&x, name, e) == -1 ||
	    (settings = sbx_image_config_to_oci(x.source.image.config, e)) == NULL)
		return -1;

	SBX_AUTOPUT json_object *config = SBX_OBJECT(SBX_STR("architecture", sbx_host_architecture()),
	    SBX_STR("os", "linux"), { "config", settings });
	SBX_AUTOPUT json_object *record = sbx_image_describe(name, e);
	if (sbx_json_is(record, "version", x.source.image.version))
		sbx_json_copy(config, record, "created");
	if (pack_layers(&x, false, e) == -1)
		return -1;
	if (archive_write_set_format_pax_restricted(x.out) != ARCHIVE_OK ||
	    archive_write_open_fd(x.out, fd) != ARCHIVE_OK)
		return write_failed(&x, e);
	if (pack_layers(&x, true, e) == -1 || add_descriptions(&x, name, config, e) == -1)
		return -1;
	return archive_write_close(x.out) == ARCHIVE_OK ? 0 : write_failed(&x, e);
}
