"""Fixtures for all of pytest's suites, and results in TAP."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from gateway import SLOWNESS, Gateway, clear_home, eventually, tool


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
    yield path
    clear_home()


@pytest.fixture(autouse=True)
def bounded(home):
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test did not end"))
    signal.alarm(300 * SLOWNESS)
    yield
    signal.alarm(0)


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


@pytest.fixture(scope="session")
def servers(tmp_path_factory):
    place = tmp_path_factory.mktemp("internet")
    (place / "www").mkdir()
    (place / "zone").write_text("pkg.test 10.77.0.1\nfiles.pkg.test 10.77.0.2\ninside.test 10.88.0.1\n")
    process = subprocess.Popen([sys.executable, "-IS", Path(__file__).parent / "internet.py"], cwd=place)
    eventually((place / "ready").exists)
    yield place
    process.kill()
    process.wait()


@pytest.fixture
def internet(servers):
    """The sites, name server and canaries of the egress tests."""
    for log in ("queries", "requests", "canary"):
        (servers / log).unlink(missing_ok=True)
    return servers
