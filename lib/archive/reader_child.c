/*
 * The decoder in a confined child. The child sends events, and waits only when it wants input. The parent
 * then puts a piece in memory that both share, and answers with its length. Data is named by its place in
 * that piece, so it is not copied again. The parent trusts no event, and interprets nothing in that memory.
 */
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "archive/reader.h"
#include "base/io.h"

enum { WANTS_INPUT, ENTRY, DATA, END_OF_DATA, END_OF_ARCHIVE };
enum { TEXTS = 4, NO_TEXT = -1, NOT_SHARED = -1, MAX_PAYLOAD = 4 * SBX_MAX_HEADER_BYTES };

/* Its payload follows: an entry's texts, each with a NUL, and then its attributes; or data that is not
 * shared. */
struct event {
	int64_t type, payload;
	int64_t position;		   /* of the input that is wanted, or of data in its file */
	int64_t shared_at, len;		   /* of data */
	int64_t text_at[TEXTS], xattrs_at; /* places in the payload */
	int64_t mode, uid, gid, seconds, nanoseconds, size, header_at, data_at, sparse, whiteout;
};

/* The child's side. If the parent has gone, the child is about to be killed. */

static void
send_event(const struct sbx_tar_reader *r, const struct event *event, const void *payload)
{
	fwrite(event, sizeof(*event), 1, r->events);
	if (payload != NULL)
		fwrite(payload, (size_t)event->payload, 1, r->events);
}

static ssize_t
ask_for_input(void *arg, const void **data, struct sbx_error *e)
{
	const struct sbx_tar_reader *r = arg;
	ssize_t len;

	send_event(r, &(struct event){ .type = WANTS_INPUT, .position = r->position }, NULL);
	*data = r->shared;
	if (fflush(r->events) == EOF || sbx_read_full(fileno(r->events), &len, sizeof(len)) != sizeof(len))
		return sbx_fail(e, EPIPE, "read the archive");
	return len;
}

static void
send_entry(struct sbx_tar_reader *r, int type)
{
	const struct sbx_entry *entry = &r->entry;
	const char *texts[TEXTS] = { entry->name, entry->hardlink, entry->symlink, entry->owner };
	struct event event = { .type = type,
		.mode = entry->attrs.mode,
		.uid = entry->attrs.uid,
		.gid = entry->attrs.gid,
		.seconds = entry->attrs.mtime.tv_sec,
		.nanoseconds = entry->attrs.mtime.tv_nsec,
		.size = entry->size,
		.header_at = entry->header_at,
		.data_at = entry->data_at,
		.sparse = entry->sparse,
		.whiteout = entry->whiteout };

	r->payload.len = 0;
	for (size_t i = 0; i < TEXTS && type == ENTRY; i++) {
		event.text_at[i] = texts[i] != NULL ? (int64_t)r->payload.len : NO_TEXT;
		if (texts[i] != NULL)
			sbx_buf_add(&r->payload, texts[i], strlen(texts[i]) + 1);
	}
	event.xattrs_at = (int64_t)r->payload.len;
	sbx_buf_add(&r->payload, entry->attrs.xattrs.data, entry->attrs.xattrs.len);
	event.payload = (int64_t)r->payload.len;
	send_event(r, &event, r->payload.data);
}

static int
send_data(struct sbx_tar_reader *r, struct sbx_error *e)
{
	int more;

	for (struct sbx_block block; (more = sbx_decoder_data(r, &block, e)) == 1;) {
		uintptr_t at = (uintptr_t)block.data - (uintptr_t)r->shared;

		send_event(r,
		    &(struct event){ .type = DATA,
			.payload = at < SBX_MAX_PIECE ? 0 : (int64_t)block.len,
			.position = block.offset,
			.shared_at = at < SBX_MAX_PIECE ? (int64_t)at : NOT_SHARED,
			.len = (int64_t)block.len },
		    block.data);
	}
	if (more == 0)
		send_event(r, &(struct event){ .type = END_OF_DATA }, NULL);
	return more;
}

static int
decode(void *arg, struct sbx_error *e)
{
	struct sbx_tar_reader *r = arg;
	int more;

	setvbuf(r->events, r->buffer, _IOFBF, sizeof(r->buffer));
	r->read = ask_for_input;
	r->arg = r;
	while ((more = sbx_decoder_next(r, e)) != -1) {
		send_entry(r, more == 1 ? ENTRY : END_OF_ARCHIVE);
		if (more == 0 || (!r->headers_only && (more = send_data(r, e)) == -1))
			break;
	}
	fflush(r->events);
	return more;
}

/* The parent's side. */

static int
start_child(struct sbx_tar_reader *r, struct sbx_error *e)
{
	void *shared = mmap(NULL, SBX_MAX_PIECE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int ends[2];

	r->shared = shared != MAP_FAILED ? shared : NULL;
	if (r->shared == NULL || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == -1)
		return sbx_fail(e, errno, "start the reader of the archive");
	r->events = sbx_must(fdopen(ends[1], "w"));

	int result = sbx_confine_start(&r->child,
	    &(struct sbx_confine_plan){ .name = "the reader of the archive",
		.run = decode,
		.arg = r,
		.fds = { ends[1] },
		.fd_count = 1 },
	    e);
	fclose(r->events);
	r->events = sbx_must(fdopen(ends[0], "r"));
	setvbuf(r->events, r->buffer, _IOFBF, sizeof(r->buffer));
	return result;
}

/* The child of another thread, which reads another guest's bytes, must not get this memory. */
int
sbx_tar_confine(struct sbx_tar_reader *r, struct sbx_error *e)
{
	static pthread_mutex_t forking = PTHREAD_MUTEX_INITIALIZER;

	pthread_mutex_lock(&forking);

	int result = start_child(r, e);
	if (r->shared != NULL)
		madvise(r->shared, SBX_MAX_PIECE, MADV_DONTFORK);
	pthread_mutex_unlock(&forking);
	return result;
}

static int
nonsense(const struct sbx_tar_reader *r, struct sbx_error *e)
{
	return sbx_tar_refuse(r, "its reader has gone wrong", e);
}

/* The child has closed its end, and so has an error to tell, or has died. */
static int
take_failure(struct sbx_tar_reader *r, struct sbx_error *e)
{
	if (r->child.pid <= 0 || sbx_confine_finish(&r->child, e) != -1)
		return nonsense(r, e);
	e->code = SBX_CORRUPT;
	e->errnum = 0;
	return -1;
}

static int
give_input(struct sbx_tar_reader *r, int64_t position, struct sbx_error *e)
{
	const void *data;

	r->position = position;

	ssize_t len = r->read(r->arg, &data, e);
	if (len > SBX_MAX_PIECE)
		return sbx_refuse(e, SBX_INTERNAL, "a piece of the archive is too long");
	if (len > 0)
		memcpy(r->shared, data, (size_t)len);
	if (len != -1 &&
	    send(fileno(r->events), &len, sizeof(len), MSG_NOSIGNAL | MSG_DONTWAIT) != sizeof(len))
		return nonsense(r, e);
	return len == -1 ? -1 : 0;
}

static int
receive(struct sbx_tar_reader *r, struct event *event, struct sbx_buf *payload, struct sbx_error *e)
{
	do {
		if (fread(event, sizeof(*event), 1, r->events) != 1)
			return take_failure(r, e);
		if (event->type == WANTS_INPUT && give_input(r, event->position, e) == -1)
			return -1;
	} while (event->type == WANTS_INPUT);
	if (event->payload < 0 || event->payload > MAX_PAYLOAD)
		return nonsense(r, e);

	size_t len = (size_t)event->payload;
	payload->len = 0;
	if (fread(sbx_buf_room(payload, len), 1, len, r->events) != len)
		return take_failure(r, e);
	sbx_buf_resize(payload, len);
	return 0;
}

/* A NUL follows the payload, so any place in it starts a text. */
static const char *
text_at(const struct sbx_buf *payload, int64_t at)
{
	return (uint64_t)at < payload->len ? payload->data + at : NULL;
}

int
sbx_tar_child_next(struct sbx_tar_reader *r, struct sbx_error *e)
{
	struct sbx_buf *texts = &r->texts;
	struct event event;

	if (receive(r, &event, texts, e) == -1)
		return -1;
	r->entry = (struct sbx_entry){ .name = text_at(texts, event.text_at[0]),
		.hardlink = text_at(texts, event.text_at[1]),
		.symlink = text_at(texts, event.text_at[2]),
		.owner = text_at(texts, event.text_at[3]),
		.attrs = { .mode = (mode_t)event.mode & (S_IFMT | ALLPERMS),
		    .uid = event.uid,
		    .gid = event.gid,
		    .mtime = { .tv_sec = event.seconds, .tv_nsec = event.nanoseconds },
		    .xattrs = r->entry.attrs.xattrs },
		.size = event.size,
		.header_at = event.header_at,
		.data_at = event.data_at,
		.sparse = event.sparse != 0,
		.whiteout = event.whiteout != 0 && S_ISCHR(event.mode) };
	if (event.header_at < 0 || event.data_at < 0 || (uint64_t)event.xattrs_at > texts->len)
		return nonsense(r, e);
	if (event.type == END_OF_ARCHIVE)
		return 0;
	r->entry.attrs.xattrs.len = 0;
	sbx_buf_add(&r->entry.attrs.xattrs, texts->data + event.xattrs_at,
	    texts->len - (size_t)event.xattrs_at);
	return event.type == ENTRY && r->entry.name != NULL ? 1 : nonsense(r, e);
}

int
sbx_tar_child_data(struct sbx_tar_reader *r, struct sbx_block *block, struct sbx_error *e)
{
	struct event event;

	if (receive(r, &event, &r->payload, e) == -1)
		return -1;
	if (event.type != DATA)
		return event.type == END_OF_DATA ? 0 : nonsense(r, e);
	*block =
	    (struct sbx_block){ .data = r->payload.data, .len = r->payload.len, .offset = event.position };
	if (event.shared_at == NOT_SHARED)
		return 1;
	if ((uint64_t)event.shared_at > SBX_MAX_PIECE ||
	    (uint64_t)event.len > (uint64_t)(SBX_MAX_PIECE - event.shared_at))
		return nonsense(r, e);
	block->data = r->shared + event.shared_at;
	block->len = (size_t)event.len;
	return 1;
}
