"""The processes of the soak's pid namespace: finding, reaping and killing them."""

import collections
import contextlib
import ctypes
import os
import signal

CRASHES = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGSYS}
PR_SET_CHILD_SUBREAPER = 36
RUNTIMES = ("runsc", "exe", "qemu-", "firecracker", "mke2fs", "debugfs")

Process = collections.namedtuple("Process", "pid name state parent began")


def read(path):
    """The text of a file that may vanish, or else nothing."""
    try:
        with open(path, "rb", 0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def adopt_orphans():
    """Keepers leave their sessions and outlive their parents, but then stay descendants of the caller."""
    if "soak/run.sh\0--inside" not in read("/proc/1/cmdline"):
        raise SystemExit("soak: start this with run.sh")
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise SystemExit("soak: cannot become a subreaper")


def look_up(pid):
    head, _, tail = read(f"/proc/{pid}/stat").rpartition(") ")
    fields = tail.split()
    return fields and Process(pid, head.partition("(")[2], fields[0], int(fields[1]), fields[19])


def everyone():
    return [p for name in os.listdir("/proc") if name.isdigit() and (p := look_up(int(name)))]


def descendants(*roots):
    children = collections.defaultdict(list)
    for process in everyone():
        children[process.parent].append(process)
    found = [child for root in roots for child in children.pop(root, [])]
    for process in found:
        found.extend(children.pop(process.pid, []))
    return found


def role(process):
    """Which part of sbx it is, or None for a workload or a helper of the soak's."""
    if process.name in ("sbx-keeper", "sbx-agent", "sbx-watcher"):
        return process.name[4:]
    if process.name == "sbx-egress" and "--proxy-of" in read(f"/proc/{process.pid}/cmdline"):
        return "proxy"
    if process.name.startswith(("sbx-", "fc-")):
        return "tool"
    return "runtime" if process.name.startswith(RUNTIMES) else None


def describe(process):
    command = read(f"/proc/{process.pid}/cmdline").replace("\0", " ").strip() or process.name
    return f"{process.pid} {command[:80]} ({process.state} {read(f'/proc/{process.pid}/wchan')})"


def kill(process):
    """Tells whether the signal reached that very process, alive."""
    with contextlib.suppress(ProcessLookupError), open(os.pidfd_open(process.pid), "rb", 0) as pidfd:
        now = look_up(process.pid)
        if now and now.began == process.began and now.state not in "ZX":
            signal.pidfd_send_signal(pidfd.fileno(), signal.SIGKILL)
            return True
    return False


def reap():
    """Collects the children that have ended, and describes those that crashed."""
    crashes = []
    with contextlib.suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_code != os.CLD_EXITED and ended.si_status in CRASHES:
                crashes.append(f"{look_up(ended.si_pid).name} crashed with signal {ended.si_status}")
            os.waitpid(ended.si_pid, 0)
    return crashes


def childless():
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return True
    return False
