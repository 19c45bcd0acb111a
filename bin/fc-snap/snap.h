#pragma once

extern const char help[];

/* These take main's own arguments, and return the exit status. */
int restore(int argc, char *argv[]);
int fork_sandboxes(int argc, char *argv[]);
