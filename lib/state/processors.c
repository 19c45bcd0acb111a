#include "state/processors.h"

#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "state/home.h"

/* Each byte of this empty file is a seat on one processor, in turn. A lock on the byte takes the seat. */
#define SEATS "processors"

int
sbx_processors_take(struct sbx_processors *p, int64_t millicpus, struct sbx_error *e)
{
	static uint16_t allowed[SBX_MAX_PROCESSORS];
	int64_t wanted = (millicpus + 999) / 1000;
	size_t count = 0;
	struct stat st;

	if (sched_getaffinity(0, sizeof(p->set), p->set) == -1)
		return sbx_fail(e, errno, "list the processors");
	if (wanted == 0 || wanted >= CPU_COUNT_S(sizeof(p->set), p->set))
		return 0;
	for (size_t cpu = 0; cpu < SBX_MAX_PROCESSORS; cpu++)
		if (CPU_ISSET_S(cpu, sizeof(p->set), p->set))
			allowed[count++] = (uint16_t)cpu;

	SBX_AUTOCLOSE int home = sbx_home_open(".", e);
	if (home == -1)
		return -1;

	SBX_AUTOCLOSE int seats = openat(home, SEATS, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (seats == -1 || fstat(seats, &st) == -1)
		return sbx_fail(e, errno, "open " SEATS);
	memset(p, 0, sizeof(*p));
	for (off_t seat = 0; wanted > 0 && count > 0; seat++) {
		/* The inode's number keeps all users' sandboxes from starting at the same one. */
		size_t cpu = allowed[(st.st_ino + (size_t)seat) % count];
		struct flock byte = { .l_type = F_WRLCK, .l_start = seat, .l_len = 1 };

		if (CPU_ISSET_S(cpu, sizeof(p->set), p->set))
			continue;
		if (fcntl(seats, F_OFD_SETLK, &byte) == 0) {
			CPU_SET_S(cpu, sizeof(p->set), p->set);
			wanted--;
		} else if (errno != EAGAIN && errno != EACCES) {
			return sbx_fail(e, errno, "lock " SEATS);
		}
	}
	sbx_take_fd(&seats);
	return 0;
}

int
sbx_processors_keep_to(const struct sbx_processors *p, struct sbx_error *e)
{
	return sched_setaffinity(0, sizeof(p->set), p->set) == 0 ? 0 :
								   sbx_fail(e, errno, "choose processors");
}
