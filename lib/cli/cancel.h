/*
 * INT, TERM and HUP to a tool that holds sandboxes' records. If it died at once, those would never reach a
 * later "sbx-ctl stop". So it gets a few seconds to pass them on as failed, and then dies of the signal.
 * Like cli.h, this ends the process. It starts no thread, so the caller may still fork a keeper.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/*
 * Lasts until sbx_cancel_release or exit(3), and only the first call counts. A signal that was ignored stays
 * so. A tool that reads records passes the signal to the one that writes them, whose work is then in vain.
 */
void sbx_cancel_catch(bool reads_records);
/* Dies of the signal if one has come. Otherwise a later one ends the process at once. */
void sbx_cancel_release(void);

/* The signal that has come, or 0. */
int sbx_cancel_signal(void);
/* Fails as SBX_CANCELLED once one has. */
int sbx_cancel_check(struct sbx_error *e);
/* Waits until fd, which may be -1, is readable or a signal has come, and returns as sbx_cancel_check does. */
int sbx_cancel_await(int fd, struct sbx_error *e);
/* Starts the seconds anew, for a tool that is getting on with cleaning up. */
void sbx_cancel_postpone(void);
