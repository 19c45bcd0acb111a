"""The kinds of lifecycle that bring a fault of their own: hogs, deadlines, a full disk and aimed kills."""

import glob
import json
import multiprocessing
import os
import subprocess
import time

import processes
from kinds import (
    await_end,
    boot,
    check,
    check_copy,
    data_of,
    holding,
    import_image,
    inspect,
    remove_later,
    start,
    stop,
    write,
)
from lifecycle import (
    IS_VM,
    PATIENCE,
    PROVIDER,
    Damage,
    Excused,
    Failure,
    Lifecycle,
    Tool,
    counts,
    intact,
    same,
)

MIB = 1 << 20
# A hog that no limit ends is reported as such, and not as a hang.
HOG_TIMEOUT = "--timeout", f"{PATIENCE * 500}ms"
STOP_ALL = "while :; do kill -STOP -1; : >up; done 2>/dev/null"

# A rotation in one worker would look like a change by the one that failed in another.
rotating = multiprocessing.Lock()


def met(what: str) -> None:
    counts["faults met", what] += 1


def expect(life: Lifecycle, found: tuple[int, bytes, str], status: int, message: str) -> None:
    if found[0] != status or message not in found[2]:
        raise life.error(f"status {found[0]} and {found[2]!r} in place of {status} and {message!r}")


def await_file(life: Lifecycle, sandbox: str, path: str) -> None:
    def there() -> bool:
        return path.encode() in life.call("sbx-fs", "ls", "-s", sandbox, "-o", "name").split()

    life.poll(f"the file {path}", there)


def memory_hog(life: Lifecycle) -> None:
    """The hog takes three times the limit, and no more."""
    sandbox = write(life, start(life, "sbx-boot", "--memory", "32M")[0]["id"])
    hog = "dd", "if=/dev/zero", "of=/dev/null", "bs=96M"
    _, output, messages = life.attempt("sbx-exec", "-s", sandbox, "--json", *HOG_TIMEOUT, "--", *hog)
    result = json.loads(output or "{}")
    if PROVIDER == "docker" and result.get("end_reason") == "memory":
        await_end(life, sandbox, "memory")
    elif (result.get("reason"), result.get("exit_code")) == ("oom", 137):
        check(life, sandbox, sandbox)
    else:
        raise life.error(f"the hog was not killed for its memory: {output!r:.900} {messages}")
    met("memory limit")


def disk_hog(life: Lifecycle) -> None:
    """A disk of more than half the memory is no tmpfs, so for an ordinary user a watcher holds it."""
    memory = ["--memory", "32M"] * (PROVIDER == "ns" and life.random.random() < 0.5)
    [record] = start(life, "sbx-boot", "--disk", "17M", *memory)
    sandbox = write(life, record["id"])
    inside = "sbx-exec", "-s", sandbox, *HOG_TIMEOUT, "-c"
    hog = "dd if=/dev/zero of=hog bs=1M count=34 && exec sleep 1000"
    if record.get("held_by", {}).get("disk") == "watcher":
        life.reasons[sandbox] = "disk"
        expect(life, life.attempt(*inside, hog), 125, "than its limit of 17M")
        await_end(life, sandbox, "disk")
    else:
        expect(life, life.attempt(*inside, hog), 1, "No space left")
        if (size := int(life.call(*inside, "stat -c %s hog && rm hog"))) > 17 * MIB:
            raise Failure(f"a disk of 17M holds {size} bytes")
        check(life, sandbox, sandbox)
    met("disk limit")


def stopper(life: Lifecycle) -> None:
    """A workload that keeps stopping every process does not hold up a get."""
    copy = f"{life.scratch}/copy"
    if life.random.random() < 0.5:
        script = f"cat >data || exit; (while kill -0 $$; do :; done; {STOP_ALL}) >/dev/null 2>&1 &"
        with holding(data_of(life.name)) as file:
            life.call("sbx-run", "--get", f"data:{copy}", "-c", script, stdin=file)
        check_copy(life, copy, life.name)
    else:
        sandbox, user = write(life, boot(life)), life.random.choice(["user", "root"])
        life.stops_commands = True
        life.call("sbx-exec", "-s", sandbox, "-u", user, "--detach", "-c", STOP_ALL)
        await_file(life, sandbox, "up")
        life.call("sbx-fs", "get", "-s", sandbox, "data", copy)
        check_copy(life, copy, sandbox)
    met("kill -STOP -1")


def overtime(life: Lifecycle) -> None:
    job = life.random.choice(["while :; do echo; sleep 0.005; done", "trap '' TERM; while :; do :; done"])
    options = "--timeout", f"{life.random.randint(10, 50)}ms", "-c", job
    if life.random.random() < 0.5:
        expect(life, life.attempt("sbx-run", *options), 124, "--timeout ran out")
    else:
        sandbox = write(life, boot(life))
        expect(life, life.attempt("sbx-exec", "-s", sandbox, *options), 124, "--timeout ran out")
        check(life, sandbox, sandbox)
    met("timeout")


def expired_run(life: Lifecycle) -> None:
    """The files of a run are fetched although its TTL has ended it."""

    def expire(tool: Tool) -> None:
        def listed() -> bool:
            life.ids += life.labelled()
            return bool(life.ids) or tool.poll() is not None

        life.poll("the start", listed)
        for sandbox in life.ids:
            await_file(life, sandbox, "up")
            life.reasons[sandbox] = "ttl"
            life.call("sbx-ctl", "ttl", "-s", sandbox, "1ms")

    copy = f"{life.scratch}/copy"
    options = (
        "--label",
        f"soak={life.name}",
        "--get",
        f"data:{copy}",
        "-c",
        "cat >data && : >up && sleep 1000",
    )
    with holding(data_of(life.name)) as file:
        expect(life, life.attempt("sbx-run", *options, stdin=file, meanwhile=expire), 125, "its TTL ran out")
    if life.killed:
        raise life.error("a kill may have cut the command's input short")
    check_copy(life, copy, life.name)
    met("TTL of a run")


def ended_save(life: Lifecycle) -> None:
    """Whenever stop or the TTL comes, the snapshot is whole or absent, as the save has said."""
    sandbox, reason = write(life, boot(life)), life.random.choice(["stop", "ttl"])
    remove_later(life, "snapshots", life.name)
    life.undo.append(lambda: inspect(life, life.name))
    life.reasons[sandbox] = reason
    delay = life.moment_of("set up", "fc-snap", "save")

    def interrupt(_: Tool) -> None:
        if reason == "stop":
            time.sleep(delay)
            stop(life, sandbox)

    if reason == "ttl":
        life.call("sbx-ctl", "ttl", "-s", sandbox, f"{1 + int(delay * 1000)}ms")
    status, _, _ = life.attempt("fc-snap", "save", "-s", sandbox, life.name, meanwhile=interrupt)
    if status == 0 and not os.path.lexists(f"{life.home}/snapshots/{life.name}") and not life.was_evicted():
        raise Damage("a save has succeeded, and there is no snapshot")
    await_end(life, sandbox, reason)
    met(f"{reason} {'after a save' if status == 0 else 'that failed a save'}")


def full_put(life: Lifecycle) -> None:
    """What a put and an fsync have acknowledged can be read past the cache, unless the sandbox has ended."""

    def relent(tool: Tool) -> None:
        """A virtual machine waits for room."""
        try:
            tool.wait(2)
        except subprocess.TimeoutExpired:
            os.ftruncate(life.filler, 0)

    def acknowledged(name: str) -> bool:
        with open(f"{life.scratch}/{name}", "wb") as file:
            file.write(contents[name])
        steps = ("sbx-fs", "put", "-s", sandbox, file.name, name), ("sbx-exec", "-s", sandbox, "sync", name)
        return all(life.attempt(*step, meanwhile=life.filler and relent)[0] == 0 for step in steps)

    life.fault = None
    sandbox = start(life, "sbx-boot")[0]["id"]
    contents = {f"file{n}": data_of(f"{life.name} {n}") * 4 for n in range(4)}
    if not acknowledged("file0"):
        raise life.error("a put has failed before the disk was filled")
    life.fill(life.random.choice([0, life.random.randrange(3000)]))
    stored = ["file0", *filter(acknowledged, list(contents)[1:])]
    counts["faults met", "put refused on a full disk"] += len(contents) - len(stored)
    life.make_room()
    with life.with_room():
        for name in stored:
            read = "dd", f"if={name}", "iflag=direct", "bs=64k"
            status, output, messages = life.attempt("sbx-exec", "-s", sandbox, "--", *read)
            if status != 0 and life.was_full():
                raise Excused(messages)
            if status != 0:
                await_end(life, sandbox, "disk")
                met("sandbox ended by a full disk")
                return
            intact("acknowledged file", output, contents[name])
            met("acknowledged put read back")


def full_requests(life: Lifecycle) -> None:
    """A request that fails changes nothing. Another worker may free some room, and then it succeeds."""

    def refused(*argv: str) -> bool:
        status, _, messages = life.attempt(*argv)
        if status != 0 and "No space" in messages:
            met(f"{argv[0]} refused on a full disk")
        elif status != 0:
            raise Excused(messages)
        return status != 0

    def seed() -> list[str]:
        return life.insist("sbx-token", "seed", "fingerprint")

    life.fault = None
    # A disk of its own would be a reason for the sandbox to end.
    [record] = start(life, "sbx-boot", "--disk", "0", "--ttl", "1h")
    sandbox = write(life, record["id"])
    remove_later(life, "pools", life.name)
    if life.records("sbx-pool", "fill", life.name, "-n1", "--disk", "0")[0]["ready"] != 1:
        raise life.error("the pool is not full")
    life.fill(0)
    with rotating:
        before = seed()
        if refused("sbx-token", "seed", "rotate"):
            same("seed after a failed rotation", seed(), before)
    life.fill(0)
    pooled = refused("sbx-pool", "take", life.name, "--no-fallback", "--label", f"soak={life.name}")
    life.fill(0)
    life.reasons[sandbox] = "ttl"
    lasts = refused("sbx-ctl", "ttl", "-s", sandbox, "1ms")
    life.make_room()
    with life.with_room():
        if lasts:
            same("expiry", life.call("sbx-ls", sandbox, "-o", "expires").decode().strip(), record["expires"])
            check(life, sandbox, sandbox)
        if pooled:
            member = start(life, "sbx-pool", "take", life.name, "--no-fallback")[0]["id"]
            check(life, write(life, member), member)
    life.stop_all()


def lost_keeper(life: Lifecycle) -> None:
    """A paused sandbox's files outlast its keeper. A paused virtual machine has none to lose."""

    def has_lost_processes() -> bool:
        return life.call("sbx-ls", sandbox, "-o", "state,processes_gone") == b"paused,true\n"

    life.fault = None
    sandbox = write(life, boot(life))
    life.call("sbx-exec", "-s", sandbox, "--detach", "--", "sleep", "1000")
    life.call("sbx-ctl", "pause", sandbox)
    if not IS_VM:
        for process in life.victims():
            if processes.role(process) == "keeper":
                life.strike(process, "paused keeper")
        life.until("the loss of the processes", has_lost_processes)
    life.call("sbx-ctl", "gc")
    if not life.exists(sandbox):
        raise Damage(f"the paused sandbox {sandbox} is gone")
    same("state", life.call("sbx-ctl", "resume", sandbox, "-o", "state"), b"running\n")
    check(life, sandbox, sandbox)
    met("resume without a keeper")


def killed_copy(life: Lifecycle) -> None:
    """A put or get that is killed leaves no draft, and all of a new tree or nothing."""

    def kill(tool: Tool) -> None:
        if tool.poll() is None:
            life.strike(processes.look_up(tool.pid), "copy")

    def kill_sometime(tool: Tool) -> None:
        time.sleep(life.moment_of(life.kind, "sbx-fs", "put"))
        kill(tool)

    def kill_at_draft(tool: Tool) -> None:
        while tool.poll() is None and not drafts() and time.monotonic() < deadline:
            time.sleep(0.0005)
        kill(tool)

    def drafts() -> list[str]:
        return glob.glob(f"{life.scratch}/.sbx-draft-*")

    def names() -> bytes:
        return life.call("sbx-exec", "-s", sandbox, "--", "ls", "-A")

    life.fault = None
    tree, copy = f"{life.scratch}/tree", f"{life.scratch}/copy"
    os.mkdir(tree)
    for n in range(16):
        with open(f"{tree}/{n}", "wb") as file:
            file.write(data_of(f"{life.name} {n}"))
    sandbox = boot(life)
    life.call("sbx-fs", "put", "-s", sandbox, tree, "tree")
    life.attempt("sbx-fs", "put", "-s", sandbox, tree, "again", meanwhile=kill_sometime)
    life.until("the draft of a put", lambda: b".sbx-draft-" not in names())
    source, deadline = "again" if b"again" in names().split() else "tree", time.monotonic() + PATIENCE
    life.attempt("sbx-fs", "get", "-s", sandbox, source, copy, meanwhile=kill_at_draft)
    life.until("the draft of a get", lambda: not drafts())
    if not os.path.exists(copy):
        life.call("sbx-fs", "get", "-s", sandbox, source, copy)
    intact("tree", sorted(os.listdir(copy)), sorted(os.listdir(tree)))
    for n in range(16):
        check_copy(life, f"{copy}/{n}", f"{life.name} {n}")
    met("killed put and get")


def listed_images(life: Lifecycle) -> None:
    def keep_listing(tool: Tool) -> None:
        def removed() -> bool:
            if b"default" not in life.call("sbx-image", "list", "-o", "name").split():
                raise Failure("the list lacks an image that nobody removes")
            return tool.poll() is not None

        life.poll("the removal", removed)

    remove_later(life, "images", life.name)
    import_image(life, life.name)
    life.call("sbx-image", "remove", life.name, meanwhile=keep_listing)
    met("list during a removal")
