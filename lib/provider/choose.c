#include <stdio.h>
#include <string.h>

#include "base/program.h"
#include "boot/launch.h"
#include "boot/settings.h"
#include "provider/provider.h"

const struct sbx_provider *const sbx_providers[] = { &sbx_provider_firecracker, &sbx_provider_qemu,
	&sbx_provider_gvisor, &sbx_provider_ns, NULL };

static bool
will_do(const struct sbx_provider *provider, const struct sbx_boot *boot)
{
	enum sbx_isolation isolation;
	struct sbx_error ignored;

	return provider->probe(boot, false, &isolation, &ignored) == 0 && isolation >= boot->min_isolation;
}

bool
sbx_provider_is_auto(const char *name)
{
	return name == NULL || name[0] == '\0' || strcmp(name, "auto") == 0;
}

int
sbx_provider_choose(const struct sbx_boot *boot, const struct sbx_provider **own, char path[PATH_MAX],
    struct sbx_error *e)
{
	const char *name = boot->provider != NULL ? boot->provider : getenv("SBX_PROVIDER");
	bool automatic = sbx_provider_is_auto(name);
	char tool[16 + SBX_NAME_SIZE];

	for (size_t i = 0; (*own = sbx_providers[i]) != NULL; i++)
		if (automatic ? will_do(*own, boot) : strcmp(name, (*own)->name) == 0)
			return 0;
	if (automatic)
		return sbx_refuse(e, SBX_UNSUPPORTED,
		    "no provider here gives %s isolation; sbx-doctor says why",
		    sbx_isolation_name(boot->min_isolation));
	if (sbx_name_check(name, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "SBX_PROVIDER: %s", e->msg);

	snprintf(tool, sizeof(tool), "sbx-boot-%s", name);
	if ((sbx_find_sibling(tool, path, e) == 0 && access(path, X_OK) == 0) || sbx_find_program(tool, path))
		return 0;
	return sbx_refuse(e, SBX_UNSUPPORTED, "no provider %s: %s is not on PATH", name, tool);
}

const struct sbx_provider *
sbx_provider_own(struct sbx_boot *boot, struct sbx_error *e)
{
	const struct sbx_provider *own;
	char path[PATH_MAX];

	if (sbx_boot_resolve(boot, e) == -1 || sbx_provider_choose(boot, &own, path, e) == -1)
		return NULL;
	if (own == NULL)
		sbx_error_set(e, SBX_UNSUPPORTED,
		    "snapshots and pools need a provider that comes with sbx, not %s", path);
	return own;
}

int
sbx_launch_own(struct sbx_boot *boot, const struct sbx_cli *cli, char *argv[])
{
	struct sbx_error e;
	const struct sbx_provider *provider = sbx_provider_own(boot, &e);

	return provider != NULL ? sbx_launch(provider, boot, cli, argv) : sbx_boot_fail(cli, &e);
}
