/* What a repository adds to the .gitignore files of its work tree. */
#pragma once

#include "base/map.h"
#include "filter/filter.h"
#include "filter/pattern.h"

struct sbx_repository {
	char *root;
	struct sbx_patterns rules; /* core.excludesFile, and then info/exclude */
	bool any_case;
	bool unlisted;		/* git is still to be asked what it tracks */
	struct sbx_map tracked; /* those paths, and the directories above them */
};

/* Whether a work tree starts at this absolute path. */
bool sbx_repository_is_at(const char *root);
/* Whether the repository that holds this absolute path names its objects by SHA-256. */
bool sbx_repository_has_sha256(const char *path);
/* Where no work tree starts, it has the user's own rules and tracks nothing. r starts zeroed. */
int sbx_repository_open(struct sbx_repository *r, const char *root, struct sbx_error *e);
/* Returns whether it tracks path or something below it, or -1. */
int sbx_repository_tracks(struct sbx_repository *r, const char *path, struct sbx_error *e);
void sbx_repository_close(struct sbx_repository *r);

/* Adds a file of rules to text. What is missing or is no regular file has none. flags may be O_NOFOLLOW. */
int sbx_patterns_read(const char *path, int flags, struct sbx_buf *text, struct sbx_error *e);
