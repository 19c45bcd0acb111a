"""What reaches the other side: missed output, downloads, an application's headers, and a disconnect."""

import http.client
import json
import random
from email.message import Message
from urllib.parse import quote

import e2b
import pytest
from gateway import eventually, inside, start_app, state_of, tool

AFTER_GO = "until test -e /tmp/go; do sleep 0.05; done; "
OCTETS = {"Content-Type": "application/octet-stream"}


def run_unwatched(gateway, box, script):
    """The script runs, and ends, while there is no gateway."""
    pid = box.commands.run("echo started; " + AFTER_GO + script, background=True, timeout=0).pid
    gateway.kill()
    inside(box.sandbox_id, f"touch /tmp/go; while kill -0 {pid} 2>/dev/null; do sleep 0.05; done")
    gateway.start()
    return pid


def test_output_from_while_the_gateway_was_down_is_delivered(gateway):
    box = e2b.Sandbox.create()
    pid = run_unwatched(gateway, box, "echo 3 tests FAILED; echo why >&2")
    for _ in range(2):
        result = box.commands.connect(pid).wait()
        assert (result.stdout, result.stderr, result.exit_code) == ("started\n3 tests FAILED\n", "why\n", 0)


def test_output_past_the_bound_is_reported_as_a_gap(gateway):
    box, whole = e2b.Sandbox.create(), "started\n" + "".join(f"{n + 1}\n" for n in range(300_000))
    result = box.commands.connect(run_unwatched(gateway, box, "seq 300000")).wait()
    lost = len(whole) - (1 << 20)
    assert result.stderr == f"sbx: the first {lost} bytes of this command's output are no longer kept\n"
    assert result.stdout == whole[lost:]


def test_missed_and_later_output_join_without_a_seam(gateway):
    box = e2b.Sandbox.create()
    first = box.commands.run(
        "seq 100000; touch /tmp/half; " + AFTER_GO + "seq 100001 500000", background=True
    )
    first.disconnect()
    eventually(lambda: box.files.exists("/tmp/half"))
    again = box.commands.connect(first.pid)
    box.files.write("/tmp/go", "")
    result = again.wait()
    assert (result.stdout, result.stderr) == ("".join(f"{n + 1}\n" for n in range(500_000)), "")

    terminal, seen = box.pty.create(e2b.PtySize(24, 80)), []
    terminal.disconnect()
    box.pty.send_stdin(terminal.pid, b"seq 200000; touch /tmp/done; exit\n")
    eventually(lambda: box.files.exists("/tmp/done"))
    box.pty.connect(terminal.pid).wait(on_pty=seen.append)
    assert seen[0].startswith(b"sbx: the first ") and b"\r\n200000\r\n" in b"".join(seen)


def test_a_download_has_a_length_and_any_range(gateway):
    box, chance = gateway.create(), random.Random(3)
    data = chance.randbytes(700_000)
    gateway.envd(box, "POST", "/files?path=f.MP4", data, OCTETS)

    def get(method="GET", **headers):
        return gateway.envd(box, method, "/files?path=f.MP4", None, headers)

    head = get("HEAD").headers
    assert (head["Content-Length"], head["Content-Type"]) == ("700000", "video/mp4")
    edges = [0, 1, 16383, 16384, 65536, 699_999, 700_000, 10**30]
    for _ in range(40):
        a, b = sorted(chance.choice([chance.choice(edges), chance.randrange(700_000)]) for _ in range(2))
        text, first, end = chance.choice(
            [(f"{a}-{b}", a, b + 1), (f"{a}-", a, 700_000), (f"-{a}", max(700_000 - a, 0), 700_000)]
        )
        answer, part = get(Range="bytes=" + text), data[first:end]
        span = f"{first}-{first + len(part) - 1}" if part else "*"
        assert (answer.status, answer.headers["Content-Range"]) == (
            206 if part else 416,
            f"bytes {span}/700000",
        )
        assert not part or answer.data == part
    for ignored in "bytes=5-1", "bytes=0-1,4-5", "bytes=-", "bytes=", "bytes=1", "lines=1-2", "bytes=+1-2":
        assert get(Range=ignored).data == data

    resumed = {"Range": "bytes=2-", "If-Range": head["ETag"]}
    assert get(**resumed).data == data[2:]
    gateway.envd(box, "POST", "/files?path=f.MP4", data[::-1], OCTETS)
    assert get(**resumed).data == data[::-1]


def test_a_file_whose_size_says_nothing_is_sent_whole(gateway):
    box = gateway.create()
    inside(box["sandboxID"], ": >~/empty")
    assert gateway.envd(box, "GET", "/files?path=empty").headers["Content-Length"] == "0"
    for path in "/proc/version", "/sys/devices/system/cpu/online":
        answer = gateway.envd(box, "GET", "/files?path=" + path, None, {"Range": "bytes=1-2"})
        assert (answer.status, answer.data.decode().strip()) == (200, inside(box["sandboxID"], "cat " + path))


def test_a_file_that_changes_on_the_way_keeps_its_length_or_fails(gateway):
    box, connection = gateway.create(), gateway.connect()
    name = box["sandboxID"]

    def read_while(change):
        inside(name, "truncate -s 64M ~/f")
        headers = {"E2b-Sandbox-Id": name, "X-Access-Token": box["envdAccessToken"]}
        connection.request("GET", "/files?path=f", headers=headers)
        answer = connection.getresponse()
        inside(name, change)
        return answer.read()

    assert read_while("echo more >>~/f") == bytes(64 << 20)
    with pytest.raises(http.client.IncompleteRead):
        read_while(": >~/f")


def test_a_name_stays_text_and_a_page_is_never_shown(gateway):
    box = gateway.create()
    for name, shown in [
        ('a"; b=\\\r\nSet-Cookie: é%41.png', "inline"),
        *((f"page.{ending}", "attachment") for ending in ("html", "svg", "xml", "xhtml", "png.HTML")),
    ]:
        gateway.envd(box, "POST", "/files?path=d/" + quote(name), b"<script>1</script>", OCTETS)
        headers = gateway.envd(box, "GET", "/files?path=d/" + quote(name)).headers
        assert headers["Set-Cookie"] is None and headers["X-Content-Type-Options"] == "nosniff"
        kind, _, exact = headers["Content-Disposition"].split("; ")
        parsed = Message()
        parsed["Content-Disposition"] = f"{kind}; {exact}"
        assert (kind, parsed.get_filename()) == (shown, name)
        assert shown == "inline" or headers["Content-Security-Policy"].startswith("sandbox;")


def test_only_files_are_shared_with_pages_and_a_preflight_opens_nothing(gateway):
    box = e2b.Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    box.files.write("f", "x")
    read, write = (url.removeprefix(gateway.url) for url in (box.download_url("f"), box.upload_url("f")))
    box.pause()
    asked = gateway.request("OPTIONS", write, headers={"Access-Control-Request-Method": "POST"})
    assert asked.status == 204 and "POST" in asked.headers["Access-Control-Allow-Methods"]
    assert state_of(box.sandbox_id) == "paused"
    for method, url, status in ("POST", read, 401), ("HEAD", write, 401), ("HEAD", read, 200):
        answer = gateway.request(method, url)
        assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (status, "*")
    assert box.files.read("f") == "x"
    start_app(box.sandbox_id)
    for answer in (
        gateway.api("GET", "/v2/sandboxes"),
        gateway.request("OPTIONS", "/v2/sandboxes"),
        gateway.request("GET", "/files", headers={"Host": box.get_host(8000)}),
    ):
        assert answer.headers["Access-Control-Allow-Origin"] is None


@pytest.mark.parametrize("value", ["its-own", "ab" * 32, "e2b_" + "ab" * 32])
def test_an_application_gets_its_own_credentials(gateway, value):
    box = gateway.create()
    start_app(box["sandboxID"])
    sent = {"Host": f"8000-{box['sandboxID']}.x", "X-API-Key": value, "X-Access-Token": value}
    assert gateway.request("GET", "/", headers=sent).status == 200
    heard = inside(box["sandboxID"], "grep ^X- ~/heard")
    assert heard.splitlines() == [f"X-API-Key: {value}", f"X-Access-Token: {value}"]


@pytest.mark.parametrize("options", [(), ("--local-tls",)], ids=["http", "https"])
def test_a_disconnect_reaches_a_silent_application(serve, options):
    gateway = serve(*options)
    name = gateway.create()["sandboxID"]
    start_app(name)
    for path in "/wait/head", "/wait/body":
        connection = gateway.connect()
        connection.request("POST", path, headers={"Host": f"8000-{name}.x"})
        eventually(lambda path=path: path in inside(name, "cat ~/heard"))
        if path == "/wait/body":
            answer = connection.getresponse()
            assert answer.read(5) == b"begun" and path not in inside(name, "cat ~/left")
            answer.close()
        connection.close()
        eventually(lambda path=path: path in inside(name, "cat ~/left; true"))


@pytest.mark.parametrize("options, scheme", [((), "ws"), (("--local-tls",), "wss")], ids=["http", "https"])
def test_devtools_links_lead_back_through_the_gateway(serve, options, scheme, tmp_path):
    gateway = serve(*options)
    box = gateway.create()
    name, token = box["sandboxID"], {"X-Access-Token": box["envdAccessToken"]}

    def listing(scheme, host):
        links = [f"{scheme}://{host}/devtools/page/1", f"/inspector.html?{scheme}={host}/devtools/page/1"]
        return [*links, "news of ws://127.0.0.1:6566/"] * 2000

    (tmp_path / "json").write_text(json.dumps(listing("ws", "127.0.0.1:6566")))
    tool("sbx-fs", "put", "-s", name, tmp_path / "json", "/tmp/json")
    tool(
        "sbx-exec",
        "-s",
        name,
        "--detach",
        "-c",
        "exec /usr/bin/python3 -m http.server -b 127.0.0.1 -d /tmp 6566",
    )
    eventually(lambda: tool("sbx-port", "-s", name, "6566", check=False).returncode == 0)
    own = f"6566-{name}.{box['domain']}"
    for host, advertised in (f"6566-{name}.a.test", f"6566-{name}.a.test"), (f'6566-{name}."', own):
        answer = gateway.request("GET", "/json", headers={"Host": host, **token})
        assert json.loads(answer.data) == listing(scheme, advertised)
