/*
 * sysinfo(2) with the sandbox's memory. sysconf(3) asks it, and so GNU sort, xz and Python size themselves by
 * it. A filter hands each call to the supervisor, which fills in the answer.
 */
#include "sysinfo.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include "agent.h"
#include "base/io.h"
#include "base/units.h"
#include "procfiles.h"

/* The supervisor is outside the limit on processor time, so past this many answers in a second it takes its
 * time. */
enum { QUICK_ANSWERS = 2000, SLOW_ANSWER_US = 1000 };

static bool
describe(struct sysinfo *info)
{
	SBX_AUTOBUF struct sbx_buf shown = { 0 };
	struct sbx_error e;

	sbx_buf_puts(&shown, "\n");
	if (syscall(SYS_sysinfo, info, SBX_UNSUPERVISED) == -1 ||
	    sbx_read_file(AT_FDCWD, "/proc/meminfo", 1 << 16, &shown, &e) == -1)
		return false;
	info->totalram = (unsigned long)procfiles_figure(&shown, "MemTotal:") * 1024;
	info->freeram = (unsigned long)procfiles_figure(&shown, "MemFree:") * 1024;
	info->sharedram = (unsigned long)procfiles_figure(&shown, "Shmem:") * 1024;
	info->bufferram = info->totalswap = info->freeswap = 0;
	info->mem_unit = 1;
	return true;
}

/* While the call still waits, its pid cannot have gone to another process. */
static bool
answer(int listener, const struct seccomp_notif *call)
{
	struct sysinfo info;
	char path[32];

	snprintf(path, sizeof(path), "/proc/%u/mem", call->pid);

	SBX_AUTOCLOSE int memory = open(path, O_WRONLY | O_CLOEXEC);
	return memory != -1 && describe(&info) &&
	    ioctl(listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0 &&
	    pwrite(memory, &info, sizeof(info), (off_t)call->data.args[0]) == sizeof(info);
}

static void
keep_pace(void)
{
	static int64_t second, answers;
	int64_t now = sbx_now() / 1000;

	answers = now == second ? answers + 1 : 0;
	second = now;
	if (answers > QUICK_ANSWERS)
		usleep(SLOW_ANSWER_US);
}

/* The kernel performs the calls that get no answer: the agent's, which has no pid here, and bad ones. */
void
sysinfo_answer(int listener, const struct seccomp_notif *call)
{
	struct seccomp_notif_resp reply = { .id = call->id,
		.flags = answer(listener, call) ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE };

	ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &reply);
	keep_pace();
}
