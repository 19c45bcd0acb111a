#include "diagnose.h"

#include <bsd/string.h>
#include <elf.h>
#include <endian.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/io.h"
#include "base/text.h"
#include "base/words.h"
#include "spec/env.h"

#ifdef __x86_64__
#define NATIVE EM_X86_64
#else
#define NATIVE EM_AARCH64
#endif

/* The kernel reads this much of a script, and follows as many interpreters. */
enum { HEAD_BYTES = 256, MAX_INTERPRETERS = 4, MAX_SEGMENTS = 64 };

/* Says so in e, and is true. */
#define FOUND(e, ...) (sbx_error_set(e, SBX_INVALID, __VA_ARGS__), true)

static const char *
machine_name(unsigned machine)
{
	static const char *const names[] = { [EM_386] = "x86",
		[EM_MIPS] = "MIPS",
		[EM_PPC64] = "PowerPC",
		[EM_S390] = "s390",
		[EM_ARM] = "ARM",
		[EM_X86_64] = "x86-64",
		[EM_AARCH64] = "arm64",
		[EM_RISCV] = "RISC-V" };

	return machine < SBX_COUNT(names) && names[machine] != NULL ? names[machine] : "another processor";
}

static bool
read_loader(int fd, const Elf64_Ehdr *header, char loader[HEAD_BYTES])
{
	Elf64_Phdr segment;

	for (size_t i = 0; i < header->e_phnum && i < MAX_SEGMENTS; i++)
		if (pread(fd, &segment, sizeof(segment), (off_t)(header->e_phoff + i * sizeof(segment))) ==
			sizeof(segment) &&
		    segment.p_type == PT_INTERP)
			return pread(fd, loader, HEAD_BYTES - 1, (off_t)segment.p_offset) > 0;
	return false;
}

static bool
examine_elf(int fd, const Elf64_Ehdr *header, const char *name, struct sbx_error *e)
{
	unsigned machine = header->e_ident[EI_DATA] == ELFDATA2MSB ? be16toh(header->e_machine) :
								     le16toh(header->e_machine);
	char loader[HEAD_BYTES] = "";

	if (machine != NATIVE && machine != (NATIVE == EM_X86_64 ? EM_386 : EM_ARM))
		return FOUND(e, "%.200s is built for %s: use a build or an image for %s", name,
		    machine_name(machine), machine_name(NATIVE));
	if (header->e_ident[EI_CLASS] == ELFCLASS32)
		return FOUND(e, "%.200s is a 32-bit program%s", name, platform.advice_32_bits);
	return read_loader(fd, header, loader) && access(loader, F_OK) == -1 &&
	    FOUND(e,
		"%.200s needs the dynamic loader %s, which the image lacks: use an image with %s, or a static build",
		name, loader,
		strstr(loader, "musl") != NULL ? "musl" : "the C library that it was built for");
}

/* Opens an executable file, as the command would find it. */
static int
open_file(const struct program *p, const char *name)
{
	SBX_AUTOCLOSE int cwd = open(p->cwd.data, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct stat st;

	if (fstatat(cwd, name, &st, 0) == -1)
		return -1;
	errno = EACCES;
	return S_ISREG(st.st_mode) && (st.st_mode & 0111) ?
	    openat(cwd, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) :
	    -1;
}

/* Returns whether an executable file, or an interpreter that it leads to, has a defect. */
static bool
examine(const struct program *p, const char *path, struct sbx_error *e)
{
	char name[PATH_MAX];

	strlcpy(name, path, sizeof(name));
	for (int depth = 0; depth <= MAX_INTERPRETERS; depth++) {
		SBX_AUTOCLOSE int fd = open_file(p, name);
		union {
			char text[HEAD_BYTES + 1];
			Elf64_Ehdr elf;
		} head = { "" };

		if (fd == -1 && depth > 0 && errno == ENOENT)
			return FOUND(e,
			    "%.200s needs the interpreter %.200s, which the image lacks: install it, or use an image that has it",
			    path, name);
		if (fd == -1 || pread(fd, head.text, HEAD_BYTES, 0) <= 0)
			return false;
		if (sbx_after(head.text, ELFMAG) != NULL)
			return examine_elf(fd, &head.elf, name, e);
		if (sbx_after(head.text, "MZ") != NULL || sbx_after(head.text, "\xcf\xfa\xed\xfe") != NULL)
			return FOUND(e, "%.200s is built for %s: use a build for Linux", name,
			    head.text[0] == 'M' ? "Windows" : "macOS");
		if (sbx_after(head.text, "\xef\xbb\xbf#!") != NULL)
			return FOUND(e, "%.200s has a byte order mark before its #!: save it without one",
			    name);
		if (sbx_after(head.text, "#!") == NULL)
			return false;

		char *interpreter = head.text + 2 + strspn(head.text + 2, " \t");
		if (interpreter[strcspn(interpreter, "\r\n")] == '\r')
			return FOUND(e,
			    "%.200s has Windows line ends, which spoil its #! line: convert it, as dos2unix does",
			    name);
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(interpreter, " \t\n"), interpreter);
	}
	return false;
}

bool
next_candidate(const char **dirs, const char *name, char path[PATH_MAX])
{
	while (*dirs != NULL) {
		const char *dir = *dirs;
		int len = (int)strcspn(dir, ":");

		*dirs = dir[len] == ':' ? dir + len + 1 : NULL;
		if (snprintf(path, PATH_MAX, "%.*s%s%s", len, dir, len > 0 ? "/" : "", name) < PATH_MAX)
			return true;
	}
	return false;
}

/* Finds what has that name, be it only a link to nothing. */
static bool
locate(const struct program *p, const char *name, char path[PATH_MAX], struct stat *st)
{
	SBX_AUTOCLOSE int cwd = open(p->cwd.data, O_PATH | O_DIRECTORY | O_CLOEXEC);
	const char *dirs = strchr(name, '/') != NULL ? "" : sbx_env_get(&p->env, "PATH");

	while (name[0] != '\0' && next_candidate(&dirs, name, path))
		if (fstatat(cwd, path, st, 0) == 0 || fstatat(cwd, path, st, AT_SYMLINK_NOFOLLOW) == 0)
			return true;
	return false;
}

static bool
explain_start(const struct program *p, int why, struct sbx_error *e)
{
	const char *name = p->argv.items[0];
	char path[PATH_MAX], target[HEAD_BYTES] = "";
	struct stat st;

	if (!locate(p, name, path, &st)) {
		if (why == EACCES)
			return FOUND(e, "a directory on the way is closed to %s: try -u root",
			    p->account.pw.name);
		if (strchr(name, ' ') != NULL)
			return FOUND(e, "that is one word: a command line needs -c");
		return FOUND(e,
		    "a sandbox has only its image's files: choose another image with -i, or copy the program in");
	}
	if (S_ISLNK(st.st_mode) && readlink(path, target, sizeof(target) - 1) > 0)
		return FOUND(e,
		    "%.200s is a link to %s, which is not in the image or is closed to %s: copy the program in",
		    path, target, p->account.pw.name);
	if (S_ISDIR(st.st_mode))
		return FOUND(e, "%.200s is a directory", path);
	if (why == EACCES && access(path, X_OK) == -1)
		return FOUND(e, "%.200s has mode %03o: make it executable with chmod", path,
		    st.st_mode & 0777);
	if (why == EPERM && getxattr(path, "security.capability", NULL, 0) > 0)
		return FOUND(e,
		    "%.200s asks for a capability that the sandbox does not give: run a copy made with cp, or use a virtual machine",
		    path);
	return examine(p, path, e) ||
	    (why == ENOEXEC &&
		FOUND(e, "%.200s is no program and has no #! line: add one, or name its interpreter", path));
}

void
diagnose_start(const struct program *p, int why, struct sbx_error *e)
{
	struct sbx_error cause;

	if ((why == ENOENT || why == EACCES || why == ENOEXEC || why == EPERM) &&
	    explain_start(p, why, &cause))
		sbx_error_set(e, e->code, "%s; %s", e->msg, cause.msg);
}

/* A shell reports no more than the status, so the programs that the command names are looked at. */
bool
diagnose_exit(const struct program *p, int status, struct sbx_error *e)
{
	SBX_AUTOLIST struct sbx_list words = { 0 };
	char path[PATH_MAX];
	struct stat st;

	if (status != 126 && status != 127 && status != 128 + SIGSYS)
		return false;
	sbx_words_of_command(&p->argv, &words);
	for (size_t i = 0; i < words.len; i++)
		if (locate(p, words.items[i], path, &st) && examine(p, path, e))
			return true;
	return status == 128 + SIGSYS && platform.filter_kills_32_bits &&
	    FOUND(e, "status %d is that of a bad system call, most often by a 32-bit program" NO_32_BITS,
		status);
}
