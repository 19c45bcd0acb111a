"""Cgroups that bound the memory and the processes of a test, with those of its sandboxes."""

import os
import time
from pathlib import Path

MOUNT = Path("/sys/fs/cgroup")
# sbx makes a sandbox's groups below the caller's, so removing ours also removes what a test has left.
CONTROLLERS = {"memory", "pids", "cpu", "freezer"}


class Bounds:
    def __enter__(self):
        name, self.groups = f"sbx-guards.{os.getpid()}", set()
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            for controller in CONTROLLERS.intersection(controllers.split(",")):
                self.groups.add((MOUNT / controller).resolve() / own[1:] / name)
        self.groups = self.groups or {MOUNT / name}
        # On version 2, a group that holds processes cannot hand out controllers.
        self.homes = [group / "test" if group.parent == MOUNT else group for group in self.groups]
        for home in self.homes:
            home.mkdir(parents=True)
        return self

    def set(self, mib, tasks):
        size = str(mib << 20)
        values = {
            "memory.max": size,
            "memory.swap.max": "0",
            "memory.limit_in_bytes": size,
            "memory.swappiness": "0",
            "pids.max": str(tasks),
        }
        for group in self.groups:
            for name, value in values.items():
                if (group / name).exists():
                    (group / name).write_text(value)

    def join(self):
        for home in self.homes:
            (home / "cgroup.procs").write_text("0")

    def __exit__(self, *_):
        for group in self.groups:
            for state in group.rglob("freezer.state"):
                state.write_text("THAWED")
        deadline = time.monotonic() + 30
        for group in self.groups:
            for directory, _, _ in os.walk(group, topdown=False):
                while Path(directory, "cgroup.procs").read_text() and time.monotonic() < deadline:
                    time.sleep(0.05)
                os.rmdir(directory)
