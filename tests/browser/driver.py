"""A sandbox with a browser, and pages for it on the test's own sites."""

import glob
import itertools
import json
import os
import shutil
import subprocess

import pytest
from gateway import PROVIDER, SLOWNESS, eventually, tool

SITES = ["--dns", "127.0.0.1:5353", "--allow-private", "10.77.0.0/24"]
PROGRAMS = ["Xtigervnc", "openbox", "xdotool", "scrot", "xkbcomp", "flock", "mktemp", "dash"]
# Only a failure waits this long.
PATIENCE = str((60 if PROVIDER == "ns" else 180) * SLOWNESS)
numbers = itertools.count()


def need_programs():
    if missing := [name for name in ["chromium", *PROGRAMS] if not shutil.which(name)]:
        pytest.skip(f"not installed: {' '.join(missing)}")


def import_host_parts(root):
    """The host's Chromium and X programs with their libraries, for providers that have no host image."""
    programs = [shutil.which(name) for name in PROGRAMS]
    loaded = (
        glob.glob("/usr/lib/*/imlib2")
        + glob.glob("/usr/lib/*/lib*okn3.*")
        + glob.glob("/usr/lib/*/libfreebl*")
    )
    loaded += glob.glob("/usr/lib/*/libnss[cd]*.so")
    linked = tool(
        "ldd",
        "/usr/lib/chromium/chromium",
        *programs,
        *glob.glob("/usr/lib/*/imlib2/*/png.so"),
        *glob.glob("/usr/lib/*/libsoftokn3.so"),
    )
    libraries = {word for word in linked.split() if word[0] == "/" and word[-1] != ":"}
    data = [
        "/usr/lib/chromium",
        "/usr/share/X11/xkb",
        "/usr/share/themes",
        "/usr/share/fonts/truetype/dejavu",
    ]
    for directory in ("usr/local/bin", "etc/fonts", "root", "bin"):
        (root / directory).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in set(tool("busybox", "--list").split()) - {"busybox", "sh"}:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "bin/sh").symlink_to(shutil.which("dash"))
    (root / "etc/passwd").write_text("root:x:0:0:root:/root:/bin/sh\n")
    (root / "etc/fonts/fonts.conf").write_text("<fontconfig><dir>/usr/share/fonts</dir></fontconfig>")
    (root / "etc/group").write_text("root:x:0:\n")
    tool("cp", "-RL", "--parents", *programs, *loaded, *libraries, *data, root)
    tool("sbx-image", "import", "browser", root)
    shutil.rmtree(root)


def find_image(scratch):
    """SBX_TEST_BROWSER_IMAGE names an archive of the image that examples/images builds."""
    if "SBX_TEST_BROWSER_IMAGE" in os.environ:
        tool("sbx-image", "import", "browser", os.environ["SBX_TEST_BROWSER_IMAGE"])
        return "browser"
    need_programs()
    if PROVIDER in ("ns", "gvisor"):
        return "host"
    import_host_parts(scratch)
    return "browser"


class Browser:
    def __init__(self, sandbox, www):
        self.id, self.www = sandbox, www

    def attempt(self, verb, *words, timeout=PATIENCE):
        done = tool("sbx-browser", "-s", self.id, "--timeout", timeout, verb, *words, check=False)
        assert done.stdout.count("\n") == 1, done.stderr
        record = json.loads(done.stdout)
        assert done.returncode == int("error" in record)
        assert len(done.stderr) < 1100
        return record

    def record(self, *words):
        record = self.attempt(*words)
        assert "error" not in record, record
        return record

    def __call__(self, *words):
        return self.record(*words)["value"]

    def fails(self, code, said, *words, **options):
        record = self.attempt(*words, **options)
        assert record["error"]["code"] == code and said in record["error"]["message"], record
        return record

    def times_out(self, said, *words):
        """On a busy host a step may need longer to get as far as its obstacle."""
        for timeout in ("1s", "4s", "20s"):
            error = self.attempt(*words, timeout=timeout)["error"]
            if said in error["message"]:
                break
        assert error["code"] == "timeout" and said in error["message"], error

    def between_calls(self, script):
        """Has the page run it once no call is under way."""
        name = f"go{next(numbers)}"
        wait = f"while (!(await fetch('/{name}', {{ cache: 'no-store' }})).ok) await new Promise((go) => setTimeout(go, 50))"
        self("eval", f"void (async () => {{ {wait}; navigator.sendBeacon('/gone/{name}'); {script} }})()")
        (self.www / name).touch()
        eventually(lambda: f"/gone/{name} " in (self.www.parent / "requests").read_text())

    def publish(self, html):
        name = f"page{next(numbers)}.html"
        (self.www / name).write_text("<!doctype html><meta charset=utf-8>" + html)
        return f"http://pkg.test/{name}"

    def show(self, html):
        return self("goto", self.publish(html))

    def reference(self, name):
        return next(node["ref"] for node in self("snapshot", "--nodes") if node.get("name") == name)

    def desktop(self, *words):
        return tool("sbx-desktop", "-s", self.id, "--timeout", PATIENCE, *words)


def node(script, *arguments):
    library, least = ("Puppeteer", 22) if "puppeteer-core" in arguments else ("Playwright", 20)
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) < least:
        pytest.skip(f"{library} needs Node {least}")
    here = os.path.dirname(__file__)
    done = subprocess.run(["node", f"{here}/{script}", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def png_size(data):
    assert data[:8] == b"\x89PNG\r\n\x1a\n" and data[-8:-4] == b"IEND"
    return int.from_bytes(data[16:20]), int.from_bytes(data[20:24])
