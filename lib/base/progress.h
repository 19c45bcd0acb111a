/* One line on stderr that counts bytes, if that is a terminal and the work takes a while. */
#pragma once

#include <stddef.h>

/* Until this is called the others do nothing. */
void sbx_progress_start(void);
/* For a child whose bytes another process counts. */
void sbx_progress_stop(void);
void sbx_progress_add(size_t bytes);
/* Removes the line, so that other output can take its place. */
void sbx_progress_clear(void);
