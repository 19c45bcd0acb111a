/* Properties of framing, and of the host's side of it when the guest lies. */
#include <sys/mman.h>
#include <sys/socket.h>

#include "../unit/tap.h"
#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "cli/items.h"
#include "client/decoder.h"
#include "client/exec.h"
#include "sbx-fs/stream.h"
#include "wire/message.h"
#include "wire/spool.h"

/* Returns a socket from which these bytes and then the end can be read. They must be few. */
static int
canned(const struct sbx_buf *bytes)
{
	int pair[2];

	socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
	sbx_write_all(pair[1], bytes->data, bytes->len);
	close(pair[1]);
	return pair[0];
}

static void
add_frame(struct sbx_buf *out, int type, const char *payload)
{
	unsigned char header[SBX_FRAME_HEADER];

	sbx_frame_encode(header, type, strlen(payload));
	sbx_buf_add(out, header, sizeof(header));
	sbx_buf_puts(out, payload);
}

static void
spools_move_exact_bytes(void)
{
	for (int i = 0; i < 24; i++) {
		SBX_AUTOBUF struct sbx_buf bytes = { 0 }, back = { 0 };
		SBX_AUTOSPOOL struct sbx_spool spool = sbx_spool_new(true);
		SBX_AUTOCLOSE int from = memfd_create("from", 0);
		SBX_AUTOCLOSE int to = memfd_create("to", 0);
		struct sbx_error e;
		int pair[2];

		add_random_bytes(&bytes, below(2U << below(21)));
		sbx_write_all(from, bytes.data, bytes.len);
		lseek(from, 0, SEEK_SET);
		socketpair(AF_UNIX, SOCK_STREAM, 0, pair);

		pid_t sender = fork();
		if (sender == 0) {
			sbx_spool_send(&spool, from, "from", pair[1], SBX_FRAME_DATA, &e);
			sbx_frame_send_end(pair[1], NULL, NULL);
			_exit(0);
		}
		close(pair[1]);
		CHECK(sbx_fs_read(pair[0], to, NULL, 0, &e) == 0, e.msg);
		close(pair[0]);
		sbx_wait(sender);
		lseek(to, 0, SEEK_SET);
		CHECK(sbx_read_fd(to, "to", SIZE_MAX, &back, &e) == 0 && back.len == bytes.len &&
			memcmp(back.data, bytes.data, bytes.len) == 0,
		    NULL);
	}
}

static int
follow(const struct sbx_buf *stream, json_object *record, struct sbx_error *e)
{
	SBX_AUTOCLOSE int conn = canned(stream);
	struct sbx_sink sink = { { -1, -1 }, .capture = true };
	SBX_AUTOPUT json_object *reply = sbx_reply_read(conn, SBX_NEVER, NULL, e);

	return reply == NULL ?
	    -1 :
	    sbx_exec_follow(&(struct sbx_command){ .conn = conn, .pid = 2 }, &sink, record, e);
}

static void
add_session(struct sbx_buf *stream)
{
	sbx_buf_puts(stream, "{\"pid\":2}\n");
	add_frame(stream, SBX_FRAME_STDOUT, "out");
	add_frame(stream, SBX_FRAME_STDERR, "err");
	add_frame(stream, SBX_FRAME_END,
	    "{\"reason\":\"exit\",\"exit_code\":3,\"id\":\"x\",\"token\":\"y\"}");
}

static void
a_cut_stream_has_no_status(void)
{
	SBX_AUTOBUF struct sbx_buf stream = { 0 };
	struct sbx_error e;

	add_session(&stream);
	for (size_t whole = stream.len, len = 0; len <= whole; len++) {
		SBX_AUTOPUT json_object *record = sbx_json_object();

		stream.len = len;
		if (len == whole)
			CHECK(follow(&stream, record, &e) == 0 && sbx_json_int(record, "exit_code", 0) == 3 &&
				sbx_json_is(record, "stdout", "out") && sbx_json_is(record, "stderr", "err"),
			    NULL);
		else
			CHECK(follow(&stream, record, &e) == -1 && e.code == SBX_DISCONNECTED &&
				sbx_json_get(record, "exit_code") == NULL,
			    e.msg);
	}
}

static void
a_guest_forges_no_field(void)
{
	for (int i = 0; i < 20000; i++) {
		SBX_AUTOPUT json_object *record = sbx_json_object();
		SBX_AUTOBUF struct sbx_buf stream = { 0 };
		struct sbx_error e;

		add_session(&stream);
		mangle(&stream, below(4));

		bool ended = follow(&stream, record, &e) == 0;
		int64_t code = sbx_json_int(record, "exit_code", -1);
		CHECK(ended ? code >= 0 && code <= 255 : code == -1, NULL);
		CHECK(sbx_json_get(record, "id") == NULL && sbx_json_get(record, "token") == NULL, NULL);
	}
}

static void
items_are_filtered(void)
{
	SBX_AUTOPUT json_object *items = sbx_json_array();
	SBX_AUTOBUF struct sbx_buf stream = { 0 };
	struct sbx_error e;

	add_frame(&stream, SBX_FRAME_ITEM, "{\"name\":\"a\",\"id\":\"x\",\"error\":1,\"size\":{\"deep\":1}}");
	sbx_buf_add(&stream, "j\x7f\xff\xff\xff", 5);

	SBX_AUTOCLOSE int conn = canned(&stream);
	CHECK(sbx_items_read(conn, sbx_entry_fields, SBX_NEVER, sbx_item_collect,
		  &(struct sbx_collection){ items, 0 }, &e) == -1 &&
		e.code == SBX_CORRUPT,
	    e.msg);
	CHECK(strcmp(sbx_json_text(items, NULL), "[{\"name\":\"a\"}]") == 0, sbx_json_text(items, NULL));
}

static void
values_survive_and_lies_do_not(void)
{
	static const char text[] = "{\"a\":[1,-2,0.5,true,null,{}],\"é\":{\"b\":\"x\\u0000y\",\"c\":[]}}";
	struct sbx_error e;
	SBX_AUTOPUT json_object *given = sbx_json_parse(text, strlen(text), &e);

	for (size_t i = 0; i < 5000; i++) {
		SBX_AUTOBUF struct sbx_buf answer = { 0 };
		size_t len;

		sbx_values_encode(given, &answer);
		if (i > 0)
			mangle(&answer, 1 + below(4));

		SBX_AUTOPUT json_object *back = sbx_values_decode(&answer, &e);
		CHECK(i > 0 || json_object_equal(given, back), NULL);
		if (back == NULL)
			continue;

		const char *printed = sbx_json_text(back, &len);
		SBX_AUTOPUT json_object *again = sbx_json_parse(printed, len, &e);
		CHECK(again != NULL, printed);
	}
}

static void
fractions_print_as_they_were_written(void)
{
	static const char text[] = "{\"a\":[0.1,-2.675,0.30000000000000004,0.3333333333333333,1e+21,2.0]}";
	SBX_AUTOBUF struct sbx_buf answer = { 0 };
	struct sbx_error e;
	SBX_AUTOPUT json_object *given = sbx_json_parse(text, strlen(text), &e);

	sbx_values_encode(given, &answer);

	SBX_AUTOPUT json_object *back = sbx_values_decode(&answer, &e);
	CHECK(strcmp(sbx_json_text(back, NULL), text) == 0, sbx_json_text(back, NULL));
}

static void
too_many_values_are_refused(void)
{
	SBX_AUTOPUT json_object *nulls = sbx_json_array();
	SBX_AUTOPUT json_object *given = SBX_OBJECT({ "a", json_object_get(nulls) });
	struct sbx_error e;

	for (size_t i = 1; i < SBX_JSON_MAX_VALUES; i++)
		sbx_json_append(nulls, NULL);
	for (int extra = 0; extra < 2; extra++, sbx_json_append(nulls, NULL)) {
		SBX_AUTOBUF struct sbx_buf answer = { 0 };

		sbx_values_encode(given, &answer);

		SBX_AUTOPUT json_object *back = sbx_values_decode(&answer, &e);
		CHECK((back != NULL) == (extra == 0), NULL);
	}
}

TESTS({ "spools move exact bytes", spools_move_exact_bytes },
    { "a stream cut anywhere is disconnected, with no status", a_cut_stream_has_no_status },
    { "a mangled stream forges no field", a_guest_forges_no_field },
    { "the confined parser's answer gives the same values, or else still sound JSON",
	values_survive_and_lies_do_not },
    { "its fractions print as they were written", fractions_print_as_they_were_written },
    { "it cannot hold more values than JSON may", too_many_values_are_refused },
    { "items keep only their own fields, and a huge frame is refused", items_are_filtered })
