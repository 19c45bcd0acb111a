#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/text.h"
#include "image/config.h"
#include "sbx-image/layout.h"
#include "json/check.h"

#define SHA256 "sha256:"
#define BLOBS "blobs/sha256/"

enum { HEX_DIGITS = 64, MAX_JSON_BYTES = 4 << 20, MAX_NESTING = 4, MAX_LISTED = 400 };

static const char *const ref_keys[] = { "io.containerd.image.name", "org.opencontainers.image.ref.name" };

const char *
sbx_host_architecture(void)
{
	static const char *const names[][2] = { { "x86_64", "amd64" }, { "aarch64", "arm64" },
		{ "i686", "386" }, { "armv7l", "arm" }, { "loongarch64", "loong64" } };
	static struct utsname host;

	uname(&host);
	for (size_t i = 0; i < SBX_COUNT(names); i++)
		if (strcmp(host.machine, names[i][0]) == 0)
			return names[i][1];
	return host.machine;
}

static const char *
text_or(json_object *o, const char *key, const char *otherwise)
{
	const char *text = sbx_json_str(o, key);

	return text != NULL && text[0] != '\0' ? text : otherwise;
}

/* Takes a descriptor's platform, or a configuration. What it does not say, fits. */
static bool
fits_host(json_object *platform)
{
	return strcmp(text_or(platform, "os", "linux"), "linux") == 0 &&
	    strcmp(text_or(platform, "architecture", sbx_host_architecture()), sbx_host_architecture()) == 0;
}

static json_object *
item(json_object *array, size_t i)
{
	return i < sbx_json_length(array) ? json_object_array_get_idx(array, i) : NULL;
}

static bool
is_hex(const char *text, const char *suffix)
{
	return text != NULL && strspn(text, "0123456789abcdef") == HEX_DIGITS &&
	    strcmp(text + HEX_DIGITS, suffix) == 0;
}

bool
sbx_is_digest(const char *text)
{
	return text != NULL && is_hex(sbx_after(text, SHA256), "");
}

static int
take_digest(const char *text, char digest[SBX_SHA256_SIZE], struct sbx_error *e)
{
	if (!sbx_is_digest(text))
		return sbx_refuse(e,
		    text != NULL && sbx_after(text, "sha512:") ? SBX_UNSUPPORTED : SBX_CORRUPT,
		    "\"%.80s\" is no SHA-256 digest", text != NULL ? text : "");
	memcpy(digest, text, SBX_SHA256_SIZE);
	return 0;
}

void
sbx_blob_path(const char *digest, char path[SBX_BLOB_PATH_SIZE])
{
	snprintf(path, SBX_BLOB_PATH_SIZE, BLOBS "%.64s", digest + strlen(SHA256));
}

static int
open_descriptor(const struct sbx_layout *l, json_object *descriptor, struct sbx_blob *blob,
    struct sbx_error *e)
{
	char path[SBX_BLOB_PATH_SIZE];

	if (take_digest(sbx_json_str(descriptor, "digest"), blob->digest, e) == -1)
		return -1;
	sbx_blob_path(blob->digest, path);
	if (sbx_layout_open(l, path, blob, e) == -1)
		return -1;

	int64_t size = sbx_json_int(descriptor, "size", blob->size);
	if (size == blob->size || (l->has_placeholders && blob->size == 0))
		return 0;
	sbx_closep(&blob->fd);
	return sbx_refuse(e, SBX_CORRUPT, "%s should have %lld bytes, but has %lld", path, (long long)size,
	    (long long)blob->size);
}

/* In Docker's list, only a file's name may tell its digest. */
static int
open_path(const struct sbx_layout *l, const char *path, struct sbx_blob *blob, struct sbx_error *e)
{
	if (path == NULL)
		return sbx_refuse(e, SBX_CORRUPT, "manifest.json lacks the name of a file");
	if (is_hex(sbx_after(path, BLOBS), "") || is_hex(path, ".json"))
		snprintf(blob->digest, SBX_SHA256_SIZE, SHA256 "%.64s",
		    is_hex(path, ".json") ? path : path + strlen(BLOBS));
	return sbx_layout_open(l, path, blob, e);
}

/* Takes a descriptor or a path. */
static int
open_part(const struct sbx_layout *l, json_object *part, struct sbx_blob *blob, struct sbx_error *e)
{
	*blob = (struct sbx_blob){ .fd = -1 };
	return json_object_is_type(part, json_type_object) ? open_descriptor(l, part, blob, e) :
							     open_path(l, sbx_json_as_str(part), blob, e);
}

static json_object *
load(const struct sbx_layout *l, json_object *part, const char *what, char *digest, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	json_object *value = NULL;
	struct sbx_blob blob;

	if (open_part(l, part, &blob, e) == -1)
		return NULL;

	SBX_AUTOCLOSE int fd = blob.fd;
	if (blob.size > MAX_JSON_BYTES) {
		sbx_error_set(e, SBX_LIMIT, "%s is larger than 4 MiB", what);
		return NULL;
	}
	sbx_buf_puts(&text, "");

	int result = sbx_blob_read(&blob, &text, e);
	struct sbx_json_source source = { text.data, text.len, .pos = strspn(text.data, " \t\r\n") };
	if (result == -1 || sbx_json_read(&source, &value, e) == -1)
		sbx_error_set(e, SBX_CORRUPT, "%s: %s", what, e->msg);
	else if (value == NULL)
		sbx_error_set(e, SBX_CORRUPT, "%s is null", what);
	if (digest != NULL)
		memcpy(digest, blob.digest, SBX_SHA256_SIZE);
	return value;
}

static json_object *
load_file(const struct sbx_layout *l, const char *path, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *part = sbx_must(json_object_new_string(path));

	return load(l, part, path, NULL, e);
}

/* Takes an index's descriptor or an item of Docker's list. */
static void
refs_of(json_object *entry, struct sbx_list *refs)
{
	json_object *tags = sbx_json_get(entry, "RepoTags");
	const char *ref;

	for (size_t i = 0; i < SBX_COUNT(ref_keys); i++)
		if ((ref = sbx_json_str(sbx_json_get(entry, "annotations"), ref_keys[i])) != NULL)
			sbx_list_add(refs, ref);
	for (size_t i = 0; i < sbx_json_length(tags); i++)
		if ((ref = sbx_json_as_str(item(tags, i))) != NULL)
			sbx_list_add(refs, ref);
}

static const char *
short_ref(const char *ref)
{
	const char *hub = sbx_after(ref, "docker.io/");
	const char *official = hub != NULL ? sbx_after(hub, "library/") : NULL;

	if (official != NULL)
		return official;
	return hub != NULL ? hub : ref;
}

static bool
has_ref(const struct sbx_list *refs, const char *ref)
{
	for (size_t i = 0; i < refs->len; i++)
		if (strcmp(short_ref(refs->items[i]), short_ref(ref)) == 0)
			return true;
	return false;
}

static const char *
identity(json_object *entry)
{
	return text_or(entry, "digest", text_or(entry, "Config", ""));
}

static const char *
variant_of(json_object *entry)
{
	return text_or(sbx_json_get(entry, "platform"), "variant", "");
}

/* Of several builds for one architecture, the one with the lowest variant runs anywhere. */
static json_object *
choose(json_object *entries, const char *ref, bool top, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf names = { 0 }, platforms = { 0 };
	json_object *chosen = NULL;
	bool ambiguous = false;

	for (size_t i = 0; i < sbx_json_length(entries); i++) {
		json_object *entry = item(entries, i), *platform = sbx_json_get(entry, "platform");
		SBX_AUTOLIST struct sbx_list refs = { 0 };

		refs_of(entry, &refs);
		if (refs.len > 0 && names.len < MAX_LISTED)
			sbx_buf_printf(&names, " %.100s", short_ref(refs.items[0]));
		if (ref != NULL && !has_ref(&refs, ref))
			continue;
		if (!fits_host(platform)) {
			if (platforms.len < MAX_LISTED)
				sbx_buf_printf(&platforms, " %.20s/%.20s", text_or(platform, "os", ""),
				    text_or(platform, "architecture", ""));
			continue;
		}

		int order = chosen != NULL ? strcmp(variant_of(entry), variant_of(chosen)) : -1;
		ambiguous |= top && order == 0 && strcmp(identity(entry), identity(chosen)) != 0;
		chosen = order < 0 ? entry : chosen;
	}

	const char *known = names.len > 0 ? names.data : " none has a name";
	if (ambiguous)
		sbx_error_set(e, SBX_INVALID, "there are several images, so pick one with --ref:%s", known);
	else if (chosen == NULL && platforms.len > 0)
		sbx_error_set(e, SBX_UNSUPPORTED, "there is no image for linux/%s, only for%s",
		    sbx_host_architecture(), platforms.data);
	else if (chosen == NULL && ref != NULL)
		sbx_error_set(e, SBX_NOT_FOUND, "there is no image %s, only:%s", ref, known);
	else if (chosen == NULL)
		sbx_error_set(e, SBX_CORRUPT, "the list of images is empty");
	return ambiguous ? NULL : chosen;
}

static json_object *
find_oci(const struct sbx_layout *l, const char *ref, struct sbx_error *e)
{
	json_object *current = load_file(l, "index.json", e);

	for (int depth = 0; current != NULL && (depth == 0 || sbx_json_get(current, "manifests") != NULL);
	     depth++) {
		SBX_AUTOPUT json_object *index = current;
		json_object *chosen = choose(sbx_json_get(index, "manifests"), depth == 0 ? ref : NULL,
		    depth == 0, e);

		if (depth == MAX_NESTING) {
			sbx_error_set(e, SBX_LIMIT, "indexes are nested more than %d deep", MAX_NESTING);
			return NULL;
		}
		current = chosen != NULL ? load(l, chosen, "the manifest", NULL, e) : NULL;
	}
	return current;
}

static json_object *
find_docker(const struct sbx_layout *l, const char *ref, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *list = load_file(l, "manifest.json", e);

	if (list != NULL && !json_object_is_type(list, json_type_array)) {
		sbx_error_set(e, SBX_UNSUPPORTED, "manifest.json is not the list that 'docker save' writes");
		return NULL;
	}
	return list != NULL ? json_object_get(choose(list, ref, true, e)) : NULL;
}

static int
open_layers(struct sbx_manifest *m, const struct sbx_layout *l, json_object *layers, json_object *config,
    struct sbx_error *e)
{
	json_object *diff_ids = sbx_json_get(sbx_json_get(config, "rootfs"), "diff_ids");
	size_t count = sbx_json_length(layers);

	if (count > SBX_IMAGE_MAX_LAYERS)
		return sbx_refuse(e, SBX_LIMIT, "the image has more than %d layers", SBX_IMAGE_MAX_LAYERS);
	if (count == 0 || count != sbx_json_length(diff_ids))
		return sbx_refuse(e, SBX_CORRUPT, "the image has %zu layers, and its configuration has %zu",
		    count, sbx_json_length(diff_ids));
	for (size_t i = 0; i < count; i++) {
		if (open_part(l, item(layers, i), &m->layers[i], e) == -1)
			return -1;
		m->count++;
		if (take_digest(sbx_json_as_str(item(diff_ids, i)), m->layers[i].diff_id, e) == -1)
			return -1;
	}
	return 0;
}

int
sbx_manifest_read(struct sbx_manifest *m, const struct sbx_layout *l, const char *ref, json_object *record,
    struct sbx_error *e)
{
	bool oci = sbx_layout_has(l, "index.json") || sbx_layout_has(l, "oci-layout");
	SBX_AUTOPUT json_object *manifest = oci ? find_oci(l, ref, e) : find_docker(l, ref, e);
	json_object *part = sbx_json_get(manifest, oci ? "config" : "Config");
	char digest[SBX_SHA256_SIZE];

	if (manifest == NULL)
		return -1;
	if (part == NULL)
		return sbx_refuse(e, SBX_CORRUPT, "the manifest names no configuration");

	SBX_AUTOPUT json_object *config = load(l, part, "the configuration", digest, e);
	if (config == NULL)
		return -1;
	if (!fits_host(config))
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "the image is for %.20s/%.20s, and this host is linux/%s", text_or(config, "os", "linux"),
		    text_or(config, "architecture", sbx_host_architecture()), sbx_host_architecture());

	json_object *ours = sbx_image_config_of(sbx_json_get(config, "config"), e);
	if (ours == NULL)
		return -1;
	sbx_json_set_str(record, "kind", oci ? "oci" : "docker");
	sbx_json_set_str(record, "digest", digest);
	sbx_json_set(record, "config", ours);
	return open_layers(m, l, sbx_json_get(manifest, oci ? "layers" : "Layers"), config, e);
}

void
sbx_manifest_close(struct sbx_manifest *m)
{
	while (m->count > 0)
		sbx_closep(&m->layers[--m->count].fd);
}
