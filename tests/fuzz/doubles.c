/* The linker sends these calls here, so that a parser has no peer but the input, and no child. */
#include <microhttpd.h>
#include <spawn.h>

#include "archive/reader.h"
#include "desktop/devtools.h"
#include "desktop/reader.h"
#include "fuzz.h"
#include "jail/idmap.h"
#include "sbx-image/stream.h"
#include "wire/unix.h"

DOUBLE(connect);
DOUBLE(fork);
DOUBLE(posix_spawn);
DOUBLE(usleep);
DOUBLE(arc4random_buf);
DOUBLE(sbx_idmap_enter);
DOUBLE(sbx_tar_confine);
DOUBLE(sbx_stream_confine);
DOUBLE(sbx_devtools_call);
DOUBLE(sbx_devtools_reader_start);
DOUBLE(MHD_create_response_from_buffer);

int (*on_connect)(void);
pid_t (*on_fork)(void);
struct bytes script, last_reply;
bool browser_is_scripted;

int
__wrap_connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t len)
{
	int peer = on_connect != NULL ? on_connect() : -1;

	errno = ECONNREFUSED;
	return peer != -1 && dup2(peer, fd) == fd ? 0 : -1;
}

int
keeper_with_agent(void)
{
	if (script.len == 0)
		return -1;
	int agent = as_stream(agent_speech(PART(script))), far, keeper = open_pair(SOCK_STREAM, &far);

	REQUIRE(sbx_send_fds(far, "{}\n", 3, &agent, 1) == 3);
	return keeper;
}

pid_t
__wrap_fork(void)
{
	errno = EAGAIN;
	return on_fork != NULL ? on_fork() : -1;
}

int
__wrap_posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
    const posix_spawnattr_t *attributes, char *const argv[], char *const env[])
{
	return ENOENT;
}

int
__wrap_usleep(useconds_t time)
{
	return 0;
}

void
__wrap_arc4random_buf(void *buffer, size_t len)
{
	for (size_t i = 0; i < len; i++)
		((unsigned char *)buffer)[i] = (unsigned char)below(256);
}

/* Coverage is counted only in this process. */
int
__wrap_sbx_tar_confine(struct sbx_tar_reader *r, struct sbx_error *error)
{
	return 0;
}

int
__wrap_sbx_stream_confine(struct sbx_stream *stream, struct sbx_error *error)
{
	return 0;
}

/* All that the browser says is there already, and its end too. */
int
__wrap_sbx_devtools_reader_start(int connection, pid_t *pid, struct sbx_error *error)
{
	struct sbx_devtools_reader r = { .socket = { .fd = connection } };

	while (sbx_devtools_reader_step(&r))
		continue;

	int channel = handed_over(as_stream(kept(&r.reports)));
	sbx_websocket_free(&r.socket);
	sbx_buf_free(&r.reports);
	return channel;
}

/* The fuzzer is root of a user namespace already. */
int
__wrap_sbx_idmap_enter(const struct sbx_idmap *map, int userns, int (*fn)(void *, struct sbx_error *),
    void *arg, struct sbx_error *error)
{
	return fn(arg, error);
}

/* A line that is no object declines the call. */
json_object *
__wrap_sbx_devtools_call(struct sbx_devtools *d, const char *method, json_object *params,
    struct sbx_error *error)
{
	if (!browser_is_scripted)
		return __real_sbx_devtools_call(d, method, params, error);
	json_object_put(params);

	struct bytes line = cut(&script, '\n');
	json_object *result = sbx_json_parse(line.data, line.len, error);
	d->declined = result == NULL && line.len > 0;
	return result;
}

struct MHD_Response *
__wrap_MHD_create_response_from_buffer(size_t size, void *buffer, enum MHD_ResponseMemoryMode mode)
{
	last_reply = kept(&(struct sbx_buf){ .data = buffer, .len = size });
	return __real_MHD_create_response_from_buffer(size, buffer, mode);
}
