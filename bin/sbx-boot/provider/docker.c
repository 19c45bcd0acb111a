/* The docker provider: the agent in a container with no network and fewer privileges than the default. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "jail/privilege.h"
#include "jail/processors.h"
#include "jail/share.h"
#include "sbx-boot/boot.h"
#include "sbx-boot/collector/leftovers.h"
#include "sbx-boot/provider/carrier.h"
#include "sbx-boot/provider/docker_root.h"
#include "sbx-boot/provider/engine.h"
#include "sbx-boot/provider/engine_store.h"
#include "sbx-boot/provider/mounts.h"
#include "sbx-boot/provider/provider.h"
#include "sbx-boot/provider/volumes.h"
#include "sbx-boot/provider/watcher.h"
#include "state/home.h"

#define QUOTED(name) "\"" #name "\","

/* The agent's four threads and one helper share the container's limit. */
enum { OWN_TASKS = 5, CPU_PERIOD_US = 100000 };

static char address[SBX_ENGINE_ADDRESS_SIZE];

static struct {
	struct sbx_docker_root root;
	struct sbx_engine_call stdio;
	struct sbx_processors processors;
	struct sbx_limits limits;
	bool created;
} docker = { .root.address = address, .stdio = SBX_NO_CALL };

static int
probe(const struct sbx_boot *boot, bool named, enum sbx_isolation *isolation, struct sbx_error *e)
{
	SBX_AUTOCALL struct sbx_engine_call ping = SBX_NO_CALL;

	*isolation = SBX_CONTAINER;
	if (strcmp(boot->image, "host") == 0)
		return sbx_refuse(e, SBX_UNSUPPORTED, "Docker cannot use the host image: use -p ns");
	if (sbx_engine_address(address, e) == -1)
		return -1;
	if (boot->snapshot.dir != -1 || sbx_boot_find_image(boot, e) == 0)
		return sbx_engine_open(&ping,
		    &(struct sbx_engine_request){ .address = address, .method = "GET", .path = "/_ping" }, e);

	SBX_AUTOPUT json_object *image = sbx_docker_inspect_image(address, boot->image, e);
	if (image == NULL && (e->code == SBX_NOT_FOUND || e->code == SBX_INVALID))
		return sbx_refuse(e, SBX_NOT_FOUND,
		    "no such image: %s (neither sbx nor the Docker engine has it)", boot->image);
	return image != NULL ? 0 : -1;
}

/* The filter takes the place of the engine's own, and setuid programs work even where its default says no. */
static void
add_filter(json_object *container)
{
	SBX_AUTOBUF struct sbx_buf profile = { 0 };
	json_object *options = sbx_json_array(), *env = sbx_json_array();
	char variable[64];
	uint64_t key;

	arc4random_buf(&key, sizeof(key));
	sbx_buf_puts(&profile, "seccomp=");
	sbx_filter_describe(key, &profile);
	sbx_json_add_word(options, "no-new-privileges=false");
	sbx_json_add_word(options, profile.data);
	sbx_json_set(sbx_json_get(container, "HostConfig"), "SecurityOpt", options);
	snprintf(variable, sizeof(variable), SBX_MARK_KEY_VARIABLE "=%llu", (unsigned long long)key);
	sbx_json_add_word(env, variable);
	sbx_json_set(container, "Env", env);
}

/* An engine on another host does not find the copy, and says so. */
static int
add_mounts(json_object *container, const char *id, size_t count, struct sbx_error *e)
{
	json_object *mounts = sbx_json_array();

	sbx_json_set(sbx_json_get(container, "HostConfig"), "Mounts", mounts);
	for (const struct sbx_mount *mount = sbx_mounts; mount < sbx_mounts + count; mount++) {
		SBX_AUTOBUF struct sbx_buf source = { 0 };
		const char *dest = mount->given->dest;

		if (mount->way != SBX_WAY_BIND)
			continue;
		sbx_buf_printf(&source, "%s/sandboxes/%s/%s", sbx_home_path(), id, mount->copy);
		if (!sbx_utf8_valid(source.data, source.len) || !sbx_utf8_valid(dest, strlen(dest)))
			return sbx_refuse(e, SBX_UNSUPPORTED, "Docker mounts only paths in UTF-8: %s", dest);
		sbx_json_append(mounts,
		    SBX_OBJECT(SBX_STR("Type", "bind"), SBX_STR("Source", source.data),
			SBX_STR("Target", dest), SBX_BOOL("ReadOnly", true)));
	}
	return 0;
}

/*
 * The engine mounts the volume's loop device again, and so has the same file system as its other users. It is
 * given a link, which an engine on another host does not find, whereas that may have a device of the same
 * name.
 */
static int
add_volumes(json_object *container, const struct sbx_machine *m, struct sbx_error *e)
{
	SBX_EACH_VOLUME(v) {
		SBX_AUTOBUF struct sbx_buf link = { 0 }, name = { 0 };
		const char *dest = v->given->dest;

		sbx_buf_printf(&link, "%s/sandboxes/%s/volume-%s", sbx_home_path(), m->id, v->stored.name);
		if (!sbx_utf8_valid(link.data, link.len) || !sbx_utf8_valid(dest, strlen(dest)))
			return sbx_refuse(e, SBX_UNSUPPORTED, "Docker mounts only paths in UTF-8: %s", dest);
		unlink(link.data);
		if (symlink(v->device, link.data) == -1)
			return sbx_fail(e, errno, "write in sandboxes/%s", m->id);

		json_object *driver = SBX_OBJECT(SBX_STR("Name", "local"),
		    { "Options",
			SBX_OBJECT(SBX_STR("type", "ext4"), SBX_STR("device", link.data),
			    SBX_STR("o", "nosuid,nodev,noatime")) });
		json_object *labels = SBX_OBJECT(SBX_STR(SBX_ENGINE_HOME_LABEL, sbx_engine_key()),
		    SBX_STR(SBX_ENGINE_ID_LABEL, m->id));
		/* One without a name cannot be read-only. */
		sbx_buf_printf(&name, "sbx-%s-%s", m->id, v->stored.name);
		sbx_json_append(sbx_json_get(sbx_json_get(container, "HostConfig"), "Mounts"),
		    SBX_OBJECT(SBX_STR("Type", "volume"), SBX_STR("Source", name.data),
			SBX_STR("Target", dest), SBX_BOOL("ReadOnly", v->given->read_only),
			{ "VolumeOptions",
			    SBX_OBJECT(SBX_BOOL("NoCopy", true), { "Labels", labels },
				{ "DriverConfig", driver }) }));
	}
	return 0;
}

/* Each field that an image or the engine's own settings could fill in is set. */
static json_object *
describe_container(const char *id, const struct sbx_limits *limits, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	long long memory = limits->memory.value, pids = limits->pids.value;

	sbx_buf_printf(&text,
	    "{\"Hostname\":\"%s\",\"User\":\"0:0\",\"WorkingDir\":\"/\",\"Entrypoint\":[\"/" SBX_DOCKER_AGENT
	    "\"],"
	    "\"Cmd\":[\"--stdio\",\"--millicpus=%lld\",\"--first-processor=%lld\",\"--disk-mib=%lld\"],"
	    "\"Healthcheck\":{\"Test\":[\"NONE\"]},\"OpenStdin\":true,\"StdinOnce\":true,"
	    "\"AttachStdin\":true,\"AttachStdout\":true,\"AttachStderr\":true,\"NetworkDisabled\":true,"
	    "\"Labels\":{\"" SBX_ENGINE_HOME_LABEL "\":\"%s\",\"" SBX_ENGINE_ID_LABEL "\":\"%s\"},",
	    id, (long long)limits->millicpus.value, (long long)sbx_processors_first(&docker.processors),
	    (long long)SBX_MIN(limits->disk.value / SBX_MIB, INT_MAX), sbx_engine_key(), id);
	/* The agent keeps the last three from commands: see guest/container.c. */
	sbx_buf_puts(&text,
	    "\"HostConfig\":{\"CapDrop\":[\"ALL\"],\"CapAdd\":[" SBX_EACH_WORKLOAD_CAP(QUOTED)
		QUOTED(SYS_ADMIN) QUOTED(SYS_PTRACE) QUOTED(NET_ADMIN));
	sbx_buf_resize(&text, text.len - 1);
	sbx_buf_printf(&text,
	    "],\"NetworkMode\":\"none\",\"IpcMode\":\"private\","
	    "\"CgroupnsMode\":\"private\",\"Init\":false,\"LogConfig\":{\"Type\":\"none\"},"
	    "\"OomScoreAdj\":500,\"ShmSize\":%lld,\"Memory\":%lld,\"MemorySwap\":%lld,\"PidsLimit\":%lld,"
	    "\"CpuPeriod\":%d,\"CpuQuota\":%lld,"
	    "\"Ulimits\":[{\"Name\":\"sigpending\",\"Soft\":%d,\"Hard\":%d}]}}",
	    (long long)sbx_shm_bytes(limits), memory, memory, pids != 0 ? pids + OWN_TASKS : 0, CPU_PERIOD_US,
	    (long long)limits->millicpus.value * (CPU_PERIOD_US / 1000), SBX_MOST_SIGNALS, SBX_MOST_SIGNALS);

	json_object *container = sbx_must(sbx_json_parse(text.data, text.len, e));
	sbx_json_set_str(container, "Image", docker.root.image);
	add_filter(container);
	return container;
}

/* An engine drops a limit that its host cannot enforce, with a warning at most. */
static int
settle_limits(struct sbx_machine *m, struct sbx_limits limits, struct sbx_error *e)
{
	const struct {
		struct sbx_limit *limit;
		const char *field, *option;
	} all[] = { { &limits.memory, "Memory", "--memory" }, { &limits.pids, "PidsLimit", "--pids" },
		{ &limits.millicpus, "CpuQuota", "--cpus" } };
	char path[32 + SBX_NAME_SIZE];

	snprintf(path, sizeof(path), "/containers/sbx-%s/json", m->id);

	SBX_AUTOPUT json_object *made =
	    sbx_engine_ask(&(struct sbx_engine_request){ .address = address, .method = "GET", .path = path },
		e);
	for (size_t i = 0; made != NULL && i < SBX_COUNT(all); i++) {
		if (sbx_json_int(sbx_json_get(made, "HostConfig"), all[i].field, 0) > 0)
			continue;
		if (all[i].limit->asked && all[i].limit->value != 0)
			return sbx_refuse(e, SBX_UNSUPPORTED, "%s: the Docker engine has no cgroup for it",
			    all[i].option);
		all[i].limit->value = 0;
	}
	limits.memory.held_by = limits.pids.held_by = limits.millicpus.held_by = "cgroup";
	limits.disk.held_by = "watcher";
	sbx_limits_record(&limits, m->record);
	return made != NULL ? 0 : -1;
}

static int
create(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	char path[48 + SBX_NAME_SIZE];

	snprintf(path, sizeof(path), "/containers/create?name=sbx-%s", m->id);
	/* A copy that no container uses yet can be swept away. */
	for (int tries = 0; tries < 3; tries++) {
		if (sbx_docker_root_find(&docker.root, m, boot, e) == -1)
			return -1;
		docker.created = true;

		SBX_AUTOPUT json_object *container = describe_container(m->id, &boot->limits, e);
		sbx_json_set_bool(sbx_json_get(container, "HostConfig"), "AutoRemove",
		    !sbx_json_bool(boot->spec, "keep_files"));
		if (add_mounts(container, m->id, boot->attachments.count, e) == -1 ||
		    add_volumes(container, m, e) == -1)
			return -1;

		SBX_AUTOPUT json_object *made =
		    sbx_engine_ask(&(struct sbx_engine_request){ .address = address,
				       .method = "POST",
				       .path = path,
				       .body = container,
				       .slow = true },
			e);
		if (made != NULL || e->code != SBX_NOT_FOUND)
			return made != NULL ? 0 : -1;
	}
	return -1;
}

static int
attach(const char *id, struct sbx_error *e)
{
	char path[96 + SBX_NAME_SIZE];

	snprintf(path, sizeof(path), "/containers/sbx-%s/attach?stream=1&stdin=1&stdout=1&stderr=1", id);
	return sbx_engine_open(&docker.stdio,
	    &(struct sbx_engine_request){ .address = address, .method = "POST", .path = path }, e);
}

/* The agent ends with its stdin, as it does when the keeper is killed. */
static void
cut(void)
{
	shutdown(docker.stdio.fd, SHUT_RDWR);
}

static int
start(struct sbx_machine *m, const struct sbx_boot *boot, struct sbx_error *e)
{
	if (sbx_processors_take(&docker.processors, boot->limits.millicpus.value, e) == -1 ||
	    sbx_mounts_prepare(m, boot, false, e) == -1 || sbx_engine_note(address, e) == -1 ||
	    sbx_leftover_note(m->dir, "container", address, e) == -1 || create(m, boot, e) == -1 ||
	    settle_limits(m, boot->limits, e) == -1 ||
	    sbx_docker_root_furnish(&docker.root, m, boot, e) == -1 || attach(m->id, e) == -1 ||
	    sbx_engine_tell(address, "POST", e, "/containers/sbx-%s/start", m->id) == -1)
		return -1;
	docker.limits = boot->limits;
	sbx_json_set_str(m->record, "accounts", "separate");
	sbx_json_set_str(m->record, "pause", "freezer");

	struct sbx_carrier_plan plan = { .console = -1,
		.cut = cut,
		.messages = { .unstarted = "the container could not start the sandbox",
		    .ended = "the container ended",
		    .out_of_disk = sbx_watcher_explain(&boot->limits, true) } };
	return sbx_carrier_start_piped(m, &plan, docker.stdio.fd, e);
}

static int
set_paused(struct sbx_machine *m, bool paused, struct sbx_error *e)
{
	return sbx_engine_tell(address, "POST", e, "/containers/sbx-%s/%s", m->id,
	    paused ? "pause" : "unpause");
}

static int
save(struct sbx_machine *m, int data, json_object *meta, bool last, struct sbx_error *e)
{
	return sbx_docker_root_save(&docker.root, m, data, meta, e);
}

static int
reprieve(struct sbx_machine *m, struct sbx_error *e)
{
	return sbx_watcher_reprieve_container(m, &docker.limits, e);
}

/* The engine refuses to kill what has ended. An image's VOLUME is lost, which is no reason to lose the rest.
 */
static int
end_guest(struct sbx_machine *m, struct sbx_error *e)
{
	sbx_carrier_interrupt();
	sbx_engine_tell(address, "POST", e, "/containers/sbx-%s/kill", m->id);
	docker.root.has_volumes = false;
	return sbx_engine_tell(address, "POST", e, "/containers/sbx-%s/wait", m->id);
}

/* What fails here is left to gc. */
static void
halt(struct sbx_machine *m)
{
	struct sbx_error ignored;

	sbx_carrier_expect_end();
	if (docker.created)
		sbx_engine_remove(address, m->id, &ignored);
	sbx_carrier_halt();
	sbx_engine_close(&docker.stdio);
	if (docker.root.throwaway)
		sbx_engine_tell(address, "DELETE", &ignored, "/images/%s", docker.root.image);
	docker.created = docker.root.throwaway = false;
}

const struct sbx_provider sbx_provider_docker = { .name = "docker",
	.probe = probe,
	.start = start,
	.dial = sbx_carrier_dial,
	.set_paused = set_paused,
	.save = save,
	.reprieve = reprieve,
	.interrupt = sbx_carrier_interrupt,
	.end_guest = end_guest,
	.halt = halt,
	.own_images = true };
