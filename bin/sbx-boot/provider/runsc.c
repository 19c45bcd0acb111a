#include "sbx-boot/provider/runsc.h"

#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/program.h"
#include "base/text.h"
#include "state/home.h"

/* Links in $SBX_HOME. The text of each starts by naming one runsc and one boot of the host. */
#define PROOF "runsc-works"
#define FLAGS "runsc-flags"

#define SETUID_FLAG "-allow-suid"

enum { NOTE_SIZE = 160 };

bool
sbx_runsc_installed(void)
{
	char path[PATH_MAX];

	return sbx_setting("SBX_RUNSC") != NULL || sbx_find_program("runsc", path);
}

static void
identify(const struct sbx_runsc *r, struct sbx_buf *name)
{
	struct sbx_error ignored;
	struct stat st = { 0 };

	stat(r->program, &st);
	sbx_read_file(AT_FDCWD, "/proc/sys/kernel/random/boot_id", 64, name, &ignored);
	sbx_buf_printf(name, "%llu %lld;", (unsigned long long)st.st_ino, (long long)st.st_ctime);
}

/* Returns what the link says of this runsc, or NULL if it is about another. */
static const char *
recall(const struct sbx_runsc *r, const char *link, char text[NOTE_SIZE])
{
	SBX_AUTOBUF struct sbx_buf name = { 0 };
	struct sbx_error ignored;
	SBX_AUTOCLOSE int home = sbx_home_open(".", &ignored);
	ssize_t len = readlinkat(home, link, text, NOTE_SIZE - 1);

	if (len == -1)
		return NULL;
	text[len] = '\0';
	identify(r, &name);
	return sbx_after(text, name.data);
}

/* What cannot be stored is found out again. */
static void
remember(const struct sbx_runsc *r, const char *link, const char *fact)
{
	SBX_AUTOBUF struct sbx_buf text = { 0 };
	struct sbx_error ignored;
	SBX_AUTOCLOSE int home = sbx_home_open(".", &ignored);

	identify(r, &text);
	sbx_buf_puts(&text, fact);
	unlinkat(home, link, 0);
	if (symlinkat(text.data, home, link) == -1)
		return;
}

/* A release is judged by its flags, since a build from source has no version. */
static int
learn_flags(struct sbx_runsc *r, struct sbx_error *e)
{
	SBX_AUTOBUF struct sbx_buf said = { 0 };
	char text[NOTE_SIZE];
	const char *known = recall(r, FLAGS, text);

	if (known != NULL) {
		r->setuid = strcmp(known, SETUID_FLAG) == 0;
		return 0;
	}
	if (sbx_program_run("runsc", (char *[]){ r->program, "flags", NULL }, &said, e) == -1)
		return sbx_refuse(e, SBX_UNSUPPORTED, "'%s flags' failed: %.200s", r->program,
		    said.len > 0 ? said.data : e->msg);
	r->setuid = said.len > 0 && strstr(said.data, " " SETUID_FLAG "\n") != NULL;
	remember(r, FLAGS, r->setuid ? SETUID_FLAG : "");
	return 0;
}

int
sbx_runsc_find(struct sbx_runsc *r, struct sbx_error *e)
{
	char found[PATH_MAX];
	const char *named = sbx_setting("SBX_RUNSC"), *path = named != NULL ? named : found;
	struct stat st;

	if (named == NULL && !sbx_find_program("runsc", found))
		return sbx_refuse(e, SBX_UNSUPPORTED, "runsc is not installed (Debian package runsc)");
	if (realpath(path, r->program) == NULL || access(r->program, X_OK) == -1)
		return sbx_refuse(e, SBX_UNSUPPORTED, "%s (%s): %s", named != NULL ? "SBX_RUNSC" : "runsc",
		    path, strerror(errno));
	if (sbx_format(r->parts, sizeof(r->parts), e, "%.*s/" SBX_RUNSC_PARTS,
		(int)(strrchr(r->program, '/') - r->program), r->program) == -1)
		return -1;
	if (stat(r->parts, &st) == -1 || !S_ISDIR(st.st_mode))
		r->parts[0] = '\0';
	return learn_flags(r, e);
}

bool
sbx_runsc_has_worked(const struct sbx_runsc *r)
{
	char text[NOTE_SIZE];

	return recall(r, PROOF, text) != NULL;
}

void
sbx_runsc_note_success(const struct sbx_runsc *r)
{
	if (!sbx_runsc_has_worked(r))
		remember(r, PROOF, "");
}
