#include "base/text.h"

#include <sys/resource.h>

#include "archive/draft.h"
#include "base/units.h"
#include "client/capture.h"
#include "spec/env.h"
#include "tap.h"

static void
base64_round_trips(void)
{
	static const char *const bad[] = { "A", "AA=A", "====", "A===", "AA A", "AAAAA" };

	for (int i = 0; i < 2000; i++) {
		SBX_AUTOBUF struct sbx_buf bytes = { 0 }, text = { 0 }, back = { 0 };

		add_random_bytes(&bytes, below(40));
		sbx_base64_encode(&text, bytes.data, bytes.len);
		CHECK(sbx_base64_decode(&back, text.data, text.len) && back.len == bytes.len &&
			memcmp(back.data, bytes.data, bytes.len) == 0,
		    text.data);
	}
	for (size_t i = 0; i < SBX_COUNT(bad); i++) {
		SBX_AUTOBUF struct sbx_buf back = { 0 };

		CHECK(!sbx_base64_decode(&back, bad[i], strlen(bad[i])), bad[i]);
	}
}

static void
utf8_is_exact(void)
{
	static const char *const bad[] = { "\xc0\x80", "\xe0\x9f\xbf", "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80",
		"\x80", "\xe2\x82", "\xff" };

	for (uint32_t c = 0; c <= 0x10ffff; c++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };

		sbx_utf8_add(&text, c);
		CHECK(sbx_utf8_valid(text.data, text.len) == (c < 0xd800 || c > 0xdfff), NULL);
	}
	for (size_t i = 0; i < SBX_COUNT(bad); i++)
		CHECK(!sbx_utf8_valid(bad[i], strlen(bad[i])), NULL);
}

static void
errors_are_plain_text(void)
{
	for (int i = 0; i < 2000; i++) {
		SBX_AUTOBUF struct sbx_buf bytes = { 0 };
		struct sbx_error e;

		add_random_bytes(&bytes, below(1500));
		sbx_error_sys(&e, ENOENT, "\033[2J\xc2\x9b%s", bytes.data);
		CHECK(sbx_utf8_valid(e.msg, strlen(e.msg)) && strstr(e.msg, "\xc2\x9b") == NULL, NULL);
		CHECK(strstr(e.msg, ": No such file or directory") != NULL, e.msg);
		for (const char *p = e.msg; *p != '\0'; p++)
			CHECK((unsigned char)*p >= ' ' && *p != 0x7f, NULL);
	}
}

static void
units_parse(void)
{
	static const struct {
		int (*parse)(const char *, int64_t *, struct sbx_error *);
		const char *text;
		int64_t value; /* -1 if refused */
	} cases[] = { { sbx_parse_size, "64M", 64 << 20 }, { sbx_parse_size, "1.5k", 1536 },
		{ sbx_parse_size, "0", 0 }, { sbx_parse_size, "", -1 }, { sbx_parse_size, "-1", -1 },
		{ sbx_parse_size, "M", -1 }, { sbx_parse_size, "1MB", 1 << 20 },
		{ sbx_parse_size, "1.2.3", -1 }, { sbx_parse_size, "99999999999G", -1 },
		{ sbx_parse_size, "99999999999999999999", -1 }, { sbx_parse_duration, "2", 2000 },
		{ sbx_parse_duration, "250ms", 250 }, { sbx_parse_duration, "1.5m", 90000 },
		{ sbx_parse_duration, "1d", 86400000 }, { sbx_parse_duration, "0.0001", 1 },
		{ sbx_parse_duration, "1M", -1 }, { sbx_parse_duration, "1e3", -1 },
		{ sbx_parse_duration, "3651d", -1 }, { sbx_parse_signal, "sigterm", 15 },
		{ sbx_parse_signal, "9", 9 }, { sbx_parse_signal, "0", -1 },
		{ sbx_parse_signal, "TERN", -1 } };

	for (size_t i = 0; i < SBX_COUNT(cases); i++) {
		struct sbx_error e;
		int64_t value;

		if (cases[i].parse(cases[i].text, &value, &e) == -1)
			value = -1;
		CHECK(value == cases[i].value, cases[i].text);
	}
}

static void
secrets_are_told_apart(void)
{
	static const char *const secret[][2] = { { "AWS_SECRET_ACCESS_KEY", "x" }, { "github_token", "x" },
		{ "PGPASSWORD", "x" }, { "OPENAI_APIKEY", "x" }, { "DB_PASS", "x" },
		{ "SSH_AUTH_SOCK", "/a" }, { "DATABASE_URL", "postgres://app:p/w@db.test/x" },
		{ "REPO", "https://abc@git.test/x" }, { "A", "ghp_aaaaaaaaaaaaaaaaaaaa" },
		{ "A", "-----BEGIN PRIVATE KEY-----" }, { "A", "Server=x;Password=y" },
		{ "A", "0123456789abcdef0123456789abcdef" }, { "A", "x=Zm9vYmFy/QmF6UXV4MTIzNDU2Nzg5MA==" },
		{ "A", "Bearer abc" } };
	static const char *const plain[][2] = { { "LANG", "en_US.UTF-8" }, { "GIT_AUTHOR_NAME", "A" },
		{ "KEYBOARD", "us" }, { "CFLAGS", "-O2 -fstack-protector-strong" }, { "CI", "true" },
		{ "MIRROR", "https://example.test:8443/a/b" }, { "REPO", "ssh://git@git.test/x" },
		{ "JAVA_HOME", "/usr/lib/jvm/java-17-openjdk-amd64" }, { "GOPATH", "/go" }, { "EMPTY", "" } };

	for (size_t i = 0; i < SBX_COUNT(secret); i++)
		CHECK(sbx_looks_secret(secret[i][0], secret[i][1]), secret[i][1]);
	for (size_t i = 0; i < SBX_COUNT(plain); i++)
		CHECK(!sbx_looks_secret(plain[i][0], plain[i][1]), plain[i][0]);
}

static void
captures_keep_both_ends(void)
{
	for (size_t pad = 0; pad < 4; pad++) {
		SBX_AUTOPUT json_object *record = sbx_json_object();
		SBX_AUTOBUF struct sbx_buf text = { 0 };
		struct sbx_capture c = { 0 };
		struct sbx_error e;

		sbx_buf_add(&text, "<<<<", pad + 1);
		while (text.len < 3 * SBX_CAPTURE_MAX)
			sbx_utf8_add(&text, 0x1f600);
		sbx_buf_add(&text, ">>>>", pad + 1);
		for (size_t at = 0, n; at < text.len; at += n) {
			n = 1 + below(SBX_MIN(text.len - at, 300000));
			sbx_capture_add(&c, text.data + at, n);
		}
		CHECK(sbx_capture_finish(&c, record, "out", &e) == 1, NULL);

		const char *kept = sbx_json_str(record, "out");
		size_t len = kept != NULL ? strlen(kept) : 0;
		CHECK(len > SBX_CAPTURE_MAX - 8 && len <= SBX_CAPTURE_MAX && kept[0] == '<' &&
			kept[len - 1] == '>',
		    NULL);
	}
}

/* The limit on a file's size stands in for a disk that fills up at some point. */
static void
captures_outlast_a_full_disk(void)
{
	static const rlim_t rooms[] = { 0, 100000, 3 << 20, 64 << 20 };
	const size_t half = SBX_CAPTURE_MAX / 2;
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct rlimit former;

	setenv("SBX_HOME", sbx_temp_dir(), 1);
	getrlimit(RLIMIT_FSIZE, &former);
	for (int n = 0; text.len < 7 << 20; n++)
		sbx_buf_printf(&text, "%60d\n", n);
	for (size_t i = 0; i < SBX_COUNT(rooms); i++) {
		SBX_AUTOPUT json_object *record = sbx_json_object();
		struct sbx_capture c = { .kept.spills = true };
		struct sbx_error e;

		setrlimit(RLIMIT_FSIZE, &(struct rlimit){ rooms[i], former.rlim_max });
		for (size_t at = 0, n; at < text.len; at += n) {
			n = 1 + below(SBX_MIN(text.len - at, 50000));
			sbx_capture_add(&c, text.data + at, n);
		}
		setrlimit(RLIMIT_FSIZE, &former);
		CHECK(sbx_capture_finish(&c, record, "out", &e) == 1, NULL);

		const char *kept = sbx_json_str(record, "out");
		CHECK(kept != NULL && memcmp(kept, text.data, half) == 0 &&
			strcmp(kept + half, text.data + text.len - half) == 0,
		    NULL);
	}
}

TESTS({ "base64 round-trips, and refuses what is not base64", base64_round_trips },
    { "UTF-8 is checked exactly", utf8_is_exact }, { "error messages are plain text", errors_are_plain_text },
    { "sizes, durations and signals parse", units_parse },
    { "secrets are told from plain settings", secrets_are_told_apart },
    { "a capture keeps both ends, and text stays text", captures_keep_both_ends },
    { "a capture that outgrows its file goes on in memory", captures_outlast_a_full_disk })
