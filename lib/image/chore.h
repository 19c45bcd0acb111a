/*
 * Work on archives that sbx-image does for sbx-boot, which is static and so must not hold libarchive. A
 * variant is given by its name. None of these is needed to start from an image that is prepared.
 */
#pragma once

#include "base/program.h"

#define SBX_CHORE_OPTION "--chore"
/* A chore that fails prints the message, and exits with this plus the error's code. */
#define SBX_CHORE_FAILED 64

/* In a version's directory, makes the second variant out of the first, unless it is there. */
#define SBX_CHORE_COPY "copy"
/* Writes a variant's directory as a root tarball. The word is the variant, or NULL for a built-in image. */
#define SBX_CHORE_TAR "tar"
/* Writes the initramfs for a kernel's directory and the agent at a path. */
#define SBX_CHORE_INITRAMFS "initramfs"
/* Copies what a container engine exports to a file, and checks it on the way. */
#define SBX_CHORE_SAVE "save"
/* Writes the /etc/hosts of such a file. */
#define SBX_CHORE_HOSTS "hosts"

/* Runs one with two words, which may be NULL, and with input and output as its stdin and stdout. */
int sbx_chore(const char *name, const char *first, const char *second, int input, int output,
    struct sbx_error *e);

/* fc-snap becomes sbx-image with this, "export" or "import", a name, the size limit, and any output fields.
 */
#define SBX_TRANSFER_OPTION "--transfer"
