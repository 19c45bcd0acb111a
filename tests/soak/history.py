"""Checks that sbx-ls gives the right reason for each end, and that the history stays bounded and private."""

import contextlib
import os

from lifecycle import HOME, Failure, Lifecycle, counts

# Each writer may add one event to a file that is already full.
MOST_BYTES = (2 << 20) + (64 << 10)
# Reading the history is slow, so it is done once for this many lifecycles of all workers together.
BATCH = 400
# The history holds at least this many. Only a worker that was held up finds its own ones gone.
REMEMBERED = 1000


class Ends:
    """The sandboxes of one worker whose ends have yet to be checked."""

    def __init__(self) -> None:
        self.pending: list[tuple[int, str, str, set[str | None]]] = []

    def add(self, number: int, life: Lifecycle) -> None:
        """None stands for no record: a full disk drops events."""
        for sandbox in set(life.ids) if life.kind != "first_use" else ():
            allowed: set[str | None] = {life.reasons.get(sandbox, "stop")}
            if life.killed:
                allowed |= {"stop", "owner", "crash"}
            if life.was_full():
                # A lifecycle that is cut short kills its helpers, and one may own the sandbox.
                allowed |= {"stop", "disk", None, "owner" if life.helpers else None}
            self.pending.append((number, f"{life.name} ({life.kind})", sandbox, allowed))

    def due(self, begun: int) -> bool:
        return bool(self.pending) and begun - self.pending[0][0] >= BATCH

    def check(self, begun: int) -> list[str]:
        """Returns what is wrong."""
        pending, self.pending = self.pending, []
        wrong = check_files()
        try:
            lines = Lifecycle("audit", "audit").insist("sbx-ls", "--state", "ended", "-o", "id,reason")
        except Failure as failure:
            return [*wrong, str(failure)]
        reasons = dict(line.split(",") for line in lines)
        for number, name, sandbox, allowed in pending:
            reason = reasons.get(sandbox)
            if reason not in allowed and (reason or begun - number < REMEMBERED):
                wrong.append(f"{name}: {sandbox} has the reason {reason}, not one of {allowed}")
            counts["reasons checked", reason or "not recorded"] += 1
        return wrong


def check_files() -> list[str]:
    wrong = []
    for name in "history.jsonl", "history.old.jsonl":
        with contextlib.suppress(FileNotFoundError):
            found = os.stat(f"{HOME}/{name}")
            if found.st_size > MOST_BYTES or found.st_mode & 0o077:
                wrong.append(f"{name} has {found.st_size} bytes and the mode {found.st_mode:o}")
    return wrong
