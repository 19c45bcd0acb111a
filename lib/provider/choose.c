#include <stdio.h>
#include <string.h>

#include "base/program.h"
#include "provider/provider.h"

const struct sbx_known_provider sbx_known_providers[] = {
	{ "ns", "sbx-boot-ns", SBX_CONTAINER },
	{ NULL, NULL, SBX_CONTAINER },
};

static bool
find_tool(const char *tool, char path[PATH_MAX])
{
	struct sbx_error e;

	return (sbx_find_sibling(tool, path, &e) == 0 && access(path, X_OK) == 0) ||
	    sbx_find_program(tool, path);
}

int
sbx_provider_choose(const struct sbx_boot *boot, char path[PATH_MAX], struct sbx_error *e)
{
	const char *name = boot->provider != NULL ? boot->provider : getenv("SBX_PROVIDER");
	char tool[16 + SBX_NAME_SIZE];

	if (name == NULL || name[0] == '\0' || strcmp(name, "auto") == 0) {
		for (const struct sbx_known_provider *p = sbx_known_providers; p->name != NULL; p++)
			if (p->isolation >= boot->min_isolation && find_tool(p->tool, path))
				return 0;
		return sbx_refuse(e, SBX_UNSUPPORTED, "no provider here gives %s isolation",
		    sbx_isolation_name(boot->min_isolation));
	}
	if (sbx_name_check(name, e) == -1)
		return sbx_refuse(e, SBX_INVALID, "SBX_PROVIDER: %s", e->msg);
	snprintf(tool, sizeof(tool), "sbx-boot-%s", name);
	if (!find_tool(tool, path))
		return sbx_refuse(e, SBX_UNSUPPORTED, "no provider %s: %s is not on PATH", name, tool);
	return 0;
}
