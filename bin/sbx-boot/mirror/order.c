/* A mirror's life, from its order to its end. */
#include <signal.h>
#include <sys/prctl.h>
#include <time.h>

#include "base/io.h"
#include "sbx-boot/mirror/mirror.h"
#include "sbx-boot/mirror/tree.h"
#include "state/sandbox.h"
#include "wire/message.h"
#include "wire/unix.h"

static json_object *
read_order(struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };

	return sbx_memory_file_read(STDIN_FILENO, SBX_MAX_REQUEST, &text, e) == 0 ?
	    sbx_json_parse(text.data, text.len, e) :
	    NULL;
}

static int
open_tree_of(json_object *order, struct sbx_tree *t, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf source = { 0 };
	SBX_AUTOLIST struct sbx_list patterns = { 0 };

	if (!sbx_json_bool(order, "pooled"))
		clock_gettime(CLOCK_REALTIME, &t->mounted);
	if (sbx_json_path(order, "source", &source, e) == -1 ||
	    sbx_json_words(order, "exclude", &patterns, e) == -1)
		return -1;
	if (sbx_tree_open(t, source.data, e) == -1 ||
	    (t->filter = sbx_filter_new(source.data, &patterns, sbx_json_bool(order, "gitignore"), e)) ==
		NULL)
		return -1;
	/* Later, trouble with git's rules could reach the sandbox only as an errno. */
	return sbx_filter_leaves_out(t->filter, "name", false, e) != -1 ? 0 : -1;
}

static int
begin_baseline(json_object *order, int sandbox, struct sbx_baseline *b, struct sbx_error *e)
{
	SBX_AUTOPUT json_object *about = SBX_OBJECT(SBX_BOOL("lazy", true));

	sbx_json_merge(about, order);
	sbx_json_unset(about, "id");
	sbx_json_unset(about, "pooled");
	return sbx_baseline_begin(b, sandbox, e) == 0 ? sbx_baseline_publish(b, about, e) : -1;
}

static int
prepare(json_object *order, struct sbx_tree *t, struct sbx_baseline *b, struct sbx_error *e)
{
	if (sbx_json_bool(order, "system"))
		return sbx_tree_open_system(t, e);

	SBX_AUTOCLOSE int sandbox = sbx_sandbox_open(sbx_json_str(order, "id"), e);
	const char *copy = sbx_json_str(order, "copy");

	if (sandbox == -1 || open_tree_of(order, t, e) == -1)
		return -1;
	if (copy != NULL)
		return sbx_mirror_copy(t, sandbox, copy, e);
	if (sbx_json_get(order, "path") == NULL && sbx_json_get(order, "path_b64") == NULL)
		return 0;
	t->baseline = b;
	return begin_baseline(order, sandbox, b, e);
}

/* If the keeper has died before the signal was set, the socket is closed or soon will be. */
int
sbx_mirror_main(void)
{
	SBX_AUTO(sbx_tree_close) struct sbx_tree tree = { .top = -1 };
	SBX_AUTO(sbx_baseline_close) struct sbx_baseline baseline = SBX_NO_BASELINE;
	struct sbx_mirror_owner owner;
	struct sbx_error e;
	int device;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	prctl(PR_SET_NAME, "sbx-mirror");
	sbx_allow_many_files();

	SBX_AUTOPUT json_object *order = read_order(&e);
	if (order == NULL || prepare(order, &tree, &baseline, &e) == -1) {
		sbx_reply_error(STDOUT_FILENO, &e);
		return 1;
	}

	SBX_AUTOPUT json_object *reply =
	    SBX_OBJECT(SBX_INT("mode", tree.nodes[SBX_TOP_NODE].entry.mode & 0777));
	sbx_reply(STDOUT_FILENO, reply);
	if (sbx_json_get(order, "copy") != NULL)
		return 0;
	if (sbx_recv_fds(STDOUT_FILENO, &owner, sizeof(owner), &device, 1) != sizeof(owner))
		return 1;
	return sbx_mirror_serve(&tree, device, owner) == 0 ? 0 : 1;
}
