/*
 * Stands in for a runsc that has --allow-suid and keeps its parts in gvisor-bin, as Debian has none such.
 * All but that flag is left to a real one in that directory.
 */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int
main(int argc, char *argv[])
{
	int kept = 0;

	if (argc == 2 && strcmp(argv[1], "flags") == 0)
		return puts("  -allow-suid") == EOF;
	for (int i = 0; i < argc; i++)
		if (strcmp(argv[i], "--allow-suid") != 0)
			argv[kept++] = argv[i];
	argv[kept] = NULL;
	execv("/gvisor-bin/runsc", argv);
	perror("gvisor-bin/runsc");
	return 1;
}
