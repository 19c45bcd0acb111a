/* What the watcher reads in /proc. */
#include <linux/kcmp.h>
#include <search.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "agent.h"
#include "base/io.h"
#include "usage.h"

/* Enough for the smaps of a process with as many mappings as Linux allows by default. */
enum { MAX_TEXT = 128 << 20 };

bool
proc_read(pid_t pid, const char *name, struct sbx_buf *text)
{
	struct sbx_error ignored;
	char path[64];

	snprintf(path, sizeof(path), "%d/%s", pid, name);
	sbx_buf_resize(text, 0);
	sbx_buf_puts(text, "\n");
	return sbx_read_file(watcher.proc, pid != 0 ? path : name, MAX_TEXT, text, &ignored) == 0;
}

char *
proc_reread(struct proc_file *f)
{
	if (f->fd <= 0)
		f->fd = openat(watcher.proc, f->name, O_RDONLY | O_CLOEXEC);

	ssize_t len = pread(f->fd, f->text + 1, sizeof(f->text) - 2, 0);
	f->text[0] = '\n';
	f->text[len > 0 ? len + 1 : 0] = '\0';
	return f->text;
}

const char *
proc_field(const char *text, const char *label)
{
	char start[32];
	size_t len = (size_t)snprintf(start, sizeof(start), "\n%s:", label);
	const char *line = strstr(text, start);

	return line != NULL ? line + len + strspn(line + len, " \t") : "";
}

int64_t
proc_bytes(const char *text, const char *label)
{
	return strtoll(proc_field(text, label), NULL, 10) * 1024;
}

bool
proc_has_pending(const char *status, const char *label, int sig)
{
	return strtoull(proc_field(status, label), NULL, 16) & 1ULL << (sig - 1);
}

bool
proc_open_own(void)
{
	if (!watcher.in_container)
		watcher.in_container = (watcher.proc = open("/proc", SBX_O_PATH)) != -1;
	return watcher.in_container;
}

bool
is_nameless(const struct descriptor *d)
{
	return S_ISREG(d->st.st_mode) && d->st.st_nlink == 0;
}

/* Returns whether the thread has any. */
static bool
each_in_table(pid_t thread, void (*visit)(const struct descriptor *d, void *arg), void *arg)
{
	char path[32];
	bool any = false;

	snprintf(path, sizeof(path), "%d/fd", thread);

	SBX_AUTODIR DIR *fds = sbx_open_dir(watcher.proc, path);
	for (struct dirent *entry; fds != NULL && (entry = sbx_next_entry(fds)) != NULL; any = true) {
		struct descriptor d = { .table = dirfd(fds), .name = entry->d_name };

		if (fstatat(d.table, d.name, &d.st, 0) == 0)
			visit(&d, arg);
	}
	return any;
}

/* A thread can have descriptors of its own. A container's agent sees them only with their owner's ids. */
void
proc_each_descriptor(pid_t pid, void (*visit)(const struct descriptor *d, void *arg), void *arg)
{
	char path[32];

	snprintf(path, sizeof(path), "%d/task", pid);

	SBX_AUTODIR DIR *threads = sbx_open_dir(watcher.proc, path);
	bool borrows = watcher.in_container && threads != NULL && borrow_owners_ids(dirfd(threads));

	for (pid_t thread, former = 0; (thread = next_process(threads)) != 0;) {
		if (former != 0) {
			long order = syscall(SYS_kcmp, former, thread, KCMP_FILES, 0, 0);

			/* Where there is no telling, the threads are taken to share. */
			if (order == 0 || (order == -1 && errno != ESRCH))
				continue;
		}
		if (each_in_table(thread, visit, arg))
			former = thread;
	}
	if (borrows)
		return_owners_ids();
}

bool
is_memory_device(dev_t device)
{
	static struct stat sample;

	if (sample.st_dev == 0) {
		SBX_AUTOCLOSE int fd = memfd_create("sample", MFD_CLOEXEC);

		fstat(fd, &sample);
	}
	return device == sample.st_dev;
}

struct file {
	uint64_t device, inode;
};

static int
compare_files(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct file));
}

bool
file_set_has(void *const *set, dev_t device, ino_t inode)
{
	return tfind(&(struct file){ device, inode }, set, compare_files) != NULL;
}

bool
file_set_add(void **set, dev_t device, ino_t inode)
{
	if (file_set_has(set, device, inode))
		return false;

	struct file *file = sbx_must(malloc(sizeof(*file)));
	*file = (struct file){ device, inode };
	sbx_must(tsearch(file, set, compare_files));
	return true;
}

void
file_set_free(void **set)
{
	tdestroy(*set, free);
	*set = NULL;
}
