/* An OCI layout or what "docker save" writes, as a directory or an uncompressed tar file. */
#pragma once

#include "archive/reader.h"
#include "sbx-image/stream.h"
#include "json/json.h"

#define SBX_IMAGE_MAX_LAYERS 256

struct sbx_layout {
	int fd;
	json_object *members;  /* of a tar file, by name. NULL for a directory. */
	bool has_placeholders; /* so an empty blob may have any size; see placeholders.h */
};

/* The headers of a tar file, without its data. */
struct sbx_file_reader {
	struct sbx_tar_reader reader; /* which the caller closes */
	int fd;
	int64_t budget; /* the bytes that may still be read */
	char block[4096];
};

/* layout.c */

int sbx_file_reader_open(struct sbx_file_reader *f, int fd, int64_t budget, struct sbx_error *e);
/* Lists the members of the file at l->fd. Returns false if it cannot be read in place. */
bool sbx_layout_index(struct sbx_layout *l);
bool sbx_layout_has(const struct sbx_layout *l, const char *path);
/* Whether it is meant to be one, and not a root file system. */
bool sbx_layout_is_image(const struct sbx_layout *l);
/* Sets where a regular file's bytes are. The descriptor is the caller's. No link leads outside. */
int sbx_layout_open(const struct sbx_layout *l, const char *path, struct sbx_blob *blob, struct sbx_error *e);

/* manifest.c */

struct sbx_manifest {
	struct sbx_blob layers[SBX_IMAGE_MAX_LAYERS];
	size_t count;
};

/* Picks the image for this host, by ref unless that is NULL. Sets "kind", "digest" and "config" in record. */
int sbx_manifest_read(struct sbx_manifest *m, const struct sbx_layout *l, const char *ref,
    json_object *record, struct sbx_error *e);
void sbx_manifest_close(struct sbx_manifest *m);

bool sbx_is_digest(const char *text);
#define SBX_BLOB_PATH_SIZE 80
/* Where an OCI layout has the blob with this digest. */
void sbx_blob_path(const char *digest, char path[SBX_BLOB_PATH_SIZE]);
/* As Go names it. */
const char *sbx_host_architecture(void);
