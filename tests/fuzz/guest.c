/* The host's side of the agent protocol, fed by a hostile guest. */
#include <arpa/inet.h>

#include "cli/items.h"
#include "client/exec.h"
#include "fuzz.h"
#include "mux/mux.h"
#include "record/record.h"
#include "sbx-fs/stream.h"
#include "wire/message.h"

#define RESULT " id token reason exit_code signal wall_ms cpu_ms max_rss_kb oom_kills truncated "

static void
check_result(json_object *record, bool ended)
{
	int64_t code = sbx_json_int(record, "exit_code", -1);

	check_printable(record);
	check_keys(record, RESULT "stdout stdout_b64 stderr stderr_b64 ");
	REQUIRE(sbx_json_is(record, "id", SANDBOX) && sbx_json_is(record, "token", "secret"));
	REQUIRE(!ended || (code >= 0 && code <= 255 && sbx_json_str(record, "reason") != NULL));
}

static void
follow_command(struct bytes in)
{
	SBX_AUTOPUT json_object *record = SBX_OBJECT(SBX_STR("id", SANDBOX), SBX_STR("token", "secret"));
	SBX_AUTOLIST struct sbx_list words = { 0 };
	SBX_AUTOBUF struct sbx_buf whole = { 0 };
	struct sbx_exec spec = { &words, &words, .timeout_ms = below(2) ? 60000 : 0 };
	struct sbx_sink sink = { { -1, -1 }, below(3) != 0, below(2) ? &whole : NULL };
	struct sbx_command command;
	struct bytes speech = agent_speech(in);

	if (!sink.capture)
		sink.fd[0] = sink.fd[1] = as_file((struct bytes){ "", 0 });
	if (!OK(sbx_exec_start_on(handed_over(as_stream(speech)), record, &spec, &command, &e))) {
		check_result(record, false);
		return;
	}
	REQUIRE(command.pid > 0);
	check_result(record, OK(sbx_exec_follow(&command, &sink, record, &e)));
	REQUIRE(sink.lost >= 0 && whole.len <= speech.len);
	close(command.conn);
}

static void
list_items(struct bytes in)
{
	SBX_AUTOPUT json_object *items = sbx_json_array();
	struct sbx_collection collection = { items };

	OK(sbx_items_read(as_stream(agent_speech(in)), sbx_entry_fields, SBX_NEVER, sbx_item_collect,
	    &collection, &e));
	for (size_t i = 0; i < sbx_json_length(items); i++) {
		check_printable(json_object_array_get_idx(items, i));
		check_keys(json_object_array_get_idx(items, i),
		    " name name_b64 type size mode uid gid modified target target_b64 ");
	}
}

static void
read_file(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf content = { 0 };
	int file = below(2) ? as_file((struct bytes){ "", 0 }) : -1;
	int64_t most = 1 + (int64_t)below(50000);

	OK(sbx_fs_read(as_stream(agent_speech(in)), file, &content, most, &e));
	REQUIRE((int64_t)content.len <= most && lseek(file, 0, SEEK_END) <= most);
}

static void
finish_upload(struct bytes in)
{
	SBX_AUTOPUT json_object *result = sbx_json_object();

	OK(sbx_fs_write(as_stream(agent_speech(in)), -1, &(struct sbx_buf){ "x", 1 }, result, &e));
	check_printable(result);
	check_keys(result, " files bytes skipped skipped_count ");

	json_object *skipped = sbx_json_get(result, "skipped");
	for (size_t i = 0; i < sbx_json_length(skipped); i++) {
		const char *name = sbx_json_as_str(json_object_array_get_idx(skipped, i));

		REQUIRE(is_harmless(name, strlen(name)));
	}
}

/* What a keeper or an agent makes of a connection's first line, which takes nothing that follows it. */
static void
take_request(struct bytes in)
{
	SBX_AUTOBUF struct sbx_buf line = { 0 };
	SBX_AUTOPUT json_object *request = NULL;
	int fd = as_stream(in);
	size_t most = 1 + below(200);
	char next;

	if (!OK(sbx_line_read(fd, &line, most, SBX_NEVER, NULL, &e)))
		return;
	REQUIRE(line.len <= most + 1 && strcspn(in.data, "\n") < line.len + 1);
	REQUIRE(read(fd, &next, 1) == (line.len < in.len) &&
	    (line.len == in.len || next == in.data[line.len]));
	if (GOT(request = sbx_request_parse(line.data, line.len, &e)))
		REQUIRE(sbx_json_str(request, "op") != NULL);
}

/* A line is a frame's type and stream, and then its payload, or for other types than data a length. */
static struct bytes
mux_speech(struct bytes lines)
{
	SBX_AUTOBUF struct sbx_buf out = { 0 };

	for (int frames = 0; lines.len > 0 && frames < 100; frames++) {
		struct bytes line = cut(&lines, '\n');
		bool data = line.len >= 2 && line.data[0] == SBX_MUX_DATA;

		if (line.len < 2 || line.data[0] == '!') {
			sbx_buf_add(&out, line.data + (line.len > 0), line.len - (line.len > 0));
			continue;
		}
		uint32_t words[] = { htonl(line.data[1] & 3),
			htonl((uint32_t)(data ? line.len - 2 : strtoul(line.data + 2, NULL, 0))) };
		sbx_buf_add(&out, line.data, 1);
		sbx_buf_add(&out, words, sizeof(words));
		sbx_buf_add(&out, line.data + 2, data ? line.len - 2 : 0);
	}
	return kept(&out);
}

/* The link ends in an error, and a client gets no more than was sent. It may park first, if the host asks. */
static void
carry_link(struct bytes in)
{
	int keeper, clients[2];
	struct bytes speech = mux_speech(in);
	struct sbx_mux mux = { as_pieces(speech), open_pair(SOCK_SEQPACKET, &keeper), true };
	static char heard[1 << 16];

	for (size_t i = 0; i < SBX_COUNT(clients); i++) {
		REQUIRE(OK(clients[i] = sbx_channel_dial(keeper, &e)));
		feed(clients[i], "request", below(8));
	}
	if (below(4) == 0)
		REQUIRE(OK(sbx_mux_park(keeper, &e)));

	int result = sbx_mux_run(&mux, &e);
	if (result == SBX_MUX_PARKED)
		result = sbx_mux_run(&mux, &e);
	REQUIRE(!OK(result) && (failure.code == SBX_CORRUPT || failure.code == SBX_DISCONNECTED));
	REQUIRE(recv(clients[0], heard, sizeof(heard), MSG_DONTWAIT) <= (ssize_t)speech.len);
	for (size_t i = 0; i < SBX_COUNT(clients); i++)
		close(clients[i]);
}

TARGET("guest", NULL, { 'x', follow_command }, { 'l', list_items }, { 'r', read_file },
    { 'w', finish_upload }, { 'q', take_request }, { 'm', carry_link })
