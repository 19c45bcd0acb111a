/*
 * Asks for an image as a provider would, so that tests can look at the result without a hypervisor.
 *
 *   image-parts disk NAME FILE   links its disk to FILE
 *   image-parts own NAME         prints its tree for the caller's own id
 *   image-parts usual NAME       prints its tree for the ids that sandboxes get
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "cli/cli.h"
#include "image/image.h"
#include "sbx-boot/vm/disk.h"
#include "state/home.h"

int
main(int argc, char *argv[])
{
	struct sbx_idmap ids = { .uid = geteuid(), .gid = getegid() };
	struct sbx_image image;
	struct sbx_error e;

	if (argc == 4)
		return sbx_image_disk(argv[2], AT_FDCWD, argv[3], NULL, &e) == 0 ? 0 : sbx_cli_fail(&e, 1);
	if (argc != 3)
		return SBX_EXIT_USAGE;
	if (strcmp(argv[1], "usual") == 0)
		sbx_idmap_find(&ids);
	if (sbx_image_open(argv[2], &ids, &image, &e) == -1)
		return sbx_cli_fail(&e, 1);
	printf("%s/%s\n", sbx_home_path(), image.tree);
	json_object_put(image.config);
	return 0;
}
