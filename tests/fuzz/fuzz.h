/*
 * One libFuzzer program holds all targets. An input's first byte picks one of its target's parsers, which
 * cuts up the rest. Form feeds part an input, so that one can hold several files or connections.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "json/json.h"

#define SANDBOX "k3v9x0q2m7c1b8n5z4w6"

/* Some of the input. All that is cut from it is followed by a NUL, and lasts until the run ends. */
struct bytes {
	char *data;
	size_t len;
};

struct parser {
	char letter; /* 0 ends the list */
	void (*run)(struct bytes in);
};

struct target {
	const char *name;
	const struct parser *parsers;
	void (*prepare)(void); /* once, or NULL */
};

/* Defines a target that main.c finds by itself. */
#define TARGET(name, prepare, ...) \
	static const struct parser parsers[] = { __VA_ARGS__, { 0, NULL } }; \
	static const struct target target = { name, parsers, prepare }; \
	__attribute__((constructor)) static void enlist(void) \
	{ \
		add_target(&target); \
	}

/* main.c */

void add_target(const struct target *t);

/* checks.c */

#define REQUIRE(condition) ((condition) ? (void)0 : violated(#condition, __FILE__, __LINE__))
_Noreturn void violated(const char *condition, const char *file, int line);
/* Where that reports, since stderr is closed for the parsers' own warnings. */
extern int report_fd;

/* The error to pass to every call, and the last one that a call has left. */
extern struct sbx_error e, failure;
/* These take a call's result. After a failure they require a message that is new, and safe to show. */
bool succeeded(bool good);
#define OK(call) succeeded((call) != -1)
#define GOT(call) succeeded((call) != NULL)

/* Whether it is UTF-8 without control characters. */
bool is_harmless(const char *text, size_t len);
bool same_bytes(const struct sbx_buf *a, const struct sbx_buf *b);
/* Requires that an object prints as one line, which parses to the same. */
void check_printable(json_object *o);
/* Requires that an object has no keys but these, each between spaces. */
void check_keys(json_object *o, const char *keys);

/* input.c */

struct bytes begin_run(const void *data, size_t len);
void end_run(void);
/* From 0 to n - 1. The same input gets the same numbers. */
size_t below(size_t n);
/* Takes what precedes the separator off the front, and the separator too. */
struct bytes cut(struct bytes *from, char separator);
#define PART(in) cut(&(in), '\f')
/* A copy that lasts as long, and has no byte to spare. */
char *exact(struct bytes b);
struct bytes kept(const struct sbx_buf *b);
/* The size of the next piece, for those who feed a parser themselves. */
size_t piece_of(size_t left);

/* Each returns a descriptor from which the bytes and then the end can be read. It lasts until the run ends.
 */
int as_file(struct bytes b);
int as_stream(struct bytes b);
/* A read gets a few of them at a time. It must have room for 64 KiB. */
int as_pieces(struct bytes b);
/* The same for a caller who sends the bytes, by feed, and ends them with shutdown(2). */
int open_pair(int type, int *far);
void feed(int far, const void *data, size_t len);
/* A copy, for a parser that closes what it is given. */
int handed_over(int fd);
void write_file(const char *path, struct bytes b);

/*
 * Turns lines into what an agent sends. A line is a frame's type and its payload. After '=' it is sent as it
 * is, and after '!' also without its end. After '*' it is a frame of 20,000 bytes.
 */
struct bytes agent_speech(struct bytes lines);

/* tar.c */

/*
 * Turns lines into an archive with valid checksums. A line is a type flag and a name, then after a tab the
 * content or the link's target, and after further tabs an octal mode or pax records such as uid=5. A
 * line that starts with '!' cuts the archive short, by 100 bytes for each further one.
 */
struct bytes archive_of(struct bytes lines);
/* The same at the end of an archive that has some files already. */
void add_file(struct sbx_buf *archive, const char *name, struct bytes content);
void add_lines(struct sbx_buf *archive, struct bytes lines);

/* confine.c */

/* The working directory of each run, in a small tmpfs that also has $SBX_HOME. */
extern char arena[PATH_MAX];
void confine(void);
/* Empties a directory that the run will write in, or makes it. */
void clear_directory(const char *path);
/* Lays out files next to that, and requires that nothing has touched them or come to lie beside them. */
void set_tripwires(void);
void check_tripwires(const char *written);

/* doubles.c */

#define DOUBLE(name) __typeof__(name) __wrap_##name, __real_##name

/* Stands in for fork(2). While it is NULL, that fails. */
extern pid_t (*on_fork)(void);
/* Gives the socket that connect(2) is to lead to, or -1. While it is NULL, nothing connects. */
extern int (*on_connect)(void);
/* One for that: a keeper that hands over an agent, which speaks the next part of the script. */
int keeper_with_agent(void);
extern struct bytes script;
/* The body of the gateway's last reply that was not streamed. */
extern struct bytes last_reply;
/* While it is set, the browser's answers to calls from outside devtools.c are the next lines of the script.
 */
extern bool browser_is_scripted;
