/* Length-prefixed frames, which carry everything that follows a reply. */
#pragma once

#include <sys/types.h>

#include "json/json.h"

#define SBX_FRAME_HEADER 5
#define SBX_FRAME_MAX ((size_t)1 << 20)

enum sbx_frame_type {
	SBX_FRAME_STDIN = 'i', /* an empty one ends the input */
	SBX_FRAME_STDOUT = 'o',
	SBX_FRAME_STDERR = 'e',
	SBX_FRAME_DATA = 'd', /* part of a file or an archive */
	SBX_FRAME_ITEM = 'j', /* one JSON object of a series */
	SBX_FRAME_END = 'x',  /* the last frame: a JSON object with the result or an error */
};

struct sbx_frame {
	int type;
	size_t len;
};

void sbx_frame_encode(unsigned char header[SBX_FRAME_HEADER], int type, size_t len);
int sbx_frame_decode(const unsigned char header[SBX_FRAME_HEADER], struct sbx_frame *f, struct sbx_error *e);
void sbx_frame_add_json(struct sbx_buf *out, int type, json_object *o);

/* The rest block until they are done. */
int sbx_frame_send(int fd, int type, const void *data, size_t len, struct sbx_error *e);
/* Sends any amount, in as many frames as it takes. */
int sbx_frame_send_all(int fd, int type, const char *data, size_t len, struct sbx_error *e);
int sbx_frame_send_json(int fd, int type, json_object *o, struct sbx_error *e);
/* Sends the END frame: failure if that is not NULL, else fields, which may be NULL. */
void sbx_frame_send_end(int fd, json_object *fields, const struct sbx_error *failure);

/* The sum of the lengths of the frames that this thread has begun to read or send. */
extern _Thread_local _Atomic int64_t sbx_frame_bytes;

int sbx_frame_next(int fd, struct sbx_frame *f, struct sbx_error *e);
/* Adds the frame's payload to out. */
int sbx_frame_read(int fd, const struct sbx_frame *f, struct sbx_buf *out, struct sbx_error *e);
/*
 * Reads the object in a frame that must be of this type. An END frame with an error is returned as
 * that error, whatever type was expected.
 */
json_object *sbx_frame_object(int fd, const struct sbx_frame *f, int type, struct sbx_error *e);
/* Reads the next frame, which must be the END. */
json_object *sbx_frame_end(int fd, struct sbx_error *e);
