/*
 * The agent's edits of an image's files, for the CA and the resolver. They last for as long as the sandbox
 * has its network, since its programs may read them at any time. The files tell how to undo them, which is
 * done in each copy: by the agent of a sandbox that starts from it, and by sbx-image. All paths are absolute,
 * so the caller must have the tree as its root directory.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/buf.h"

/* file.c */
/* Reads a regular file of at most SBX_MAX_ROOTS bytes. */
bool sbx_edit_read(const char *path, struct sbx_buf *text, struct stat *st);
/* Gives path this content and mode 0644, or else the attributes of like, whole or not at all. */
bool sbx_edit_write(const char *path, const struct sbx_buf *text, const struct stat *like);

/* journal.c. Each of these starts a line of the journal, before a path. */
enum sbx_edit { SBX_MADE = '+', SBX_EXTENDED = '>', SBX_KEY_STORE = 'J' };
/* Ends the name under which a key store in another format waits. */
#define SBX_KEPT ".sbx-kept"
bool sbx_journal_note(enum sbx_edit what, const char *path);
/* Returns false with errno set if something is left. */
bool sbx_journal_undo(void);

/* resolver_files.c. Returns whether there is now anything to undo. */
bool sbx_resolver_files_mend(void);
/* Returns false with errno set if something is left. */
bool sbx_resolver_files_undo(void);
