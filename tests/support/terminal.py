"""terminal.py STEP... -- COMMAND...: run a command on a terminal, and print what it showed.

Steps: wait:TEXT, type:TEXT (with backslash escapes), size:ROWSxCOLS. The status is the command's,
or 99 if it left the terminal's modes changed.
"""

import fcntl
import os
import select
import signal
import struct
import subprocess
import sys
import termios

PATIENCE = 60


def resize(fd, size):
    rows, cols = map(int, size.split("x"))
    fcntl.ioctl(fd, termios.TIOCSWINSZ, struct.pack("HHHH", rows, cols, 0, 0))


def main():
    split = sys.argv.index("--")
    master, slave = os.openpty()
    resize(master, "30x100")
    modes = termios.tcgetattr(slave)
    # A shell starts background jobs with SIGINT ignored, and the command would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    child = subprocess.Popen(
        ["setsid", "--ctty", *sys.argv[split + 1 :]], stdin=slave, stdout=slave, stderr=slave
    )
    shown = b""
    try:
        for step in sys.argv[1:split]:
            verb, text = step.split(":", 1)
            if verb == "type":
                os.write(master, text.encode().decode("unicode_escape").encode())
            elif verb == "size":
                resize(master, text)
            while verb == "wait" and text.encode() not in shown:
                if not select.select([master], [], [], PATIENCE)[0]:
                    sys.exit(f"never saw {text!r} in {shown!r}")
                shown += os.read(master, 4096)
        status = child.wait(PATIENCE)
    finally:
        child.kill()
    while select.select([master], [], [], 0)[0]:
        shown += os.read(master, 4096)
    sys.stdout.buffer.write(shown)
    return status if termios.tcgetattr(slave) == modes else 99


sys.exit(main())
