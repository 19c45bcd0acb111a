/* What a confined process can do, and what it cannot. */
#include "jail/confine.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "tap.h"

static char dir[] = "/tmp/confine-XXXXXX", made[64];
static struct sbx_error error;

static int
run_plan(const struct sbx_confine_plan *plan, struct sbx_error *e)
{
	struct sbx_confined c;

	return sbx_confine_start(&c, plan, e) == 0 ? sbx_confine_finish(&c, e) : -1;
}

static int
confined(int (*run)(void *, struct sbx_error *), void *arg)
{
	return run_plan(&(struct sbx_confine_plan){ .name = "the test", .run = run, .arg = arg }, &error);
}

/* Anyone may write there, so that only the filter stands in the way. */
static void
make_dir(void)
{
	memcpy(strchr(dir, '-') + 1, "XXXXXX", sizeof("XXXXXX"));
	CHECK(mkdtemp(dir) != NULL && chmod(dir, 0777) == 0, dir);
	snprintf(made, sizeof(made), "%s/made", dir);
}

static bool
refused(long result)
{
	return result == -1 && errno == EPERM;
}

static int
use_files(void *arg, struct sbx_error *e)
{
	struct stat st;

	return refused(open("/etc/passwd", O_RDONLY)) && refused(open(made, O_WRONLY | O_CREAT, 0600)) &&
	    refused(mkdir(made, 0700)) && refused(symlink("/", made)) && refused(stat("/etc/passwd", &st));
}

static void
it_opens_no_file(void)
{
	make_dir();
	CHECK(confined(use_files, NULL) == 1, error.msg);
	CHECK(rmdir(dir) == 0, "it made something");
}

static int
run_program(void *arg, struct sbx_error *e)
{
	char *argv[] = { "touch", made, NULL };

	return refused(execv("/usr/bin/touch", argv)) &&
	    refused(syscall(SYS_execveat, AT_FDCWD, "/usr/bin/touch", argv, NULL, 0)) &&
	    refused(syscall(SYS_clone, SIGCHLD, NULL, NULL, NULL, NULL)) &&
	    refused(syscall(SYS_mmap, NULL, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static void
it_runs_no_program(void)
{
	make_dir();
	CHECK(confined(run_program, NULL) == 1, error.msg);
	CHECK(rmdir(dir) == 0, "the program ran");
}

static int
reach_out(void *parent, struct sbx_error *e)
{
	pid_t pid = *(pid_t *)parent;

	return refused(socket(AF_UNIX, SOCK_STREAM, 0)) && refused(socket(AF_INET, SOCK_STREAM, 0)) &&
	    refused(kill(pid, SIGKILL)) && refused(ptrace(PTRACE_SEIZE, pid, NULL, NULL)) &&
	    refused(fcntl(0, F_SETOWN, pid)) && refused(fcntl(0, F_SETFL, O_ASYNC));
}

static void
it_reaches_no_socket_or_process(void)
{
	CHECK(confined(reach_out, &(pid_t){ getpid() }) == 1, error.msg);
}

static int
count_descriptors(void *result, struct sbx_error *e)
{
	int count = 0;

	for (int fd = 0; fd < 64; fd++)
		count += fcntl(fd, F_GETFL) != -1;
	snprintf(result, 16, "%s", getenv("PATH") != NULL ? "environment" : "none");
	return count;
}

static void
it_has_only_what_it_is_given(void)
{
	SBX_AUTOCLOSE int given = open("/dev/null", O_RDONLY), other = open("/dev/null", O_RDONLY);
	char said[16] = "";
	struct sbx_confine_plan plan = { .name = "the test",
		.run = count_descriptors,
		.arg = said,
		.fds = { given },
		.fd_count = 1,
		.result = said,
		.result_size = sizeof(said) };

	/* The second is for its report. */
	CHECK(run_plan(&plan, &error) == 2, error.msg);
	CHECK(strcmp(said, "none") == 0, said);
}

static int
lie(void *arg, struct sbx_error *e)
{
	memset(e, '\033', sizeof(*e));
	return -7;
}

static int
die(void *arg, struct sbx_error *e)
{
	_exit(0);
}

static void
its_report_is_checked(void)
{
	CHECK(confined(lie, NULL) == -1 && error.code == SBX_INTERNAL, NULL);
	CHECK(strnlen(error.msg, sizeof(error.msg)) < sizeof(error.msg) && !strchr(error.msg, '\033'), NULL);
	CHECK(confined(die, NULL) == -1 && error.code == SBX_CORRUPT, error.msg);
}

static int
stay(void *fd, struct sbx_error *e)
{
	sbx_write_all(*(int *)fd, "", 1);
	return poll(NULL, 0, 30000) + (int)write(*(int *)fd, "", 1);
}

static void
it_dies_with_its_parent(void)
{
	int ends[2];
	char byte;

	CHECK(pipe(ends) == 0, NULL);
	if (fork() == 0) {
		struct sbx_confine_plan plan = {
			.name = "the test", .run = stay, .arg = &ends[1], .fds = { ends[1] }, .fd_count = 1
		};

		_exit(sbx_confine_start(&(struct sbx_confined){ 0 }, &plan, &error) == -1 ||
		    read(ends[0], &byte, 1) != 1);
	}
	close(ends[1]);

	int status;
	CHECK(wait(&status) > 0 && status == 0, NULL);
	CHECK(read(ends[0], &byte, 1) == 0, "it outlived its parent");
	close(ends[0]);
}

TESTS({ "it opens no file", it_opens_no_file }, { "it runs no program", it_runs_no_program },
    { "it reaches no socket or process", it_reaches_no_socket_or_process },
    { "it has only what it is given", it_has_only_what_it_is_given },
    { "its report is checked", its_report_is_checked },
    { "it dies with its parent", it_dies_with_its_parent })
