#include "client/decoder.h"

#include <float.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "base/units.h"
#include "jail/confine.h"
#include "wire/message.h"

enum { MAX_PLAIN = 256, MAX_DEPTH = 64, MAX_TEXT = 4 << 20, STEP = 16 << 10, FAILURE = -1 };

/* A string's bytes follow it, an array's values, an object's keys and values, or a failure's sbx_error. */
struct value {
	int64_t type;
	union {
		int64_t number; /* or a length */
		double real;
	};
};

static void
encode_string(const char *text, size_t len, struct sbx_buf *out)
{
	sbx_buf_add(out, &(struct value){ .type = json_type_string, .number = (int64_t)len },
	    sizeof(struct value));
	sbx_buf_add(out, text, len);
}

void
sbx_values_encode(json_object *value, struct sbx_buf *out)
{
	struct value v = { .type = json_object_get_type(value) };

	if (v.type == json_type_string) {
		encode_string(json_object_get_string(value), (size_t)json_object_get_string_len(value), out);
		return;
	}
	if (v.type == json_type_double)
		v.real = json_object_get_double(value);
	else if (v.type == json_type_object)
		v.number = json_object_object_length(value);
	else
		v.number = v.type == json_type_array ? (int64_t)sbx_json_length(value) :
						       json_object_get_int64(value);
	sbx_buf_add(out, &v, sizeof(v));
	for (size_t i = 0; i < sbx_json_length(value); i++)
		sbx_values_encode(json_object_array_get_idx(value, i), out);
	SBX_JSON_EACH(value, it) {
		encode_string(it.key, strlen(it.key), out);
		sbx_values_encode(it.val, out);
	}
}

void
sbx_values_encode_failure(const struct sbx_error *why, struct sbx_buf *out)
{
	sbx_buf_add(out, &(struct value){ .type = FAILURE }, sizeof(struct value));
	sbx_buf_add(out, why, sizeof(*why));
}

void
sbx_decoder_main(void)
{
	struct sbx_buf text = { 0 }, answer = { 0 };
	struct sbx_error e = { 0 };
	json_object *parsed = NULL;

	if (sbx_confine_self(getppid(), (int[]){ STDIN_FILENO, STDOUT_FILENO }, 2, &e) == 0 &&
	    sbx_read_fd(STDIN_FILENO, "the message", MAX_TEXT, &text, &e) == 0)
		parsed = sbx_json_parse(text.data, text.len, &e);
	if (parsed != NULL)
		sbx_values_encode(parsed, &answer);
	else
		sbx_values_encode_failure(&e, &answer);
	_exit(sbx_write_all(STDOUT_FILENO, answer.data, answer.len) == -1);
}

struct rest {
	const char *at;
	size_t len, members;
	bool bad;
};

/* Returns the next bytes, or NULL. */
static const char *
take(struct rest *r, size_t len)
{
	if ((r->bad |= len > r->len))
		return NULL;
	r->at += len;
	r->len -= len;
	return r->at - len;
}

/* json-c would print 0.1 as 0.10000000000000001. */
static json_object *
new_real(double real)
{
	char text[32];

	for (int digits = DBL_DIG; digits < DBL_DECIMAL_DIG; digits++) {
		snprintf(text, sizeof(text), "%.*g", digits, real);
		if (strtod(text, NULL) == real && strpbrk(text, ".e") != NULL)
			return sbx_must(json_object_new_double_s(real, text));
	}
	return sbx_must(json_object_new_double(real));
}

static json_object *
decode_value(struct rest *r, int depth)
{
	const char *bytes = take(r, sizeof(struct value));
	struct value v = { .type = FAILURE };

	if (bytes != NULL && depth < MAX_DEPTH)
		memcpy(&v, bytes, sizeof(v));
	if (v.type == json_type_boolean)
		return sbx_must(json_object_new_boolean(v.number != 0));
	if (v.type == json_type_int)
		return sbx_must(json_object_new_int64(v.number));
	if (v.type == json_type_double && isfinite(v.real))
		return new_real(v.real);
	if (v.type == json_type_string && (bytes = take(r, (size_t)v.number)) != NULL &&
	    sbx_utf8_valid(bytes, (size_t)v.number))
		return sbx_must(json_object_new_string_len(bytes, (int)v.number));
	if (v.type != json_type_array && v.type != json_type_object) {
		r->bad |= v.type != json_type_null;
		return NULL;
	}

	json_object *whole = v.type == json_type_array ? sbx_json_array() : sbx_json_object();
	for (int64_t i = 0; i < v.number && !r->bad; i++) {
		SBX_AUTOPUT json_object *key = v.type == json_type_object ? decode_value(r, depth + 1) : NULL;

		r->bad |= ++r->members > SBX_JSON_MAX_VALUES;
		if (v.type == json_type_array)
			sbx_json_append(whole, decode_value(r, depth + 1));
		else if (sbx_json_as_str(key) != NULL)
			sbx_json_set(whole, sbx_json_as_str(key), decode_value(r, depth + 1));
		else
			r->bad = true;
	}
	return whole;
}

json_object *
sbx_values_decode(const struct sbx_buf *answer, struct sbx_error *e)
{
	struct rest r = { .at = answer->data, .len = answer->len };
	SBX_AUTOPUT json_object *value = decode_value(&r, 0);
	struct sbx_error told = { .code = SBX_CORRUPT, .msg = "its parser has gone wrong" };

	if (!r.bad && json_object_is_type(value, json_type_object))
		return json_object_get(value);
	if (value == NULL && r.len == sizeof(told))
		memcpy(&told, r.at, sizeof(told));
	sbx_confine_error(e, &told);
	return NULL;
}

/*
 * What is said of an ordinary command, such as {"pid":7}. So few bytes of these kinds leave nothing to
 * attack the parser with, and a program for them would double the time of sbx-exec.
 */
static bool
is_plain(const char *text, size_t len)
{
	for (size_t i = 0; i < len && len <= MAX_PLAIN; i++)
		if (text[i] == '\0' ||
		    strchr("\"abcdefghijklmnopqrstuvwxyz_0123456789:,{}[]\n", text[i]) == NULL)
			return false;
	return len <= MAX_PLAIN;
}

static int
ask_decoder(const char *text, size_t len, struct sbx_buf *answer, struct sbx_error *e)
{
	SBX_AUTOCLOSE int input = sbx_memory_file("", e);
	int64_t deadline = sbx_now() + SBX_REPLY_MS;
	int ends[2];

	if (input == -1 || pwrite(input, text, len, 0) != (ssize_t)len || pipe2(ends, O_CLOEXEC) == -1)
		return sbx_fail(e, errno, "start its parser");

	SBX_AUTOCLOSE int output = ends[0];
	pid_t pid = sbx_spawn(&(struct sbx_spawn){ .tool = "sbx-exec",
				  .argv = (char *[]){ "sbx-decoder", SBX_DECODER_OPTION, NULL },
				  .env = (char *[]){ NULL },
				  .stdio = { input, ends[1], ends[1] } },
	    e);
	close(ends[1]);
	if (pid == -1)
		return -1;
	/* No value is shorter than a byte. */
	for (ssize_t n; answer->len < len * sizeof(struct value) + STEP &&
	     sbx_wait_fd(output, POLLIN, deadline) == 0 &&
	     (n = sbx_read_some(output, sbx_buf_room(answer, STEP), STEP)) > 0;)
		sbx_buf_resize(answer, answer->len + (size_t)n);
	kill(pid, SIGKILL);
	sbx_wait(pid);
	return 0;
}

static json_object *
parse_confined(const char *text, size_t len, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf answer = { 0 };

	if (is_plain(text, len))
		return sbx_json_parse(text, len, e);
	return ask_decoder(text, len, &answer, e) == 0 ? sbx_values_decode(&answer, e) : NULL;
}

void
sbx_distrust_agents(void)
{
	sbx_agent_parser = parse_confined;
}
