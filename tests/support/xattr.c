/* xattr FILE NAME [VALUE] prints or sets an extended attribute, which BusyBox cannot. */
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

int
main(int argc, char *argv[])
{
	char value[256];

	if (argc == 4)
		return setxattr(argv[1], argv[2], argv[3], strlen(argv[3]), 0) == -1;

	ssize_t n = argc == 3 ? getxattr(argv[1], argv[2], value, sizeof(value)) : -1;
	return n == -1 || fwrite(value, 1, (size_t)n, stdout) != (size_t)n;
}
