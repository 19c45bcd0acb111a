/*
 * Room on a disk that is set aside for one file. What changes several things takes its room first, so that a
 * full disk stops it before it has changed any. The room is a file without a name, and goes with its
 * descriptor.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* The bytes that an ordinary user can still write to fd's file system, or INT64_MAX if it does not say. */
int64_t sbx_free_space(int fd);

/* Stores the descriptor, or -1 if dir's file system cannot set room aside. name is for the error. */
int sbx_room_take(int dir, const char *name, size_t size, int *room, struct sbx_error *e);
/* sbx_publish, in this room if it is not -1. A room serves once. */
int sbx_room_publish(int room, int dir, const char *name, const char *text, int flags, struct sbx_error *e);
