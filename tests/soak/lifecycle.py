"""One lifecycle: its calls, the faults that strike it, and what must hold afterwards.

A worker runs one at a time and adopts its orphans, so the worker's descendants are that lifecycle's processes.
A kill therefore excuses errors in that lifecycle alone, and a full disk in all that overlap it. Nothing excuses
wrong output, a crash, a hang or a damaged snapshot.
"""

import collections
import contextlib
import functools
import json
import multiprocessing
import os
import random
import re
import select
import shutil
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator

import processes

PATIENCE = int(os.environ["SOAK_PATIENCE"])
PROVIDER = os.environ["SBX_PROVIDER"]
IS_VM = bool(os.environ["SOAK_KERNEL"])
SEED = os.environ["SOAK_SEED"]
HOME = os.environ["SBX_HOME"]
DISK = os.path.dirname(HOME)
BLOCK = 4096
NO_SPACE = re.compile("No space left|ENOSPC")

Tool = subprocess.Popen[bytes]
locate = functools.cache(shutil.which)

counts = collections.Counter()
# A fault's moment is drawn from how many calls its kind last made, and how long that call last took.
calls_made, seconds_taken = {}, {}


class Failure(Exception):
    """sbx has broken a promise."""


class Damage(Failure):
    """A snapshot, an image or a file is not what was stored."""


class Excused(Exception):
    """A call has failed, and a fault explains that."""


class Spell:
    """A condition that any worker can bring about, for all of them."""

    def __init__(self):
        self.begun, self.ended = multiprocessing.Value("i"), multiprocessing.Value("i")

    @contextlib.contextmanager
    def cast(self):
        with self.begun.get_lock():
            self.begun.value += 1
        try:
            yield
        finally:
            with self.ended.get_lock():
                self.ended.value += 1

    def watch(self):
        """Returns a function that tells whether it has held at any time since now."""
        ended = self.ended.value
        return lambda: self.begun.value > ended


full_disk, eviction = Spell(), Spell()


def same(what: str, found: object, expected: object, failure: type[Failure] = Failure) -> None:
    if found != expected:
        raise failure(f"wrong {what}: {found!r:.200} in place of {expected!r:.200}")


intact = functools.partial(same, failure=Damage)


def finish(tool: Tool) -> tuple[bytes, bytes] | None:
    """Its output and messages, or None if it hangs. With a timeout, communicate() would sleep and poll."""
    deadline, poller = time.monotonic() + PATIENCE, select.poll()
    pipes = {pipe.fileno(): bytearray() for pipe in (tool.stdout, tool.stderr) if pipe}
    with contextlib.ExitStack() as stack:
        waiting = set(pipes)
        if tool.returncode is None:
            waiting.add(pidfd := os.pidfd_open(tool.pid))
            stack.callback(os.close, pidfd)
        for fd in waiting:
            poller.register(fd, select.POLLIN)
        while waiting:
            if (left := deadline - time.monotonic()) < 0:
                return None
            for fd, _ in poller.poll(left * 1000):
                if fd in pipes and (data := os.read(fd, 1 << 16)):
                    pipes[fd] += data
                else:
                    waiting.remove(fd)
                    poller.unregister(fd)
    with tool:
        return tuple(bytes(pipes[pipe.fileno()]) if pipe else b"" for pipe in (tool.stdout, tool.stderr))


class Lifecycle:
    def __init__(self, name, kind, fault=None):
        self.name, self.kind, self.fault = name, kind, fault
        self.random = random.Random(f"{SEED} {name}")
        self.chance = random.Random(self.random.random())
        self.fatal_call = int(self.chance.random() * calls_made.get(kind, 3))
        self.was_full, self.was_evicted = full_disk.watch(), eviction.watch()
        self.home, self.scratch = HOME, f"scratch/{name}"
        self.calls, self.killed, self.filler = 0, False, None
        self.history, self.ids, self.helpers = [], [], []
        self.undo, self.filling = [], contextlib.ExitStack()
        # Why each sandbox is to end, unless it is stopped.
        self.reasons: dict[str, str] = {}
        self.stops_commands = False

    def victims(self):
        found = processes.descendants(os.getpid())
        if PROVIDER == "docker":
            agents = [p for p in processes.everyone() if p.name == "sbx-agent"]
            found += [
                p for p in agents if processes.read(f"/proc/{p.pid}/root/etc/hostname")[:-1] in self.ids
            ]
        return found

    def kill(self):
        by_role = collections.defaultdict(list)
        for process in self.victims():
            if process.state != "Z" and (role := processes.role(process)):
                by_role[role].append(process)
        if by_role:
            role = self.chance.choice(sorted(by_role))
            self.kill_one(self.chance.choice(by_role[role]), role)

    def strike(self, process: processes.Process, role: str) -> bool:
        """A kill that excuses nothing."""
        if hit := processes.kill(process):
            self.history.append(f"kill -9 {process.pid}, {role} {process.name}")
            counts["kills that hit", role] += 1
        return hit

    def kill_one(self, process, role):
        self.killed |= self.strike(process, role)

    def fill(self, spare: int | None = None) -> None:
        """Takes all the space there is, but for some blocks, so that a write fails anywhere along its way."""
        if self.filler is None:
            self.filling.enter_context(full_disk.cast())
            self.filler = self.filling.enter_context(tempfile.TemporaryFile(dir=DISK)).fileno()
            counts["full disks", "fills"] += 1
        if spare is None:
            spare = self.chance.choice([0, 0, self.chance.randrange(40), self.chance.randrange(800)])
        free = os.statvfs(DISK).f_bavail - spare
        if free > 0:
            with contextlib.suppress(OSError):
                os.posix_fallocate(self.filler, os.fstat(self.filler).st_size, free * BLOCK)
        self.history.append(f"fill the disk but for {spare} blocks")

    def make_room(self) -> None:
        self.filling.close()
        self.filler = None

    @contextlib.contextmanager
    def with_room(self) -> Iterator[None]:
        """For calls whose errors no earlier full disk excuses."""
        was_full, self.was_full = self.was_full, full_disk.watch()
        try:
            yield
        finally:
            self.was_full = was_full

    def moment_of(self, *key: str) -> float:
        """The seconds until some moment in a kind's call of a tool and a verb."""
        return self.chance.random() * seconds_taken.get(key, 0.01)

    def start(self, argv, **streams):
        self.history.append(" ".join(argv))
        env = None if self.home == HOME else {**os.environ, "SBX_HOME": self.home}
        return subprocess.Popen(argv, bufsize=0, executable=locate(argv[0]), env=env, **streams)

    def attempt(self, *argv, stdin=None, stdout=subprocess.PIPE, meanwhile=None):
        """Runs a tool, perhaps with the fault. Returns its status, output and messages.

        meanwhile is called with the tool as that runs. It may use poll(), but until() would reap the tool.
        """
        argv = [str(word) for word in argv]
        key = self.kind, argv[0], argv[1]
        due = self.fault if self.calls >= self.fatal_call else None
        self.calls += 1
        if due == "fill" and (self.filler is not None or self.chance.random() < 0.5):
            self.fill()
            due = None
        began = time.monotonic()
        tool = self.start(argv, stdin=stdin or subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE)
        if due:
            time.sleep(self.moment_of(*key))
        if due == "fill":
            self.fill()
        elif due == "kill":
            if self.chance.random() < 0.3:
                self.kill_one(processes.look_up(tool.pid), "tool")
            else:
                self.kill()
            if self.killed and self.chance.random() < 0.8:
                self.fault = None
        if meanwhile:
            self.helpers.append(tool)
            meanwhile(tool)
        if not (streams := finish(tool)):
            raise self.hang(argv[0])
        output, messages = streams[0], streams[1].decode(errors="replace").strip()
        if tool.returncode == 0 and not due:
            seconds_taken[key] = min(time.monotonic() - began, 1.5 * seconds_taken.get(key, PATIENCE))
        if tool.returncode != 0:
            self.history.append(f"  status {tool.returncode}: {messages:.500}")
        if NO_SPACE.search(messages) and self.was_full():
            counts["full disks", "errors met"] += 1
        if {-tool.returncode, tool.returncode - 128} & processes.CRASHES or "Sanitizer" in messages:
            raise Failure(f"{argv[0]} crashed")
        return tool.returncode, output, messages

    def hang(self, what):
        return Failure(f"{what} hangs, with " + "; ".join(map(processes.describe, self.victims())))

    def error(self, what):
        evicted = self.was_evicted() and "no such snapshot" in what
        return (Excused if self.killed or self.was_full() or evicted else Failure)(what)

    def call(self, *argv, status=0, **streams):
        found, output, messages = self.attempt(*argv, **streams)
        if found != status and found == 0:
            raise Failure(f"{argv[0]} succeeded in place of status {status}")
        if found != status:
            raise self.error(f"{argv[0]} failed: {messages}")
        return output

    def records(self, *argv, **streams):
        return [json.loads(line) for line in self.call(*argv, **streams).splitlines()]

    def insist(self, *argv):
        """For what must work whatever came before, even on a full disk."""
        status, output, messages = self.attempt(*argv)
        if status != 0:
            raise Failure(f"{argv[0]} failed: {messages}")
        return output.decode().split()

    def poll(self, what: str, condition: Callable[[], object]) -> None:
        deadline, pause = time.monotonic() + PATIENCE, 0.002
        while not condition():
            if time.monotonic() > deadline:
                raise self.hang(what)
            time.sleep(pause := min(pause * 1.5, 0.5))

    def until(self, what: str, condition: Callable[[], object]) -> None:
        def reaped() -> object:
            for crash in processes.reap():
                raise Failure(crash)
            return condition()

        self.poll(what, reaped)

    def exists(self, sandbox):
        return os.path.exists(f"{self.home}/sandboxes/{sandbox}")

    def collected(self, condition):
        """Only what a kill has left may need gc."""
        if not condition() and self.killed:
            self.insist("sbx-ctl", "gc")
        return condition()

    def probe(self, sandbox: str) -> tuple[int, bytes, str]:
        """A request that any running sandbox serves."""
        if self.stops_commands:
            return self.attempt("sbx-fs", "ls", "-s", sandbox)
        found = self.attempt("sbx-exec", "-s", sandbox, "--", "echo", "ok")
        if found[0] == 0:
            same("output", found[1], b"ok\n")
        return found

    def usable_or_gone(self, sandbox):
        if not self.exists(sandbox):
            return True
        self.attempt("sbx-ctl", "resume", sandbox)
        return self.probe(sandbox)[0] == 0

    def labelled(self) -> list[str]:
        """A list of all sandboxes by sbx-ls searches the whole history for the anchor's last command."""
        top = f"{self.home}/sandboxes"
        records = {name: processes.read(f"{top}/{name}/record.json") for name in os.listdir(top)}
        return [name for name, text in records.items() if f'"soak":"{self.name}"' in text]

    def stop_all(self):
        """Only a fault can keep a sandbox's id from its lifecycle."""
        unknown = self.labelled() if self.killed or self.was_full() or self.was_evicted() else []
        for sandbox in {*unknown, *filter(self.exists, self.ids)}:
            self.insist("sbx-ctl", "stop", sandbox)

    @contextlib.contextmanager
    def afresh(self):
        """For new sandboxes, whose errors no earlier kill excuses."""
        killed, self.killed = self.killed, False
        try:
            yield
        finally:
            self.killed = killed
            self.stop_all()

    def check_listed_state(self, sandbox: str) -> None:
        state = self.attempt("sbx-ls", sandbox, "-o", "state")[1].decode().strip()
        refused = "is paused" in self.probe(sandbox)[2]
        if refused != (state == "paused") and state != "dead" and self.exists(sandbox):
            raise Failure(f"sandbox {sandbox} is wrongly listed as {state}")

    def recover(self):
        """Sandboxes are stopped on the full disk, since that is how one would make room."""
        self.fault = None
        for sandbox in self.labelled() if self.was_full() and not self.killed else []:
            self.check_listed_state(sandbox)
        for sandbox in self.labelled() if self.killed else []:
            self.until(
                f"sandbox {sandbox}, neither usable nor collected,",
                lambda s=sandbox: self.was_full() or self.collected(lambda: self.usable_or_gone(s)),
            )
        for helper in self.helpers:
            helper.kill()
        self.stop_all()
        self.make_room()
        while self.undo:
            with contextlib.suppress(Excused):
                self.undo.pop()()
        self.until("a process", lambda: self.collected(processes.childless))

    def run(self, steps):
        """Returns how it ended."""
        os.mkdir(self.scratch)
        try:
            try:
                steps(self)
                calls_made[self.kind], end = self.calls, "whole"
            except Excused:
                end = "cut short"
            self.recover()
        except Exception as failure:
            if not isinstance(failure, Failure):
                traceback.print_exc()
            end = "failed"
            counts["damaged objects", ""] += isinstance(failure, Damage)
            lines = [f"FAILED: {self.name} ({self.kind}): {failure}", *self.history[:60]]
            print("\n    ".join(lines), flush=True)
            self.abandon()
        shutil.rmtree(self.scratch)
        return end

    def abandon(self):
        """Keeps one failure from being reported again by each later lifecycle."""
        self.make_room()
        self.fault, self.killed = None, True
        for process in processes.descendants(os.getpid()):
            processes.kill(process)
        with contextlib.suppress(Failure):
            self.recover()
