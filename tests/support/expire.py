"""expire.py PID makes the one timerfd of a process run out now. It fails unless that timer was running."""

import ctypes
import os
import sys
from pathlib import Path

SYS_PIDFD_GETFD = 438


def main(pid: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    (theirs,) = (
        fd for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.resolve().name == "anon_inode:[timerfd]"
    )
    timer = libc.syscall(SYS_PIDFD_GETFD, os.pidfd_open(pid), int(theirs.name), 0)
    itimerspec = ctypes.c_long * 4
    before = itimerspec()
    if timer == -1 or libc.timerfd_settime(timer, 0, itimerspec(0, 0, 0, 1), before) == -1:
        sys.exit(os.strerror(ctypes.get_errno()))
    if not any(before):
        sys.exit("the timer was not running")


if __name__ == "__main__":
    main(int(sys.argv[1]))
