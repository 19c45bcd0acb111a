/* JSON, records as people save them, and the small texts in options and system files. */
#include <signal.h>
#include <sys/mount.h>

#include "archive/draft.h"
#include "base/passwd.h"
#include "fuzz.h"
#include "jail/idmap.h"
#include "record/reader.h"
#include "record/record.h"
#include "sbx-browser/input.h"
#include "spec/env.h"
#include "spec/labels.h"
#include "spec/spec.h"
#include "json/fields.h"

static void
check_fields(json_object *o)
{
	static const struct sbx_field fields[] = { { "a", SBX_FIELD_BOOL }, { "b", SBX_FIELD_TRUE },
		{ "c", SBX_FIELD_COUNT }, { "d", SBX_FIELD_NUMBER }, { "e", SBX_FIELD_TEXT },
		{ "f", SBX_FIELD_TEXTS }, { "g", SBX_FIELD_MAP }, { "h", SBX_FIELD_OBJECT },
		{ "i", SBX_FIELD_ARRAY }, { "j", SBX_FIELD_FALSE }, { 0 } };
	SBX_AUTOPUT json_object *env = NULL;
	SBX_AUTOLIST struct sbx_list words = { 0 };
	SBX_AUTOBUF struct sbx_buf path = { 0 };

	if (OK(sbx_fields_check(o, fields, below(2), &e))) {
		REQUIRE(sbx_json_int(o, "c", 0) >= 0 && OK(sbx_json_words(o, "f", &words, &e)));
		GOT(env = sbx_fields_env(sbx_json_get(o, "g"), &e));
	}
	OK(sbx_json_words(o, "argv", &words, &e));
	if (OK(sbx_json_path(o, "path", &path, &e)))
		REQUIRE(path.len > 0 && strlen(path.data) == path.len);
	OK(sbx_json_error(o, &e));
}

static void
parse_json(struct bytes in)
{
	SBX_AUTOPUT json_object *o = sbx_json_parse(exact(in), in.len, &e), *mended = NULL;
	char *copy = exact(in);

	if (GOT(o)) {
		REQUIRE(sbx_utf8_valid(in.data, in.len));
		check_printable(o);
		check_fields(o);
	}
	sbx_json_mend(copy, in.len);
	REQUIRE(o == NULL || memcmp(copy, in.data, in.len) == 0);
	GOT(mended = sbx_json_parse_within(copy, in.len, 20, &e));
}

static void
read_all(int fd, struct sbx_buf *out)
{
	SBX_AUTO(sbx_reader_free) struct sbx_reader reader;

	sbx_reader_init(&reader, fd, "id");
	for (int got = 1; got != 0;) {
		SBX_AUTOPUT json_object *record = NULL;

		if (!OK(got = sbx_reader_next(&reader, &record, &e))) {
			REQUIRE(sbx_after(failure.msg, "line ") != NULL);
			sbx_buf_printf(out, "%s\n", failure.msg);
		} else if (got == 1) {
			check_printable(record);
			sbx_record_format(record, NULL, out);
		}
	}
}

static void
read_records(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf at_once = { 0 }, in_pieces = { 0 };

	read_all(as_file(in), &at_once);
	read_all(as_pieces(in), &in_pieces);
	REQUIRE(same_bytes(&at_once, &in_pieces));
}

static size_t
count_of(const char *text, char wanted)
{
	size_t count = 0;

	for (; *text != '\0'; text++)
		count += *text == wanted;
	return count;
}

/* Reads the row as a spreadsheet would. */
static void
check_csv(const struct sbx_buf *row, size_t commas)
{
	bool quoted = false, fresh = true;

	for (size_t i = 0; i + 1 < row->len; i++) {
		char c = row->data[i];

		quoted ^= c == '"';
		REQUIRE(!fresh || (c != '=' && c != '+' && c != '@'));
		REQUIRE(quoted || (c != '\n' && c != '\r'));
		fresh = (c == ',' && !quoted) ||
		    (fresh && (c == ' ' || (c == '"' && row->data[i + 1] != '"')));
		commas -= c == ',' && !quoted;
	}
	REQUIRE(!quoted && commas == 0 && row->data[row->len - 1] == '\n');
}

static void
pick_fields(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf row = { 0 }, path = { 0 };
	struct bytes fields = PART(in), pattern = PART(in);
	SBX_AUTOPUT json_object *record = sbx_json_parse(in.data, in.len, &e);

	if (record == NULL || !sbx_fields_valid(fields.data))
		return;
	sbx_record_format(record, fields.data, &row);
	if (count_of(fields.data, ',') > 0)
		check_csv(&row, count_of(fields.data, ','));
	if (OK(sbx_record_expand(record, pattern.data, below(2), &path, &e)))
		REQUIRE(strlen(path.data) == path.len &&
		    count_of(path.data, '/') == count_of(pattern.data, '/'));
}

static void
parse_numbers(struct bytes in)
{
	char text[SBX_TIME_SIZE];
	int64_t n, back;

	if (OK(sbx_parse_int(in.data, -5, INT64_MAX, &n, &e)))
		REQUIRE(n >= -5);
	if (OK(sbx_parse_size(in.data, &n, &e)))
		REQUIRE(n >= 0 && n <= SBX_GIB << 20 && (n > 0) == (strpbrk(in.data, "123456789") != NULL));
	if (OK(sbx_parse_duration(in.data, &n, &e)))
		REQUIRE(n >= 0 && n <= SBX_DURATION_MAX &&
		    (n > 0) == (strpbrk(in.data, "123456789") != NULL));
	if (OK(sbx_parse_thousandths(in.data, &n, &e)))
		REQUIRE(n >= 0 && n <= INT_MAX);
	if (OK(sbx_parse_signal(in.data, &n, &e)))
		REQUIRE(n > 0 && n < NSIG);
	/* Up to the year 9999. */
	if (OK(sbx_parse_time(in.data, &n, &e)) && n >= 0 && n < 253402300800000) {
		sbx_format_instant(text, n / 1000, n % 1000, 3);
		REQUIRE(OK(sbx_parse_time(text, &back, &e)) && back == n);
	}
}

static void
recode(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf encoded = { 0 }, decoded = { 0 }, text = { 0 }, stored = { 0 };
	SBX_AUTOPUT json_object *o = sbx_json_object();
	struct sbx_buf given = { in.data, in.len };
	size_t size = 1 + below(2 * in.len + 1);
	SBX_AUTOFREE char *shown = sbx_must(malloc(size));
	const char *bytes = exact(in);

	sbx_base64_encode(&encoded, bytes, in.len);
	REQUIRE(sbx_base64_decode(&decoded, encoded.data, encoded.len) && same_bytes(&decoded, &given));
	decoded.len = 0;
	REQUIRE(!sbx_base64_decode(&decoded, bytes, in.len) || decoded.len <= in.len * 3 / 4);
	for (size_t at = 0, n; (n = sbx_utf8_length(bytes + at, in.len - at)) > 0; at += n)
		sbx_utf8_add(&text, sbx_utf8_value(bytes + at, n));
	REQUIRE(sbx_utf8_valid(bytes, in.len) == same_bytes(&text, &given));
	REQUIRE(is_harmless(shown, sbx_escape(shown, size, bytes, in.len)));
	sbx_json_set_bytes(o, "content", bytes, in.len);
	check_printable(o);
	REQUIRE(sbx_json_bytes(o, "content", &stored, &e) == 1 && same_bytes(&stored, &given));
}

static void
take_option(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf clean = { 0 }, parent = { 0 }, base = { 0 };
	SBX_AUTOPUT json_object *labels = sbx_json_object();
	SBX_AUTOLIST struct sbx_list env = { 0 };

	if (OK(sbx_name_check(in.data, &e)))
		REQUIRE(strlen(in.data) < SBX_NAME_SIZE && strchr(in.data, '/') == NULL && in.data[0] != '.');
	if (OK(sbx_image_reference_check(in.data, &e)))
		REQUIRE(strlen(in.data) < SBX_REFERENCE_SIZE && strpbrk(in.data, " ?#%\r\n") == NULL);
	if (OK(sbx_label_option(labels, in.data, false, &e)))
		REQUIRE(OK(sbx_labels_check(labels, &e)));
	OK(sbx_env_option(&env, in.data, &e));
	OK(sbx_key_check(in.data, &e));
	sbx_path_clean(in.data, &clean);
	sbx_buf_puts(&clean, clean.len > 1 ? "/" : "");
	REQUIRE(clean.data[0] == '/' && strstr(clean.data, "/../") == NULL &&
	    strstr(clean.data, "//") == NULL);
	sbx_path_split(in.data, &parent, &base);
	REQUIRE(parent.len > 0 && base.len > 0 && strchr(base.data, '/') == NULL);
	const char *name = cut(&in, '=').data;
	sbx_looks_secret(name, in.data);
}

static void
read_accounts(struct bytes in)
{
	const char *name = PART(in).data;
	struct sbx_passwd account;
	struct sbx_idmap map;
	gid_t groups[2], gid;
	char group[64];

	write_file("accounts", in);
	if (sbx_passwd_find(name, 0, &account))
		REQUIRE(account.uid != (uid_t)-1 && account.gid != (gid_t)-1 &&
		    sbx_passwd_find(NULL, account.uid, &account));
	if (sbx_group_find(name, &gid))
		sbx_group_name(gid, group);
	REQUIRE(sbx_groups_of(name, groups, SBX_COUNT(groups)) <= SBX_COUNT(groups));
	sbx_idmap_find(&map);
	REQUIRE(map.uid > 0 && map.uid <= UINT32_MAX - SBX_ID_COUNT);
}

static void
cover_accounts(void)
{
	static const char *const paths[] = { "/etc/passwd", "/etc/group", "/etc/subuid", "/etc/subgid" };

	write_file("accounts", (struct bytes){ "", 0 });
	for (size_t i = 0; i < SBX_COUNT(paths); i++)
		REQUIRE(mount("accounts", paths[i], NULL, MS_BIND, NULL) == 0 || errno == ENOENT);
}

TARGET("records", cover_accounts, { 'j', parse_json }, { 'r', read_records }, { 'f', pick_fields },
    { 'n', parse_numbers }, { 'b', recode }, { 'o', take_option }, { 'p', read_accounts })
