/*
 * Asks for an image as a provider would, so that tests can look at the result without a hypervisor.
 *
 *   image-parts disk NAME FILE   links its disk to FILE
 *   image-parts own NAME         prints its tree for the caller's own id
 *   image-parts usual NAME       prints its tree for the ids that sandboxes get
 *
 * Several layers are copied into one tree in the working directory.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "cli/cli.h"
#include "image/fold.h"
#include "image/tree.h"
#include "sbx-boot/vm/disk.h"
#include "state/home.h"

static struct sbx_fold fold;

static int
copy_layers(void *dir, struct sbx_error *e)
{
	return sbx_fold_copy(&fold, 0, *(int *)dir, e);
}

static int
print_tree(const struct sbx_stack *stack, struct sbx_error *e)
{
	char path[PATH_MAX] = "flat.XXXXXX";

	if (stack->count == 1) {
		sbx_stack_path(stack, 0, "root", path);
		printf("%s/%s\n", sbx_home_path(), path);
		return 0;
	}

	int dir = mkdtemp(path) != NULL && chmod(path, 0777) == 0 ? open(path, O_PATH) : -1;
	if (sbx_fold_open(&fold, stack, sbx_home_open(".", e), e) == -1 ||
	    sbx_image_enter(&stack->ids, copy_layers, &dir, e) == -1)
		return -1;
	printf("%s/root\n", path);
	return 0;
}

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
	json_object_put(image.config);
	return print_tree(&image.stack, &e) == 0 ? 0 : sbx_cli_fail(&e, 1);
}
