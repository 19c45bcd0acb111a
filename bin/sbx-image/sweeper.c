#include "sbx-image/sweeper.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/program.h"

/* A draft's lock is free once all who wrote to it have ended, which they do after any signal. */
static _Noreturn void
await_and_sweep(int drafts)
{
	SBX_AUTOBUF struct sbx_buf ids = { 0 };
	struct sbx_error e;

	setsid();
	sbx_close_others(&drafts, 1);
	if (sbx_drop_stdio(&e) == -1 || sbx_read_fd(drafts, "the drafts", 1 << 20, &ids, &e) == -1)
		_exit(1);

	int store = sbx_versions_open(&sbx_images, &e);
	for (size_t at = 0; at < ids.len; at += SBX_ID_LENGTH + 1) {
		SBX_AUTOCLOSE int draft = openat(store, ids.data + at, SBX_O_DIR);

		sbx_lock(draft, LOCK_EX, &e);
	}
	sbx_versions_sweep(&e);
	_exit(0);
}

static int
start(struct sbx_sweeper *s, struct sbx_error *e)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == -1)
		return sbx_fail(e, errno, "socketpair");

	SBX_AUTOCLOSE int near = ends[0];
	SBX_AUTOCLOSE int far = ends[1];
	pid_t pid = fork();
	if (pid == 0)
		await_and_sweep(far);
	if (pid == -1)
		return sbx_fail(e, errno, "fork");
	*s = (struct sbx_sweeper){ pid, sbx_take_fd(&near) };
	return 0;
}

int
sbx_sweeper_draft(struct sbx_sweeper *s, struct sbx_version *v, struct sbx_error *e)
{
	if ((s->pid == 0 && start(s, e) == -1) || sbx_version_draft(v, e) == -1)
		return -1;
	send(s->drafts, v->id, SBX_ID_LENGTH + 1, MSG_NOSIGNAL);
	return 0;
}

void
sbx_sweeper_finish(struct sbx_sweeper *s)
{
	if (s->pid == 0)
		return;
	sbx_versions_sweep(&(struct sbx_error){ 0 });
	if (kill(s->pid, SIGKILL) == 0)
		sbx_wait(s->pid);
	close(s->drafts);
	s->pid = 0;
}
