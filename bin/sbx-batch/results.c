#include "sbx-batch/results.h"

#include <bsd/string.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "record/record.h"
#include "sbx-batch/job.h"
#include "sbx-batch/key.h"
#include "json/check.h"

/* Every line that is written starts so, which tells one that was cut short from somebody's text. */
#define OPENING "{\"job_key\":\""
#define BOM "\xef\xbb\xbf"

enum { CHUNK = 65536 };

struct line {
	char key[SBX_JOB_KEY_SIZE];
	off_t offset;
	size_t len;
};

json_object *
sbx_record_at(int fd, off_t offset, size_t len, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	ssize_t n = len <= SBX_JSON_MAX_BYTES + 1 ? pread(fd, sbx_buf_room(&text, len), len, offset) : 0;

	if (n == -1) {
		sbx_error_sys(e, errno, "read a record");
		return NULL;
	}
	sbx_buf_resize(&text, (size_t)n);
	return sbx_json_parse(text.data, text.len, e);
}

/* Records of failures are let be, so that a run's stdout can serve as the file. */
static int
index_line(struct sbx_results *r, const char *text, size_t len, struct sbx_error *e)
{
	size_t skip = len >= strlen(BOM) && sbx_after(text, BOM) != NULL ? strlen(BOM) : 0;

	if (skip + strspn(text + skip, " \t\r") >= len)
		return 0;

	SBX_AUTOPUT json_object *result = sbx_json_parse(text + skip, len - skip, e);
	const char *key = sbx_json_str(result, "job_key");
	if (result == NULL)
		return -1;
	if (key == NULL && !sbx_record_failed(result))
		return sbx_refuse(e, SBX_INVALID, "it has no \"job_key\"");
	if (key == NULL || !sbx_job_finished(result))
		return 0;

	struct line *line = sbx_must(malloc(sizeof(*line)));
	*line = (struct line){ .offset = r->size + (off_t)skip, .len = len - skip };
	strlcpy(line->key, key, sizeof(line->key));
	if (*(struct line **)sbx_must(tsearch(line, &r->index, sbx_job_key_compare)) != line)
		free(line);
	return 0;
}

/* After a power cut, the bytes that did not reach the disk may read as NULs. */
static int
mend_end(struct sbx_results *r, const struct sbx_buf *rest, struct sbx_error *e)
{
	if (index_line(r, rest->data, rest->len, e) == 0) {
		r->size += (off_t)rest->len + 1;
		return sbx_write_all(r->fd, "\n", 1) == 0 ? 0 : sbx_fail(e, errno, "write");
	}
	if (strncmp(rest->data, OPENING, SBX_MIN(strlen(rest->data), strlen(OPENING))) != 0)
		return -1;
	sbx_warn("note: the last line of %s was cut short, so its job runs again", r->path);
	return ftruncate(r->fd, r->size) == 0 ? 0 : sbx_fail(e, errno, "truncate");
}

static int
load(struct sbx_results *r, size_t *number, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	for (ssize_t n; (n = sbx_read_some(r->fd, sbx_buf_room(&text, CHUNK), CHUNK)) != 0;) {
		size_t start = 0, searched = text.len;

		if (n == -1)
			return sbx_fail(e, errno, "read");
		sbx_buf_resize(&text, text.len + (size_t)n);
		for (char *end; (end = memchr(text.data + searched, '\n', text.len - searched)) != NULL;
		     ++*number) {
			searched = (size_t)(end - text.data) + 1;
			if (index_line(r, text.data + start, searched - start - 1, e) == -1)
				return -1;
			r->size += (off_t)(searched - start);
			start = searched;
		}
		sbx_buf_drop(&text, start);
		if (text.len > SBX_JSON_MAX_BYTES)
			return sbx_refuse(e, SBX_LIMIT, "it is longer than 64 MiB");
	}
	return text.len > 0 ? mend_end(r, &text, e) : 0;
}

static bool
is_open_as(int fd, const struct stat *file)
{
	struct stat st;

	return fstat(fd, &st) == 0 && st.st_dev == file->st_dev && st.st_ino == file->st_ino;
}

int
sbx_results_open(struct sbx_results *r, const char *path, struct sbx_error *e)
{
	struct stat st;
	size_t number = 1;

	r->path = path;
	r->fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC, 0666);
	if (r->fd == -1 || fstat(r->fd, &st) == -1)
		return sbx_fail(e, errno, "open %s", path);
	if (!S_ISREG(st.st_mode) || is_open_as(STDIN_FILENO, &st) || is_open_as(STDOUT_FILENO, &st))
		return sbx_refuse(e, SBX_INVALID,
		    "%s must be a regular file, and neither the jobs nor stdout", path);
	if (flock(r->fd, LOCK_EX | LOCK_NB) == -1)
		return errno == EWOULDBLOCK ? sbx_refuse(e, SBX_DENIED, "another run is using %s", path) :
					      sbx_fail(e, errno, "lock %s", path);
	if (load(r, &number, e) == -1)
		return sbx_refuse(e, e->code, "line %zu of %s is no result: %s", number, path, e->msg);
	return 0;
}

bool
sbx_results_recall(const struct sbx_results *r, json_object *job)
{
	const char *key = sbx_json_str(job, "job_key");
	struct line *const *line = tfind(key, &r->index, sbx_job_key_compare);
	struct sbx_error e;
	SBX_AUTOPUT json_object *stored = line != NULL ?
	    sbx_record_at(r->fd, (*line)->offset, (*line)->len, &e) :
	    NULL;

	if (!sbx_json_is(stored, "job_key", key))
		return false;
	sbx_json_merge(job, stored);
	return true;
}

static void
give_up(struct sbx_results *r)
{
	sbx_warn("write %s: %s; a rerun will repeat the jobs that it lacks", r->path, strerror(errno));
	r->broken = true;
}

void
sbx_results_add(struct sbx_results *r, json_object *result)
{
	if (r->fd == -1 || !sbx_job_finished(result))
		return;

	SBX_AUTOPUT json_object *stored = SBX_OBJECT(SBX_STR("job_key", ""));
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	sbx_json_merge(stored, result);
	sbx_record_format(stored, NULL, &line);
	/* One that is too large has been cut down to an error. */
	if (!sbx_job_finished(stored))
		return;
	pthread_mutex_lock(&r->lock);
	if (!r->broken && sbx_write_all(r->fd, line.data, line.len) == -1) {
		give_up(r);
		if (ftruncate(r->fd, r->size) == -1)
			sbx_warn("truncate %s: %s", r->path, strerror(errno));
	}
	r->size += (off_t)line.len;
	pthread_mutex_unlock(&r->lock);
}

bool
sbx_results_close(struct sbx_results *r)
{
	if (r->fd != -1 && !r->broken && fdatasync(r->fd) == -1)
		give_up(r);
	sbx_closep(&r->fd);
	tdestroy(r->index, free);
	r->index = NULL;
	return !r->broken;
}
