#include "cli/terminal.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

static struct termios saved;
static atomic_bool raw;

void
sbx_terminal_size(int *rows, int *cols)
{
	struct winsize size;

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (ioctl(fd, TIOCGWINSZ, &size) == 0) {
			*rows = size.ws_row;
			*cols = size.ws_col;
			return;
		}
	}
}

void
sbx_terminal_make_raw(void)
{
	if (tcgetattr(STDIN_FILENO, &saved) == -1)
		return;

	struct termios modes = saved;
	cfmakeraw(&modes);
	raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &modes) == 0;
}

void
sbx_terminal_restore(void)
{
	if (atomic_exchange(&raw, false))
		tcsetattr(STDIN_FILENO, TCSADRAIN, &saved);
}
