/*
 * A volume's files are written by sandboxes, so this process never opens one. A porter does: a sandbox that
 * has the volume as its --fs-root and the volume's name as its own, runs no command, and soon ends by itself.
 */
#include <pthread.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/units.h"
#include "client/call.h"
#include "client/connect.h"
#include "record/record.h"
#include "spec/spec.h"
#include "volume/volume.h"
#include "volumes.h"
#include "wire/message.h"

enum {
	RENEW_MS = 10000,
	TTL_MS = STALL_MS + 2 * RENEW_MS,
	MEMORY_MIB = 256,
	DISK_MIB = 64,
	RETRY_US = 50000
};

/* The store locks the volume's directory, and leaves this file to us. */
static int
lock_volume(const char *volume, int operation, struct sbx_error *e)
{
	SBX_AUTOVOLUME struct sbx_volume v = SBX_NO_VOLUME;

	if (sbx_volume_open(&v, volume, 0, e) == -1)
		return e->code == SBX_NOT_FOUND ? sbx_refuse(e, SBX_NOT_FOUND, "no such volume") : -1;

	SBX_AUTOCLOSE int fd = openat(v.dir, SBX_VOLUME_RECORD, SBX_O_FILE);
	return fd != -1 && flock(fd, operation) == 0 ? sbx_take_fd(&fd) :
						       sbx_fail(e, errno, "lock the volume");
}

static int
renew(const char *id, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *request = sbx_request_new("ttl"), *record = sbx_record_new(id);

	sbx_json_set_int(request, "ms", TTL_MS);

	SBX_AUTOPUT json_object *reply = sbx_ask_keeper(record, request, false, e);
	return reply != NULL ? 0 : -1;
}

static int
find(const char *volume, char id[SBX_NAME_SIZE], struct sbx_error *e)
{
	SBX_AUTOPUT json_object *record = sbx_record_new(volume);

	return sbx_sandbox_identify(record, id, e) == 0 && sbx_is_id(id) ? 0 : -1;
}

static json_object *
porters_spec(const char *volume)
{
	struct sbx_error ignored;
	SBX_AUTOPUT json_object *operators = sbx_json_parse(config.spec.data, config.spec.len, &ignored);
	SBX_AUTOLIST struct sbx_list volumes = { 0 };
	json_object *spec = sbx_spec_new();

	sbx_list_printf(&volumes, "%s:" PORTERS_PLACE, volume);
	sbx_json_copy(spec, operators, "provider");
	sbx_json_copy(spec, operators, "min_isolation");
	sbx_json_set_str(spec, "image", "default");
	sbx_json_set_str(spec, "name", volume);
	sbx_json_set_str(spec, "fs_root", PORTERS_PLACE);
	sbx_json_set_int(spec, "ttl_ms", TTL_MS);
	sbx_json_set(spec, "limits",
	    SBX_OBJECT(SBX_INT("memory", MEMORY_MIB * SBX_MIB), SBX_INT("disk", DISK_MIB * SBX_MIB)));
	sbx_json_set(spec, "volumes", sbx_json_words_of(&volumes));
	return spec;
}

/* Its name is taken while an earlier one ends, or while another gateway starts one. */
static int
find_or_start(struct exchange *x, const char *volume)
{
	SBX_AUTOPUT json_object *spec = porters_spec(volume);

	for (int64_t deadline = sbx_now() + STALL_MS;; usleep(RETRY_US)) {
		if (find(volume, x->id, &x->e) == 0 && renew(x->id, &x->e) == 0)
			return 0;
		note_volumes_team(volume, spec);

		SBX_AUTOPUT json_object *record = sbx_call_with((char *[]){ "sbx-boot", "--spec=-", NULL },
		    spec, &x->e);
		if (record != NULL)
			return sbx_sandbox_identify(record, x->id, &x->e);
		if (x->e.code == SBX_DENIED)
			return sbx_refuse(&x->e, SBX_CONFLICT, "the volume's files cannot be reached now: %s",
			    x->e.msg);
		if (x->e.code != SBX_EXISTS || sbx_now() > deadline)
			return -1;
	}
}

int
porter_call(struct exchange *x, const char *volume, struct porter *p)
{
	static pthread_mutex_t turns[64] = { [0 ... 63] = PTHREAD_MUTEX_INITIALIZER };
	pthread_mutex_t *turn = &turns[(unsigned char)volume[strlen(volume) - 1] % SBX_COUNT(turns)];

	if ((p->hold = lock_volume(volume, LOCK_SH, &x->e)) == -1)
		return -1;
	pthread_mutex_lock(turn);

	int result = find_or_start(x, volume);
	pthread_mutex_unlock(turn);
	p->renewed = sbx_now();
	return result;
}

void
porter_keep(struct exchange *x, struct porter *p)
{
	struct sbx_error ignored;

	if (sbx_now() < p->renewed + RENEW_MS)
		return;
	p->renewed = sbx_now();
	renew(x->id, &ignored);
}

/* A client can have its answer a moment before its request lets go. */
void
porter_dismiss(const char *volume)
{
	enum { TRIES = 5 };
	SBX_AUTOCLOSE int lock = -1;
	struct sbx_error e;
	char id[SBX_NAME_SIZE];

	for (int i = 0; i < TRIES && (lock = lock_volume(volume, LOCK_EX | LOCK_NB, &e)) == -1; i++)
		usleep(RETRY_US);
	if (lock == -1 || find(volume, id, &e) == -1)
		return;

	SBX_AUTOPUT json_object *record = sbx_record_new(id);
	sbx_stop(record, false, &e);
}
