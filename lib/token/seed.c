#include "token/seed.h"

#include <bsd/string.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/room.h"
#include "base/text.h"
#include "state/home.h"
#include "state/sandbox.h"

#define SEED_FILE "seed"
#define PIN_FILE "fingerprint" /* of a configured seed, which is not stored itself */
#define STORE_KEY_FILE "store-key"
#define ROTATING_FILE "rotating"
#define MANAGED "managed"
#define ROTATE "'sbx-token seed rotate'"

enum { SEED_LENGTH = 64 };

static bool
parse(const char *text, size_t len, char seed[SBX_TOKEN_SIZE])
{
	const char *digits = text + strspn(text, " \t\r\n");

	if (strlen(text) != len || strspn(digits, "0123456789abcdefABCDEF") != SEED_LENGTH ||
	    digits[SEED_LENGTH + strspn(digits + SEED_LENGTH, " \t\r\n")] != '\0')
		return false;
	memcpy(seed, digits, SEED_LENGTH);
	seed[SEED_LENGTH] = '\0';
	return true;
}

/* Returns 1 with the seed, or 0 if there is no such file. */
static int
read_seed(int dir, const char *path, const char *shown, char seed[SBX_TOKEN_SIZE], struct sbx_error *e)
{
	SBX_AUTOCLOSE int fd = openat(dir, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	char text[128] = { 0 };
	struct stat st;

	if (fd == -1 && errno == ENOENT)
		return 0;
	if (fd == -1 && errno == ELOOP)
		return sbx_refuse(e, SBX_DENIED, "the seed %s is a symlink: replace it with the file itself",
		    shown);
	if (fd == -1 || fstat(fd, &st) == -1)
		return sbx_fail(e, errno, "open the seed %s", shown);
	if (!S_ISREG(st.st_mode) || (st.st_uid != geteuid() && st.st_uid != 0))
		return sbx_refuse(e, SBX_DENIED, "the seed %s must be a regular file of your own", shown);
	if (st.st_mode & 077)
		return sbx_refuse(e, SBX_DENIED,
		    "the seed %s has mode %04o: chmod 600 it, and run " ROTATE " if others may have read it",
		    shown, st.st_mode & 07777);

	ssize_t n = sbx_read_full(fd, text, sizeof(text) - 1);
	bool good = n >= 0 && n == st.st_size && parse(text, (size_t)n, seed);
	explicit_bzero(text, sizeof(text));
	if (n == -1)
		return sbx_fail(e, errno, "read the seed %s", shown);
	return good ?
	    1 :
	    sbx_refuse(e, SBX_CORRUPT, "the seed %s is not 64 hex digits: restore it, or run " ROTATE, shown);
}

static int
read_managed(int secrets, char seed[SBX_TOKEN_SIZE], struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf shown = { 0 };

	sbx_buf_printf(&shown, "%s/secrets/" SEED_FILE, sbx_home_path());
	return read_seed(secrets, SEED_FILE, shown.data, seed, e);
}

/* Returns 1 with the seed, or 0 if none is configured. */
static int
read_configured(struct sbx_seed *seed, struct sbx_error *e)
{
	const char *text = sbx_setting("SBX_SEED"), *path = sbx_setting("SBX_SEED_FILE");

	seed->source = path != NULL ? "SBX_SEED_FILE" : MANAGED;
	if (text != NULL)
		seed->source = "SBX_SEED";
	if (text != NULL && !parse(text, strlen(text), seed->text))
		return sbx_refuse(e, SBX_INVALID,
		    "SBX_SEED is not 64 hex digits: unset it, or make one with 'openssl rand -hex 32'");
	if (text != NULL || path == NULL)
		return text != NULL;

	int found = read_seed(AT_FDCWD, path, path, seed->text, e);
	return found != 0 ?
	    found :
	    sbx_refuse(e, SBX_NOT_FOUND, "SBX_SEED_FILE %s does not exist: restore it, or unset that", path);
}

static int
open_secrets(struct sbx_error *e)
{
	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	SBX_AUTOCLOSE int dir = home == -1 ? -1 : sbx_private_dir(home, "secrets", O_NOFOLLOW, e);
	struct stat st;

	if (home != -1 && dir == -1 && (e->errnum == ELOOP || e->errnum == ENOTDIR))
		return sbx_refuse(e, SBX_DENIED,
		    "%s/secrets is a symlink or a file: replace it with the directory itself",
		    sbx_home_path());
	if (dir == -1)
		return -1;
	if (fstat(dir, &st) == -1 || st.st_uid != geteuid() || (st.st_mode & 077))
		return sbx_refuse(e, SBX_DENIED, "%s/secrets is open to others: chown and chmod 700 it",
		    sbx_home_path());
	return sbx_take_fd(&dir);
}

/* Returns 1 with the fingerprint of the seed in use, which is stored too if managed; else 0. */
static int
find_current(int secrets, char managed[SBX_TOKEN_SIZE], char print[SBX_FINGERPRINT_SIZE], struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf pin = { 0 };
	int found = read_managed(secrets, managed, e);

	if (found == 1)
		sbx_seed_fingerprint(managed, print);
	if (found != 0)
		return found;
	if (sbx_read_file(secrets, PIN_FILE, 256, &pin, e) == -1)
		return e->code == SBX_NOT_FOUND ? 0 : -1;
	strlcpy(print, pin.data, SBX_FINGERPRINT_SIZE);
	return 1;
}

static void
random_key(char key[SBX_TOKEN_SIZE])
{
	unsigned char bytes[SEED_LENGTH / 2];

	arc4random_buf(bytes, sizeof(bytes));
	sbx_hex(key, bytes, sizeof(bytes));
	explicit_bzero(bytes, sizeof(bytes));
}

int
sbx_store_key(char key[SBX_TOKEN_SIZE], bool make, struct sbx_error *e)
{
	SBX_AUTOCLOSE int secrets = open_secrets(e);
	int found = secrets == -1 ? -1 : read_seed(secrets, STORE_KEY_FILE, "", key, e);

	if (found == 0 && make) {
		random_key(key);
		if (sbx_publish(secrets, STORE_KEY_FILE, key, SBX_PUBLISH_SYNC | SBX_PUBLISH_NEW, e) == 0)
			return 0;
		return e->code == SBX_EXISTS ? sbx_store_key(key, false, e) : -1;
	}
	if (found == -1 && e->errnum != 0)
		return sbx_fail(e, e->errnum, "open %s/secrets/" STORE_KEY_FILE, sbx_home_path());
	if (found != 1 && secrets != -1)
		return sbx_refuse(e, SBX_CORRUPT,
		    "%s/secrets/" STORE_KEY_FILE
		    ", which signs snapshots, is missing, damaged or open to others: restore it with mode 600, "
		    "or remove it and them",
		    sbx_home_path());
	return found == 1 ? 0 : -1;
}

/* Makes the configured seed, or else a random one, the seed in use. */
static int
install(struct sbx_seed *seed, bool configured, int room, struct sbx_error *e)
{
	char line[SBX_TOKEN_SIZE + 1] = { 0 };

	if (configured) {
		sbx_seed_fingerprint(seed->text, line);
	} else {
		random_key(seed->text);
		memcpy(line, seed->text, SEED_LENGTH);
	}
	line[strlen(line)] = '\n';

	int result = sbx_room_publish(room, seed->secrets, configured ? PIN_FILE : SEED_FILE, line,
	    SBX_PUBLISH_SYNC, e);
	explicit_bzero(line, sizeof(line));
	if (result == 0)
		unlinkat(seed->secrets, configured ? SEED_FILE : PIN_FILE, 0);
	return result;
}

static bool
opens_sandbox(const struct sbx_seed *seed, const char *id)
{
	struct sbx_error e;
	SBX_AUTOCLOSE int dir = sbx_sandbox_open(id, &e);
	SBX_AUTOPUT json_object *stored = dir == -1 ? NULL : sbx_sandbox_load(dir, id, &e);
	char hash[SBX_HASH_SIZE];

	sbx_token_derive_hash(seed->text, id, hash);
	return sbx_json_is(stored, "token_hash", hash);
}

static int
first_use(struct sbx_seed *seed, bool configured, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list ids = { 0 };

	if (sbx_sandbox_list(&ids, true, e) == -1)
		return -1;
	if (ids.len > 0 && !(configured && opens_sandbox(seed, ids.items[0])))
		return sbx_refuse(e, SBX_NOT_FOUND,
		    "the seed of the %zu existing sandboxes is missing: restore %s/secrets/seed, "
		    "re-key them with " ROTATE ", or end them with 'sbx-ctl stop --all'",
		    ids.len, sbx_home_path());
	return install(seed, configured, -1, e);
}

/* Returns 1 if seed is the one in use, or 0 if none is in use yet. */
static int
load_current(struct sbx_seed *seed, bool configured, struct sbx_error *e)
{
	char managed[SBX_TOKEN_SIZE] = "", current[SBX_FINGERPRINT_SIZE], mine[SBX_FINGERPRINT_SIZE];

	if (faccessat(seed->secrets, ROTATING_FILE, F_OK, 0) == 0)
		return sbx_refuse(e, SBX_CORRUPT, "a change of seed was cut short: run " ROTATE " again");

	int found = find_current(seed->secrets, managed, current, e);
	if (!configured)
		memcpy(seed->text, managed, sizeof(managed));
	explicit_bzero(managed, sizeof(managed));
	if (found != 1)
		return found;
	if (seed->text[0] == '\0')
		return sbx_refuse(e, SBX_NOT_FOUND,
		    "the seed in use (fingerprint %s) is a configured one: set SBX_SEED or "
		    "SBX_SEED_FILE, or change to a managed seed with " ROTATE,
		    current);
	sbx_seed_fingerprint(seed->text, mine);
	if (strcmp(mine, current) != 0)
		return sbx_refuse(e, SBX_INVALID,
		    "%s has fingerprint %s, but the seed in use has %s: correct or unset it, "
		    "or adopt it with " ROTATE,
		    seed->source, mine, current);
	return 1;
}

int
sbx_seed_load(struct sbx_seed *seed, struct sbx_error *e)
{
	int configured = read_configured(seed, e);

	if (configured == -1 || (seed->secrets = open_secrets(e)) == -1)
		return -1;
	for (;;) {
		if (sbx_lock(seed->secrets, LOCK_SH, e) == -1)
			return -1;

		int found = load_current(seed, configured, e);
		if (found != 0)
			return found == 1 ? 0 : -1;

		/*
		 * Whoever holds the home's lock installs the seed. Upgrading the lock on secrets/
		 * would wait for every holder of the new seed, some of which wait for us further up
		 * the pipe.
		 */
		SBX_AUTOCLOSE int home = sbx_home_lock(".", e);
		if (home == -1 || (found = load_current(seed, configured, e)) == -1 ||
		    (found == 0 && first_use(seed, configured, e) == -1))
			return -1;
	}
}

void
sbx_seed_release(struct sbx_seed *seed)
{
	explicit_bzero(seed->text, sizeof(seed->text));
	sbx_closep(&seed->secrets);
}

int
sbx_seed_configured(char fingerprint[SBX_FINGERPRINT_SIZE], struct sbx_error *e)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	int configured = read_configured(&seed, e);

	fingerprint[0] = '\0';
	if (configured == 1)
		sbx_seed_fingerprint(seed.text, fingerprint);
	return configured == -1 ? -1 : 0;
}

int
sbx_seed_prepare_rotation(struct sbx_seed *seed, struct sbx_error *e)
{
	int configured = read_configured(seed, e);

	if (configured == -1 || (seed->secrets = open_secrets(e)) == -1 ||
	    sbx_lock(seed->secrets, LOCK_EX, e) == -1)
		return -1;
	if (configured && load_current(seed, true, e) == 1)
		return sbx_refuse(e, SBX_INVALID,
		    "%s holds the seed in use: set it to the new seed, or unset it for a random one",
		    seed->source);
	return 0;
}

int
sbx_seed_rotate(struct sbx_seed *seed, struct sbx_error *e)
{
	SBX_AUTOCLOSE int room = -1;

	if (sbx_room_take(seed->secrets, SEED_FILE, SBX_TOKEN_SIZE, &room, e) == -1 ||
	    sbx_publish(seed->secrets, ROTATING_FILE, "", SBX_PUBLISH_SYNC, e) == -1)
		return -1;
	return install(seed, strcmp(seed->source, MANAGED) != 0, room, e);
}

int
sbx_seed_rotated(const struct sbx_seed *seed, struct sbx_error *e)
{
	if (unlinkat(seed->secrets, ROTATING_FILE, 0) == -1 || fsync(seed->secrets) == -1)
		return sbx_fail(e, errno, "finish the change of seed");
	return 0;
}

const char *
sbx_given_token(json_object *record)
{
	const char *token = sbx_json_str(record, "token");

	/* A token of the wrong type is a wrong token, not a missing one. */
	if (sbx_json_get(record, "token") != NULL)
		return token != NULL ? token : "";
	return sbx_setting("SBX_TOKEN");
}

int
sbx_record_token(json_object *record, const char *id, struct sbx_buf *token, struct sbx_error *e)
{
	SBX_AUTOSEED struct sbx_seed seed = SBX_NO_SEED;
	const char *given = sbx_given_token(record);
	char derived[SBX_TOKEN_SIZE];

	if (given == NULL) {
		if (sbx_seed_load(&seed, e) == -1)
			return -1;
		sbx_token_derive(seed.text, id, derived);
		given = derived;
	}
	if (strlen(given) != SBX_TOKEN_SIZE - 1 || !sbx_utf8_valid(given, SBX_TOKEN_SIZE - 1))
		return sbx_refuse(e, SBX_UNAUTHENTICATED, "wrong token: a token is 64 hex digits");
	sbx_buf_puts(token, given);
	return 0;
}
