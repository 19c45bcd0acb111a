"""Fixtures, and results in TAP."""

import asyncio
import inspect
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from gateway import PROVIDER, Gateway, eventually, import_small_image, tool


def pytest_runtest_logreport(report):
    name = report.nodeid.split("::")[-1].removeprefix("test_").replace("_", " ")
    if report.failed:
        said = "".join(f"# {line[:300]}\n" for line in report.longreprtext.splitlines()[-60:])
        print(f"not ok - {name}\n{said}", end="", flush=True)
    elif report.skipped:
        print(f"ok - {name} # skip {report.longrepr[2].removeprefix('Skipped: ')}", flush=True)
    elif report.when == "call":
        print(f"ok - {name} in {report.duration * 1000:.0f}ms", flush=True)


def pytest_collectreport(report):
    if report.failed:
        print(report.longreprtext)


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "a home, with: spaces"
    path.mkdir(0o700)
    os.environ["SBX_HOME"] = str(path)
    if "SBX_TEST_KERNELS" in os.environ:
        tool("cp", "-Rl", os.environ["SBX_TEST_KERNELS"], path / "kernels")
    if PROVIDER != "ns":
        import_small_image(tmp_path_factory.mktemp("image"), "base")
    return path


@pytest.fixture(autouse=True)
def tidy(home):
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test took more than five minutes"))
    signal.alarm(300)
    yield
    signal.alarm(0)
    for pool in tool("sbx-pool", "status", "-o", "name").split():
        tool("sbx-pool", "drain", pool)
    tool("sbx-ctl", "stop", "--all")
    for snapshot in tool("fc-snap", "list", "-o", "name").split():
        tool("fc-snap", "remove", snapshot)


@pytest.fixture
def serve(home, tmp_path):
    started = []

    def start(*options):
        started.append(Gateway(tmp_path / "access.log", *options))
        return started[-1]

    yield start
    for each in started:
        each.kill()


@pytest.fixture
def gateway(serve):
    return serve()


@pytest.fixture
def internet(tmp_path):
    """The sites, name server and canaries of the egress tests."""
    place = tmp_path / "internet"
    (place / "www").mkdir(parents=True)
    (place / "zone").write_text("pkg.test 10.77.0.1\nfiles.pkg.test 10.77.0.2\ninside.test 10.88.0.1\n")
    script = Path(__file__).parent.parent / "support/internet.py"
    process = subprocess.Popen([sys.executable, "-IS", script], cwd=place)
    eventually((place / "ready").exists)
    yield place
    process.kill()
    process.wait()


class Awaited:
    """Gives the async SDK the sync one's face, so that each test is written once."""

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return self.wrap(getattr(self.inner, name))

    def __call__(self, *args, **options):
        async def call():
            result = self.inner(*args, **options)
            return await result if inspect.isawaitable(result) else result

        return self.wrap(asyncio.run_coroutine_threadsafe(call(), self.loop).result())

    @classmethod
    def wrap(cls, value):
        if isinstance(value, list):
            return [cls.wrap(item) for item in value]
        return cls(value) if callable(value) or "_async" in type(value).__module__ else value


@pytest.fixture(params=os.environ.get("SBX_TEST_SDKS", "sync async").split())
def sdk(request, gateway):
    import e2b

    return e2b.Sandbox if request.param == "sync" else Awaited(e2b.AsyncSandbox)


@pytest.fixture
def box(sdk):
    return sdk.create()
