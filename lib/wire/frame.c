#include "wire/frame.h"

#include <sys/socket.h>

#include "base/io.h"
#include "wire/message.h"

_Thread_local _Atomic int64_t sbx_frame_bytes;

void
sbx_frame_encode(unsigned char header[SBX_FRAME_HEADER], int type, size_t len)
{
	header[0] = (unsigned char)type;
	for (int i = 4; i > 0; i--, len >>= 8)
		header[i] = (unsigned char)len;
}

int
sbx_frame_decode(const unsigned char header[SBX_FRAME_HEADER], struct sbx_frame *f, struct sbx_error *e)
{
	*f = (struct sbx_frame){ .type = header[0] };
	for (int i = 1; i <= 4; i++)
		f->len = f->len << 8 | header[i];
	if (f->len > SBX_FRAME_MAX)
		return sbx_refuse(e, SBX_CORRUPT, "a frame of %zu bytes is over the limit of 1 MiB", f->len);
	return 0;
}

void
sbx_frame_add_json(struct sbx_buf *out, int type, json_object *o)
{
	unsigned char header[SBX_FRAME_HEADER];
	size_t len;
	const char *text = sbx_json_text(o, &len);

	sbx_frame_encode(header, type, len);
	sbx_buf_add(out, header, sizeof(header));
	sbx_buf_add(out, text, len);
}

int
sbx_frame_send(int fd, int type, const void *data, size_t len, struct sbx_error *e)
{
	unsigned char header[SBX_FRAME_HEADER];
	struct iovec iov[] = { { header, sizeof(header) }, { (void *)data, len } };
	struct msghdr msg = { .msg_iov = iov, .msg_iovlen = 2 };

	sbx_frame_encode(header, type, len);
	sbx_frame_bytes += (int64_t)len;
	while (iov[0].iov_len + iov[1].iov_len > 0) {
		ssize_t n = sendmsg(fd, &msg, MSG_NOSIGNAL);

		if (n == -1 && errno != EINTR)
			return sbx_wire_lost(e, errno);
		for (size_t i = 0; i < 2 && n > 0; i++) {
			size_t part = SBX_MIN((size_t)n, iov[i].iov_len);

			iov[i].iov_base = (char *)iov[i].iov_base + part;
			iov[i].iov_len -= part;
			n -= (ssize_t)part;
		}
	}
	return 0;
}

int
sbx_frame_send_all(int fd, int type, const char *data, size_t len, struct sbx_error *e)
{
	for (size_t at = 0; at < len; at += SBX_FRAME_MAX)
		if (sbx_frame_send(fd, type, data + at, SBX_MIN(len - at, SBX_FRAME_MAX), e) == -1)
			return -1;
	return 0;
}

int
sbx_frame_send_json(int fd, int type, json_object *o, struct sbx_error *e)
{
	size_t len;
	const char *text = sbx_json_text(o, &len);

	return sbx_frame_send(fd, type, text, len, e);
}

void
sbx_frame_send_end(int fd, json_object *fields, const struct sbx_error *failure)
{
	SBX_AUTOPUT json_object *end = sbx_json_object();
	struct sbx_error ignored;

	if (failure != NULL)
		sbx_json_set_error(end, failure);
	else
		sbx_json_merge(end, fields);
	sbx_frame_send_json(fd, SBX_FRAME_END, end, &ignored);
}

static int
read_exactly(int fd, void *dst, size_t len, struct sbx_error *e)
{
	ssize_t n = sbx_read_full(fd, dst, len);

	return n == (ssize_t)len ? 0 : sbx_wire_lost(e, n == -1 ? errno : 0);
}

int
sbx_frame_next(int fd, struct sbx_frame *f, struct sbx_error *e)
{
	unsigned char header[SBX_FRAME_HEADER];

	if (read_exactly(fd, header, sizeof(header), e) == -1 || sbx_frame_decode(header, f, e) == -1)
		return -1;
	sbx_frame_bytes += (int64_t)f->len;
	return 0;
}

int
sbx_frame_read(int fd, const struct sbx_frame *f, struct sbx_buf *out, struct sbx_error *e)
{
	if (read_exactly(fd, sbx_buf_room(out, f->len), f->len, e) == -1)
		return -1;
	sbx_buf_resize(out, out->len + f->len);
	return 0;
}

json_object *
sbx_frame_object(int fd, const struct sbx_frame *f, int type, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	SBX_AUTOPUT json_object *o = NULL;

	if (f->type == type || f->type == SBX_FRAME_END) {
		if (sbx_frame_read(fd, f, &text, e) == -1)
			return NULL;
		if ((o = sbx_agent_parser(text.data, text.len, e)) == NULL) {
			sbx_error_set(e, SBX_CORRUPT, "bad frame: %s", e->msg);
			return NULL;
		}
		if (f->type == SBX_FRAME_END && sbx_json_error(o, e) == -1)
			return NULL;
	}
	if (f->type != type) {
		sbx_error_set(e, SBX_CORRUPT, "unexpected frame of type 0x%02x", (unsigned)f->type);
		return NULL;
	}
	return json_object_get(o);
}

json_object *
sbx_frame_end(int fd, struct sbx_error *e)
{
	struct sbx_frame f;

	return sbx_frame_next(fd, &f, e) == 0 ? sbx_frame_object(fd, &f, SBX_FRAME_END, e) : NULL;
}
