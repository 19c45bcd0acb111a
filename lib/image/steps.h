/* The steps that sbx-build has cached. Each is an image with a name of a special form, which no list shows.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* A name is this prefix and a key in hex. */
#define SBX_STEP_PREFIX "build-step."
#define SBX_STEP_KEY_BYTES 24
/* How long "sbx-ctl gc" leaves one that no build has used. */
#define SBX_STEP_IDLE_SECONDS (7 * 86400)

bool sbx_image_is_step(const char *name);
/* Notes that a build has used it. */
void sbx_step_touch(const char *name);
/* Whether no build has used it for so long. names is the directory of images, which the caller has locked. */
bool sbx_step_is_idle(int names, const char *name, int64_t seconds);
/* These take names away. The next sweep removes the layers that nothing else keeps. */
void sbx_step_forget(const char *name);
int sbx_steps_forget_idle(int64_t seconds, struct sbx_error *e);
