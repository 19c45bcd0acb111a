/* One line on stderr that counts bytes or jobs, if that is a terminal and the work takes a while. */
#pragma once

#include <stddef.h>

/* Until this is called the others do nothing. */
void sbx_progress_start(void);
/* In its place: starts a thread that keeps the line saying what describe writes. */
void sbx_progress_watch(void (*describe)(void *arg, char *text, size_t size), void *arg);
/* Ends that thread's line. Also for a child whose bytes another process counts. */
void sbx_progress_stop(void);
void sbx_progress_add(size_t bytes);
/* Removes the line, so that other output can take its place. */
void sbx_progress_clear(void);
/* The same before a write to stdout, if that is a terminal too. */
void sbx_progress_yield(void);
