#include "jail/processors.h"

#include <string.h>
#include <sys/stat.h>

#include "base/io.h"

/* Each byte of this empty file is a seat on one processor, in turn. A lock on the byte takes the seat. */
#define SEATS "processors"

static struct {
	uint16_t numbers[SBX_MAX_PROCESSORS];
	size_t count;
} allowed;

/* Returns how many are to be chosen from those allowed, with p empty; or 0, with all of them in p. */
static int64_t
begin(struct sbx_processors *p, int64_t millicpus, struct sbx_error *e)
{
	int64_t wanted = (millicpus + 999) / 1000;

	if (sched_getaffinity(0, sizeof(p->set), p->set) == -1)
		return sbx_fail(e, errno, "list the processors");
	if (wanted == 0 || wanted >= CPU_COUNT_S(sizeof(p->set), p->set))
		return 0;
	allowed.count = 0;
	for (size_t cpu = 0; cpu < SBX_MAX_PROCESSORS; cpu++)
		if (CPU_ISSET_S(cpu, sizeof(p->set), p->set))
			allowed.numbers[allowed.count++] = (uint16_t)cpu;
	memset(p, 0, sizeof(*p));
	return wanted;
}

static size_t
nth_allowed(size_t n)
{
	return allowed.count > 0 ? allowed.numbers[n % allowed.count] : 0;
}

int
sbx_processors_take(struct sbx_processors *p, int64_t millicpus, struct sbx_error *e)
{
	struct stat st;

	/* The caller's mask must not leave less than was asked for. A cpuset still bounds the wider one. */
	if (sched_getaffinity(0, sizeof(p->set), p->set) == 0 &&
	    CPU_COUNT_S(sizeof(p->set), p->set) * INT64_C(1000) < millicpus) {
		memset(p, 0xff, sizeof(*p));
		if (sbx_processors_keep_to(p, e) == -1)
			return -1;
	}

	int64_t wanted = begin(p, millicpus, e);
	if (wanted <= 0)
		return (int)wanted;

	SBX_AUTOCLOSE int seats = open(SEATS, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (seats == -1 || fstat(seats, &st) == -1)
		return sbx_fail(e, errno, "open " SEATS);
	for (off_t seat = 0; wanted > 0; seat++) {
		/* The inode's number keeps all users' sandboxes from starting at the same one. */
		size_t cpu = nth_allowed(st.st_ino + (size_t)seat);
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

int64_t
sbx_processors_first(const struct sbx_processors *p)
{
	size_t cpu = 0;

	while (cpu < SBX_MAX_PROCESSORS && !CPU_ISSET_S(cpu, sizeof(p->set), p->set))
		cpu++;
	return (int64_t)cpu;
}

int
sbx_processors_pick(struct sbx_processors *p, int64_t millicpus, int64_t first, struct sbx_error *e)
{
	int64_t wanted = begin(p, millicpus, e);

	for (int64_t i = 0; i < wanted; i++)
		CPU_SET_S(nth_allowed((size_t)(first + i)), sizeof(p->set), p->set);
	return wanted != -1 ? 0 : -1;
}

int
sbx_processors_keep_to(const struct sbx_processors *p, struct sbx_error *e)
{
	return sched_setaffinity(0, sizeof(p->set), p->set) == 0 ? 0 :
								   sbx_fail(e, errno, "choose processors");
}
