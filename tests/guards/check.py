"""check.py BUILD [PATTERN...] shows that each test of THREATS.md fails once its guard is removed.

The work is done on a copy of the tree and the build, and the tests run under contain.sh, with bounded memory
and processes. A test must pass there as it is, and then fail under each mutation, at the place that the
mutation names.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from bounds import Bounds
from threats import ROOT, read_threats

PARTS = {"vm": "qemu", "gvisor": "gvisor", "docker": "docker"}
PARTS_BY_NAME = {"watcher": "shared", "machine": "qemu", "container": "docker"}
# Each mutation links every tool again.
QUICKLY = ["CFLAGS=-O1", "LDFLAGS=-s" + (" -fuse-ld=mold" if shutil.which("mold") else "")]
# How bats, pytest and tap.h quote what failed.
FAILURE = re.compile(r"^# (?: +`.*|>.*|E .*|tests/\S+\.c:\d+: .*)", re.MULTILINE)


class Copy:
    def __init__(self, scratch, build, bounds):
        self.scratch, self.tree, self.bounds = scratch, scratch / "tree", bounds
        shutil.copytree(ROOT, self.tree, symlinks=True, ignore=shutil.ignore_patterns(".git", "build"))
        (self.tree / "build").mkdir()
        built = [build / name for name in ("gen", "libsbx.a", "obj", "tests")]
        shared = [path for name in ("config.mk", "sdk") if (path := ROOT / "build" / name).exists()]
        subprocess.run(["cp", "-a", *built, *shared, self.tree / "build"], check=True)
        for directory in scratch, scratch / "tmp", scratch / "bin", self.tree / "build/results":
            directory.mkdir(exist_ok=True)
            directory.chmod(0o1777)
        for name in "build", "tests":
            (scratch / name).symlink_to(f"tree/{name}")
        # bats takes a filter only as an option.
        real = shlex.quote(shutil.which("bats"))
        (scratch / "bin/bats").write_text(f'#!/bin/sh\nexec {real} --filter "$SBX_TEST_FILTER" "$@"\n')
        (scratch / "bin/bats").chmod(0o755)

    def contained(self, argv, environment=None):
        return subprocess.run(
            [self.tree / "tests/guards/contain.sh", self.scratch, *argv],
            preexec_fn=self.bounds.join,
            timeout=900,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ).stdout

    def prove_containment(self):
        """The limits are seen to hold while they are small."""
        self.bounds.set(mib=64, tasks=32)
        probe = "/tmp/build/tests/probe"
        script = f"{probe} allocate 8; {probe} allocate 128; test -w /etc || echo read-only; busybox ip route"
        said = self.contained(["sh", "-c", f"exec 2>/dev/null; {script}; exec {probe} fork 64"])
        if not re.fullmatch(r"allocated\nread-only\n[12]\d\n", said):
            sys.exit(f"check-guards cannot contain its tests on this host. A trial said:\n{said}")
        self.bounds.set(mib=4096, tasks=4096)

    def make(self, threat):
        program = [f"build/tests/{threat.file[:-2]}"] if threat.file.endswith(".c") else []
        argv = ["make", "-C", self.tree, f"-j{os.cpu_count()}", "WERROR=", *QUICKLY, "all", *program]
        environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
        done = subprocess.run(argv, env=environment, capture_output=True, text=True)
        return done.stderr if done.returncode != 0 else None

    def test(self, threat):
        """Returns "passed", "failed", "skipped" or "did not run", and the output."""
        folder, suite = threat.file.rsplit(".", 1)[0].split("/", 1)
        part = PARTS_BY_NAME.get(threat.name.split("-")[0]) or PARTS.get(folder, "self")
        job = f"{part}:{folder}/{suite.removeprefix('test_')}"
        argv = ["/tmp/tree/tests/support/job.sh", "/tmp/tree", "/tmp/tree/build", "/tmp", job]
        if threat.file.endswith(".c"):
            argv = [f"/tmp/tree/build/tests/{folder}/{suite}"]
        if part == "qemu":
            subprocess.run([ROOT / "tests/support/kernel.sh", "cloud"], stdout=subprocess.DEVNULL, check=True)
        pattern = "^" + re.sub(r"[.*+?()\[\]{}|^$\\]", r"\\\g<0>", threat.test) + "$"
        # A mutation may leak the environment, so there is little in it.
        environment = {name: os.environ[name] for name in ("HOME", "XDG_CACHE_HOME") if name in os.environ}
        environment.update(
            PATH="/tmp/bin:" + os.environ["PATH"],
            LANG="C.UTF-8",
            SBX_TEST_SDK="/tmp/tree/build/sdk",
            SBX_TEST_SDKS="sync",
            SBX_TEST_FILTER=threat.function if threat.file.endswith(".py") else pattern,
        )
        output = self.contained(argv, environment)
        results = re.findall(rf"^(not )?ok [-\d]+ {re.escape(threat.test)}(.*)", output, re.MULTILINE)
        if any(failed for failed, _ in results):
            return "failed", output
        if re.search(r"^ok .* # skip", output, re.MULTILINE):
            return "skipped", output
        return "passed" if results else "did not run", output

    def judge(self, threat, mutation):
        """Returns what is wrong and the evidence, or None."""
        texts = mutation.apply(self.tree)
        originals = {path: (self.tree / path).read_text() for path in texts}
        self.write(texts)
        try:
            if errors := self.make(threat):
                return "it does not build", errors
            result, output = self.test(threat)
        finally:
            self.write(originals)
        if result != "failed":
            return f"the test {result}", output
        if not any(mutation.failure in line for line in FAILURE.findall(output)):
            return f"the test failed, but not at: {mutation.failure}", output
        return None

    def write(self, texts):
        for path, text in texts.items():
            (self.tree / path).write_text(text)


def check(copy, threats):
    """Yields a name, and what is wrong with it or None. The tests run unmutated first, on one build."""
    sound = []
    for threat in threats:
        if errors := copy.make(threat):
            sys.exit(errors)
        result, output = copy.test(threat)
        if result == "passed":
            sound.append(threat)
            yield f"{threat.name}, with its guard", None
        else:
            yield f"{threat.name}, with its guard", (f"the test {result}", output)
    for threat in sound:
        for mutation in threat.mutations:
            yield f"{threat.name}: {mutation.what}", copy.judge(threat, mutation)


def main(build, *patterns):
    threats = [t for t in read_threats() if any(fnmatch(t.name, pattern) for pattern in patterns or "*")]
    if os.geteuid() != 0:
        sys.exit("check-guards needs root, for the namespaces that contain its tests")
    if not threats:
        sys.exit(f"THREATS.md has no row named {' or '.join(patterns)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    count = wrong = 0
    with tempfile.TemporaryDirectory(prefix="sbx-guards.") as scratch, Bounds() as bounds:
        copy = Copy(Path(scratch), Path(build), bounds)
        copy.prove_containment()
        for count, (name, fault) in enumerate(check(copy, threats), 1):
            if fault is None:
                print(f"ok {count} {name}", flush=True)
                continue
            wrong += 1
            evidence = "".join(f"#   {line[:300]}\n" for line in fault[1].splitlines()[-70:])
            print(f"not ok {count} {name}\n# {fault[0]}\n{evidence}", end="", flush=True)
    mutations = sum(len(threat.mutations) for threat in threats)
    print(f"1..{count}\n# {len(threats)} threats, {mutations} mutations, {wrong} failed checks")
    return wrong > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
