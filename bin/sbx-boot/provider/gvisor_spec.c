#include "sbx-boot/provider/gvisor_spec.h"

#include "base/units.h"
#include "jail/privilege.h"

#define INSIDE "/dev/.sbx-agent"
#define QUOTED(name) "\"CAP_" #name "\","
/*
 * gVisor's own, which mean nothing to the host. The agent mounts a cgroup, reads processes' marks, and adds
 * an address.
 */
#define CAPABILITIES \
	"[" SBX_EACH_WORKLOAD_CAP(QUOTED) QUOTED(SYS_ADMIN) QUOTED(SYS_RESOURCE) "\"CAP_NET_ADMIN\"]"

json_object *
sbx_gvisor_spec(const char *hostname, const struct sbx_limits *limits, int64_t shm_bytes)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error e;

	sbx_buf_printf(&text,
	    "{\"ociVersion\":\"1.0.2\",\"hostname\":\"%s\",\"root\":{\"path\":\"" SBX_GVISOR_ROOT
	    "\"},"
	    "\"process\":{\"user\":{\"uid\":0,\"gid\":0},\"cwd\":\"/\",\"env\":[\"HOME=/\"],"
	    "\"args\":[\"" INSIDE
	    "\",\"--stdio\",\"--memory-mib=%lld\",\"--nproc=%lld\"],"
	    "\"capabilities\":{\"bounding\":" CAPABILITIES ",\"effective\":" CAPABILITIES
	    ",\"permitted\":" CAPABILITIES
	    "}},"
	    "\"mounts\":[{\"destination\":\"/dev/shm\",\"type\":\"tmpfs\",\"source\":\"shm\","
	    "\"options\":[\"mode=1777\",\"size=%lld\"]},"
	    "{\"destination\":\"" INSIDE "\",\"type\":\"bind\",\"source\":\"" SBX_GVISOR_AGENT
	    "\","
	    "\"options\":[\"bind\",\"ro\"]}],\"linux\":{}}",
	    hostname, (long long)(limits->memory.value / SBX_MIB), (long long)limits->pids.value,
	    (long long)shm_bytes);
	return sbx_must(sbx_json_parse(text.data, text.len, &e));
}
