/* An input's parts, and the forms in which parsers get them. */
#include <sys/mman.h>

#include "fuzz.h"
#include "wire/frame.h"

enum { MAX_PIECES = 40, BULK = 20000 };

/* Arrays of what the run holds. */
static struct sbx_buf blocks, descriptors;
static uint64_t state;

static struct bytes
copy_of(const void *data, size_t len, size_t spare)
{
	char *copy = sbx_must(calloc(1, len + spare));

	if (len > 0)
		memcpy(copy, data, len);
	sbx_buf_add(&blocks, &copy, sizeof(copy));
	return (struct bytes){ copy, len };
}

static int
hold(int fd)
{
	REQUIRE(fd != -1);
	sbx_buf_add(&descriptors, &fd, sizeof(fd));
	return fd;
}

struct bytes
begin_run(const void *data, size_t len)
{
	state = len;
	return copy_of(data, len, 1);
}

void
end_run(void)
{
	for (size_t i = 0; i < blocks.len / sizeof(char *); i++)
		free(((char **)blocks.data)[i]);
	for (size_t i = 0; i < descriptors.len / sizeof(int); i++)
		close(((int *)descriptors.data)[i]);
	blocks.len = descriptors.len = 0;
	on_connect = NULL;
	browser_is_scripted = false;
}

size_t
below(size_t n)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	return (state >> 33) % n;
}

size_t
piece_of(size_t left)
{
	size_t most = 1 + left / (1 + below(16));

	return 1 + below(SBX_MIN(most, left));
}

struct bytes
cut(struct bytes *from, char separator)
{
	const char *end = memchr(from->data, separator, from->len);
	struct bytes part = copy_of(from->data, end != NULL ? (size_t)(end - from->data) : from->len, 1);

	from->data += part.len + (end != NULL);
	from->len -= part.len + (end != NULL);
	return part;
}

char *
exact(struct bytes b)
{
	return copy_of(b.data, b.len, 0).data;
}

struct bytes
kept(const struct sbx_buf *b)
{
	return copy_of(b->data, b->len, 1);
}

int
as_file(struct bytes b)
{
	int fd = hold(memfd_create("input", 0));

	REQUIRE(pwrite(fd, b.data, b.len, 0) == (ssize_t)b.len);
	return fd;
}

int
open_pair(int type, int *far)
{
	int pair[2];

	REQUIRE(socketpair(AF_UNIX, type, 0, pair) == 0);
	*far = hold(pair[1]);
	return hold(pair[0]);
}

/* What the socket has no room for is lost. */
void
feed(int far, const void *data, size_t len)
{
	send(far, data, len, MSG_DONTWAIT);
}

int
as_stream(struct bytes b)
{
	int far, near = open_pair(SOCK_STREAM, &far);

	feed(far, b.data, b.len);
	shutdown(far, SHUT_WR);
	return near;
}

int
as_pieces(struct bytes b)
{
	int far, near = open_pair(SOCK_SEQPACKET, &far);

	for (size_t at = 0, n, count = 0; at < b.len; at += n) {
		n = ++count < MAX_PIECES ? piece_of(b.len - at) : b.len - at;
		feed(far, b.data + at, n = SBX_MIN(n, 65536));
	}
	shutdown(far, SHUT_WR);
	return near;
}

int
handed_over(int fd)
{
	REQUIRE((fd = dup(fd)) != -1);
	return fd;
}

void
write_file(const char *path, struct bytes b)
{
	SBX_AUTOCLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);

	REQUIRE(fd != -1 && sbx_write_all(fd, b.data, b.len) == 0);
}

struct bytes
agent_speech(struct bytes lines)
{
	SBX_AUTOBUF struct sbx_buf out = { 0 };

	while (lines.len > 0 && out.len < 8 * BULK) {
		struct bytes line = cut(&lines, '\n');
		unsigned char header[SBX_FRAME_HEADER];

		if (line.len == 0)
			continue;
		bool raw = line.data[0] == '=' || line.data[0] == '!', bulk = line.data[0] == '*';
		size_t len = bulk ? BULK : line.len - 1;

		sbx_frame_encode(header, line.data[bulk], len);
		sbx_buf_add(&out, header, raw ? 0 : sizeof(header));
		if (bulk)
			memset(sbx_buf_room(&out, len), 'x', len);
		else
			memcpy(sbx_buf_room(&out, len), line.data + 1, len);
		sbx_buf_resize(&out, out.len + len);
		sbx_buf_puts(&out, line.data[0] == '=' ? "\n" : "");
	}
	return kept(&out);
}
