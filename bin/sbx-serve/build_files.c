/*
 * A team's uploads lie in one directory. The gateway never looks into them: sbx-build unpacks each in a
 * confined process. A draft has its full size from the start, so the sum of the sizes bounds them all.
 */
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "builds.h"
#include "template.h"
#include "token/seed.h"

#define KIND "uploads"

enum { MAX_HASH = 128, URL_SECONDS = 3600, KEPT_UPLOADS = 4, MAX_FILES = 10000, SAFE_SECONDS = 600 };

int
set_upload_limit(const char *size, struct sbx_error *e)
{
	if (sbx_parse_size(size, &build_limits.upload_bytes, e) == -1)
		return -1;
	return build_limits.upload_bytes >= SBX_MIB && build_limits.upload_bytes <= 32 * SBX_GIB ?
	    0 :
	    sbx_refuse(e, SBX_INVALID, "it must be from 1M to 32G");
}

int
check_files_hash(const char *hash, struct sbx_error *e)
{
	size_t len = hash != NULL ? strspn(hash, "0123456789abcdef") : 0;

	if (len == 0 || len > MAX_HASH || hash[len] != '\0')
		return sbx_refuse(e, SBX_INVALID, "the files' hash must be up to %d hex digits", MAX_HASH);
	return 0;
}

int
link_upload(const char *team, const char *hash, int dir, struct sbx_error *e)
{
	SBX_AUTOCLOSE int uploads = team_directory(team, KIND, e);

	if (uploads == -1 || linkat(uploads, hash, dir, hash, 0) == 0)
		return uploads != -1 ? 0 : -1;
	return errno == ENOENT ?
	    sbx_refuse(e, SBX_INVALID, "the files with the hash %s were not uploaded", hash) :
	    sbx_fail(e, errno, "link an upload");
}

/* Makes the signature, or with verify checks it. */
static int
sign(const char *team, const char *hash, const char *expires, const char *verify,
    char signature[SBX_TOKEN_SIZE], struct sbx_error *e)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	if (sbx_seed_load(&seed, e) == -1)
		return sbx_refuse(e, SBX_INTERNAL, "the server cannot read its seed");
	sbx_buf_printf(&text, "template upload\n%s\n%s\n%s", team, hash, expires);
	if (verify == NULL)
		sbx_text_sign(seed.text, text.data, signature);
	else if (!sbx_text_verify(seed.text, text.data, verify))
		return sbx_refuse(e, SBX_UNAUTHENTICATED, "invalid signature");
	return 0;
}

int
offer_upload(struct exchange *x)
{
	SBX_AUTOBUILT struct built b = NO_BUILT;
	SBX_AUTOBUF struct sbx_buf url = { 0 };
	const char *hash = x->second.data, *host = header(x, "Host");
	char expires[24], signature[SBX_TOKEN_SIZE];

	snprintf(expires, sizeof(expires), "%lld", (long long)sbx_wall_clock() / 1000 + URL_SECONDS);
	if (open_named(x, &b) == -1 || check_files_hash(hash, &x->e) == -1 ||
	    sign(x->team, hash, expires, NULL, signature, &x->e) == -1)
		return -1;
	if (host == NULL || !sbx_utf8_valid(host, strlen(host)))
		return sbx_refuse(&x->e, SBX_INVALID, "the request has no Host");

	SBX_AUTOCLOSE int uploads = team_directory(x->team, KIND, &x->e);
	if (uploads == -1)
		return -1;
	sbx_buf_printf(&url, "%s://%s" UPLOAD_PATH "%s/%s?expires=%s&signature=%s",
	    config.secure ? "https" : "http", host, x->team, hash, expires, signature);
	/* Its new time keeps it until the build has started. */
	return reply_json(x, MHD_HTTP_CREATED,
	    SBX_OBJECT(SBX_BOOL("present", utimensat(uploads, hash, NULL, 0) == 0),
		SBX_STR("url", url.data)));
}

struct draft {
	int dir, fd;
	char name[SBX_NAME_SIZE];
	int64_t size, room;
};

static void
free_draft(void *state)
{
	struct draft *d = state;

	if (d->fd != -1)
		unlinkat(d->dir, d->name, 0);
	sbx_closep(&d->fd);
	sbx_closep(&d->dir);
	free(d);
}

struct stored {
	const char *name;
	time_t used;
	int64_t size;
};

static int
by_use(const void *a, const void *b)
{
	time_t first = ((const struct stored *)a)->used, second = ((const struct stored *)b)->used;

	return (first > second) - (first < second);
}

/* Removes those that were least recently used. */
static int
make_room(struct exchange *x, int dir, int64_t bytes)
{
	SBX_AUTOLIST struct sbx_list names = { 0 };
	int64_t most = KEPT_UPLOADS * build_limits.upload_bytes;
	struct stat st;

	if (sbx_list_dir(dir, ".", &names, &x->e) == -1)
		return -1;

	SBX_AUTOFREE struct stored *all = sbx_must(calloc(names.len + 1, sizeof(*all)));
	size_t count = 0;
	for (size_t i = 0; i < names.len; i++)
		if (fstatat(dir, names.items[i], &st, 0) == 0) {
			all[count++] = (struct stored){ names.items[i], st.st_mtime, st.st_size };
			bytes += st.st_size;
		}
	qsort(all, count, sizeof(*all), by_use);
	for (size_t i = 0; bytes > most || count - i >= MAX_FILES; bytes -= all[i++].size)
		if (i == count || all[i].used > sbx_wall_clock() / 1000 - SAFE_SECONDS ||
		    unlinkat(dir, all[i].name, 0) == -1)
			return refuse(x, MHD_HTTP_TOO_MANY_REQUESTS,
			    "within 10 minutes, a team can upload %d archives and %lld MiB", MAX_FILES,
			    (long long)(most / SBX_MIB));
	return 0;
}

static int
too_large(struct exchange *x)
{
	return refuse(x, MHD_HTTP_CONTENT_TOO_LARGE, "the upload is over the server's limit of %lld MiB",
	    (long long)(build_limits.upload_bytes / SBX_MIB));
}

static int
take_bytes(struct exchange *x, const char *data, size_t len)
{
	struct draft *d = x->state;

	if ((d->size += (int64_t)len) > d->room)
		return too_large(x);
	return sbx_write_all(d->fd, data, len) == 0 ? 0 : sbx_fail(&x->e, errno, "store the upload");
}

static int
finish(struct exchange *x)
{
	struct draft *d = x->state;

	if (ftruncate(d->fd, d->size) == -1 || fsync(d->fd) == -1 ||
	    renameat(d->dir, d->name, d->dir, x->second.data) == -1)
		return sbx_fail(&x->e, errno, "store the upload");
	sbx_closep(&d->fd);
	return reply_bytes(x, MHD_HTTP_OK, NULL, "", 0);
}

static int
check_url(struct exchange *x)
{
	const char *expires = sbx_json_str(x->query, "expires"),
		   *signature = sbx_json_str(x->query, "signature");
	int64_t seconds;

	if (expires == NULL || signature == NULL ||
	    sbx_parse_int(expires, 0, INT64_MAX >> 1, &seconds, &x->e) == -1 ||
	    sbx_name_check(x->argument.data, &x->e) == -1 || check_files_hash(x->second.data, &x->e) == -1)
		return sbx_refuse(&x->e, SBX_UNAUTHENTICATED, "invalid signature");
	if (sign(x->argument.data, x->second.data, expires, signature, NULL, &x->e) == -1)
		return -1;
	if (sbx_wall_clock() / 1000 > seconds)
		return sbx_refuse(&x->e, SBX_UNAUTHENTICATED, "signature is already expired");
	x->known = true;
	memcpy(x->team, x->argument.data, x->argument.len + 1);
	return connection_admit(x);
}

int
take_upload(struct exchange *x)
{
	const char *length = header(x, "Content-Length");

	if (check_url(x) == -1)
		return -1;

	struct draft *d = x->state = sbx_must(malloc(sizeof(*d)));
	*d = (struct draft){ .dir = -1, .fd = -1, .room = build_limits.upload_bytes };
	x->release = free_draft;
	x->take = take_bytes;
	x->finish = finish;
	if (length != NULL && sbx_parse_int(length, 0, build_limits.upload_bytes, &d->room, &x->e) == -1)
		return too_large(x);

	SBX_AUTOCLOSE int lock = team_directory(x->team, KIND, &x->e);
	if (lock == -1 || sbx_lock(lock, LOCK_EX, &x->e) == -1 || make_room(x, lock, d->room) == -1 ||
	    (d->dir = team_directory(x->team, KIND, &x->e)) == -1)
		return -1;
	sbx_random_name(stpcpy(d->name, "draft-"), SBX_ID_LENGTH);
	d->fd = openat(d->dir, d->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return d->fd != -1 && ftruncate(d->fd, d->room) == 0 ? 0 : sbx_fail(&x->e, errno, "store the upload");
}
