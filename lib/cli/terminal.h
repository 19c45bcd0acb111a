/* The caller's own terminal, while a command inside has one too. */
#pragma once

/* Leaves both alone if there is no terminal. */
void sbx_terminal_size(int *rows, int *cols);
/* Passes every key on, Ctrl-C included, if stdin is a terminal. */
void sbx_terminal_make_raw(void);
void sbx_terminal_restore(void);
