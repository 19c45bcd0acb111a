import socket

import pytest
from driver import SITES, Browser, find_image
from gateway import tool


@pytest.fixture(scope="session")
def boot(home, servers, tmp_path_factory):
    image = find_image(tmp_path_factory.mktemp("image"))

    def start(*options):
        sandbox = tool("sbx-boot", "-i", image, "-o", "id", *options)
        tool("sbx-egress", "on", "-s", sandbox, "--allow", "*", *SITES)
        return Browser(sandbox, servers / "www")

    start.image = image
    return start


@pytest.fixture(scope="session")
def browser(boot):
    """One for the whole suite, as each test begins with a page of its own."""
    return boot()


@pytest.fixture
def fresh(boot):
    browser = boot()
    yield browser
    tool("sbx-ctl", "stop", "-s", browser.id)


@pytest.fixture
def silent_port():
    with socket.create_server(("10.77.0.1", 0)) as server:
        yield server.getsockname()[1]
