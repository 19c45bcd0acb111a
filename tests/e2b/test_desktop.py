"""e2b-desktop, unchanged, on the image that sbx-templates builds."""

import io
import socket
from urllib.parse import urlsplit

import pytest
from built import borrow_images
from e2b_desktop import Sandbox
from gateway import eventually
from PIL import Image
from websockets.sync.client import connect


@pytest.fixture(scope="session")
def image(home):
    borrow_images(home, "desktop")


def window_titled(box, title):
    """xdotool fails if a window closes while it searches."""
    script = f"xdotool search --onlyvisible --name '{title}' || :"
    return eventually(lambda: box.commands.run(script).stdout.split())[0]


def test_the_screen_the_mouse_and_the_keyboard(gateway):
    box = Sandbox.create(resolution=(800, 600), allow_internet_access=False)
    assert box.get_screen_size() == (800, 600)
    box.move_mouse(120, 340)
    assert box.get_cursor_position() == (120, 340)

    box.launch("xfce4-terminal")
    window = window_titled(box, "Terminal")
    assert box.get_application_windows("xfce4-terminal") == [window]
    eventually(lambda: box.commands.run("xdotool getwindowfocus || :").stdout.strip() == window)
    box.write("echo $((6*7)) >typed")
    box.press("enter")
    eventually(lambda: box.files.exists("typed") and box.files.read("typed") == "42\n")
    picture = Image.open(io.BytesIO(box.screenshot()))
    assert picture.size == (800, 600) and len(picture.getcolors(1 << 24)) > 20


@pytest.mark.parametrize("browser", ["google-chrome", "firefox"])
def test_a_browser_shows_a_page(gateway, browser):
    box = Sandbox.create(allow_internet_access=False)
    box.files.write("page.html", "<title>Seen here</title>")
    box.launch(browser, "file:///home/user/page.html")
    assert box.get_window_title(window_titled(box, "Seen here")).startswith("Seen here")


def test_a_stream_serves_novnc_and_asks_for_its_password(gateway):
    box = Sandbox.create(allow_internet_access=False)
    box.stream.start(require_auth=True)
    link = urlsplit(box.stream.get_url(auth_key=box.stream.get_auth_key()))
    assert b"noVNC" in gateway.request("GET", link.path, headers={"Host": link.netloc}).data
    with connect(
        f"ws://{link.netloc}/websockify", sock=socket.create_connection(("127.0.0.1", gateway.port))
    ) as vnc:
        assert vnc.recv() == b"RFB 003.008\n"
        vnc.send(b"RFB 003.008\n")
        assert vnc.recv() == b"\x01\x02"
    box.stream.stop()
    eventually(lambda: gateway.request("GET", link.path, headers={"Host": link.netloc}).status == 502)
