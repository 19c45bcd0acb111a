/* Images: root tarballs, layers, and the layouts and manifests round them. */
#define ZLIB_CONST
#include <ftw.h>
#include <openssl/sha.h>
#include <zlib.h>

#include "fuzz.h"
#include "image/image.h"
#include "sbx-image/import.h"
#include "sbx-image/rootfs.h"

enum { MAX_BYTES = 1 << 20, MAX_BLOBS = 8, HEX_SIZE = 2 * SHA256_DIGEST_LENGTH + 1 };

static ssize_t
read_some(void *archive, const void **data, struct sbx_error *error)
{
	struct bytes *rest = archive;
	size_t n = rest->len > 0 ? piece_of(rest->len) : 0;

	*data = rest->data;
	rest->data += n;
	rest->len -= n;
	return (ssize_t)n;
}

static int
check_file(const char *path, const struct stat *st, int flag, struct FTW *walk)
{
	REQUIRE(!S_ISCHR(st->st_mode) && !S_ISBLK(st->st_mode) && st->st_size <= MAX_BYTES &&
	    walk->level <= SBX_IMAGE_MAX_DEPTH);
	return 0;
}

static void
check_notes(int variant)
{
	SBX_AUTOPUT json_object *notes = NULL;
	SBX_AUTOATTRS struct sbx_attrs attrs = { 0 };

	REQUIRE(OK(sbx_notes_gather(variant, &notes, &e)));
	SBX_JSON_EACH(notes, note)
		sbx_note_restore(sbx_json_as_str(note.val), &attrs);
}

static void
stack_layers(struct bytes in)
{
	SBX_AUTOROOTFS struct sbx_rootfs r = SBX_NO_ROOTFS;
	bool good = true;

	clear_directory("dest");
	SBX_AUTOCLOSE int variant = open("dest", SBX_O_DIR);
	REQUIRE(OK(sbx_rootfs_begin(&r, variant, "root", (struct sbx_tally){ .max_bytes = MAX_BYTES }, &e)));
	while (good && in.len > 0) {
		struct bytes archive = archive_of(PART(in));

		good =
		    OK(sbx_layer_apply(&r, &(struct sbx_layer){ read_some, &archive, .stacked = true }, &e));
	}
	check_tripwires("./dest");
	REQUIRE(r.tally.bytes <= MAX_BYTES &&
	    (nftw("dest/root", check_file, 16, FTW_PHYS) == 0 || errno == ENAMETOOLONG));
	if (good && OK(sbx_rootfs_finish(&r, variant, &e)))
		check_notes(variant);
}

static void
import(struct bytes archive, const char *ref)
{
	write_file("../source", archive);

	SBX_AUTOPUT json_object *record =
	    sbx_image_import(&(struct sbx_import){ "new", "../source", ref, MAX_BYTES }, &e);
	if (GOT(record)) {
		check_printable(record);
		REQUIRE(sbx_json_int(record, "size", -1) <= MAX_BYTES && OK(sbx_image_remove("new", &e)));
	}
	REQUIRE(!OK(sbx_image_check("new", &e)));
	check_tripwires("./dest");
}

static void
import_file(struct bytes in)
{
	import(in, NULL);
}

static struct bytes
gzip(struct bytes plain)
{
	SBX_AUTOBUF struct sbx_buf packed = { 0 };
	z_stream z = { .next_in = (Bytef *)plain.data, .avail_in = (uInt)plain.len };

	REQUIRE(deflateInit2(&z, 1, Z_DEFLATED, 16 + 9, 1, Z_DEFAULT_STRATEGY) == Z_OK);
	z.avail_out = (uInt)deflateBound(&z, plain.len);
	z.next_out = (Bytef *)sbx_buf_room(&packed, z.avail_out);
	REQUIRE(deflate(&z, Z_FINISH) == Z_STREAM_END && deflateEnd(&z) == Z_OK);
	sbx_buf_resize(&packed, z.total_out);
	return kept(&packed);
}

static void
hash(struct bytes b, char hex[HEX_SIZE])
{
	unsigned char sum[SHA256_DIGEST_LENGTH];

	sbx_hex(hex, SHA256((const unsigned char *)b.data, b.len, sum), sizeof(sum));
}

/* @N stands for the digest of an earlier file, and ^N for that of what it decompresses to. */
static struct bytes
with_digests(struct bytes text, char digests[2][MAX_BLOBS][HEX_SIZE])
{
	SBX_AUTOBUF struct sbx_buf out = { 0 };

	for (const char *c = text.data; c < text.data + text.len; c++) {
		if ((c[0] == '@' || c[0] == '^') && c[1] >= '0' && c[1] < '0' + MAX_BLOBS) {
			sbx_buf_puts(&out, digests[c[0] == '^'][c[1] - '0']);
			c++;
		} else {
			sbx_buf_add(&out, c, 1);
		}
	}
	return kept(&out);
}

/*
 * The first part is --ref, and the last has further members. Each between is a line with a letter and a name,
 * and then a file: for 't' a layer, for 'z' one in gzip, and otherwise text.
 */
static void
import_layout(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf archive = { 0 };
	char digests[2][MAX_BLOBS][HEX_SIZE] = { 0 };
	struct bytes ref = PART(in);

	for (size_t i = 0; i < MAX_BLOBS && memchr(in.data, '\f', in.len) != NULL; i++) {
		struct bytes body = PART(in), name = cut(&body, '\n');
		bool layer = name.data[0] == 't' || name.data[0] == 'z';

		hash(body = layer ? archive_of(body) : with_digests(body, digests), digests[1][i]);
		hash(body = name.data[0] == 'z' ? gzip(body) : body, digests[0][i]);
		add_file(&archive, with_digests(name, digests).data + (name.len > 0), body);
	}
	add_lines(&archive, with_digests(in, digests));
	/* Compressed, it cannot be read in place. */
	import(below(4) == 0 ? gzip(kept(&archive)) : kept(&archive), ref.len > 0 ? ref.data : NULL);
}

TARGET("image", set_tripwires, { 'l', stack_layers }, { 'f', import_file }, { 'o', import_layout })
