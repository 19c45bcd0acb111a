/*
 * The fuzzer runs in namespaces of its own. It has no network, and can write only in the directory where it
 * was started, which holds the corpus, and in a tmpfs there.
 */
#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>

#include "base/remove.h"
#include "fuzz.h"

char arena[PATH_MAX];

static struct sbx_buf *survey;
static const char *spared;

static void
enter_namespaces(void)
{
	uid_t uid = geteuid();
	gid_t gid = getegid();

	if (unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) == -1) {
		fprintf(stderr, "ERROR: the fuzzer needs user namespaces: %s\n", strerror(errno));
		exit(2);
	}
	REQUIRE(OK(sbx_write_control(AT_FDCWD, "/proc/self/setgroups", &e, "deny")) &&
	    OK(sbx_write_control(AT_FDCWD, "/proc/self/uid_map", &e, "0 %u 1", uid)) &&
	    OK(sbx_write_control(AT_FDCWD, "/proc/self/gid_map", &e, "0 %u 1", gid)));
}

void
confine(void)
{
	struct mount_attr closed = { .attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE };
	char work[PATH_MAX], home[PATH_MAX];

	enter_namespaces();
	REQUIRE(getcwd(work, sizeof(work)) != NULL && OK(sbx_make_dirs(AT_FDCWD, "scratch", 0700, &e)));
	SBX_AUTOCLOSE int open = open_tree(AT_FDCWD, work, OPEN_TREE_CLONE);
	REQUIRE(mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &closed, sizeof(closed)) == 0 &&
	    move_mount(open, "", AT_FDCWD, work, MOVE_MOUNT_F_EMPTY_PATH) == 0 && chdir(work) == 0 &&
	    mount("tmpfs", "scratch", "tmpfs", MS_NODEV | MS_NOEXEC, "size=32m,nr_inodes=4096") == 0);
	REQUIRE(OK(sbx_format(home, sizeof(home), &e, "%s/scratch/home", work)) &&
	    OK(sbx_format(arena, sizeof(arena), &e, "%s/scratch/arena", work)));
	REQUIRE(mkdir(home, 0700) == 0 && mkdir(arena, 0700) == 0 && chdir(arena) == 0);
	REQUIRE(access("/", W_OK) == -1 && access("/tmp", W_OK) == -1);

	clearenv();
	setenv("SBX_HOME", home, 1);
	/* libarchive looks for programs that decompress what it cannot. */
	setenv("PATH", home, 1);
}

void
clear_directory(const char *path)
{
	REQUIRE(chdir(arena) == 0 && OK(sbx_remove_tree(AT_FDCWD, path, SBX_REMOVE_FORCE, &e)) &&
	    mkdir(path, 0700) == 0);
}

static int
note(const char *path, const struct stat *st, int flag, struct FTW *walk)
{
	if (strcmp(path, spared) == 0)
		return FTW_SKIP_SUBTREE;
	if (walk->level > 0)
		sbx_buf_printf(survey, "%s %o %ld %lld.%ld;", path, st->st_mode, (long)st->st_nlink,
		    (long long)st->st_ctim.tv_sec, st->st_ctim.tv_nsec);
	return FTW_CONTINUE;
}

static void
take_survey(struct sbx_buf *out, const char *written)
{
	survey = out;
	spared = written;
	REQUIRE(chdir(arena) == 0 && nftw(".", note, 8, FTW_PHYS | FTW_ACTIONRETVAL) == 0);
}

static struct sbx_buf untouched;

void
set_tripwires(void)
{
	REQUIRE(mkdir("outside", 0755) == 0 &&
	    OK(sbx_create_file(AT_FDCWD, "outside/secret", 0600, "kept", &e)));
	take_survey(&untouched, "");
}

void
check_tripwires(const char *written)
{
	SBX_AUTOBUF struct sbx_buf now = { 0 };

	take_survey(&now, written);
	REQUIRE(same_bytes(&now, &untouched) && failure.errnum != EROFS);
}
