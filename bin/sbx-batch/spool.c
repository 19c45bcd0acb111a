#include "sbx-batch/spool.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/remove.h"
#include "base/text.h"
#include "record/record.h"
#include "sbx-batch/results.h"
#include "state/home.h"
#include "json/check.h"

enum { FILE_NAME_SIZE = 48, LAST_WORDS = 700 };

/* In the order of their names, which is that in which they are taken. */
static const char *const suffixes[] = { ".began", ".declined", ".result" };

/* The shell makes the log, so that it also tells of a program that the node lacks. */
static const char script[] =
    "#!/bin/sh\n"
    "set -C\n"
    "exec 2>\"$2/log.$SLURM_ARRAY_TASK_ID\"\n"
    "exec \"$1\" --task \"$2\"\n";

void
sbx_spool_close(struct sbx_spool *s)
{
	sbx_closep(&s->dir);
	sbx_closep(&s->jobs);
	sbx_closep(&s->array);
}

json_object *
sbx_spool_job(const struct sbx_spool *s, const struct sbx_place *place, struct sbx_error *e)
{
	return sbx_record_at(s->jobs, (off_t)place->offset, place->len, e);
}

size_t
sbx_spool_share(size_t count, size_t tasks, size_t task)
{
	return count * task / tasks;
}

int
sbx_spool_create(struct sbx_spool *s, const char *parent, struct sbx_error *e)
{
	char real[PATH_MAX], unique[13];

	sbx_random_name(unique, sizeof(unique) - 1);
	if (realpath(parent, real) == NULL)
		return sbx_fail(e, errno, "find the shared directory %s", parent);
	if (sbx_format(s->path, sizeof(s->path), e, "%s/.sbx-batch-%s", real, unique) == -1)
		return -1;
	if (mkdir(s->path, 0700) == -1)
		return sbx_fail(e, errno, "make a directory in %s (--shared names another place)", real);
	if ((s->dir = open(s->path, SBX_O_DIR)) != -1 && mkdirat(s->dir, "done", 0700) == 0 &&
	    (s->jobs = openat(s->dir, "jobs", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) != -1)
		return 0;
	sbx_error_sys(e, errno, "write in %s", s->path);
	sbx_remove_tree(AT_FDCWD, s->path, 0, &(struct sbx_error){ 0 });
	return -1;
}

const char *
sbx_spool_name(const struct sbx_spool *s)
{
	return strrchr(s->path, '/') + strlen("/.");
}

bool
sbx_spool_is_within(const struct sbx_spool *s, const char *path)
{
	char real[PATH_MAX];
	const char *rest = realpath(path, real) != NULL ? sbx_after(s->path, real) : NULL;

	return rest != NULL && (rest[0] == '/' || strcmp(real, "/") == 0);
}

int
sbx_spool_add_job(struct sbx_spool *s, json_object *job, struct sbx_place *place, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	off_t offset = lseek(s->jobs, 0, SEEK_CUR);

	sbx_record_format(job, NULL, &line);
	if (offset == -1 || sbx_write_all(s->jobs, line.data, line.len) == -1)
		return sbx_fail(e, errno, "write %s/jobs", s->path);
	place->offset = (uint64_t)offset;
	place->len = line.len;
	return 0;
}

int
sbx_spool_seal(struct sbx_spool *s, json_object *description, struct sbx_error *e)
{
	if (fdatasync(s->jobs) == -1)
		return sbx_fail(e, errno, "write %s/jobs", s->path);
	sbx_json_set_int(description, "format", SBX_FORMAT);
	if (sbx_publish(s->dir, "script", script, 0, e) == -1)
		return -1;
	return sbx_publish(s->dir, "batch.json", sbx_json_text(description, NULL), 0, e);
}

int
sbx_spool_begin_array(struct sbx_spool *s, int ordinal, const struct sbx_place *places, size_t count,
    struct sbx_error *e)
{
	SBX_AUTOCLOSE int list = -1;

	if (sbx_format(s->array_path, sizeof(s->array_path), e, "%s/array-%d", s->path, ordinal) == -1)
		return -1;
	if (mkdir(s->array_path, 0700) == -1 || (s->array = open(s->array_path, SBX_O_DIR)) == -1 ||
	    mkdirat(s->array, "inbox", 0700) == -1 ||
	    (list = openat(s->array, "list", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) == -1 ||
	    sbx_write_all(list, places, count * sizeof(*places)) == -1 || close(sbx_take_fd(&list)) == -1)
		return sbx_fail(e, errno, "write in %s", s->path);
	return 0;
}

void
sbx_spool_end_array(struct sbx_spool *s)
{
	struct sbx_error goes_with_the_spool;

	if (s->array == -1)
		return;
	unlinkat(s->array, "list", 0);
	sbx_closep(&s->array);
	sbx_remove_tree(AT_FDCWD, s->array_path, 0, &goes_with_the_spool);
}

static json_object *
read_record(int dir, const char *name, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	return sbx_read_file(dir, name, SBX_JSON_MAX_BYTES + 1, &text, e) == 0 ?
	    sbx_json_parse(text.data, text.len, e) :
	    NULL;
}

/* A result that cannot be read is left, so its job counts as lost. */
void
sbx_spool_collect(const struct sbx_spool *s, sbx_report_taker *take, void *arg)
{
	SBX_AUTOCLOSE int inbox = openat(s->array, "inbox", SBX_O_DIR);
	SBX_AUTOLIST struct sbx_list names = { 0 };
	struct sbx_error e;

	sbx_list_dir(inbox, ".", &names, &e);
	for (size_t i = 0; i < names.len; i++) {
		SBX_AUTOPUT json_object *result = NULL;
		char *kind, done[FILE_NAME_SIZE];
		size_t number = strtoul(names.items[i], &kind, 10);

		snprintf(done, sizeof(done), "done/%zu", number);
		bool began = strcmp(kind, suffixes[SBX_BEGAN]) == 0;
		if ((began || strcmp(kind, suffixes[SBX_DECLINED]) == 0) &&
		    unlinkat(inbox, names.items[i], 0) == 0)
			take(number, began ? SBX_BEGAN : SBX_DECLINED, NULL, arg);
		else if (strcmp(kind, suffixes[SBX_RESULT]) == 0 &&
		    (result = read_record(inbox, names.items[i], &e)) != NULL &&
		    renameat(inbox, names.items[i], s->dir, done) == 0)
			take(number, SBX_RESULT, result, arg);
	}
}

json_object *
sbx_spool_take_result(const struct sbx_spool *s, size_t number, struct sbx_error *e)
{
	char name[FILE_NAME_SIZE];

	snprintf(name, sizeof(name), "done/%zu", number);

	json_object *result = read_record(s->dir, name, e);
	unlinkat(s->dir, name, 0);
	return result;
}

bool
sbx_spool_last_words(const struct sbx_spool *s, size_t task, struct sbx_buf *out)
{
	char name[FILE_NAME_SIZE], tail[LAST_WORDS];

	snprintf(name, sizeof(name), "log.%zu", task);

	SBX_AUTOCLOSE int log = openat(s->array, name, SBX_O_FILE);
	off_t size = lseek(log, 0, SEEK_END);
	ssize_t len = pread(log, tail, sizeof(tail), size > LAST_WORDS ? size - LAST_WORDS : 0);
	if (len > 1) {
		const char *newline = memrchr(tail, '\n', (size_t)len - 1);
		const char *line = newline != NULL ? newline + 1 : tail;

		sbx_buf_add(out, line, (size_t)(tail + len - line) - (tail[len - 1] == '\n'));
	}
	return log != -1;
}

/* Where the place is not shared after all, anybody could have made a directory of that name. */
static int
open_own(int dir, const char *path, const char *shown, struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = openat(dir, path, SBX_O_DIR);
	struct stat st;

	if (fd == -1 || fstat(fd, &st) == -1)
		return sbx_fail(e, errno, "open %s", shown);
	if (st.st_uid != geteuid() || (st.st_mode & 022))
		return sbx_refuse(e, SBX_DENIED, "others can write to %s", shown);
	return sbx_take_fd(&fd);
}

json_object *
sbx_spool_join(struct sbx_spool *s, const char *array_path, struct sbx_error *e)
{
	if ((s->array = open_own(AT_FDCWD, array_path, array_path, e)) == -1 ||
	    (s->dir = open_own(s->array, "..", array_path, e)) == -1)
		return NULL;
	if ((s->jobs = openat(s->dir, "jobs", SBX_O_FILE)) == -1) {
		sbx_error_sys(e, errno, "open the batch's jobs");
		return NULL;
	}
	return sbx_stored_load(s->dir, "batch.json", "the batch", e);
}

int
sbx_spool_read_share(const struct sbx_spool *s, size_t tasks, size_t task, struct sbx_buf *out,
    struct sbx_error *e)
{
	SBX_AUTOCLOSE int list = openat(s->array, "list", SBX_O_FILE);
	const size_t each = sizeof(struct sbx_place);
	struct stat st;

	if (list == -1 || fstat(list, &st) == -1)
		return sbx_fail(e, errno, "open the array's list");

	size_t count = (size_t)st.st_size / each, first = sbx_spool_share(count, tasks, task);
	size_t len = (sbx_spool_share(count, tasks, task + 1) - first) * each;
	if (lseek(list, (off_t)(first * each), SEEK_SET) == -1 ||
	    sbx_read_full(list, sbx_buf_room(out, len), len) != (ssize_t)len)
		return sbx_refuse(e, SBX_CORRUPT, "the array's list cannot be read");
	sbx_buf_resize(out, out->len + len);
	return 0;
}

/* NFS asks its server on an open, where it would answer a stat from its cache. */
bool
sbx_spool_is_current(const struct sbx_spool *s)
{
	SBX_AUTOCLOSE int list = openat(s->array, "list", SBX_O_FILE);

	return list != -1;
}

int
sbx_spool_report(const struct sbx_spool *s, size_t number, enum sbx_report kind, json_object *result,
    struct sbx_error *e)
{
	SBX_AUTOCLOSE int inbox = sbx_spool_is_current(s) ? openat(s->array, "inbox", SBX_O_DIR) : -1;
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	char name[FILE_NAME_SIZE];

	if (inbox == -1)
		return sbx_fail(e, errno, "report to the batch");
	snprintf(name, sizeof(name), "%zu%s", number, suffixes[kind]);
	if (kind != SBX_RESULT)
		return sbx_create_file(inbox, name, 0600, "", e);
	sbx_record_format(result, NULL, &line);
	return sbx_publish(inbox, name, line.data, 0, e);
}
