/* Gives the guest its identity. This may repeat, so nothing that it finds is trusted. */
#include <string.h>
#include <sys/stat.h>

#include "account.h"
#include "agent.h"
#include "base/io.h"
#include "base/text.h"
#include "entrypoint.h"
#include "relink.h"
#include "spec/env.h"
#include "trust.h"
#include "wire/message.h"

static int
replace_file(const char *path, const char *text, struct sbx_error *e)
{
	if (platform.overwrite_file != NULL && platform.overwrite_file(path, text))
		return 0;
	if (unlink(path) == 0 || errno != EBUSY)
		return sbx_create_file(AT_FDCWD, path, 0644, text, e);

	/* A container's engine has mounted a file there. */
	SBX_AUTOCLOSE int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
	return fd != -1 && sbx_write_all(fd, text, strlen(text)) == 0 ? 0 :
									sbx_fail(e, errno, "write %s", path);
}

/* Lines that came with the image or the snapshot stay, but for those that we write ourselves. */
static void
add_other_hosts(struct sbx_buf *hosts)
{
	SBX_AUTOBUF struct sbx_buf former = { 0 };
	SBX_AUTOCLOSE int fd = open("/etc/hosts", SBX_O_FILE);
	struct sbx_error e;

	if (fd == -1 || sbx_read_fd(fd, "/etc/hosts", 16 << 20, &former, &e) == -1)
		return;
	for (char *rest = former.data, *line; (line = strsep(&rest, "\n")) != NULL;)
		if (line[0] != '\0' && strcmp(line, "127.0.0.1\tlocalhost") != 0 &&
		    strcmp(line, "::1\tlocalhost") != 0 && sbx_after(line, "127.0.1.1\t") == NULL)
			sbx_buf_printf(hosts, "%s\n", line);
}

static int
write_identity(const char *hostname, const char *machine_id, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf name = { 0 }, hosts = { 0 }, machine = { 0 };

	/* Where it cannot be set, the container was made with it. */
	if (platform.set_hostname != NULL && platform.set_hostname(hostname, strlen(hostname)) == -1)
		return sbx_fail(e, errno, "set the host name");
	sbx_buf_printf(&name, "%s\n", hostname);
	sbx_buf_printf(&hosts, "127.0.0.1\tlocalhost\n::1\tlocalhost\n127.0.1.1\t%s\n", hostname);
	add_other_hosts(&hosts);
	sbx_buf_printf(&machine, "%.32s\n", machine_id);
	if (sbx_make_dirs(AT_FDCWD, "/etc", 0755, e) == -1 ||
	    replace_file("/etc/hostname", name.data, e) == -1 ||
	    replace_file("/etc/hosts", hosts.data, e) == -1)
		return -1;
	return replace_file("/etc/machine-id", machine.data, e);
}

/* The path is kept with its links resolved, so that a link found in it later can be refused. */
static int
set_fs_root(const char *path, struct sbx_error *e)
{
	struct account user;
	bool made = access(path, F_OK) == -1;

	if (sbx_make_dirs(AT_FDCWD, path, 0755, e) == -1)
		return sbx_refuse(e, e->code, "--fs-root: %s", e->msg);

	char *resolved = realpath(path, NULL);
	if (resolved == NULL)
		return sbx_fail(e, errno, "--fs-root %s", path);
	free(agent.fs_root);
	agent.fs_root = resolved;
	if (made && account_find(NULL, &user, e) == 0) {
		SBX_AUTOCLOSE int dir = open(resolved, SBX_O_DIR | O_NOFOLLOW);

		account_give(&user, dir);
	}
	return 0;
}

/* What the sandbox was given beats what its image asks for. */
static int
take_settings(json_object *request, struct sbx_buf *fs_root, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list own = { 0 };
	json_object *config = sbx_json_get(request, "config");
	const char *user = sbx_json_str(config, "user"), *workdir = sbx_json_str(config, "workdir");
	int given = sbx_json_bytes(request, "fs_root", fs_root, e);

	entrypoint_keep(config);
	free(agent.user);
	agent.user = user != NULL ? sbx_must(strdup(user)) : NULL;
	free(agent.workdir);
	agent.workdir = workdir != NULL ? sbx_must(strdup(workdir)) : NULL;
	sbx_list_free(&agent.env);
	if (given == -1 || sbx_json_words(config, "env", &agent.env, e) == -1 ||
	    sbx_json_words(request, "env", &own, e) == -1)
		return -1;
	for (size_t i = 0; i < own.len; i++)
		sbx_env_put(&agent.env, own.items[i]);
	agent.fs_root_given = given == 1;
	if (given == 0)
		sbx_buf_puts(fs_root, workdir != NULL ? workdir : "/workspace");
	return 0;
}

int
op_environment(struct call *call, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf fs_root = { 0 };

	if (take_settings(call->request, &fs_root, e) == -1 || set_fs_root(fs_root.data, e) == -1)
		return -1;
	/* The gateway's clients count on that account and its home, whichever is the default. */
	account_add_user();
	sbx_reply(call->conn, NULL);
	return 0;
}

static int
catch_up(json_object *request, struct sbx_error *e)
{
	return platform.catch_up != NULL ? platform.catch_up(request, e) : 0;
}

static int
freeze(bool frozen, struct sbx_error *e)
{
	if (platform.freeze != NULL && platform.freeze(frozen, e) == -1)
		return -1;
	workload_clock_hold(frozen);
	return 0;
}

int
op_clock(struct call *call, struct sbx_error *e)
{
	if (catch_up(call->request, e) == -1 || freeze(false, e) == -1)
		return -1;
	sbx_reply(call->conn, NULL);
	return 0;
}

int
op_freeze(struct call *call, struct sbx_error *e)
{
	if (freeze(true, e) == -1)
		return -1;
	sbx_reply(call->conn, NULL);
	return 0;
}

int
op_claim(struct call *call, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf fs_root = { 0 };
	const char *hostname = sbx_json_str(call->request, "hostname");
	const char *machine_id = sbx_json_str(call->request, "machine_id");
	SBX_AUTOPUT json_object *reply = sbx_json_object();

	if (hostname == NULL || machine_id == NULL)
		return sbx_refuse(e, SBX_INVALID, "a claim needs \"hostname\" and \"machine_id\"");
	network_stop();
	workload_set_expired(false);
	if (take_settings(call->request, &fs_root, e) == -1 || catch_up(call->request, e) == -1 ||
	    write_identity(hostname, machine_id, e) == -1 ||
	    (platform.finish_start != NULL && platform.finish_start(e) == -1))
		return -1;
	if (agent.user == NULL)
		account_add_user();
	if (!sbx_json_bool(call->request, "keep_trust"))
		trust_forget();
	/* After a later claim, programs go on that may read them before the network is back. */
	if (agent.fs_root == NULL)
		network_restore_files();
	if (access("/tmp", F_OK) == -1 && mkdir("/tmp", 0700) == 0 && chmod("/tmp", 01777) == -1)
		return sbx_fail(e, errno, "make /tmp");
	if (volumes_claim(call->request, e) == -1 || set_fs_root(fs_root.data, e) == -1 ||
	    (sbx_json_bool(call->request, "relink") && !volumes_have(agent.fs_root) &&
		relink(agent.fs_root, e) == -1) ||
	    freeze(false, e) == -1)
		return -1;
	sbx_json_set_bool(reply, "hook", faccessat(AT_FDCWD, SBX_CLAIM_HOOK, F_OK, AT_SYMLINK_NOFOLLOW) == 0);
	sbx_reply(call->conn, reply);
	return 0;
}
