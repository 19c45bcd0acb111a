#include "sbx-image/unedit.h"

#include <sys/wait.h>

#include "base/program.h"
#include "edits/edits.h"

/* The sandbox may have written every path and link that this follows, so a child has the tree as its root. */
int
sbx_unedit(struct sbx_rootfs *r, void *unused, struct sbx_error *e)
{
	pid_t pid = fork();

	if (pid == 0) {
		bool done = fchdir(r->root) == 0 && chroot(".") == 0 && sbx_journal_undo() &&
		    sbx_resolver_files_undo();

		_exit(done ? 0 : errno != 0 ? errno : EIO);
	}

	int status = pid != -1 ? sbx_wait(pid) : -1;
	if (status == 0)
		return 0;
	return sbx_fail(e,
	    status == -1	  ? errno :
		WIFEXITED(status) ? WEXITSTATUS(status) :
				    EINTR,
	    "take the sandbox's CA and resolver out of the image");
}
