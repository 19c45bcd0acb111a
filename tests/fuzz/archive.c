/* Trees from a hostile guest, and snapshots from elsewhere. */
#include <ftw.h>

#include "archive/archive.h"
#include "fuzz.h"
#include "sbx-image/transfer.h"
#include "wire/frame.h"

enum { MAX_BYTES = 1 << 20 };

static int
check_copy(const char *path, const struct stat *st, int flag, struct FTW *walk)
{
	SBX_AUTOFREE char *real = S_ISLNK(st->st_mode) ? realpath(path, NULL) : NULL;
	char target[2] = "";

	REQUIRE(!(st->st_mode & (S_ISUID | S_ISGID)) && st->st_size <= MAX_BYTES);
	REQUIRE(strcmp(path + walk->base, ".git") != 0);
	REQUIRE(S_ISREG(st->st_mode) || S_ISDIR(st->st_mode) || S_ISLNK(st->st_mode));
	if (!S_ISLNK(st->st_mode) || (readlink(path, target, 1) == 1 && strcmp(path, "dest/own") == 0))
		return 0;
	const char *below = real != NULL ? sbx_after(real, arena) : "/dest";
	REQUIRE(target[0] != '/' && below != NULL && sbx_after(below, "/dest") != NULL);
	return 0;
}

/* Each part is one copy, which meets what the earlier ones have left and a link of the user's own. */
static void
get_trees(struct bytes in)
{
	static const struct sbx_unpack plans[] = { { ".", "dest" }, { "dir", "dest" }, { "a", "dest/new/" } };

	clear_directory("dest");
	REQUIRE(symlink("../outside", "dest/own") == 0);
	for (int copies = 0; in.len > 0 && copies < 3; copies++) {
		SBX_AUTOPUT json_object *result = sbx_json_object();
		SBX_AUTOBUF struct sbx_buf speech = { 0 };
		struct sbx_unpack plan = plans[below(2) ? 0 : 1 + below(2)];
		struct bytes lines = PART(in), archive = archive_of(cut(&lines, '\v')),
			     end = agent_speech(lines);

		for (size_t at = 0, n; at < archive.len; at += n) {
			unsigned char header[SBX_FRAME_HEADER];

			sbx_frame_encode(header, SBX_FRAME_DATA, n = piece_of(archive.len - at));
			sbx_buf_add(&speech, header, sizeof(header));
			sbx_buf_add(&speech, archive.data + at, n);
		}
		sbx_buf_add(&speech, end.data, end.len);
		plan.make_parents = plan.confine_links = plan.without_git = true;
		plan.spare_edits = below(2);
		plan.max_bytes = MAX_BYTES;
		if (OK(sbx_unpack(as_stream(kept(&speech)), &plan, result, &e)))
			REQUIRE(sbx_json_int(result, "bytes", -1) >= 0 &&
			    sbx_json_int(result, "bytes", 0) <= MAX_BYTES);
		check_printable(result);
		check_tripwires("./dest");
		REQUIRE(nftw("dest", check_copy, 16, FTW_PHYS) == 0 || errno == ENAMETOOLONG);
	}
}

/* What has been imported can be loaded, and travels on unchanged. */
static void
check_snapshot(struct sbx_snapshot *s)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot copy = SBX_NO_SNAPSHOT;
	int file = as_file((struct bytes){ "", 0 });

	sbx_json_putp(&s->meta);
	REQUIRE(OK(sbx_snapshot_load(s, &e)) && OK(sbx_snapshot_verify(s, &e)));
	check_printable(s->meta);
	REQUIRE(OK(sbx_snapshot_export(s, file, &e)) && lseek(file, 0, SEEK_SET) == 0);
	REQUIRE(OK(sbx_snapshot_draft(&copy, &e)) && OK(sbx_snapshot_import(&copy, file, 0, &e)));
}

/* No input can guess its hashes, so once it has been refused for those it is sealed without. */
static void
import_snapshot(struct bytes in)
{
	SBX_AUTOSNAPSHOT struct sbx_snapshot s = SBX_NO_SNAPSHOT;
	SBX_AUTOBUF struct sbx_buf archive = { 0 };

	add_file(&archive, SBX_SNAPSHOT_FILE, PART(in));
	add_lines(&archive, in);
	REQUIRE(OK(sbx_snapshot_draft(&s, &e)));
	REQUIRE(!OK(sbx_snapshot_import(&s, as_file(kept(&archive)), MAX_BYTES, &e)));
	if (sbx_after(failure.msg, "the snapshot's ") != NULL) {
		sbx_json_unset(s.meta, "hashes");
		REQUIRE(OK(sbx_snapshot_seal(&s, SBX_SEAL_HASH, &e)));
		check_snapshot(&s);
	}
	check_tripwires("./dest");
}

TARGET("archive", set_tripwires, { 'g', get_trees }, { 's', import_snapshot })
