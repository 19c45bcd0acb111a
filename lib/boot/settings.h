/* The options that describe a sandbox, as snapshots and pools store them: image, fs_root, env, labels,
 * limits, and the image's config. */
#pragma once

#include "boot/options.h"

/* Holds what was asked for, and no defaults. */
json_object *sbx_settings_of(const struct sbx_boot *boot);
int sbx_settings_check(json_object *settings, struct sbx_error *e);
/* Removes the limits that allow more than the defaults do. */
void sbx_settings_drop_loose_limits(json_object *settings);
/*
 * Gives boot whatever it does not have itself. Its strings then belong to settings. With fixed, a limit that
 * boot has otherwise is refused.
 */
int sbx_settings_apply(struct sbx_boot *boot, json_object *settings, bool fixed, struct sbx_error *e);

/* Opens boot->from and takes its settings, and then fills in the defaults. It can be repeated. */
int sbx_boot_resolve(struct sbx_boot *boot, struct sbx_error *e);
/* Whether sbx has the image, or needs none. */
int sbx_boot_find_image(const struct sbx_boot *boot, struct sbx_error *e);
