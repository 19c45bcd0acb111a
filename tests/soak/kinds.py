"""The kinds of lifecycle. A sandbox's file "data" follows from its id, so any clone's can be checked."""

import contextlib
import functools
import hashlib
import io
import json
import os
import random
import shutil
import subprocess
import tarfile

import leaks
from lifecycle import DISK, HOME, IS_VM, PROVIDER, Damage, Failure, Lifecycle, counts, eviction, intact, same

# One of the addresses that network.sh gives the loopback interface.
SERVER = "10.77.0.1", 8080
# Snapshots that all workers replace, restore, remove and evict at once.
SHELF = [f"shelf{n}" for n in range(6)]
REMOVERS = {
    "snapshots": ("fc-snap", "remove"),
    "images": ("sbx-image", "remove"),
    "pools": ("sbx-pool", "drain"),
}
NOISE = random.Random(0).randbytes(1 << 20)


@functools.lru_cache(maxsize=16)
def data_of(name: str) -> bytes:
    choice = int.from_bytes(hashlib.sha256(name.encode()).digest(), "big")
    size, offset = (1, 3000, 70_000, 300_000)[choice % 4], choice // 4 % 700_000
    return NOISE[offset : offset + size]


def digest_line(name, path):
    return f"{hashlib.sha256(data_of(name)).hexdigest()}  {path}\n".encode()


@contextlib.contextmanager
def holding(data):
    with open(os.memfd_create("data"), "w+b") as file:
        file.write(data)
        file.seek(0)
        yield file


def start(life, *argv, count=1):
    records = life.records(*argv, "--label", f"soak={life.name}")
    life.ids += [record["id"] for record in records]
    same("states", [record["state"] for record in records], ["running"] * count)
    return records


def boot(life, *options):
    if PROVIDER != "docker" and life.random.random() < 0.3:
        options += "--disk", life.random.choice(["0", "32M"])
    if life.random.random() < 0.3:
        options += "--name", life.name
    return start(life, "sbx-boot", *options)[0]["id"]


def write(life, sandbox):
    with holding(data_of(sandbox)) as file:
        life.call("sbx-fs", "write", "-s", sandbox, "data", stdin=file)
    return sandbox


def check(life, sandbox, origin):
    intact("data", life.call("sbx-exec", "-s", sandbox, "--", "cat", "data"), data_of(origin))


def check_copy(life: Lifecycle, path: str, origin: str) -> None:
    if not os.path.exists(path):
        raise life.error(f"{path} was not fetched")
    with open(path, "rb") as file:
        intact("copy", file.read(), data_of(origin))


def stop(life, sandbox):
    same("state", life.call("sbx-ctl", "stop", sandbox, "-o", "state"), b"stopped\n")
    if life.exists(sandbox) and not life.killed:
        raise Failure(f"stop has left the directory of {sandbox}")


def restore(life, name):
    [clone] = start(life, "fc-snap", "restore", name)
    check(life, clone["id"], clone["parent"])
    return clone


def inspect(life, name):
    """If there is such a snapshot, it is intact and its clone has the right data."""
    if not os.path.lexists(f"{life.home}/snapshots/{name}"):
        return
    _, output, messages = life.attempt("fc-snap", "verify", name, "-o", "state")
    if output != b"intact\n" and "no such snapshot" not in messages:
        raise Damage(f"snapshot {name} is damaged: {messages}")
    with life.afresh():
        restore(life, name)
    counts["snapshots verified and restored", "at the end" if life.name == "last" else "after a fault"] += 1


def inspect_later(life, name):
    life.undo.append(lambda: (life.killed or life.was_full()) and inspect(life, name))


def remove_later(life, directory, name):
    def removed():
        """A dying user, or another worker's gc, may hold it for a moment."""
        if not os.path.lexists(f"{life.home}/{directory}/{name}"):
            return True
        status, _, messages = life.attempt(*REMOVERS[directory], name)
        if status != 0 and "no such" not in messages and "in use" not in messages:
            raise Failure(f"{name} cannot be removed: {messages}")
        return status == 0

    life.undo.append(lambda: life.until(f"removing {name}", lambda: life.collected(removed)))


def own_snapshot(life):
    remove_later(life, "snapshots", life.name)
    inspect_later(life, life.name)
    return life.name


def run(life):
    """It has no label, so nothing but the end of its owner removes the sandbox."""
    with holding(data_of(life.name)) as file:
        if life.random.random() < 0.5:
            same("output", life.call("sbx-run", "--", "cat", stdin=file), data_of(life.name))
            return
        copy = f"{life.scratch}/copy"
        life.call("sbx-run", "--get", f"data:{copy}", "-c", "cat >data && exit 3", stdin=file, status=3)
    check_copy(life, copy, life.name)


def brief(life: Lifecycle) -> None:
    sandbox = boot(life)
    same("name", life.call("sbx-exec", "-s", sandbox, "--", "hostname"), f"{sandbox}\n".encode())
    stop(life, sandbox)


def files(life):
    tree = {f"{n}": data_of(f"{life.name} {n}") for n in range(4)}
    os.mkdir(f"{life.scratch}/tree")
    for name, data in tree.items():
        with open(f"{life.scratch}/tree/{name}", "wb") as file:
            file.write(data)
    sandbox = boot(life)
    life.call("sbx-fs", "put", "-s", sandbox, f"{life.scratch}/tree", ".")
    life.call("sbx-exec", "-s", sandbox, "--detach", "--", "sleep", "1000")
    life.call("sbx-exec", "-s", sandbox, "--", "cp", "-R", "tree", "copy")
    intact("file", life.call("sbx-fs", "read", "-s", sandbox, "copy/0"), tree["0"])
    life.call("sbx-fs", "get", "-s", sandbox, "copy", life.scratch)
    same("names", sorted(os.listdir(f"{life.scratch}/copy")), sorted(tree))
    for name, data in tree.items():
        with open(f"{life.scratch}/copy/{name}", "rb") as file:
            intact("file", file.read(), data)
    stop(life, sandbox)


def records(life):
    """The stages of a pipeline, on two sandboxes at once."""
    lines = "".join(json.dumps(r) + "\n" for r in start(life, "sbx-boot", "-n2", "-j2", count=2)).encode()
    for stage in ("sbx-token", "derive", "--share"), ("sbx-exec", "-j2", "hostname"), ("sbx-ctl", "stop"):
        with holding(lines) as file:
            lines = life.call(*stage, stdin=file)
    results = [json.loads(line) for line in lines.splitlines()]
    same("results", [(r["stdout"], r["state"]) for r in results], [(f"{x}\n", "stopped") for x in life.ids])


def await_end(life: Lifecycle, sandbox: str, reason: str) -> None:
    life.fault, life.reasons[sandbox] = None, reason
    life.until(f"the end of {sandbox}", lambda: life.collected(lambda: not life.exists(sandbox)))


def ttl(life):
    sandbox = boot(life)
    life.call("sbx-exec", "-s", sandbox, "--detach", "--", "sleep", "1000")
    life.reasons[sandbox] = "ttl"
    life.call("sbx-ctl", "ttl", "-s", sandbox, f"{life.random.randint(1, 50)}ms")
    life.attempt("sbx-exec", "-s", sandbox, "--", "sleep", "1000")
    await_end(life, sandbox, "ttl")


def owner(life):
    life.helpers.append(life.start(["sleep", "1000"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    sandbox = boot(life, "--owner", life.helpers[0].pid)
    check(life, write(life, sandbox), sandbox)
    if life.random.random() < 0.3 and not IS_VM:
        life.call("sbx-ctl", "pause", sandbox)
    life.helpers[0].kill()
    await_end(life, sandbox, "owner")


def pause(life):
    sandbox = write(life, boot(life))
    life.call("sbx-exec", "-s", sandbox, "--detach", "--", "sleep", "1000")
    same("state", life.call("sbx-ctl", "pause", sandbox, "-o", "state"), b"paused\n")
    life.call("sbx-exec", "-s", sandbox, "--", "true", status=125)
    if life.random.random() < 0.8:
        same("state", life.call("sbx-ctl", "resume", sandbox, "-o", "state"), b"running\n")
        check(life, sandbox, sandbox)
    stop(life, sandbox)


def snapshot(life):
    """Save, restore, and replace the snapshot with one of its own clone."""
    name, sandbox = own_snapshot(life), write(life, boot(life))
    if life.random.random() < 0.3:
        life.call("sbx-ctl", "pause", sandbox)
    life.call("fc-snap", "save", "-s", sandbox, name)
    stop(life, sandbox)
    clone = restore(life, name)
    same("parent", clone["parent"], sandbox)
    life.call("fc-snap", "save", "-s", write(life, clone["id"]), name)
    stop(life, clone["id"])
    intact("snapshot", life.call("fc-snap", "verify", name, "-o", "state"), b"intact\n")
    life.call("fc-snap", "remove", name)


def fork(life):
    sandbox = write(life, boot(life))
    clones = start(life, "sbx-fork", "-s", sandbox, "-n2", count=2)
    check(life, write(life, clones[0]["id"]), clones[0]["id"])
    check(life, sandbox, sandbox)
    stop(life, sandbox)
    check(life, clones[1]["id"], sandbox)


def transfer(life):
    name = own_snapshot(life)
    with holding(b"") as archive:
        life.call("fc-snap", "export", "anchor", stdout=archive)
        archive.seek(0)
        life.call("fc-snap", "import", name, stdin=archive)
    stop(life, restore(life, name)["id"])


def shelve(life):
    name, sandbox = life.random.choice(SHELF), write(life, boot(life))
    inspect_later(life, name)
    life.call("fc-snap", "save", "-s", sandbox, name)


def unshelve(life):
    name = life.random.choice(SHELF)
    status, output, messages = life.attempt("fc-snap", "restore", name, "--label", f"soak={life.name}")
    if status == 0:
        clone = json.loads(output)
        life.ids.append(clone["id"])
        check(life, clone["id"], clone["parent"])
    elif "no such snapshot" not in messages:
        raise life.error(f"fc-snap failed: {messages}")


def collect(life):
    """The anchor's pool protects it even from a limit of nothing."""
    life.call("sbx-ctl", "gc")
    size = int(life.call("fc-snap", "list", "anchor", "-o", "bytes"))
    with eviction.cast():
        life.call("sbx-ctl", "gc", "--max-size", size * life.random.randrange(8))
    life.call("sbx-ls", "--prometheus")


def pool(life):
    remove_later(life, "pools", life.name)
    filled = life.records("sbx-pool", "fill", life.name, "-n2", "--from", "anchor")
    if filled[0]["ready"] != 2:
        raise life.error("the pool is not full")
    refill = ["--refill"] * life.random.randrange(2)
    taken = start(life, "sbx-pool", "take", life.name, "-n", 3, *refill, count=3)
    same("number of different sandboxes", len(set(life.ids)), 3)
    if [member["source"] for member in taken] != ["pool", "pool", "snapshot"]:
        raise life.error("the pool's members were not taken")
    member = life.random.choice(taken)
    check(life, member["id"], member["parent"])
    life.call("sbx-pool", "drain", life.name)


def egress(life):
    sandbox = boot(life)
    policy = "--allow", "open.test", "--resolve", f"open.test={SERVER[0]}", "--allow-private", SERVER[0]
    life.call("sbx-egress", "on", "-s", sandbox, *policy)
    get = "sbx-exec", "-s", sandbox, "--", "wget", "-qO-"
    same("page", life.call(*get, f"http://open.test:{SERVER[1]}/{sandbox}"), data_of(sandbox))
    life.call(*get, f"http://{SERVER[0]}:{SERVER[1]}/{sandbox}", status=1)
    if [line["verdict"] for line in life.records("sbx-egress", "log", "-s", sandbox)] != ["allow", "deny"]:
        raise life.error("the log lacks a decision")
    if life.random.random() < 0.5:
        life.call("sbx-egress", "off", "-s", sandbox)
    stop(life, sandbox)


def import_image(life, content):
    with holding(b"") as file, open(shutil.which("busybox"), "rb") as busybox:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for path, data in ("bin/sha256sum", busybox.read()), ("data", data_of(content)):
                entry = tarfile.TarInfo(path)
                entry.size, entry.mode = len(data), 0o755
                archive.addfile(entry, io.BytesIO(data))
            echo = tarfile.TarInfo("bin/echo")
            echo.type, echo.linkname = tarfile.SYMTYPE, "sha256sum"
            archive.addfile(echo)
        file.seek(0)
        life.call("sbx-image", "import", life.name, "-", stdin=file)


def image(life):
    """Import an image, and replace it while a sandbox runs from it."""
    versions = [f"{life.name} {n}" for n in range(2)]

    def whole_or_absent():
        status, output, messages = life.attempt("sbx-run", "-i", life.name, "--", "sha256sum", "/data")
        if status == 0 and output not in [digest_line(version, "/data") for version in versions]:
            raise Damage(f"image {life.name} has the wrong data")
        if status != 0 and "no such image" not in messages and not life.was_full():
            raise Damage(f"image {life.name} is damaged: {messages}")

    remove_later(life, "images", life.name)
    life.undo.append(whole_or_absent)
    import_image(life, versions[0])
    sandbox = boot(life, "-i", life.name)
    import_image(life, versions[1])
    found = life.call("sbx-exec", "-s", sandbox, "--", "sha256sum", "/data")
    intact("data", found, digest_line(versions[0], "/data"))


def first_use(life):
    """A state directory of its own, in which the seed, the default image and a disk have yet to be made."""

    def made():
        with contextlib.suppress(OSError):
            os.makedirs(f"{life.home}/sandboxes", exist_ok=True)
            return True

    def swept():
        life.insist("sbx-ctl", "gc")
        return not any("/.new" in path for path in leaks.stray_files(life.home))

    def emptied():
        life.insist("sbx-ctl", "gc")
        return not os.listdir(f"{life.home}/sandboxes")

    def usable():
        # The keeper of a tool that was killed may still be writing one.
        life.until("the drafts to go", swept)
        with life.afresh():
            same("output", life.call("sbx-run", "--", "echo", "ok"), b"ok\n")

    def remove():
        # The keeper of an sbx-run removes its directory after it has answered.
        life.until("the sandboxes to go", emptied)
        same("files", list(leaks.stray_files(life.home)), [])
        shutil.rmtree(life.home)
        life.home = HOME

    life.home = f"{DISK}/{life.name}"
    life.until("the full disk", made)
    life.undo.append(remove)
    remove_later(life, "images", "default")
    life.undo.append(usable)
    life.call("fc-snap", "save", "-s", write(life, boot(life)), own_snapshot(life))
