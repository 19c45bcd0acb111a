"""The desktop from the command line, from a real browser, and from viewers that misbehave."""

import contextlib
import itertools
import json
import os
import socket
import ssl
import struct
import threading
import time
from urllib.parse import urlsplit

import pytest
from driver import node, png_size
from gateway import eventually, inside, make_certificate, peak_mib, state_of, tool

PAGE = """<textarea style="position: fixed; inset: 0; background: lime"></textarea><script>events = [];
    for (const type of ["mousedown", "mouseup", "dblclick", "wheel"]) addEventListener(type, (e) => events.push([type, e.button, e.screenX]));
    oncontextmenu = () => false</script>"""
TYPED = "document.querySelector('textarea').value"
WHOLE_SCREEN = struct.pack(">BBHHHH", 3, 0, 0, 0, 1280, 800)


@pytest.fixture(scope="module")
def screen(browser):
    browser("cookies", "--set", '[{"name": "session", "value": "1", "url": "http://pkg.test"}]')
    browser.before = [browser.show("")["url"], browser("goto", "--new-tab", browser.publish(""))["url"]]
    browser.desktop("start")
    return browser


@pytest.fixture
def page(screen):
    screen.show(PAGE)
    screen("click", "textarea")
    screen("eval", "events = []")
    return screen


@pytest.fixture
def bridge(serve):
    return lambda *options: serve("--desktop", "--novnc", os.environ["SBX_TEST_SDK"] + "/novnc", *options)


class Viewer:
    """VNC in a WebSocket, by hand."""

    def __init__(self, link, origin="own", wrap=lambda plain: plain):
        url, self.joined = urlsplit(link), time.monotonic()
        origin = f"{url.scheme}://{url.netloc}" if origin == "own" else origin
        self.socket = wrap(socket.create_connection((url.hostname, url.port), timeout=60))
        self.socket.sendall(
            f"GET {url.path}socket HTTP/1.1\r\nHost: evil.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
            f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
            f"{f'Origin: {origin}' if origin else 'X: y'}\r\n\r\n".encode()
        )
        self.file, self.data = self.socket.makefile("rb"), b""
        self.status = int(self.file.readline().split()[1])
        self.head = b"".join(iter(self.file.readline, b"\r\n"))

    def send(self, data, first=0x82, length=None):
        self.socket.sendall(
            struct.pack(">BBQI", first, 0xFF, length or len(data), 0) + data
            if length or len(data) > 65535
            else struct.pack(">BBHI", first, 0xFE, len(data), 0) + data
            if len(data) > 125
            else struct.pack(">BBI", first, 0x80 | len(data), 0) + data
        )

    def frame(self):
        first, length = self.file.read(2)
        length = int.from_bytes(self.file.read(2 if length == 126 else 8)) if length > 125 else length
        return first & 15, self.file.read(length)

    def read(self, count):
        while len(self.data) < count:
            kind, data = self.frame()
            assert kind != 8, data
            self.send(data, 0x8A) if kind == 9 else setattr(self, "data", self.data + data)
        taken, self.data = self.data[:count], self.data[count:]
        return taken

    def greet(self, shared=1):
        assert self.status == 101 and b"s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in self.head
        self.send(b"RFB 003.008\n\x01" + bytes([shared]))
        assert self.read(12 + 2 + 4 + 24 + 3)[18:22] == struct.pack(">HH", 1280, 800)
        return self

    def sync(self):
        """The server has dealt with all that was sent once it answers this."""
        self.send(struct.pack(">BBHHHH", 3, 0, 640, 600, 1, 1))
        count = int.from_bytes(self.read(4)[2:])
        for _ in range(count):
            _, _, width, height, _ = struct.unpack(">HHHHi", self.read(12))
            self.read(4 * width * height)

    def farewell(self):
        while (frame := self.frame())[0] != 8:
            pass
        return int.from_bytes(frame[1][:2]), frame[1][2:].decode()

    def close(self):
        self.file.close()
        self.socket.close()


@contextlib.contextmanager
def kept_talking(viewer, timeout):
    """Sends pongs from a thread, so that the viewer is not silent while the test waits for something else."""
    done, sent = threading.Event(), [viewer.joined]

    def talk():
        while not done.wait(0.05):
            with contextlib.suppress(OSError):
                viewer.send(b"", 0x8A)
            sent.append(time.monotonic())

    thread = threading.Thread(target=talk)
    thread.start()
    try:
        yield viewer
    except (AssertionError, OSError, ValueError):
        # The gateway is right to drop a viewer that the host has kept from speaking.
        if any(
            later - earlier >= timeout - 0.1
            for earlier, later in itertools.pairwise([*sent, time.monotonic()])
        ):
            pytest.skip("the host held this test up for longer than the viewer's timeout")
        raise
    finally:
        done.set()
        thread.join()


def keys(text):
    return b"".join(struct.pack(">BBHI", 4, down, 0, ord(char)) for char in text for down in (1, 0))


def viewers_inside(browser):
    return int(inside(browser.id, "grep -c '^ *[0-9]*: 0100007F:1A09 [^ ]* 01' /proc/net/tcp || true"))


def test_a_running_browser_moves_to_the_screen_with_its_tabs_and_cookies(screen):
    assert [tab["url"] for tab in screen("tabs")] == screen.before[::-1]
    assert [cookie["name"] for cookie in screen("cookies")] == ["session"]
    assert "Headless" not in screen("eval", "navigator.userAgent")
    screen("close")
    tabs = screen("tabs")
    screen.desktop("start")
    assert [tab["tab"] for tab in screen("tabs")] == [tab["tab"] for tab in tabs]


def test_the_mouse_and_the_keyboard_work_from_the_command_line(page, tmp_path):
    for words in ("click 600 500", "click 610 500 right", "drag 100 500 300 600", "scroll 620 500 down 1"):
        page.desktop(*words.split())
    eventually(lambda: len(page("eval", "events")) == 7)
    assert page("eval", "events") == [
        ["mousedown", 0, 600],
        ["mouseup", 0, 600],
        ["mousedown", 2, 610],
        ["mouseup", 2, 610],
        ["mousedown", 0, 100],
        ["mouseup", 0, 300],
        ["wheel", 0, 620],
    ]
    page.desktop("type", "--", "-s $(exit) '\"x")
    page.desktop("press", "Backspace", "Enter", "Shift+a")
    eventually(lambda: page("eval", TYPED) == "-s $(exit) '\"\nA")
    refused = tool("sbx-desktop", "-s", page.id, "press", "exec", "touch", "ran", check=False)
    assert (
        refused.returncode == 1 and "exec is no key" in refused.stderr and "ran" not in inside(page.id, "ls")
    )
    page.desktop("run", "sh", "-c", "echo $DISPLAY >display")
    eventually(lambda: inside(page.id, "cat display 2>&1 || true") == ":1")
    record = json.loads(tool("sbx-desktop", "screenshot", f"{tmp_path}/{{id}}.png", stdin=page.id))
    assert png_size((tmp_path / f"{record['id']}.png").read_bytes()) == (1280, 800)


def test_any_script_is_typed_whole(page):
    text = "Zoë É 日本 ü€ Привет 😀 " + "".join(map(chr, range(0x4E00, 0x4E53)))
    page.desktop("click", "600", "500")
    page.desktop("type", text)
    page.desktop("type", "Ñx")
    eventually(lambda: page("eval", TYPED) == text + "Ñx")
    for words, said in [
        (["type", text + "ñ"], "more than 96"),
        (["click", "1280", "5"], "outside the screen"),
    ]:
        refused = tool("sbx-desktop", "-s", page.id, *words, check=False)
        assert refused.returncode == 1 and said in refused.stderr
    assert page("eval", f"[{TYPED}, events.length]") == [text + "Ñx", 2]


def test_mistakes_are_named_and_the_sandbox_is_still_stopped(tmp_path):
    for words, said in [
        ("click 1", "1 arguments"),
        ("move 1 x", "not a number"),
        ("--ttl soon", "not a duration"),
        ("start --view-only", "takes no"),
        ("--url ftp://x", "not an origin"),
        ("start", "lacks the Debian"),
        (f"screenshot {tmp_path}/x.png", "no desktop"),
    ]:
        done = tool("sh", "-c", f"sbx-boot | sbx-desktop {words} | sbx-ctl stop", check=False)
        assert done.returncode == 1 and said in done.stderr and json.loads(done.stdout)["state"] == "stopped"
    assert os.listdir(tmp_path) == []


def test_a_person_types_through_the_link_and_not_through_a_view_only_one(page, bridge, tmp_path):
    gateway = bridge()
    link, looking = page.desktop(), page.desktop("--view-only")
    assert link.startswith(f"{gateway.url}/desktop/")
    assert node("viewer.mjs", looking, "unwanted", tmp_path / "looking.png") == []
    assert node("viewer.mjs", link, "Hello, sbx!", tmp_path / "typing.png") == []
    eventually(lambda: page("eval", TYPED) == "Hello, sbx!")
    assert [event[0] for event in page("eval", "events")] == ["mousedown", "mouseup"]
    assert urlsplit(link).path[-30:] not in gateway.log.read_text()


def test_view_only_is_kept_on_the_host_however_messages_are_cut(page, bridge):
    bridge()
    driver, looker = Viewer(page.desktop()).greet(), Viewer(page.desktop("--view-only")).greet(shared=0)
    clipboard = struct.pack(">B3xI", 6, 16) + keys("c")
    extended = b"".join(struct.pack(">BBHII", 255, 0, down, ord("q"), 16) for down in (1, 0))
    clicks = b"".join(struct.pack(">BBHH", 5, buttons, 640, 600) for buttons in (1, 0))
    for byte in keys("no") + clipboard + extended + clicks:
        looker.send(bytes([byte]))
    looker.sync()
    driver.send(keys("yes"))
    eventually(lambda: page("eval", TYPED).endswith("yes"))
    assert page("eval", f"[{TYPED}, events]") == ["yes", []]
    looker.send(b"\x07" + keys("no"))
    assert looker.farewell()[0] == 1008
    older = Viewer(page.desktop("--view-only"))
    older.send(b"RFB 003.003\n\x01" + keys("no"))
    assert older.farewell()[0] == 1008 and page("eval", TYPED) == "yes"


def test_desktops_are_off_unless_enabled(screen, serve):
    gateway = serve()
    done = tool("sbx-desktop", "-s", screen.id, check=False)
    assert "sbx-serve --desktop" in done.stderr
    link = screen.desktop("--url", gateway.url)
    answer = gateway.request("GET", urlsplit(link).path)
    assert answer.status == Viewer(link).status == 404 and b"--desktop" in answer.data
    token = tool("sbx-token", "derive", "--traffic", screen.id, "-o", "traffic_token")
    assert (
        gateway.request(
            "GET", "/", headers={"Host": f"6665-{screen.id}.localhost", "E2b-Traffic-Access-Token": token}
        ).status
        == 403
    )
    assert viewers_inside(screen) == 0
    assert (
        "novnc"
        in tool("sbx-serve", "--listen", "127.0.0.1:0", "--desktop", "--novnc", "/", check=False).stderr
    )


def test_a_link_is_for_one_sandbox_one_mode_and_one_time(screen, fresh, bridge):
    gateway = bridge()
    link = screen.desktop("--view-only")
    expires = link.split(".")[-2]
    for forged in (
        link.replace(screen.id, fresh.id),
        link.replace(".view.", ".control."),
        link.replace(expires, "1"),
        link.replace(expires, "0" + expires),
        link.replace(expires, "9999999999"),
        link[:-2] + "/",
        gateway.url + "/desktop//",
    ):
        for rest in ("", "vnc.html"):
            answer = gateway.request("GET", urlsplit(forged).path + rest)
            assert answer.status == 403 and b"not valid" in answer.data
        assert Viewer(forged).status == 403
    assert viewers_inside(screen) == 0

    brief = tool("sbx-token", "link", "--ttl", "3s", screen.id, "-o", "link")
    assert Viewer(brief).farewell() == (1008, "the link has expired")
    answer = gateway.request("GET", urlsplit(brief).path)
    assert answer.status == Viewer(brief).status == 410 and b"expired at" in answer.data

    other = urlsplit(tool("sbx-token", "link", fresh.id, "-o", "link")).path
    assert b"no desktop" in gateway.request("GET", other).data
    tool("sbx-ctl", "pause", "-s", fresh.id)
    assert b"paused" in gateway.request("GET", other).data and state_of(fresh.id) == "paused"
    assert (
        tool(
            "sbx-token", "link", stdin=json.dumps({"id": screen.id, "token": "0" * 64}), check=False
        ).returncode
        == 1
    )


def test_only_novncs_files_are_served(screen, bridge):
    gateway = bridge()
    path = urlsplit(screen.desktop()).path
    page = gateway.request("GET", path + "vnc.html")
    assert page.status == 200 and page.headers["Referrer-Policy"] == "no-referrer"
    for name in (
        "../novnc/vnc.html",
        "app/../vnc.html",
        "%2e%2e/package.json",
        f"{os.environ['SBX_TEST_SDK']}/package.json",
        "app/",
    ):
        assert gateway.request("GET", path + name).status == 404


def test_a_foreign_or_missing_origin_is_refused(screen, bridge):
    gateway = bridge()
    link = screen.desktop()
    for origin in (
        None,
        "null",
        "http://evil.test",
        gateway.url + "0",
        f"http://8000-{screen.id}.localhost:{gateway.port}",
    ):
        assert Viewer(link, origin).status == 403
    assert viewers_inside(screen) == 0
    assert Viewer(link, f"http://localhost:{gateway.port}").status == 101

    gateway = bridge("--desktop-origin", "HTTPS://Sbx.Example:443/")
    link = screen.desktop()
    assert link.startswith("https://sbx.example/desktop/")
    link = link.replace("https://sbx.example", gateway.url)
    assert (Viewer(link).status, Viewer(link, "https://sbx.example").status) == (403, 101)


def test_frames_are_capped(page, bridge):
    gateway = bridge()
    link = page.desktop()
    viewer = Viewer(link).greet()
    viewer.send(struct.pack(">B3xI", 6, 2**20 - 8) + bytes(2**20 - 8))
    viewer.sync()
    viewer.send(keys("no"), length=2**20 + 1)
    assert viewer.farewell()[0] == 1009
    viewer = Viewer(link).greet()
    viewer.send(keys("no") * 2**14, first=0x02)
    viewer.send(keys("no") * 2**14, first=0x00)
    viewer.send(b"x", first=0x80)
    assert viewer.farewell()[0] == 1009
    viewer = Viewer(link).greet()
    viewer.send(keys("no"), length=2**62)
    assert viewer.farewell()[0] == 1009 and page("eval", TYPED) == "" and peak_mib(gateway) < 400


def test_viewers_are_counted_and_either_side_frees_both(fresh, bridge, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make_certificate(key, certificate, "IP:127.0.0.1")
    gateway = bridge("--max-viewers", "2", "--tls-cert", certificate, "--tls-key", key)
    context = ssl.create_default_context(cafile=certificate)
    link = fresh.desktop("--no-browser")

    def join():
        return Viewer(link, wrap=lambda plain: context.wrap_socket(plain, server_hostname="127.0.0.1"))

    idle = len(os.listdir(f"/proc/{gateway.process.pid}/fd"))
    first, second, third = join().greet(), join().greet(), join()
    assert third.status == 503 and viewers_inside(fresh) == 2
    first.close()
    third.close()
    eventually(lambda: viewers_inside(fresh) == 1)
    third = eventually(lambda: viewer if (viewer := join()).status == 101 else viewer.close())
    tool("sbx-ctl", "stop", "-s", fresh.id)
    assert second.farewell() == third.farewell() == (1001, "the desktop has closed")
    eventually(lambda: len(os.listdir(f"/proc/{gateway.process.pid}/fd")) <= idle)


def test_a_viewer_that_is_silent_or_does_not_read_is_dropped(screen, bridge):
    bridge("--viewer-timeout", "2s")
    link = screen.desktop()

    def only_the_good_one_is_left():
        good.sync()
        try:
            deaf.send(WHOLE_SCREEN)
        except OSError:
            return viewers_inside(screen) == 1
        time.sleep(0.1)

    with kept_talking(Viewer(link), 2) as silent:
        silent.greet()
    with kept_talking(Viewer(link), 2) as good, kept_talking(Viewer(link), 2) as deaf:
        good.greet()
        deaf.greet()
        eventually(only_the_good_one_is_left)
        assert silent.farewell() == (1001, "the viewer does not answer")
        good.sync()
