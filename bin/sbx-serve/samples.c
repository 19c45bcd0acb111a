/* A sandbox's file is an array of struct sample. Its writer holds a lock, and a reader takes what is whole.
 */
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/sparse.h"
#include "base/units.h"
#include "client/connect.h"
#include "record/record.h"
#include "state/home.h"
#include "upkeep.h"
#include "wire/message.h"

#define FOLDER "metrics"

enum { FRESH_MS = 1000, KEPT = 2048, KEPT_BYTES = KEPT * sizeof(struct sample), MAX_REPLY = 4096 };

static int
open_samples(const char *id, int flags)
{
	struct sbx_error ignored;
	SBX_AUTOCLOSE int dir = sbx_home_open(FOLDER, &ignored);

	return openat(dir, id, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
}

static void
load(int fd, struct sbx_buf *samples)
{
	struct sbx_error ignored;

	sbx_read_fd(fd, "the metrics", (size_t)4 * KEPT_BYTES, samples, &ignored);
	sbx_buf_resize(samples, samples->len - samples->len % sizeof(struct sample));
}

void
samples_read(const char *id, struct sbx_buf *samples)
{
	SBX_AUTOCLOSE int fd = open_samples(id, O_RDONLY);

	if (fd != -1)
		load(fd, samples);
}

static int64_t
figure(json_object *stats, const char *key)
{
	int64_t n = sbx_json_int(stats, key, 0);

	return n > 0 ? n : 0;
}

static bool
measure(const char *id, struct sample *s)
{
	SBX_AUTOPUT json_object *record = sbx_record_new(id), *request = sbx_request_new("stats");
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	struct sbx_error e;
	SBX_AUTOCLOSE int agent = sbx_connect(record, &e);

	if (agent == -1 || sbx_message_send(agent, request, -1, &e) == -1 ||
	    sbx_line_read(agent, &line, MAX_REPLY, sbx_now() + SBX_REPLY_MS, NULL, &e) == -1)
		return false;

	SBX_AUTOPUT json_object *stats = sbx_agent_parser(line.data, line.len, &e);
	*s = (struct sample){ sbx_wall_clock(), figure(stats, "cpu_ms"), figure(stats, "memory_bytes"),
		figure(stats, "cache_bytes"), figure(stats, "disk_bytes"), figure(stats, "disk_size") };
	return stats != NULL && sbx_json_error(stats, &e) == 0;
}

/* A sample that the disk has no room for is dropped. */
void
samples_add(const char *id, bool wait)
{
	SBX_AUTOCLOSE int fd = open_samples(id, O_RDWR | O_CREAT);
	SBX_AUTOBUF struct sbx_buf all = { 0 };
	struct sample s;
	struct stat st;

	if (fd == -1 || flock(fd, LOCK_EX | (wait ? 0 : LOCK_NB)) == -1 || fstat(fd, &st) == -1)
		return;

	off_t end = st.st_size - st.st_size % (off_t)sizeof(s);
	if (end > 0 && pread(fd, &s, sizeof(s), end - (off_t)sizeof(s)) == sizeof(s) &&
	    llabs(sbx_wall_clock() - s.time_ms) < FRESH_MS)
		return;
	if (!measure(id, &s) || sbx_write_at(fd, end, (const char *)&s, sizeof(s)) == -1 ||
	    end < (off_t)2 * KEPT_BYTES)
		return;
	load(fd, &all);
	if (all.len > KEPT_BYTES && sbx_write_at(fd, 0, all.data + all.len - KEPT_BYTES, KEPT_BYTES) == 0 &&
	    ftruncate(fd, KEPT_BYTES) == -1)
		sbx_warn("the metrics of %s cannot be shortened", id);
}

void
samples_sweep(void)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };
	struct sbx_error e;

	if (sbx_home_lacks(FOLDER) || sbx_home_names(FOLDER, &ids, &e) == -1)
		return;

	SBX_AUTOCLOSE int dir = sbx_home_open(FOLDER, &e);
	for (size_t i = 0; i < ids.len; i++) {
		SBX_AUTOCLOSE int sandbox = sbx_sandbox_open(ids.items[i], &e);

		if (sandbox == -1 && e.code == SBX_NOT_FOUND)
			unlinkat(dir, ids.items[i], 0);
	}
}
