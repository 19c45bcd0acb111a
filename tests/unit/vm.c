/* What the keeper takes from a VMM's jail, where a VMM that has been taken over can put anything. */
#include "sbx-boot/vm/vm.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/remove.h"
#include "tap.h"
#include "wire/unix.h"

static bool
is_called(int listener)
{
	SBX_AUTOCLOSE int caller = accept(listener, NULL, NULL);

	return caller != -1;
}

static void
a_link_leads_to_no_socket(void)
{
	char path[] = "/tmp/sbx-jail-XXXXXX";
	SBX_AUTOCLOSE int host = mkdtemp(path) != NULL ? open(path, SBX_O_DIR) : -1;
	SBX_AUTOCLOSE int run = mkdirat(host, "run", 0700) == 0 ? openat(host, "run", SBX_O_DIR) : -1;
	SBX_AUTOCLOSE int own = sbx_unix_listen(run, "own");
	SBX_AUTOCLOSE int other = sbx_unix_listen(host, "other");
	const struct sbx_vm vm = { .run = run };
	struct sbx_error e;

	CHECK(other != -1 && symlinkat("../other", run, "planted") == 0, path);
	CHECK(sbx_vm_connect(&vm, "planted") == -1 && errno == ENOTSOCK, NULL);
	CHECK(!is_called(other), NULL);

	SBX_AUTOCLOSE int genuine = sbx_vm_connect(&vm, "own");
	CHECK(genuine != -1 && is_called(own), NULL);
	CHECK(sbx_remove_tree(AT_FDCWD, path, SBX_REMOVE_FORCE, &e) == 0, e.msg);
}

TESTS({ "a link in a VMM's jail leads the keeper to no other socket", a_link_leads_to_no_socket })
