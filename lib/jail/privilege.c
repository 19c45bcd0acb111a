#include "jail/privilege.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/scope.h"
#include "filters.h"

int
sbx_caps_bound(uint64_t keep, struct sbx_error *e)
{
	for (unsigned long cap = 0; cap < 64; cap++) {
		int held = keep >> cap & 1 ? 0 : prctl(PR_CAPBSET_READ, cap, 0L, 0L, 0L);

		/* EINVAL marks the end of those that this kernel has. */
		if (held == -1 && errno == EINVAL)
			break;
		if (held != 0 && prctl(PR_CAPBSET_DROP, cap, 0L, 0L, 0L) == -1)
			return sbx_fail(e, errno, "drop capabilities");
	}
	return 0;
}

static int
set_caps(uint64_t effective, uint64_t held, uint64_t inheritable, struct sbx_error *e)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[2];

	for (unsigned i = 0; i < 2; i++)
		data[i] = (struct __user_cap_data_struct){ (uint32_t)(effective >> (32 * i)),
			(uint32_t)(held >> (32 * i)), (uint32_t)(inheritable >> (32 * i)) };
	return syscall(SYS_capset, &header, data) == 0 ? 0 : sbx_fail(e, errno, "set capabilities");
}

int
sbx_caps_use(uint64_t effective, uint64_t held, struct sbx_error *e)
{
	return set_caps(effective, held, 0, e);
}

int
sbx_caps_set(uint64_t caps, bool ambient, struct sbx_error *e)
{
	if (set_caps(caps, caps, ambient ? caps : 0, e) == -1)
		return -1;
	for (unsigned long cap = 0; ambient && cap < 64; cap++)
		if ((caps >> cap & 1) && prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, cap, 0L, 0L) == -1)
			return sbx_fail(e, errno, "raise capabilities");
	return 0;
}

void
sbx_filter_describe(uint64_t key, struct sbx_buf *out)
{
	const char *rest = container_profile;

	for (const char *at; (at = strstr(rest, "KEY")) != NULL; rest = at + strlen("KEY"))
		sbx_buf_printf(out, "%.*s%llu", (int)(at - rest), rest, (unsigned long long)key);
	sbx_buf_puts(out, rest);
}

int
sbx_filter_install(enum sbx_filter filter, struct sbx_error *e)
{
	struct sock_fprog programs[] = {
		[SBX_FILTER_JAIL] = { SBX_COUNT(jail_filter), (struct sock_filter *)jail_filter },
		[SBX_FILTER_WORKLOAD] = { SBX_COUNT(workload_filter), (struct sock_filter *)workload_filter },
		[SBX_FILTER_KEEP_MARK] = { SBX_COUNT(mark_filter), (struct sock_filter *)mark_filter },
		[SBX_FILTER_LEND_STDIN] = { SBX_COUNT(lending_filter), (struct sock_filter *)lending_filter },
		[SBX_FILTER_PROXY] = { SBX_COUNT(proxy_filter), (struct sock_filter *)proxy_filter },
		[SBX_FILTER_CONFINED] = { SBX_COUNT(confined_filter), (struct sock_filter *)confined_filter },
	};

	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &programs[filter]) == -1)
		return sbx_fail(e, errno, "install the seccomp filter");
	return 0;
}

/* Since Linux 5.19, no signal need interrupt a call that the supervisor has taken up. */
int
sbx_filter_listen(int calls)
{
	static const unsigned long choices[] = { SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, 0 };
	long fd = -1;

	errno = EINVAL;
	for (size_t i = 0; i < SBX_COUNT(choices) && fd == -1 && errno == EINVAL; i++)
		fd = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
		    SECCOMP_FILTER_FLAG_NEW_LISTENER | choices[i], &supervising_filters[calls]);
	return (int)fd;
}
