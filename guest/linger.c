/*
 * When a command exits, some of its output may still be on the way through a filter, as after
 * "exec > >(tee log)". A server that it left behind holds the same pipes, but must not be waited for.
 *
 * What tells them apart is their input. A filter reads a pipe that nothing feeds any more, and so will end.
 * That is no proof, since a server can inherit such a pipe, so every wait has a bound.
 *
 * A server can also keep a filter's input open, and a filter such as sed then keeps its output in a buffer.
 * If the sandbox is about to end, all that the command has left but its filters is killed first.
 */
#include "linger.h"

#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "agent.h"
#include "base/io.h"
#include "base/program.h"
#include "base/units.h"
#include "net_table.h"

enum {
	GRACE_MS = 100,	   /* for any process */
	PIPED_MS = 400,	   /* for one whose input is still open */
	FLUSH_MS = 2000,   /* for one that is idle since its input was closed for it */
	DRAINED_MS = 5000, /* for an idle filter that has read everything */
	UNREAD_MS = 15000, /* for one that has not */
	UNFED_MS = 60000,  /* for one that works on, since it last read */
	MAX_LOOK_MS = 32,
	MAX_FDS = 128,
	HALF_A_PIPE = 32 << 10,
};

struct process {
	pid_t pid;
	int dir;
	bool member; /* of the command's group or session */
	bool busy;
};

/* A walk through a process's descriptors, with its owner's ids. */
struct descriptors {
	DIR *dir;
	int count;
	/* The latest. */
	const char *name;
	struct stat st;
	struct watched *pipe; /* or NULL */
};

struct survey {
	bool anyone, piped, drained, unread;
	bool serves; /* a process that passed for a drained filter listens on a socket */
};

/* The processes that are no filters. */
struct others {
	struct pids pids;
	bool feeder; /* one of them keeps the input of a filter open */
};

static int64_t
clock_of(const struct lingering *l)
{
	return sbx_now() - l->epoch;
}

/* A daemon has left both. */
static bool
belongs(int process, pid_t leader, bool *busy)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error e;
	char *at = sbx_read_file(process, "stat", 4096, &text, &e) == 0 && text.len > 0 ?
	    strrchr(text.data, ')') :
	    NULL;

	if (at == NULL || strlen(at) < 4 || at[2] == 'Z')
		return false;

	*busy = at[2] == 'R' || at[2] == 'D';

	strtol(at + 3, &at, 10); /* its parent */

	long group = strtol(at, &at, 10), session = strtol(at, NULL, 10);
	return group == leader || session == leader;
}

/*
 * Only the pipes that were there at the exit count, or a loop in the background could bring new ones for
 * ever. But a filter may have been slow to make its own, so they are all taken in once more before any kill.
 */
static struct watched *
find_pipe(struct lingering *l, const struct stat *st, bool named)
{
	for (size_t i = 0; i < SBX_COUNT(l->own); i++)
		if (!named && st->st_ino == l->own[i])
			return NULL;
	for (size_t i = 0; i < l->pipe_count; i++)
		if (l->pipes[i].device == st->st_dev && l->pipes[i].inode == st->st_ino)
			return &l->pipes[i];
	if ((l->looks > 1 && !l->sorting) || l->pipe_count == LINGER_PIPES)
		return NULL;
	l->pipes[l->pipe_count] =
	    (struct watched){ .device = st->st_dev, .inode = st->st_ino, .named = named, .unread = INT_MAX };
	return &l->pipes[l->pipe_count++];
}

/* Linux reports no hang-up to one who opened a FIFO after its last writer left, but tee(2) finds the end. */
static bool
has_writer(int fd, bool named, int unread)
{
	struct pollfd state = { fd, POLLIN, 0 };
	int spare[2];

	if (poll(&state, 1, 0) == 1 && (state.revents & POLLHUP))
		return false;
	if (!named || unread > 0 || pipe2(spare, O_CLOEXEC) == -1)
		return true;

	bool open = tee(fd, spare[1], 1, SPLICE_F_NONBLOCK) != 0;
	close(spare[0]);
	close(spare[1]);
	return open;
}

/* Returns whether this is the input of a filter that has read it all. */
static bool
weigh_pipe(struct lingering *l, struct watched *w, int fd, bool is_stdin, struct survey *s)
{
	int unread;

	if (ioctl(fd, FIONREAD, &unread) == -1)
		return false;

	bool open = has_writer(fd, w->named, unread);
	if (unread < w->unread && !w->refilled)
		l->fed = l->heard = clock_of(l);
	/* A writer that has fallen silent, such as a server, leaves the filter a backlog that only shrinks.
	 */
	w->refilled |= unread > w->unread || (!w->named && unread > HALF_A_PIPE);
	w->refilled &= open;
	w->unread = unread;
	s->piped |= is_stdin || unread > 0;
	s->unread |= unread > 0 && (!open || (is_stdin && !w->refilled));
	return is_stdin && !open && unread == 0;
}

static bool
is_named(int fds, const char *name)
{
	char first;

	return readlinkat(fds, name, &first, 1) == 1 && first == '/';
}

static struct descriptors
open_descriptors(const struct process *p)
{
	return (struct descriptors){ .dir = borrow_owners_ids(p->dir) ? sbx_open_dir(p->dir, "fd") : NULL };
}

static void
close_descriptors(struct descriptors *d)
{
	if (d->dir != NULL)
		closedir(d->dir);
	return_owners_ids();
}

static bool
next_descriptor(struct lingering *l, struct descriptors *d)
{
	for (struct dirent *entry;
	     d->dir != NULL && d->count++ < MAX_FDS && (entry = sbx_next_entry(d->dir)) != NULL;) {
		d->name = entry->d_name;
		if (fstatat(dirfd(d->dir), d->name, &d->st, 0) == -1)
			continue;
		d->pipe = S_ISFIFO(d->st.st_mode) ? find_pipe(l, &d->st, is_named(dirfd(d->dir), d->name)) :
						    NULL;
		return true;
	}
	return false;
}

/* A socket alone proves nothing: an event loop has a pair, and a filter may send a copy elsewhere. */
static bool
listens(int process, const ino_t *sockets, size_t count)
{
	/* How each table shows a listener, and where it has the inode. */
	static const struct {
		const char *name, *mark;
		int mark_column, inode_column;
	} tables[] = { { "net/tcp", "0A", NET_STATE, NET_INODE }, { "net/tcp6", "0A", NET_STATE, NET_INODE },
		{ "net/unix", "00010000", NET_UNIX_FLAGS, NET_UNIX_INODE } };
	const char *columns[NET_COLUMNS];
	struct sbx_error ignored;

	for (size_t t = 0; count > 0 && t < SBX_COUNT(tables); t++) {
		SBX_AUTOBUF struct sbx_buf text = { 0 };

		sbx_read_file(process, tables[t].name, 4 << 20, &text, &ignored);
		for (char *rest = text.data; net_table_next(&rest, columns);) {
			bool listener = strcmp(columns[tables[t].mark_column], tables[t].mark) == 0;

			for (size_t i = 0; listener && i < count; i++)
				if (strtoull(columns[tables[t].inode_column], NULL, 10) == sockets[i])
					return true;
		}
	}
	return false;
}

static void
survey_process(struct lingering *l, const struct process *p, void *survey)
{
	if (!p->member)
		return;

	SBX_AUTO(close_descriptors) struct descriptors d = open_descriptors(p);
	struct survey *s = survey;
	bool drained = false;
	ino_t sockets[MAX_FDS];
	size_t socket_count = 0;

	while (next_descriptor(l, &d)) {
		if (S_ISSOCK(d.st.st_mode))
			sockets[socket_count++] = d.st.st_ino;

		SBX_AUTOCLOSE int fd = d.pipe != NULL ?
		    openat(dirfd(d.dir), d.name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) :
		    -1;
		if (fd != -1 && fstat(fd, &d.st) == 0 && S_ISFIFO(d.st.st_mode))
			drained |= weigh_pipe(l, d.pipe, fd, strcmp(d.name, "0") == 0, s);
	}
	if (drained && p->busy)
		l->heard = clock_of(l);
	s->anyone = true;
	s->drained |= drained;
	s->serves |= drained && listens(p->dir, sockets, socket_count);
}

enum role { BYSTANDER, FEEDER, FILTER };

/*
 * A script starts its filter before the processes that inherit the filter's input, whereas a pipeline starts
 * with its head. So a pipe leads to a filter if the oldest process that has it reads it, or is a filter.
 * Processes and descriptors are listed in order.
 */
static enum role
role_of(struct lingering *l, const struct process *p)
{
	SBX_AUTO(close_descriptors) struct descriptors d = open_descriptors(p);
	enum role role = BYSTANDER;

	while (next_descriptor(l, &d)) {
		bool filters = role == FILTER || strcmp(d.name, "0") == 0;

		if (d.pipe != NULL && d.pipe->leads == UNKNOWN)
			d.pipe->leads = filters ? TO_FILTER : ELSEWHERE;
		if (d.pipe != NULL && d.pipe->leads == TO_FILTER)
			role = filters ? FILTER : FEEDER;
	}
	return role;
}

static void
note_unless_filter(struct lingering *l, const struct process *p, void *others)
{
	enum role role = platform.is_workload == NULL || platform.is_workload(p->pid) ? role_of(l, p) :
											FILTER;
	struct others *o = others;

	o->feeder |= role == FEEDER;
	if (role == FEEDER || (role == BYSTANDER && p->member))
		pids_add(&o->pids, p->pid);
}

static void
each_process(struct lingering *l, void (*visit)(struct lingering *l, const struct process *p, void *arg),
    void *arg)
{
	SBX_AUTODIR DIR *proc = sbx_open_dir(AT_FDCWD, "/proc");
	char name[16];

	for (pid_t pid; (pid = next_process(proc)) != 0;) {
		snprintf(name, sizeof(name), "%d", pid);

		SBX_AUTOCLOSE int dir = openat(dirfd(proc), name, SBX_O_DIR);
		struct process p = { .pid = pid, .dir = dir };

		if (dir == -1)
			continue;
		p.member = belongs(dir, l->leader, &p.busy);
		visit(l, &p, arg);
	}
}

static ino_t
inode_of(int fd)
{
	struct stat st;

	return fd != -1 && fstat(fd, &st) == 0 && S_ISFIFO(st.st_mode) ? st.st_ino : 0;
}

void
linger_note_input(struct lingering *l, int input)
{
	l->own[0] = inode_of(input);
}

void
linger_start(struct lingering *l, pid_t leader, const int output[2], bool last)
{
	l->leader = leader;
	l->last = last;
	l->own[1] = inode_of(output[0]);
	l->own[2] = inode_of(output[1]);
	l->epoch = l->next_look = sbx_now();
}

void
linger_note_output(struct lingering *l, size_t bytes)
{
	l->bytes += (int64_t)bytes;
	l->heard = clock_of(l);
}

/* Without a bound, a flood would keep a slow client for ever. Pipes and buffers hold less than the lower one.
 */
bool
linger_excuses_client(const struct lingering *l)
{
	return l->bytes < (l->has_filter ? 1024 : 2) * SBX_MIB;
}

/* A pid in /proc is the helper's own only where they share a pid namespace, and gVisor has no pidfds. */
static void
kill_listed(pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d", pid);

	SBX_AUTOCLOSE int process = platform.is_workload == NULL ? open(path, SBX_O_DIR) : -1;
	if (platform.is_workload == NULL)
		sbx_pidfd_signal(process, SIGKILL);
	else
		kill(pid, SIGKILL);
}

/* Parents die first, so that no script goes on as if its job had finished. Returns whether there was a need.
 */
static bool
start_flushing(struct lingering *l)
{
	struct others others = { 0 };

	l->sorting = true;
	each_process(l, note_unless_filter, &others);
	l->sorting = false;
	l->flushing = others.feeder;
	for (size_t i = 0; l->flushing && i < others.pids.count; i++)
		kill_listed(others.pids.all[i]);
	free(others.pids.all);
	l->fed = l->heard = clock_of(l);
	return l->flushing;
}

bool
linger_continues(struct lingering *l, bool late)
{
	if (sbx_now() < l->next_look && !late)
		return true;

	struct survey s = { 0 };
	each_process(l, survey_process, &s);

	int64_t now = clock_of(l);
	l->looks++;
	l->next_look = sbx_now() + SBX_MIN(l->looks * 4, MAX_LOOK_MS);
	l->has_filter = s.unread || (s.drained && !s.serves);
	/* What does not end with its input, and has nothing to say, was no filter. */
	if (l->flushing)
		return s.piped && !late && now - l->heard < FLUSH_MS && now - l->fed < UNFED_MS;
	if (!l->has_filter)
		return s.anyone && !late &&
		    (now - l->seen < (s.piped ? PIPED_MS : GRACE_MS) ||
			(l->last && s.piped && start_flushing(l)));
	l->seen = now;
	if (!late && now - l->heard < (s.unread ? UNREAD_MS : DRAINED_MS) && now - l->fed < UNFED_MS)
		return true;
	l->abandoned = true;
	return false;
}
