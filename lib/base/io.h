/* Whole reads and writes on descriptors, files and directories. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buf.h"

#define SBX_O_DIR (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
/* For reading what should be a regular file, but may have been made something else. */
#define SBX_O_FILE (O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define SBX_O_PATH (O_PATH | O_CLOEXEC)

/* These four return -1 with errno set. They also work on non-blocking descriptors. */
int sbx_wait_fd(int fd, short events, int64_t deadline);
ssize_t sbx_read_some(int fd, void *dst, size_t len);
/* Returns fewer than len bytes only at the end of the input. */
ssize_t sbx_read_full(int fd, void *dst, size_t len);
int sbx_write_all(int fd, const void *data, size_t len);

/* After a failed call on fd: whether it was interrupted, or would have blocked and now will not. */
bool sbx_should_retry(int fd, short events);

int sbx_read_fd(int fd, const char *what, size_t max, struct sbx_buf *out, struct sbx_error *e);
/* Never blocks on a FIFO. */
int sbx_read_file(int dir, const char *path, size_t max, struct sbx_buf *out, struct sbx_error *e);
/* The number in one of the kernel's files, or 0 if that cannot be read. */
int64_t sbx_read_figure(int dir, const char *path_fmt, ...) SBX_PRINTF(2, 3);
/* A file in memory. Unlike a pipe, it needs no reader while a program writes to it. */
int sbx_memory_file(const char *text, struct sbx_error *e);
/* Reads it from its start. */
int sbx_memory_file_read(int fd, size_t max, struct sbx_buf *out, struct sbx_error *e);
/* One write to an existing file, as the kernel's control files want it. */
int sbx_write_control(int dir, const char *path, struct sbx_error *e, const char *fmt, ...) SBX_PRINTF(4, 5);
/* Makes a new file with exactly this mode. */
int sbx_create_file(int dir, const char *path, mode_t mode, const char *text, struct sbx_error *e);

enum {
	SBX_PUBLISH_SYNC = 1, /* survive a power cut */
	SBX_PUBLISH_NEW = 2,  /* fail with SBX_EXISTS rather than replace */
};
#define SBX_PUBLISH_DRAFT ".new-"
/* Gives name this content and mode 0600, whole or not at all. Its draft may be removed at any time. */
int sbx_publish(int dir, const char *name, const char *text, int flags, struct sbx_error *e);

/* Makes every missing directory of path. */
int sbx_make_dirs(int dir, const char *path, mode_t mode, struct sbx_error *e);
/* Opens dir for reading with an offset of its own. */
DIR *sbx_open_dir(int dir, const char *path);
/* The next entry other than "." and "..". At the end errno is 0. */
struct dirent *sbx_next_entry(DIR *d);
/* Adds a directory's names to out, sorted. */
int sbx_list_dir(int dir, const char *path, struct sbx_list *out, struct sbx_error *e);

int sbx_lock(int fd, int operation, struct sbx_error *e);
void sbx_set_nonblocking(int fd);
/* Closes every descriptor from 3 up except these. Entries of -1 are ignored. */
void sbx_close_others(const int *keep, size_t count);
/* Raises the limit on open files as far as it goes, and returns it. */
int64_t sbx_allow_many_files(void);
/* Opens /dev/null on whichever of 0, 1 and 2 is closed, so that no socket lands there. */
void sbx_reserve_stdio(void);
/* Points 0, 1 and 2 at /dev/null. */
int sbx_drop_stdio(struct sbx_error *e);
