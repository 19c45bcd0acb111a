"""leaks.py COMMAND... runs it, and then reports all that it has added to the soak's namespaces and cgroups."""

import glob
import os
import re
import subprocess
import sys
import time

import processes

# All that a state directory keeps once its sandboxes, pools, snapshots and images are removed.
LASTING = re.compile(
    r"sandboxes|names|pools|(snapshots|images)(/\.store|/\.versions)?|images/(default|host)|secrets(/seed|/store-key)?"
    r"|disks(/\d+\.ext4)?|engines(/[0-9a-f]+)?|runsc-(flags|works)|processors|delivered|host(/.*)?"
    r"|history(\.old)?\.jsonl"
    r"|kernels(/current(/vmlinux|/kernel\.json|/initrd-[-.0-9a-f]+|/modules(/.*\.ko)?)?)?"
)
TIME_WAIT = "06"
ENGINE = os.environ["DOCKER_HOST"].removeprefix("unix://")


def stray_files(home, below=""):
    for entry in os.scandir(os.path.join(home, below)):
        path = os.path.join(below, entry.name)
        if not LASTING.fullmatch(path):
            yield os.path.join(home, path)
        elif entry.is_dir(follow_symlinks=False):
            yield from stray_files(home, path)


def files():
    home = os.environ["SBX_HOME"]
    for directory in "/tmp", os.getcwd(), os.path.dirname(home):
        yield from (entry.path for entry in os.scandir(directory) if entry.path != home)
    if os.path.isdir(home):
        yield from stray_files(home)


def others():
    """The engine is the first process of its pid namespace, and reaps no orphans."""
    for process in processes.everyone():
        if process.pid != os.getpid() and (process.name, process.state) != ("containerd-shim", "Z"):
            yield f"{process.pid} {process.name}"


def mounts():
    return (line.split()[4] for line in processes.read("/proc/self/mountinfo").splitlines())


def cgroups():
    """The engine keeps a group in which it makes those of containers."""
    found = (path for top in os.environ["SOAK_CGROUPS"].split() for path, _, _ in os.walk(top))
    return (path for path in found if os.path.basename(path) != os.path.basename(os.path.dirname(ENGINE)))


def sockets():
    """The engine may keep its end of a connection whose client was killed."""
    for line in processes.read("/proc/net/unix").splitlines()[1:]:
        if not line.endswith(f" {ENGINE}"):
            yield "unix " + " ".join(line.split()[6:])
    for protocol in "tcp", "tcp6", "udp", "udp6":
        for fields in map(str.split, processes.read(f"/proc/net/{protocol}").splitlines()[1:]):
            if fields[3] != TIME_WAIT:
                yield f"{protocol} {fields[1]} {fields[2]}"


def loop_devices():
    """These have no namespace, so the soak's are told by their files."""
    for path in glob.glob("/sys/block/loop*/loop/backing_file"):
        if os.environ["SOAK_NAME"] in (backing := processes.read(path)):
            yield f"{path.split('/')[3]} {backing.strip()}"


def in_engine():
    for listing in ("ps", "-aq"), ("images", "-aq"), ("volume", "ls", "-q"):
        if os.environ["SBX_PROVIDER"] == "docker":
            yield from (f"{listing[0]} {x}" for x in subprocess.check_output(["docker", *listing]).split())


SURVEYS = {
    "process": others,
    "mount": mounts,
    "cgroup": cgroups,
    "socket": sockets,
    "loop device": loop_devices,
    "file": files,
    "Docker object": in_engine,
}


def survey():
    return {(kind, thing) for kind, look in SURVEYS.items() for thing in look()}


def main():
    processes.adopt_orphans()
    before = survey()
    status = subprocess.call(sys.argv[1:])
    # The kernel lets go of a disk some time after its last user has ended.
    deadline = time.monotonic() + min(10, int(os.environ["SOAK_PATIENCE"]) / 10)
    crashes = processes.reap()
    while (leaks := survey() - before) and time.monotonic() < deadline:
        time.sleep(0.2)
        crashes += processes.reap()
    for line in crashes + [f"leaked {kind}: {thing}" for kind, thing in sorted(leaks)]:
        print("FAILED:", line)
    print(f"leaks: {len(leaks)}")
    return 1 if leaks or crashes else status


if __name__ == "__main__":
    sys.exit(main())
