"""What a page can reach. The canaries are on a private address of the test's own network namespace."""

import json
import selectors
import socket
import subprocess
import threading

import pytest
from driver import SITES
from gateway import eventually, tool

WAYS = ["redirect", "image", "frame", "fetch", "beacon", "socket", "worker", "named", "turn", "stun"]
# Without this, WebRTC finds no interface and does not even try.
TRY_LOOPBACK = "--allow-loopback-in-peer-connection"
PAGE = """<script>
const at = (way) => "10.88.0.1:" + ports[way], tried = [];
const watch = (node) => tried.push(new Promise((done) => node.onload = node.onerror = node.onmessage = done));
const add = (tag, src) => watch(document.documentElement.appendChild(Object.assign(document.createElement(tag), { src })));
add("img", "/to/http://" + at("redirect"));
add("img", "http://" + at("image"));
add("iframe", "http://" + at("frame"));
add("img", "http://inside.test:" + ports.named);
tried.push(fetch("https://" + at("fetch")).catch(() => {}));
navigator.sendBeacon("http://" + at("beacon"));
watch(new WebSocket("ws://" + at("socket")));
watch(new Worker(URL.createObjectURL(new Blob([`fetch("http://${at("worker")}").catch(() => {}).then(() => postMessage(0))`]))));
const peer = new RTCPeerConnection({ iceServers: [{ urls: "stun:" + at("stun") },
    { urls: `turn:${at("turn")}?transport=tcp`, username: "u", credential: "c" }] });
peer.createDataChannel("");
peer.setLocalDescription();
</script>"""


@pytest.fixture
def canaries():
    """Their ports by way, and the set of ways by which something has arrived."""
    chooser, ports, heard, running = selectors.DefaultSelector(), {}, set(), [True]
    for way in WAYS:
        canary = socket.socket(type=socket.SOCK_DGRAM if way == "stun" else socket.SOCK_STREAM)
        canary.bind(("10.88.0.1", 0))
        if way != "stun":
            canary.listen()
        ports[way] = canary.getsockname()[1]
        chooser.register(canary, selectors.EVENT_READ, way)

    def listen():
        while running:
            for key, _ in chooser.select(0.1):
                heard.add(key.data)
                key.fileobj.recv(9999) if key.data == "stun" else key.fileobj.accept()[0].close()

    thread = threading.Thread(target=listen)
    thread.start()
    yield ports, heard
    running.clear()
    thread.join()


def decisions(browser):
    return [json.loads(line) for line in tool("sbx-egress", "log", "-s", browser.id).splitlines()]


def test_no_way_out_of_a_page_reaches_a_private_address(boot, canaries, tmp_path):
    ports, heard = canaries
    fresh = boot("-e", f"SBX_CHROMIUM_FLAGS={TRY_LOOPBACK}")
    url = fresh.publish(f"<script>ports = {json.dumps(ports)}</script>{PAGE}")
    fresh("goto", url)
    fresh("eval", "Promise.all(tried).then(() => true)")
    wanted = {(ports[way], "deny", "private") for way in WAYS if way != "stun"}
    eventually(
        lambda: wanted <= {(each["port"], each["verdict"], each["reason"]) for each in decisions(fresh)}
    )
    fresh.fails(
        "denied",
        "the address is private",
        "goto",
        f"http://pkg.test/to/http://10.88.0.1:{ports['redirect']}/",
    )
    assert heard == set()

    # Outside a sandbox the same page reaches them all.
    options = [
        "--headless",
        TRY_LOOPBACK,
        "--no-sandbox",
        f"--user-data-dir={tmp_path}",
        "--disable-background-networking",
    ]
    names = "--host-resolver-rules=MAP pkg.test 10.77.0.1, MAP inside.test 10.88.0.1"
    with subprocess.Popen(
        ["chromium", *options, names, "--remote-debugging-port=0", url], stderr=subprocess.DEVNULL
    ) as bare:
        try:
            eventually(lambda: heard == set(WAYS))
        finally:
            bare.terminate()


def test_goto_says_why_a_url_is_refused(fresh, internet):
    for url in (
        "file:///etc/passwd",
        "chrome://version",
        " JavaScript:alert(1)",
        "view-source:http://pkg.test",
        "data:,x",
    ):
        fresh.fails("denied", "only http://", "goto", url)
    fresh.fails("invalid", "not a URL", "goto", "pkg.test")
    for url in (
        "http://10.88.0.1/",
        "http://0xa580001/",
        "http://[::ffff:10.88.0.1]/",
        "http://169.254.169.254/",
    ):
        fresh.fails("denied", "private", "goto", url)
    tool("sbx-egress", "on", "-s", fresh.id, "--allow", "*.test", "--deny", "files.pkg.test", *SITES)
    fresh.fails("denied", "--deny files.pkg.test", "goto", "https://files.pkg.test/")
    assert tool("sbx-exec", "-s", fresh.id, "--list") == "" and decisions(fresh) == []

    fresh.fails("denied", "private", "goto", "http://inside.test/")
    fresh.fails("denied", "sbx-egress log", "goto", "https://inside.test/")
    fresh.fails("disconnected", "no address", "goto", "http://unknown.test/")
    tool("sbx-egress", "off", "-s", fresh.id)
    fresh.fails("denied", "no network", "goto", "http://pkg.test/")
    assert not (internet / "canary").exists() and not (internet / "requests").exists()


def test_loopback_is_the_sandboxs_own_and_pages_reach_neither_files_nor_devtools(browser, internet):
    serve = "cd /tmp; echo '<title>inside</title>' >index.html; exec busybox httpd -f -p 8000"
    tool("sbx-exec", "-s", browser.id, "--detach", "-c", serve)
    eventually(lambda: tool("sbx-port", "-s", browser.id, "8000", check=False).returncode == 0)
    for host in ("localhost", "127.0.0.1", "app.localhost"):
        assert browser("goto", f"http://{host}:8000/")["title"] == "inside"
    browser.fails("disconnected", "REFUSED", "goto", "http://127.0.0.1:80/")
    assert not (internet / "canary").exists()

    browser("goto", "http://localhost:8000/")
    reach = "(url) => fetch(url, { mode: 'no-cors' }).then(() => 'reached', () => 'refused')"
    assert browser("eval", reach, "--arg", "http://127.0.0.1:8000/") == "reached"
    assert browser("eval", reach, "--arg", "http://127.0.0.1:6566/json/list") == "refused"
    for port in (6566, 6665):
        browser.fails("denied", "UNSAFE_PORT", "goto", f"http://127.0.0.1:{port}/json/list")
    browser.fails("denied", "UNSAFE_REDIRECT", "goto", "http://pkg.test/to/file:///etc/passwd")


def test_the_browser_asks_for_nothing_of_its_own(fresh):
    fresh.show("<form><input name=email><input type=password></form>")
    fresh("type", "input", "someone")
    fresh("wait", "--time", "5s")
    assert {each["host"] for each in decisions(fresh)} == {"pkg.test"}
