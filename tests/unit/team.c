/* The teams' catalogs against a model, their keys and quotas, and the memory that a cgroup leaves. */
#include <pthread.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/remove.h"
#include "base/units.h"
#include "sbx-serve/host.h"
#include "state/home.h"
#include "tap.h"
#include "team/key.h"
#include "team/quota.h"

enum { NAMES = 16, THREADS = 4, TURNS = 5 };

static char home[PATH_MAX];
static struct sbx_error e;

static void
remove_home(void)
{
	sbx_remove_tree(AT_FDCWD, home, 0, &e);
}

static void
provide_home(void)
{
	if (home[0] != '\0')
		return;
	snprintf(home, sizeof(home), "%s/sbx-team-XXXXXX",
	    getenv("TMPDIR") != NULL ? getenv("TMPDIR") : "/tmp");
	if (mkdtemp(home) == NULL || setenv("SBX_HOME", home, 1) == -1)
		abort();
	atexit(remove_home);
}

static void
write_file(const char *directory, const char *name, const char *text)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	sbx_buf_printf(&path, "%s/%s", home, directory);
	sbx_make_dirs(AT_FDCWD, path.data, 0700, &e);

	SBX_AUTOCLOSE int dir = open(path.data, SBX_O_DIR);
	CHECK(sbx_publish(dir, name, text, 0, &e) == 0, e.msg);
}

static int
put(struct sbx_catalog c, const char *name, int64_t value, bool replace, struct sbx_error *why)
{
	SBX_AUTOPUT json_object *record = SBX_OBJECT(SBX_INT("value", value), SBX_STR("name", "forged"));

	return sbx_catalog_put(c, name, record, replace, why);
}

/* 0 if there is none. */
static int64_t
get(struct sbx_catalog c, const char *name, struct sbx_error *why)
{
	SBX_AUTOPUT json_object *record = sbx_catalog_get(c, name, why);

	return sbx_json_int(record, "value", 0);
}

static void
check_list(struct sbx_catalog c, const struct sbx_list *names, const int64_t *values)
{
	SBX_AUTOPUT json_object *listed = sbx_catalog_list(c, &e);
	size_t at = 0;

	for (size_t i = 0; i < names->len; i++) {
		if (values[i] == 0 || !CHECK(at < sbx_json_length(listed), names->items[i]))
			continue;

		json_object *record = json_object_array_get_idx(listed, at++);
		CHECK(sbx_json_is(record, "name", names->items[i]), names->items[i]);
		CHECK(sbx_json_int(record, "value", 0) == values[i], names->items[i]);
	}
	CHECK(listed != NULL && at == sbx_json_length(listed), c.team);
}

static void
catalogs_follow_a_model(void)
{
	static const struct sbx_catalog catalogs[] = { { "a", "things" }, { "b", "things" },
		{ "a", "others" } };
	static const char *const pieces[] = { "a", "A", ".", "..", "/", "../b/things/", " ", "\n", "\"", "\\",
		":", "\xc3\xa9", "e\xcc\x81" };
	int64_t model[SBX_COUNT(catalogs)][NAMES] = { 0 };
	SBX_AUTOLIST struct sbx_list names = { 0 };

	provide_home();
	while (names.len < NAMES) {
		SBX_AUTOBUF struct sbx_buf name = { 0 };

		for (size_t n = 1 + below(4); n > 0; n--)
			sbx_buf_puts(&name, pieces[below(SBX_COUNT(pieces))]);
		if (!sbx_list_has(&names, name.data))
			sbx_list_add(&names, name.data);
	}
	sbx_list_sort(&names);
	for (int round = 1; round <= rounds(3000, 250); round++) {
		size_t which = below(SBX_COUNT(catalogs)), n = below(NAMES), verb = below(3);
		struct sbx_catalog c = catalogs[which];
		const char *name = names.items[n];
		int64_t *value = &model[which][n];

		if (verb == 0) {
			int result = sbx_catalog_remove(c, name, &e);

			CHECK(*value != 0 ? result == 0 : result == -1 && e.code == SBX_NOT_FOUND, name);
			*value = 0;
		} else if (verb == 1 && *value != 0) {
			CHECK(put(c, name, round, false, &e) == -1 && e.code == SBX_EXISTS, name);
		} else {
			CHECK(put(c, name, *value = round, verb == 2, &e) == 0, e.msg);
		}
		CHECK(get(c, name, &e) == *value && (*value != 0 || e.code == SBX_NOT_FOUND), name);
		for (size_t i = 0; i < SBX_COUNT(catalogs); i++)
			check_list(catalogs[i], &names, model[i]);
	}
}

static void
bad_names_are_refused(void)
{
	static const char *const teams[] = { "", "..", "../keys", "a/b", ".hidden" };
	struct sbx_catalog c = { "names", "things" };
	char name[SBX_CATALOG_MAX_NAME + 2] = "", stored[SBX_NAME_SIZE];

	provide_home();
	for (size_t i = 0; i < SBX_COUNT(teams); i++)
		CHECK(put((struct sbx_catalog){ teams[i], "escaped" }, "x", 1, true, &e) == -1 &&
			e.code == SBX_INVALID,
		    teams[i]);
	CHECK(sbx_home_lacks("escaped") && sbx_home_lacks("teams/escaped"), NULL);
	CHECK(put(c, name, 1, true, &e) == -1 && e.code == SBX_INVALID, NULL);
	memset(name, 'n', SBX_CATALOG_MAX_NAME);
	CHECK(put(c, name, 1, true, &e) == 0 && get(c, name, &e) == 1, e.msg);
	name[SBX_CATALOG_MAX_NAME] = 'n';
	CHECK(put(c, name, 1, true, &e) == -1 && e.code == SBX_INVALID, NULL);
	sbx_catalog_new_store_name(stored);
	CHECK(sbx_catalog_is_store_name(stored) && sbx_name_check(stored, &e) == 0, stored);
	CHECK(!sbx_catalog_is_store_name("team.app") && !sbx_catalog_is_store_name(stored + 1), NULL);
}

static void
damage_is_an_error(void)
{
	struct sbx_catalog c = { "damaged", "things" };

	provide_home();
	write_file("teams/damaged/things", SBX_PUBLISH_DRAFT "left", "{");

	SBX_AUTOPUT json_object *listed = sbx_catalog_list(c, &e);
	CHECK(listed != NULL && sbx_json_length(listed) == 0, e.msg);
	write_file("teams/damaged/things", "cut", "{");
	CHECK(sbx_catalog_list(c, &e) == NULL && e.code == SBX_CORRUPT, NULL);
}

static const struct sbx_catalog counters = { "locked", "things" };

static void *
count_up(void *unused)
{
	struct sbx_error own;

	for (int i = 0; i < TURNS; i++) {
		SBX_AUTOCLOSE int lock = sbx_catalog_lock(counters, &own);

		if (lock != -1)
			put(counters, "n", get(counters, "n", &own) + 1, true, &own);
	}
	return NULL;
}

static void
the_lock_loses_no_change(void)
{
	pthread_t threads[THREADS];

	provide_home();
	for (size_t i = 0; i < THREADS; i++)
		if (pthread_create(&threads[i], NULL, count_up, NULL) != 0)
			abort();
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	CHECK(get(counters, "n", &e) == THREADS * TURNS, NULL);
}

static void
only_a_whole_key_is_found(void)
{
	static const char *const around[] = { "", "e2b_", "abc", "Bearer ", "e2b_0", "\xff" };
	char team[SBX_NAME_SIZE];

	provide_home();

	SBX_AUTOPUT json_object *made = sbx_key_create("lab", &e);
	const char *key = sbx_json_str(made, "key");
	CHECK(sbx_key_team(key, team, &e) == 1 && strcmp(team, "lab") == 0, e.msg);
	for (int round = 0; round < 500; round++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };

		sbx_buf_printf(&text, "%s%s%s", around[below(SBX_COUNT(around))], key,
		    around[below(SBX_COUNT(around))]);
		mangle(&text, below(2));
		CHECK(sbx_key_is_within(text.data) == (strstr(text.data, key) != NULL), text.data);
		CHECK(sbx_key_team(text.data, team, &e) == (strcmp(text.data, key) == 0), text.data);
	}
	write_file(SBX_KEY_STORE, sbx_json_str(made, "id"), "{\"format\":1,\"team\":\"lab\",\"hash\":\"\"}");
	CHECK(sbx_key_team(key, team, &e) == 0, NULL);
	write_file(SBX_KEY_STORE, sbx_json_str(made, "id"), "{");
	CHECK(sbx_key_team(key, team, &e) == -1 && sbx_key_is_within(key), NULL);
}

static void
a_quota_changes_alone(void)
{
	struct sbx_amounts quota;

	provide_home();
	CHECK(sbx_quota_change("q", &(struct sbx_amounts){ { 0, 2, 3, -1, -1 } }, &e) == 0, e.msg);
	CHECK(sbx_quota_change("q", &(struct sbx_amounts){ { -1, SBX_NO_QUOTA, -1, -1, 5 } }, &e) == 0,
	    e.msg);
	CHECK(sbx_quota_load("q", &quota, &e) == 0, e.msg);
	CHECK(memcmp(&quota, &(struct sbx_amounts){ { 0, SBX_NO_QUOTA, 3, SBX_NO_QUOTA, 5 } },
		  sizeof(quota)) == 0,
	    NULL);

	SBX_AUTOPUT json_object *edited = SBX_OBJECT(SBX_STR("memory", "2G"));
	sbx_catalog_put((struct sbx_catalog){ "q", "settings" }, "quota", edited, true, &e);
	CHECK(sbx_quota_load("q", &quota, &e) == -1 && e.code == SBX_CORRUPT, NULL);
}

static void
the_tightest_cgroup_counts(void)
{
	SBX_AUTOBUF struct sbx_buf path = { 0 };
	struct host_memory m = { 100000, 90000 };

	provide_home();
	write_file("slice", "memory.max", "5000\n");
	write_file("slice", "memory.current", "4800\n");
	write_file("slice", "memory.stat", "anon 4000\nfile 900\ninactive_file 300\nactive_file 200\n");
	write_file("slice/unit", "memory.max", "3000\n");
	write_file("slice/unit", "memory.current", "1000\n");
	write_file("slice/unit/own", "memory.max", "max\n");
	sbx_buf_printf(&path, "%s/slice/unit/own", home);
	narrow_to_cgroup(&m, path.data, true);
	CHECK(m.total == 3000 && m.available == 700, NULL);
}

TESTS({ "catalogs follow a model, and share nothing", catalogs_follow_a_model },
    { "bad names of teams and things are refused", bad_names_are_refused },
    { "a damaged record is an error, and a draft is none", damage_is_an_error },
    { "a catalog's lock loses no change", the_lock_loses_no_change },
    { "only a whole key is found, anywhere in a text", only_a_whole_key_is_found },
    { "one quota changes without the others", a_quota_changes_alone },
    { "the tightest cgroup above counts, less its page cache", the_tightest_cgroup_counts })
